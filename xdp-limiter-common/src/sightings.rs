//! Remembers when a key was last seen, forgetting the stalest first.

use crate::{Nanos, SECOND, table::Table, word::Word};

/// A busy key is rewritten this rarely, so that its cache line stays shared between CPUs.
const REFRESH: Nanos = SECOND / 4;

const GROUP_BITS: u32 = 15;

#[repr(C)]
pub struct Sightings {
    /// The latest time in each group of sets. It is small enough to stay in the cache, and
    /// spares most packets of a flood from random sources a read of the table.
    latest: [Word; 1 << GROUP_BITS],
    table: Table,
}

impl Sightings {
    /// Whether `tag` was recorded with a time after `since`.
    #[inline(always)]
    pub fn seen_after(&self, tag: u64, since: Nanos) -> bool {
        self.latest(tag).get() > since
            && self.table.set(tag).find(tag).is_some_and(|slot| slot.time.get() > since)
    }

    /// Like [`Self::seen_after`], and moves a live sighting to `now`.
    #[inline(always)]
    pub fn renew(&self, tag: u64, since: Nanos, now: Nanos) -> bool {
        let Some(slot) = self.table.set(tag).find(tag) else { return false };
        let seen = slot.time.get();
        if seen <= since {
            return false;
        }
        if seen + REFRESH < now {
            self.note(tag, now);
            slot.time.set(now);
        }
        true
    }

    /// Two CPUs may pick one slot at once. The loser is recorded again with its next packet.
    #[inline(never)]
    pub fn record(&self, tag: u64, time: Nanos) {
        self.note(tag, time);
        let set = self.table.set(tag);
        if let Some(slot) = set.find(tag) {
            if slot.time.get() != time {
                slot.time.set(time);
            }
            return;
        }
        let mut stalest = &set.slots[0];
        for slot in &set.slots[1..] {
            if slot.time.get() < stalest.time.get() {
                stalest = slot;
            }
        }
        stalest.time.set(time);
        stalest.tag.set(tag);
    }

    #[inline(always)]
    pub fn forget(&self, tag: u64) {
        if let Some(slot) = self.table.set(tag).find(tag) {
            slot.time.set(0);
        }
    }

    /// Of two CPUs that write at once, either may win: their times are a tick apart at most.
    #[inline(always)]
    fn note(&self, tag: u64, time: Nanos) {
        let latest = self.latest(tag);
        if latest.get() < time {
            latest.set(time);
        }
    }

    #[inline(always)]
    fn latest(&self, tag: u64) -> &Word {
        &self.latest[(tag >> (64 - GROUP_BITS)) as usize]
    }
}
