//! Fixed windows and the sliding window counter. Windows are aligned to the Unix epoch.

use super::{Tally, add, scale};
use crate::{Algorithm, Micros, Moment, Pace};

pub(super) fn roll(mut tally: Tally, pace: Pace, now: Moment) -> Tally {
    (tally.used, tally.extra) = match windows_between(tally.at, now, pace) {
        0 => (tally.used, tally.extra),
        1 => (0, tally.used),
        _ => (0, 0),
    };
    if pace.algorithm == Algorithm::FixedWindow {
        tally.extra = 0;
    }
    tally.at = now;
    tally
}

/// This window's count, plus the share of the one before that a period ending now overlaps.
/// The share is rounded down, or a limit of 1 would admit in every second window only.
pub(super) fn estimate(tally: Tally, pace: Pace) -> u64 {
    let overlap = end(tally, pace) - tally.at;
    tally.used + scale(tally.extra, overlap.0, 0, pace.rate.period.0).0
}

/// When an estimate that is above `level` will have fallen to it.
pub(super) fn down_to(tally: Tally, pace: Pace, level: u64) -> Moment {
    let end = end(tally, pace);
    let (fading, room, gone_at) = match level.checked_sub(tally.used) {
        Some(room) => (tally.extra, room, end),
        None if pace.algorithm == Algorithm::FixedWindow => return end,
        None => (tally.used, level, end + pace.rate.period),
    };
    let (overlap, rest) = scale(room + 1, pace.rate.period.0, 0, fading);
    gone_at - Micros(overlap - u64::from(rest == 0))
}

pub(super) fn empty_at(tally: Tally, pace: Pace) -> Moment {
    match (tally.used, tally.extra) {
        (0, 0) => tally.at,
        (1.., _) if pace.algorithm == Algorithm::SlidingWindow => {
            end(tally, pace) + pace.rate.period
        }
        _ => end(tally, pace),
    }
}

pub(super) fn refund(tally: &mut Tally, pace: Pace, change: i64, charged_at: Moment) {
    match windows_between(charged_at, tally.at, pace) {
        0 => tally.used = add(tally.used, change),
        1 => tally.extra = add(tally.extra, change),
        _ => {}
    }
}

fn end(tally: Tally, pace: Pace) -> Moment {
    let period = pace.rate.period.0;
    Moment((tally.at.0 / period + 1) * period)
}

fn windows_between(earlier: Moment, later: Moment, pace: Pace) -> u64 {
    let period = pace.rate.period.0;
    (later.0 / period).saturating_sub(earlier.0 / period)
}
