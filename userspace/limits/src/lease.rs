//! A node's side of a lease: units that the shared store holds back so that the node can spend them
//! without asking.
//!
//! Every `now` here is the node's own monotonic time. A lease is counted from when it was asked for,
//! which is before it was granted, so it ends here before it ends in the store, whatever either
//! clock shows and however long the messages take.

use crate::{Micros, Moment};

/// How much a key has been asked for, in this span of one lease's life and in the one before.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    since: Moment,
    current: Traffic,
    previous: Traffic,
}

#[derive(Clone, Copy, Debug, Default)]
struct Traffic {
    requests: u64,
    units: u64,
}

/// The balance that a node would like, and the smallest that is worth a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wish {
    pub least: u64,
    pub wanted: u64,
}

/// All counts are totals since the lease was opened.
#[derive(Clone, Debug, Default)]
pub struct Lease {
    granted: u64,
    spent: u64,
    /// Set aside for requests that wait to hear about their other limits.
    reserved: u64,
    /// What the store has been told is spent, and what it has confirmed.
    reported: u64,
    confirmed: u64,
    low_water: u64,
    renew_at: Moment,
    ends: Moment,
    is_over: bool,
}

/// The store's answer to a [`Step::Ask`].
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub total: u64,
    pub lasts: Micros,
    /// Whether it ends with its window, so that asking again cannot make it longer.
    pub is_final: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Report what is spent and ask for more, then call [`Lease::answer`].
    Ask { is_new: bool, spent: u64, wish: Wish },
    /// Nothing to do before then, unless [`Lease::is_low`] comes true.
    WaitUntil(Moment),
    /// Nothing to do until the reservations are resolved.
    Drain,
    /// Report what is spent and give the rest back.
    Close { spent: u64 },
}

impl Demand {
    /// A lease pays for its calls from this many requests in one life.
    const BUSY: u64 = 8;

    #[inline]
    pub fn note(&mut self, cost: u64, now: Moment, life: Micros) {
        self.advance(now, life);
        self.current.requests += 1;
        self.current.units = self.current.units.saturating_add(cost);
    }

    /// Twice what one life has lately needed, or `None` for a quiet key.
    pub fn wish(&mut self, now: Moment, life: Micros) -> Option<Wish> {
        self.advance(now, life);
        let Traffic { requests, units } =
            std::cmp::max_by_key(self.current, self.previous, |traffic| traffic.requests);
        let wish = || Wish { least: 4 * units.div_ceil(requests), wanted: units.saturating_mul(2) };
        (requests >= Self::BUSY && units > 0).then(wish)
    }

    #[inline]
    fn advance(&mut self, now: Moment, life: Micros) {
        if now >= self.since + life {
            let current = std::mem::take(&mut self.current);
            self.previous =
                if now < self.since + life + life { current } else { Traffic::default() };
            self.since = now;
        }
    }
}

impl Lease {
    #[inline]
    pub fn covers(&self, cost: u64, now: Moment) -> bool {
        !self.is_over && now < self.ends && cost <= self.balance()
    }

    /// The cost must be covered.
    #[inline]
    pub fn spend(&mut self, cost: u64) {
        self.spent += cost;
    }

    /// The cost must be covered. The lease stays open until [`Lease::resolve`].
    pub fn reserve(&mut self, cost: u64) {
        self.reserved += cost;
    }

    pub fn resolve(&mut self, cost: u64, is_spent: bool) {
        self.reserved -= cost;
        self.spent += if is_spent { cost } else { 0 };
    }

    /// Takes back as many of `units` as the store has not been told of, and says how many.
    pub fn refund(&mut self, units: u64) -> u64 {
        let refunded = units.min(self.spent - self.reported);
        self.spent -= refunded;
        refunded
    }

    /// What is spent and may be missing from the store's count.
    #[inline]
    pub fn unconfirmed(&self) -> u64 {
        self.spent - self.confirmed
    }

    /// Whether more should be asked for now, so that it arrives before the rest is gone.
    #[inline]
    pub fn is_low(&self) -> bool {
        self.is_over || self.balance() <= self.low_water
    }

    pub fn next(&mut self, wish: Option<Wish>, now: Moment) -> Step {
        if !self.is_low() && now < self.renew_at {
            return Step::WaitUntil(self.renew_at);
        }
        let is_new = self.granted == 0;
        let is_used = self.spent + self.reserved > self.reported;
        match wish.filter(|_| !self.is_over && (is_new || is_used && now < self.ends)) {
            Some(wish) => {
                self.reported = self.spent;
                Step::Ask { is_new, spent: self.spent, wish }
            }
            None if self.reserved > 0 => {
                self.is_over = true;
                Step::Drain
            }
            None => Step::Close { spent: self.close() },
        }
    }

