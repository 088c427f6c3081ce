//! Counters in this process's memory.

mod keyed;
mod ledger;
mod round;
mod shard;

use edge_limiter_limits::{
    Digest, Moment, Outcome, Rule,
    meter::{Log, Slots, Tally, Usage},
};
use keyed::Keyed;
pub(crate) use keyed::{SHARED_LABEL, room_for, shared_key};
use ledger::Ledger;
pub(crate) use round::decide;
pub(crate) use shard::{SHARDS, Shards, shard_of};

use crate::{Charge, charge::Family};

/// One limit's state for every subject.
pub(crate) enum Table {
    Tallies(Shards<Keyed<Tally>>),
    Logs(Shards<Keyed<Log>>),
    Quotas(Shards<Ledger>),
    Slots(Shards<Keyed<Slots>>),
}

/// A concurrency slot in memory: the key that it was counted under.
pub(crate) type Seat = Digest;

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

    pub(crate) fn release(&self, seat: Seat) {
        if let Self::Slots(shards) = self
            && let Some(place) = shards.lock(seat).get_mut(seat)
        {
            place.state.release();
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

pub(crate) fn peek(charge: &Charge, now: Moment) -> Option<Outcome> {
    decide(std::slice::from_ref(charge), false, now).outcomes[0]
}

pub(crate) fn adjust(charge: &Charge, change: i64, charged_at: Moment, now: Moment) {
    let subject = charge.subject;
    match (&charge.counter.table, charge.rule) {
        (Table::Tallies(shards), Rule::Rate(pace)) => {
            let mut shard = shards.lock(subject.digest);
            shard
                .update(subject, now, |_, place| place.state.adjust(pace, change, charged_at, now));
        }
        (Table::Logs(shards), Rule::Rate(pace)) => {
            let mut shard = shards.lock(subject.digest);
            shard
                .update(subject, now, |_, place| place.state.adjust(pace, change, charged_at, now));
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
        Table::Tallies(shards) => shards.lock(digest).clear(digest),
        Table::Logs(shards) => shards.lock(digest).clear(digest),
        Table::Quotas(_) => change_usage(charge, now, |usage| (usage.used, usage.overage) = (0, 0)),
        Table::Slots(_) => {}
    }
}
