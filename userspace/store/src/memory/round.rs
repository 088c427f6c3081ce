//! One decision over several limits. Every limit's shard is locked throughout, so the charges are
//! made together or not at all. Charges come in name order, which rules out deadlock.

use std::sync::Arc;

use edge_limiter_limits::{
    Moment, Outcome, Rule,
    meter::{Log, Slots, Tally},
};
use parking_lot::MutexGuard;
use smallvec::{SmallVec, smallvec};

use super::{Seat, Table, keyed::Keyed, ledger::Ledger};
use crate::{Charge, Counter, Decision, HeldSlots, Outcomes, Receipt, charge::Place};

struct Round {
    now: Moment,
    seats: Vec<(Arc<Counter>, Seat)>,
}

enum Locked<'a> {
    Tallies(MutexGuard<'a, Keyed<Tally>>),
    Logs(MutexGuard<'a, Keyed<Log>>),
    Quotas(MutexGuard<'a, Ledger>),
    Slots(MutexGuard<'a, Keyed<Slots>>),
}

/// `admissible` is false if the request is refused whatever these charges come to.
#[inline]
pub(crate) fn decide(charges: &[Charge], admissible: bool, now: Moment) -> Decision {
    let receipt = Receipt { at: now, place: Place::Memory };
    // A lone rate is the commonest case, and needs none of the bookkeeping.
    if let [Charge { counter, subject, rule: Rule::Rate(pace), cost, blocks, .. }] = charges
        && let Table::Tallies(shards) = &counter.table
    {
        let mut shard = shards.lock(subject.digest);
        let outcome = shard
            .update(subject, now, |_, place| place.state.decide(*pace, *cost, now, |_| admissible));
        let outcomes = Outcomes::from_buf_and_len([Some(outcome), None, None, None], 1);
        return Decision {
            admitted: admissible && (outcome.fits || !blocks),
            outcomes,
            receipt,
            slots: None,
        };
    }
    let (mut round, mut outcomes): (_, Outcomes) =
        (Round { now, seats: Vec::new() }, smallvec![None; charges.len()]);
    let admitted = round.run(charges, &mut outcomes, admissible);
    Decision {
        admitted,
        outcomes,
        receipt,
        slots: (!round.seats.is_empty()).then(|| HeldSlots::in_memory(round.seats)),
    }
}

impl Round {
    fn run(
        &mut self,
        charges: &[Charge],
        outcomes: &mut [Option<Outcome>],
        admissible: bool,
    ) -> bool {
        debug_assert!(charges.is_sorted_by(|a, b| a.counter.name < b.counter.name));
        let mut shards: SmallVec<[_; 4]> = charges.iter().map(Locked::of).collect();
        // Taking a lock waits for earlier reads, so the fetches come after all of them.
        shards.iter().zip(charges).for_each(|(shard, charge)| shard.fetch(charge));
        self.decide(charges, &mut shards, outcomes, admissible)
    }

    /// Checks the first charge, decides the rest, and then charges the first if all were admitted.
    fn decide(
        &mut self,
        charges: &[Charge],
        shards: &mut [Locked],
        outcomes: &mut [Option<Outcome>],
        admissible: bool,
    ) -> bool {
        let ([charge, charges @ ..], [shard, shards @ ..], [outcome, outcomes @ ..]) =
            (charges, shards, outcomes)
        else {
            return admissible;
        };
        let (now, subject, cost, mut admitted) = (self.now, charge.subject, charge.cost, false);
        let take = |fits: bool| {
            let admissible = admissible && (fits || !charge.blocks);
            admitted = if charges.is_empty() {
                admissible
            } else {
                self.decide(charges, shards, outcomes, admissible)
            };
            admitted
        };
        *outcome = Some(match (shard, charge.rule) {
            (Locked::Tallies(shard), Rule::Rate(pace)) => {
                shard.update(subject, now, |_, place| place.state.decide(pace, cost, now, take))
            }
            (Locked::Logs(shard), Rule::Rate(pace)) => {
                shard.update(subject, now, |_, place| place.state.decide(pace, cost, now, take))
            }
            (Locked::Quotas(ledger), _) => {
                ledger.update(charge, now, |usage| usage.decide(cost, now, take))
            }
            (Locked::Slots(shard), Rule::Concurrency(limit)) => {
                let (key, outcome) = shard
                    .update(subject, now, |key, place| (key, place.state.decide(limit, now, take)));
                self.seats
                    .extend((admitted && outcome.fits).then(|| (charge.counter.clone(), key)));
                outcome
            }
            _ => unreachable!("a counter is made for its limit's kind"),
        });
        admitted
    }
}

impl<'a> Locked<'a> {
    #[inline]
    fn of(charge: &'a Charge) -> Self {
        let digest = charge.subject.digest;
        match &charge.counter.table {
            Table::Tallies(shards) => Self::Tallies(shards.lock(digest)),
            Table::Logs(shards) => Self::Logs(shards.lock(digest)),
            Table::Quotas(shards) => Self::Quotas(shards.lock(digest)),
            Table::Slots(shards) => Self::Slots(shards.lock(digest)),
        }
    }

    #[inline]
    fn fetch(&self, charge: &Charge) {
        let digest = charge.subject.digest;
        match self {
            Self::Tallies(shard) => shard.fetch(digest),
            Self::Logs(shard) => shard.fetch(digest),
            Self::Quotas(ledger) => ledger.fetch(digest),
            Self::Slots(shard) => shard.fetch(digest),
        }
    }
}
