//! Counters in this process's memory.

mod ledger;
mod shard;

use edge_limiter_limits::{
    Digest, Moment, Outcome, Rule,
    meter::{Log, Slots, Tally, Usage},
};
use ledger::Ledger;
use shard::Keyed;
pub(crate) use shard::{SHARDS, Shards, shard_of};

use crate::{
    Charge, Decision, HeldSlots, Outcomes, Receipt,
    charge::{Family, Place},
};

/// One limit's state for every subject.
pub(crate) enum Table {
    Tallies(Shards<Keyed<Tally>>),
    Logs(Shards<Keyed<Log>>),
    Quotas(Shards<Ledger>),
    Slots(Shards<Keyed<Slots>>),
}

/// A concurrency slot in memory: the subject's shard, and the key that it was counted under.
pub(crate) type Seat = (Digest, Digest);

/// One decision over several limits. Each limit's lock is held while the next is checked, so the
/// charges are made together or not at all. Charges come in name order, which rules out deadlock.
pub(crate) struct Round<'a> {
    pub(crate) charges: &'a [Charge<'a>],
    pub(crate) now: Moment,
    pub(crate) outcomes: Outcomes,
    /// The slots taken, with the position of their charge.
    pub(crate) seats: Vec<(usize, Seat)>,
}

impl<'a> Round<'a> {
    #[inline]
    pub(crate) fn new(charges: &'a [Charge<'a>], now: Moment) -> Self {
        debug_assert!(charges.is_sorted_by(|a, b| a.counter.name < b.counter.name));
        Self { charges, now, outcomes: smallvec::smallvec![None; charges.len()], seats: Vec::new() }
    }

    /// Decides the charges from `index` on, and returns whether the request is admitted.
    /// `admissible` is false once an earlier limit has refused it.
    pub(crate) fn run(&mut self, index: usize, admissible: bool) -> bool {
        let (Some(charge), now) = (self.charges.get(index), self.now) else { return admissible };
        let (subject, cost) = (charge.subject, charge.cost);
        let mut admitted = false;
        let take = |fits: bool| {
            let admissible = admissible && (fits || !charge.blocks);
            let is_last = index + 1 == self.charges.len();
            admitted = if is_last { admissible } else { self.run(index + 1, admissible) };
            admitted
        };
        let outcome = match (&charge.counter.table, charge.rule) {
            (Table::Tallies(shards), Rule::Rate(pace)) => {
                let mut shard = shards.lock(subject.digest);
                shard.update(subject, now, |tally| tally.decide(pace, cost, now, take)).1
            }
            (Table::Logs(shards), Rule::Rate(pace)) => {
                let mut shard = shards.lock(subject.digest);
                shard.update(subject, now, |log| log.decide(pace, cost, now, take)).1
            }
            (Table::Quotas(shards), Rule::Quota { .. }) => {
                shards
                    .lock(subject.digest)
                    .update(charge, now, |usage| usage.decide(cost, now, take))
            }
            (Table::Slots(shards), Rule::Concurrency(limit)) => {
                let mut shard = shards.lock(subject.digest);
                let (key, outcome) =
                    shard.update(subject, now, |slots| slots.decide(limit, now, take));
                if admitted && outcome.fits {
                    self.seats.push((index, (subject.digest, key)));
                }
                outcome
            }
            _ => unreachable!("a counter is made for its limit's kind"),
        };
        self.outcomes[index] = Some(outcome);
        admitted
    }
}

impl Table {
    pub(crate) fn new(family: Family, max_keys: usize) -> Self {
        match family {
            Family::Bucket | Family::Window => Self::Tallies(Shards::new(max_keys, Keyed::new)),
            Family::Log => Self::Logs(Shards::new(max_keys, Keyed::new)),
            Family::Quota => Self::Quotas(Shards::new(max_keys, Ledger::new)),
            Family::Slots => Self::Slots(Shards::new(max_keys, Keyed::new)),
        }
    }

    pub(crate) fn ledgers(&self) -> Option<&Shards<Ledger>> {
        match self {
            Self::Quotas(shards) => Some(shards),
            _ => None,
        }
    }

    pub(crate) fn release(&self, (digest, key): Seat) {
        if let Self::Slots(shards) = self {
            shards.lock(digest).get_mut(key).map(Slots::release);
        }
    }

    /// Frees the idle keys of one part of the table. Successive turns cover all of it.
    pub(crate) fn sweep(&self, turn: usize, now: Moment) {
        match self {
            Self::Tallies(shards) => shards.part(turn).for_each(|mut shard| shard.sweep(now)),
            Self::Logs(shards) => shards.part(turn).for_each(|mut shard| shard.sweep(now)),
            Self::Quotas(shards) => shards.part(turn).for_each(|mut shard| shard.sweep(now)),
            Self::Slots(shards) => shards.part(turn).for_each(|mut shard| shard.sweep(now)),
        }
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Tallies(shards) => shards.all().map(|shard| shard.len()).sum(),
            Self::Logs(shards) => shards.all().map(|shard| shard.len()).sum(),
            Self::Quotas(shards) => shards.all().map(|shard| shard.len()).sum(),
            Self::Slots(shards) => shards.all().map(|shard| shard.len()).sum(),
        }
    }
}

/// `admissible` is false if the request is refused whatever these charges come to.
#[inline]
pub(crate) fn decide(charges: &[Charge], admissible: bool, now: Moment) -> Decision {
    let mut round = Round::new(charges, now);
    let admitted = round.run(0, admissible);
    let slots = (!round.seats.is_empty()).then(|| {
        let seats = round.seats.iter().map(|&(index, seat)| (charges[index].counter.clone(), seat));
        HeldSlots::in_memory(seats.collect())
    });
    Decision {
        admitted,
        outcomes: round.outcomes,
        receipt: Receipt { at: now, place: Place::Memory },
        slots,
    }
}

pub(crate) fn peek(charge: &Charge, now: Moment) -> Option<Outcome> {
    let mut round = Round::new(std::slice::from_ref(charge), now);
    round.run(0, false);
    round.outcomes[0]
}

pub(crate) fn adjust(charge: &Charge, change: i64, charged_at: Moment, now: Moment) {
    let subject = charge.subject;
    match (&charge.counter.table, charge.rule) {
        (Table::Tallies(shards), Rule::Rate(pace)) => {
            let mut shard = shards.lock(subject.digest);
            shard.update(subject, now, |tally| tally.adjust(pace, change, charged_at, now));
        }
        (Table::Logs(shards), Rule::Rate(pace)) => {
            let mut shard = shards.lock(subject.digest);
            shard.update(subject, now, |log| log.adjust(pace, change, charged_at, now));
        }
        (Table::Quotas(shards), _) => {
            shards.lock(subject.digest).adjust(charge, change, charged_at)
        }
        _ => {}
    }
}

/// Changes a quota's count for the present period.
pub(crate) fn change_usage(charge: &Charge, now: Moment, change: impl FnOnce(&mut Usage)) {
    if let Table::Quotas(shards) = &charge.counter.table {
        shards.lock(charge.subject.digest).update(charge, now, change);
    }
}

/// Forgets what a subject has spent. Slots are left alone: their requests are still running.
pub(crate) fn reset(charge: &Charge, now: Moment) {
    let digest = charge.subject.digest;
    match &charge.counter.table {
        Table::Tallies(shards) => shards.lock(digest).remove(digest),
        Table::Logs(shards) => shards.lock(digest).remove(digest),
        Table::Quotas(_) => change_usage(charge, now, |usage| (usage.used, usage.overage) = (0, 0)),
        Table::Slots(_) => {}
    }
}
