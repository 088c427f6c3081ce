//! The limits as their definitions state them, with no thought for speed or memory.

use edge_limiter_limits::{Algorithm, Moment, Pace, Rule};

#[derive(Clone, Default)]
pub(crate) struct Model {
    /// Every charge and correction, at the time that it counts from.
    charges: Vec<(Moment, i64)>,
    grants: Vec<(Moment, u64)>,
    bucket: Option<Level>,
    pub(crate) slots: u64,
}

/// A bucket's contents in units times its period, as last measured.
#[derive(Clone, Copy)]
struct Level {
    contents: u128,
    at: Moment,
    count: u64,
}

impl Model {
    pub(crate) fn used(&self, rule: Rule, now: Moment) -> u64 {
        let pace = match rule {
            Rule::Concurrency(_) => return self.slots,
            Rule::Quota { calendar, .. } => {
                return self.sum(|at| calendar.period(now).contains(at));
            }
            Rule::Rate(pace) => pace,
        };
        let period = pace.rate.period;
        let windows_ago = |windows| self.sum(|at| at.0 / period.0 + windows == now.0 / period.0);
        match pace.algorithm {
            Algorithm::TokenBucket | Algorithm::LeakyBucket => {
                self.contents(pace, now).div_ceil(period.0.into()) as u64
            }
            Algorithm::FixedWindow => windows_ago(0),
            Algorithm::SlidingWindow => {
                windows_ago(0) + windows_ago(1) * (period.0 - now.0 % period.0) / period.0
            }
            Algorithm::SlidingLog => self.sum(|at| now < at + period),
        }
    }

    pub(crate) fn limit(&self, rule: Rule, now: Moment) -> u64 {
        let Rule::Quota { size, calendar } = rule else { return rule.capacity() };
        let grants = self.grants.iter().filter(|(at, _)| calendar.period(now).contains(*at));
        size + grants.map(|(_, units)| units).sum::<u64>()
    }

    pub(crate) fn fits(&self, rule: Rule, cost: u64, now: Moment) -> bool {
        let cost = if matches!(rule, Rule::Concurrency(_)) { 1 } else { cost };
        self.used(rule, now) + cost <= self.limit(rule, now)
    }

    /// A store learns of a new rate when it is first asked under it.
    pub(crate) fn ask(&mut self, rule: Rule, now: Moment) {
        if matches!((rule, self.bucket), (Rule::Rate(pace), Some(level)) if pace.rate.count != level.count)
        {
            self.change(rule, 0, now, now);
        }
    }

    /// More units count from now, except under a quota; fewer always undo the charge itself.
    pub(crate) fn change(&mut self, rule: Rule, units: i64, charged_at: Moment, now: Moment) {
        match rule {
            Rule::Rate(pace) if pace.algorithm.has_burst() => {
                let change = i128::from(units) * i128::from(pace.rate.period.0);
                let contents = self.contents(pace, now).saturating_add_signed(change);
                self.bucket = Some(Level { contents, at: now, count: pace.rate.count });
            }
            Rule::Rate(_) if units > 0 => self.charges.push((now, units)),
            _ => self.charges.push((charged_at, units)),
        }
    }

    pub(crate) fn grant(&mut self, units: u64, now: Moment) {
        self.grants.push((now, units));
    }

    fn contents(&self, pace: Pace, now: Moment) -> u128 {
        let Some(Level { contents, at, count }) = self.bucket else { return 0 };
        let left =
            |count: u64| contents.saturating_sub(u128::from((now - at).0) * u128::from(count));
        // A bucket that emptied under its old rate does not fill again under a slower one.
        if left(count) == 0 { 0 } else { left(pace.rate.count) }
    }

    fn sum(&self, counts: impl Fn(Moment) -> bool) -> u64 {
        self.charges
            .iter()
            .filter(|(at, _)| counts(*at))
            .map(|(_, units)| units)
            .sum::<i64>()
            .try_into()
            .unwrap()
    }
}