    /// Takes the answer to a question sent at `asked`. A refusal, or no answer, ends the lease.
    pub fn answer(&mut self, grant: Option<Grant>, asked: Moment) {
        let Some(Grant { total, lasts, is_final }) = grant else { return self.is_over = true };
        (self.granted, self.confirmed) = (total, self.reported);
        self.low_water = (total - self.reported) / 4;
        // This node's clock may run slower than the store's, by far less than this.
        self.ends = asked + Micros(lasts.0 - lasts.0.div_ceil(256));
        self.renew_at = if is_final { self.ends } else { asked + Micros(lasts.0 / 4 * 3) };
    }

    /// Ends the lease, and returns the most that can have been spent.
    pub fn close(&mut self) -> u64 {
        self.is_over = true;
        self.spent + self.reserved
    }

    #[inline]
    fn balance(&self) -> u64 {
        self.granted - self.spent - self.reserved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFE: Micros = Micros::from_millis(200);
    const WISH: Wish = Wish { least: 4, wanted: 100 };

    fn at(millis: u64) -> Moment {
        Moment::from_seconds(1) + Micros::from_millis(millis)
    }

    fn opened(is_final: bool) -> Lease {
        let mut lease = Lease::default();
        assert!(!lease.covers(1, at(0)));
        assert_eq!(lease.next(Some(WISH), at(0)), Step::Ask { is_new: true, spent: 0, wish: WISH });
        lease.answer(Some(Grant { total: 100, lasts: LIFE, is_final }), at(0));
        lease
    }

    #[test]
    fn the_wish_follows_demand() {
        let mut demand = Demand::default();
        (0..7).for_each(|millis| demand.note(5, at(millis), LIFE));
        assert_eq!(demand.wish(at(7), LIFE), None);
        demand.note(5, at(8), LIFE);
        assert_eq!(demand.wish(at(250), LIFE), Some(Wish { least: 20, wanted: 80 }));
        assert_eq!(demand.wish(at(450), LIFE), None);
    }

    #[test]
    fn a_lease_ends_early_enough_for_a_slow_clock() {
        let lease = opened(false);
        assert!(lease.covers(100, at(199)) && !lease.covers(101, at(0)));
        assert!(!lease.covers(1, at(200) - Micros(LIFE.0 / 1000)));
    }

    #[test]
    fn more_is_asked_for_before_units_or_time_run_out() {
        for (spent, now) in [(75, at(10)), (1, at(150))] {
            let mut lease = opened(false);
            assert_eq!(lease.next(Some(WISH), at(5)), Step::WaitUntil(at(150)));
            lease.spend(spent);
            assert_eq!(lease.next(Some(WISH), now), Step::Ask { is_new: false, spent, wish: WISH });
            assert!(lease.covers(25, now));
        }
    }

    #[test]
    fn an_unused_refused_or_final_lease_is_closed() {
        assert_eq!(opened(false).next(Some(WISH), at(150)), Step::Close { spent: 0 });

        let mut refused = opened(false);
        refused.spend(80);
        refused.answer(None, at(10));
        assert!(!refused.covers(1, at(11)));
        assert_eq!(refused.next(Some(WISH), at(11)), Step::Close { spent: 80 });

        let mut last = opened(true);
        last.spend(3);
        assert!(matches!(last.next(Some(WISH), at(150)), Step::WaitUntil(_)));
        assert_eq!(last.next(Some(WISH), at(200)), Step::Close { spent: 3 });
    }

    #[test]
    fn a_reservation_keeps_the_lease_open_and_is_not_reported() {
        let mut lease = opened(false);
        lease.reserve(10);
        assert!(!lease.covers(91, at(1)));
        assert_eq!(lease.next(None, at(300)), Step::Drain);
        lease.resolve(10, false);
        assert_eq!(lease.next(None, at(301)), Step::Close { spent: 0 });
    }

    #[test]
    fn only_unreported_units_are_refunded_here() {
        let mut lease = opened(false);
        lease.spend(80);
        lease.next(Some(WISH), at(10));
        lease.spend(5);
        assert_eq!((lease.refund(20), lease.unconfirmed()), (5, 80));
    }
}
