//! Concurrency: a count of requests in flight.

use crate::{Micros, Moment, Outcome};

#[derive(Clone, Copy, Debug, Default)]
pub struct Slots(u64);

impl Slots {
    /// Nobody knows when a slot will be free, so callers are told to look again after this long.
    pub const RETRY_AFTER: Micros = Micros::SECOND;

    pub fn decide(&mut self, limit: u64, now: Moment, take: impl FnOnce(bool) -> bool) -> Outcome {
        let fits = self.0 < limit;
        if take(fits) && fits {
            self.0 += 1;
        }
        let reset_at = now + Self::RETRY_AFTER;
        Outcome { fits, limit, used: self.0, ready_at: if fits { now } else { reset_at }, reset_at }
    }

    pub fn release(&mut self) {
        self.0 = self.0.saturating_sub(1);
    }

    pub fn is_idle(&self) -> bool {
        self.0 == 0
    }
}
