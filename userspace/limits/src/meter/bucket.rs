//! Token and leaky buckets, in exact integer arithmetic.
//!
//! `extra` is the part of a unit that has drained, in units of 1/period, so no rate is rounded.

use super::{Tally, scale};
use crate::{Micros, Moment, Pace};

#[inline]
pub(super) fn drain(mut tally: Tally, pace: Pace, now: Moment) -> Tally {
    let period = pace.rate.period.0;
    // Progress that was measured against a longer period means nothing under this one.
    let progress = if tally.extra < period { tally.extra } else { 0 };
    let (drained, progress) = scale((now - tally.at).0, pace.rate.count, progress, period);
    tally.used = tally.used.saturating_sub(drained);
    tally.extra = if tally.used == 0 { 0 } else { progress };
    tally.at = now;
    tally
}

/// When no more than `level` units will be left.
#[inline]
pub(super) fn down_to(tally: Tally, pace: Pace, level: u64) -> Moment {
    let Some(whole_units) = tally.used.checked_sub(level + 1) else { return tally.at };
    let period = pace.rate.period.0;
    let (wait, rest) = scale(whole_units, period, period - tally.extra, pace.rate.count);
    tally.at + Micros(wait + u64::from(rest > 0)).min(Micros::MAX)
}
