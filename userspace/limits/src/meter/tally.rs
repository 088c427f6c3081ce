//! The fixed-size state that the buckets and the windows share.

use super::{add, bucket, window};
use crate::{Algorithm, Moment, Outcome, Pace};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Units spent and not yet given back by time, as of `at`.
    pub(super) used: u64,
    /// A bucket's progress towards its next unit, or the count of the window before.
    pub(super) extra: u64,
    pub(super) at: Moment,
    /// From then on the tally is empty and may be forgotten.
    expires: Moment,
}

impl Tally {
    #[inline]
    pub fn decide(
        &mut self,
        pace: Pace,
        cost: u64,
        now: Moment,
        take: impl FnOnce(bool) -> bool,
    ) -> Outcome {
        if pace.capacity == 0 {
            take(false);
            return Outcome { ready_at: now, reset_at: now, ..Outcome::default() };
        }
        let before = self.as_of(pace, now);
        let used = before.outstanding(pace);
        let fits = used + cost <= pace.capacity;
        let charged = take(fits) && fits;

        let mut after = before;
        after.used += if charged { cost } else { 0 };
        after.expires = after.empty_at(pace);
        // An expiry that moves without a charge means that the numbers have changed.
        if charged || after.expires != self.expires && !self.is_idle(now) {
            *self = after;
        }
        let ready_at = match pace.capacity.checked_sub(cost) {
            None => after.expires,
            Some(_) if fits && pace.algorithm == Algorithm::LeakyBucket => before.empty_at(pace),
            Some(_) if fits => now,
            Some(level) if pace.algorithm.has_burst() => bucket::down_to(before, pace, level),
            Some(level) => window::down_to(before, pace, level),
        };
        let used = used + if charged { cost } else { 0 };
        Outcome { fits, limit: pace.capacity, used, ready_at, reset_at: after.expires }
    }

    /// Corrects a charge made at `charged_at`. More units count from now, and may leave a debt.
    pub fn adjust(&mut self, pace: Pace, change: i64, charged_at: Moment, now: Moment) {
        if pace.capacity == 0 {
            return;
        }
        *self = self.as_of(pace, now);
        if change > 0 || pace.algorithm.has_burst() {
            self.used = add(self.used, change);
        } else {
            window::refund(self, pace, change, charged_at);
        }
        if self.used == 0 && pace.algorithm.has_burst() {
            self.extra = 0;
        }
        self.expires = self.empty_at(pace);
    }

    pub fn is_idle(&self, now: Moment) -> bool {
        self.expires <= now
    }

    #[inline]
    fn as_of(self, pace: Pace, now: Moment) -> Self {
        // Threads read the clock before they take their turn, so it can seem to run backwards.
        let now = now.max(self.at);
        match self.is_idle(now) {
            true => Self { at: now, ..Self::default() },
            false if pace.algorithm.has_burst() => bucket::drain(self, pace, now),
            false => window::roll(self, pace, now),
        }
    }

    #[inline]
    fn outstanding(self, pace: Pace) -> u64 {
        if pace.algorithm.has_burst() { self.used } else { window::estimate(self, pace) }
    }

    #[inline]
    fn empty_at(self, pace: Pace) -> Moment {
        match pace.algorithm.has_burst() {
            true => bucket::down_to(self, pace, 0),
            false => window::empty_at(self, pace),
        }
    }
}
