//! Remembers when a key was last seen, forgetting the stalest first.

use crate::{Nanos, SECOND, table::Table};

/// A busy key is rewritten this rarely, so that its cache line stays shared between CPUs.
const REFRESH: Nanos = SECOND / 4;

#[repr(transparent)]
pub struct Sightings(Table);

impl Sightings {
    /// Whether `tag` was recorded with a time after `since`.
    #[inline(always)]
    pub fn seen_after(&self, tag: u64, since: Nanos) -> bool {
        self.0.set(tag).find(tag).is_some_and(|slot| slot.time.get() > since)
    }

    /// Like [`Self::seen_after`], and moves a live sighting to `now`.
    #[inline(always)]
    pub fn renew(&self, tag: u64, since: Nanos, now: Nanos) -> bool {
        let Some(slot) = self.0.set(tag).find(tag) else { return false };
        let seen = slot.time.get();
        if seen <= since {
            return false;
        }
        if seen + REFRESH < now {
            slot.time.set(now);
        }
        true
    }

    /// Two CPUs may pick one slot at once. The loser is recorded again with its next packet.
    #[inline(never)]
    pub fn record(&self, tag: u64, time: Nanos) {
        let set = self.0.set(tag);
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
        if let Some(slot) = self.0.set(tag).find(tag) {
            slot.time.set(0);
        }
    }
}
