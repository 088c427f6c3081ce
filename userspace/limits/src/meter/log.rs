//! The sliding log: every charge is remembered for one period.

use std::collections::VecDeque;

use crate::{Moment, Outcome, Pace};

#[derive(Clone, Debug, Default)]
pub struct Log {
    /// Oldest first.
    charges: VecDeque<(Moment, u64)>,
    used: u64,
    expires: Moment,
}

impl Log {
    pub fn decide(
        &mut self,
        pace: Pace,
        cost: u64,
        now: Moment,
        take: impl FnOnce(bool) -> bool,
    ) -> Outcome {
        self.trim(pace, now);
        let fits = self.used + cost <= pace.capacity && pace.capacity > 0;
        if take(fits) && fits {
            self.push(cost, now);
        }
        self.set_expiry(pace, now);
        let ready_at = if fits { now } else { self.room_at(pace, cost) };
        Outcome { fits, limit: pace.capacity, used: self.used, ready_at, reset_at: self.expires }
    }

    /// Corrects a charge made at `charged_at`. More units count from now, and may leave a debt.
    pub fn adjust(&mut self, pace: Pace, change: i64, charged_at: Moment, now: Moment) {
        self.trim(pace, now);
        if change > 0 {
            self.push(change.unsigned_abs(), now);
        } else if charged_at + pace.rate.period > now {
            let index = self.charges.partition_point(|&(at, _)| at < charged_at);
            if let Some((_, units)) = self.charges.get_mut(index) {
                let refund = change.unsigned_abs().min(*units);
                *units -= refund;
                self.used -= refund;
                if *units == 0 {
                    self.charges.remove(index);
                }
            }
        }
        self.set_expiry(pace, now);
    }

    pub fn is_idle(&self, now: Moment) -> bool {
        self.expires <= now
    }

    fn trim(&mut self, pace: Pace, now: Moment) {
        if self.is_idle(now) {
            *self = Self::default();
        }
        while let Some((_, units)) =
            self.charges.pop_front_if(|(at, _)| *at + pace.rate.period <= now)
        {
            self.used -= units;
        }
    }

    fn push(&mut self, units: u64, now: Moment) {
        self.used += units;
        match self.charges.back_mut() {
            _ if units == 0 => {}
            Some((at, last)) if *at >= now => *last += units,
            _ => self.charges.push_back((now, units)),
        }
    }

    fn set_expiry(&mut self, pace: Pace, now: Moment) {
        self.expires = self.charges.back().map_or(now, |&(at, _)| at + pace.rate.period);
    }

    fn room_at(&self, pace: Pace, cost: u64) -> Moment {
        let mut left = self.used;
        let freeing = self.charges.iter().find(|(_, units)| {
            left -= units;
            left + cost <= pace.capacity
        });
        freeing.map_or(self.expires, |&(at, _)| at + pace.rate.period)
    }
}
