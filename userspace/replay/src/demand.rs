//! The most that one caller asked of one limit, refused requests included.

use edge_limiter_limits::{Algorithm, Moment, Rule};

/// A period that slides is followed in this many steps.
const STEPS: u64 = 16;

/// A limit of `peak` would have refused the caller nothing.
#[derive(Default)]
pub(crate) struct Demand {
    pub(crate) peak: u64,
    /// What stands in the running window or step, which has this number.
    latest: (u64, u64),
    /// What stands in those before it that still count, oldest first, and their sum.
    earlier: Vec<(u64, u64)>,
    earlier_sum: u64,
}

impl Demand {
    /// A request needs room for `cost`, and leaves `settled` standing.
    pub(crate) fn add(&mut self, rule: &Rule, cost: u64, settled: u64, now: Moment) {
        let standing = match *rule {
            Rule::Concurrency(_) => self.latest.1,
            Rule::Quota { calendar, .. } => self.enter(calendar.period(now).start.0, 0),
            Rule::Rate(pace) => {
                let period = pace.rate.period.0;
                match pace.algorithm {
                    Algorithm::FixedWindow => self.enter(now.0 / period, 0),
                    Algorithm::SlidingWindow => {
                        self.enter(now.0 / period, 1);
                        let overlap = u128::from(period - now.0 % period);
                        self.latest.1
                            + (u128::from(self.earlier_sum) * overlap / u128::from(period)) as u64
                    }
                    // The steps cover a little more than any period, so the peak errs on the safe side.
                    _ => self.enter(now.0 / period.div_ceil(STEPS), STEPS),
                }
            }
        };
        self.peak = self.peak.max(standing + cost);
        self.latest.1 += settled;
    }

    /// For a request that frees its concurrency slot.
    pub(crate) fn leave(&mut self) {
        self.latest.1 -= 1;
    }

    /// Moves on to `step`, and returns what stands in it and in the `kept` steps before it.
    fn enter(&mut self, step: u64, kept: u64) -> u64 {
        if step != self.latest.0 {
            let ended = std::mem::replace(&mut self.latest, (step, 0));
            let counts = |&(number, amount): &(u64, u64)| amount > 0 && number + kept >= step;
            self.earlier.retain(counts);
            self.earlier.extend(Some(ended).filter(counts));
            self.earlier_sum = self.earlier.iter().map(|(_, amount)| amount).sum();
        }
        self.latest.1 + self.earlier_sum
    }
}
