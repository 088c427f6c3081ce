//! Token buckets in one word each (GCRA): the word is the time at which the bucket is full again.

use crate::{
    Nanos, SECOND,
    hash::mix,
    table::{Set, Slot, Table},
    word::Word,
};

/// Rules slower than this hold their slots for long, so they are kept in a table of their own.
const SLOW_INTERVAL: Nanos = SECOND / 10;
/// The bits of a salt that choose a table.
const SLOW: u64 = 1;
const PROVEN: u64 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Rule {
    /// The time that one packet costs. Zero means unlimited.
    pub interval: Nanos,
    /// How far ahead of the clock a bucket may be and still admit.
    pub slack: Nanos,
    /// Keys this rule's buckets. The lowest two bits choose their table.
    pub salt: u64,
}

impl Rule {
    pub const UNLIMITED: Self = Self { interval: 0, slack: 0, salt: 0 };

    /// `tick` is the clock's resolution: a burst that ran out within one would cut the rate.
    ///
    /// The numbers are part of the salt, because a debt run up under one rate means nothing under
    /// another.
    pub fn new(interval: Nanos, burst: u64, tick: Nanos, salt: u64) -> Self {
        let slack = interval.saturating_mul(burst.saturating_sub(1)).max(tick.saturating_sub(1));
        let table = if interval > SLOW_INTERVAL { SLOW } else { 0 };
        Self { interval, slack, salt: mix(mix(salt, interval), slack) << 2 | table }
    }

    /// The same numbers for senders that have proven their address. Their buckets are in a table
    /// that forged packets can neither spend nor fill.
    #[inline(always)]
    pub fn for_proven_sources(self) -> Self {
        Self { salt: self.salt | PROVEN, ..self }
    }

    #[inline(always)]
    pub fn is_unlimited(&self) -> bool {
        self.interval == 0
    }

    #[inline(always)]
    pub fn admits(&self, bucket: &Word, now: Nanos) -> bool {
        bucket.get() <= now + self.slack
    }

    /// CPUs that were admitted together all pay, so the excess is a debt and not a gift.
    #[inline(always)]
    pub fn charge(&self, bucket: &Word, now: Nanos) {
        if self.is_unlimited() {
            return;
        }
        let full_at = bucket.get();
        if full_at >= now || bucket.replace_if(full_at, now + self.interval) != full_at {
            bucket.add(self.interval);
        }
    }

    #[inline(always)]
    pub fn try_charge(&self, bucket: &Word, now: Nanos) -> bool {
        let admitted = self.admits(bucket, now);
        if admitted {
            self.charge(bucket, now);
        }
        admitted
    }
}

/// The buckets of every source and prefix. A key with no slot has a full bucket.
#[repr(C)]
pub struct Buckets {
    tables: [Table; 3],
}

impl Buckets {
    #[inline(always)]
    pub fn admits(&self, rule: &Rule, key: u64, now: Nanos) -> bool {
        let (set, tag) = self.locate(rule, key);
        rule.is_unlimited() || set.find(tag).is_none_or(|slot| rule.admits(&slot.time, now))
    }

    /// Charges nothing when the set has no room: the shared budget then bounds the key.
    #[inline(never)]
    pub fn charge(&self, rule: &Rule, key: u64, now: Nanos) {
        if rule.is_unlimited() {
            return;
        }
        let (set, tag) = self.locate(rule, key);
        if let Some(slot) = set.find(tag).or_else(|| claim(set, tag, now)) {
            rule.charge(&slot.time, now);
        }
    }

    #[inline(always)]
    fn locate(&self, rule: &Rule, key: u64) -> (&Set, u64) {
        let tag = mix(rule.salt, key);
        let table = if rule.salt & PROVEN == 0 {
            &self.tables[(rule.salt & SLOW) as usize]
        } else {
            &self.tables[2]
        };
        (table.set(tag), tag)
    }
}

/// Takes over a slot that has refilled, which loses nothing: its owner's bucket was full.
#[inline(always)]
fn claim(set: &Set, tag: u64, now: Nanos) -> Option<&Slot> {
    set.slots.iter().find(|slot| {
        let owner = slot.tag.get();
        if owner == tag {
            return true;
        }
        if slot.time.get() > now {
            return false;
        }
        // Another CPU may be claiming the slot for the same key; both then use it.
        let held = slot.tag.replace_if(owner, tag);
        held == owner || held == tag
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::WAYS;

    const TICK: Nanos = SECOND / 250;

    /// Offers `per_tick` packets on every tick of ten seconds.
    fn admitted(rate: u64, burst: u64, per_tick: u64) -> u64 {
        let (rule, bucket) = (Rule::new(SECOND / rate, burst, TICK, 0), Word::default());
        let ticks = (0..10 * SECOND / TICK).map(|tick| SECOND + tick * TICK);
        ticks
            .map(|now| (0..per_tick).filter(|_| rule.try_charge(&bucket, now)).count() as u64)
            .sum()
    }

    #[test]
    fn a_sender_over_its_rate_gets_the_rate_and_one_burst() {
        for (rate, burst, per_tick, expected) in [
            (100, 50, 60, 1049),
            (1, 1, 5, 10),
            (200, 1, 5, 2000),
            (10_000, 1, 80, 100_000),
            (500, 1000, 4, 5998),
        ] {
            assert_eq!(admitted(rate, burst, per_tick), expected, "{rate}/s, burst {burst}");
        }
    }

    #[test]
    fn only_a_refilled_slot_is_taken_over() {
        let set = Set::default();
        for tag in 1..=WAYS as u64 {
            claim(&set, tag, SECOND).unwrap().time.set(SECOND + tag);
        }
        assert!(claim(&set, 99, SECOND).is_none());
        assert!(claim(&set, 99, SECOND + 1).is_some());
        assert!(set.find(1).is_none());
        assert!((2..=WAYS as u64).all(|tag| set.find(tag).is_some()));
    }
}
