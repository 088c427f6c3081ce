//! A quota's count for one period.

use serde::{Deserialize, Serialize};

use super::add;
use crate::{Moment, Outcome, Period, UNLIMITED};

/// Times are whole seconds since the Unix epoch, which keeps a tracked key at 64 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub start: u32,
    pub end: u32,
    /// The time of the last change.
    pub changed: u32,
    /// The quota as of the last change.
    pub size: u64,
    pub used: u64,
    pub granted: u64,
    /// The part of `used` that was beyond the allowance when it was served.
    pub overage: u64,
}

impl Usage {
    /// The count that applies in `period`: this one, or a new one if it last changed before then.
    /// Judging by the last change keeps the count when a billing day or time zone moves.
    #[inline]
    pub fn during(self, period: Period, size: u64, now: Moment) -> Self {
        let (start, end, changed) = (seconds(period.start), seconds(period.end), seconds(now));
        if self.changed < start || self.end <= changed {
            // After a calendar change the period before can end later than this one starts.
            return Self {
                start: start.max(self.end.min(changed)),
                end,
                changed,
                size,
                ..Self::default()
            };
        }
        // A thread that read the clock just before the period turned must not turn it back.
        let end = if self.start < end { end } else { self.end };
        Self { end, changed: changed.max(self.changed), size, ..self }
    }

    /// Unlike a rate, a quota counts all that is served, also what does not fit.
    #[inline]
    pub fn decide(&mut self, cost: u64, now: Moment, take: impl FnOnce(bool) -> bool) -> Outcome {
        let limit = self.allowance();
        let fits = limit == UNLIMITED || limit > 0 && self.used + cost <= limit;
        if take(fits) {
            self.adjust(cost.cast_signed());
        }
        let reset_at = self.period().end;
        Outcome {
            fits,
            limit,
            used: self.used,
            ready_at: if fits { now } else { reset_at },
            reset_at,
        }
    }

    #[inline]
    pub fn adjust(&mut self, change: i64) {
        let used = add(self.used, change);
        self.overage = match change {
            0.. => self.overage + used.saturating_sub(self.used.max(self.allowance())),
            _ => add(self.overage, change),
        };
        self.used = used;
    }

    pub fn grant(&mut self, units: u64) {
        self.granted = (self.granted + units).min(UNLIMITED);
    }

    #[inline]
    pub fn allowance(&self) -> u64 {
        (self.size + self.granted).min(UNLIMITED)
    }

    #[inline]
    pub fn period(&self) -> Period {
        let moment = |seconds: u32| Moment::from_seconds(seconds.into());
        Period { start: moment(self.start), end: moment(self.end) }
    }
}

fn seconds(moment: Moment) -> u32 {
    u32::try_from(moment.seconds()).unwrap_or(u32::MAX)
}
