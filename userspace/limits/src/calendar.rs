//! Quota periods: days, and months that start on a billing day, in a named time zone.

use std::{
    fmt,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use jiff::{ToSpan, civil::Date, tz::TimeZone};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{Micros, Moment, ParseError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Every {
    Day,
    Month,
}

/// From `start` up to, but not including, `end`. Both are whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub start: Moment,
    pub end: Moment,
}

/// A time zone that remembers its current periods, so that requests do no calendar arithmetic.
#[derive(Clone, SerializeDisplay, DeserializeFromStr)]
pub struct Zone(Arc<Shared>);

struct Shared {
    zone: TimeZone,
    /// The day, then the month of each billing day: seconds of its start above those of its end.
    periods: [AtomicU64; 32],
}

#[derive(Clone, Copy, Debug)]
pub struct Calendar<'a> {
    pub zone: &'a Zone,
    pub every: Every,
    /// From 1 to 31. A month without that day starts its period on its last one.
    pub billing_day: u8,
}

impl Calendar<'_> {
    pub fn period(self, now: Moment) -> Period {
        let Shared { zone, periods } = &*self.zone.0;
        let slot = match self.every {
            Every::Day => &periods[0],
            Every::Month => &periods[usize::from(self.billing_day.clamp(1, 31))],
        };
        let packed = slot.load(Relaxed);
        let period = Period {
            start: Moment::from_seconds(packed >> 32),
            end: Moment::from_seconds(packed & u64::from(u32::MAX)),
        };
        if period.contains(now) {
            return period;
        }
        // The arithmetic fails only in the year 9999.
        let period =
            self.compute(zone, now).unwrap_or(Period { start: now, end: now + Micros::DAY });
        slot.store(period.start.seconds() << 32 | period.end.seconds(), Relaxed);
        period
    }

    fn compute(self, zone: &TimeZone, now: Moment) -> Result<Period, jiff::Error> {
        let today = zone.to_datetime(now.timestamp()).date();
        let boundary = |steps: i32| {
            let date = match self.every {
                Every::Day => today.checked_add(steps.days())?,
                Every::Month => {
                    let month = today.first_of_month().checked_add(steps.months())?;
                    let day = self.billing_day.cast_signed().clamp(1, month.days_in_month());
                    month.with().day(day).build()?
                }
            };
            Ok::<_, jiff::Error>(Moment::from(zone.to_timestamp(date.into())?))
        };
        // Where clocks go back across midnight, the date shown is behind the period.
        let mut step = -1;
        while boundary(step + 1)? <= now {
            step += 1;
        }
        Ok(Period { start: boundary(step)?, end: boundary(step + 1)? })
    }
}

impl Period {
    pub fn contains(self, moment: Moment) -> bool {
        self.start <= moment && moment < self.end
    }
}

impl Zone {
    pub fn date(&self, moment: Moment) -> Date {
        self.0.zone.to_datetime(moment.timestamp()).date()
    }

    fn new(zone: TimeZone) -> Self {
        Self(Arc::new(Shared { zone, periods: Default::default() }))
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self::new(TimeZone::UTC)
    }
}

impl FromStr for Zone {
    type Err = ParseError;

    fn from_str(name: &str) -> Result<Self, ParseError> {
        let expected = "a time zone such as UTC, Europe/Istanbul or America/New_York";
        TimeZone::get(name).map(Self::new).map_err(|_| ParseError::new(name, expected))
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.zone.iana_name().unwrap_or("UTC"))
    }
}

impl fmt::Debug for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Every {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Day => "day",
            Self::Month => "month",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(zone: &str, every: Every, billing_day: u8, [now, start, end]: [&str; 3]) {
        let zone = zone.parse().unwrap();
        let calendar = Calendar { zone: &zone, every, billing_day };
        let expected = Period { start: start.parse().unwrap(), end: end.parse().unwrap() };
        assert_eq!(calendar.period(now.parse().unwrap()), expected);
        assert_eq!(calendar.period(expected.end - Micros(1)), expected);
        assert_eq!(calendar.period(expected.end).start, expected.end);
        assert_eq!(calendar.period(expected.start), expected);
    }

    #[test]
    fn days_follow_clock_changes() {
        for (zone, times) in [
            // 23 hours, then 25.
            ("America/New_York", ["2027-03-14T12:00Z", "2027-03-14T05:00Z", "2027-03-15T04:00Z"]),
            ("America/New_York", ["2027-11-07T12:00Z", "2027-11-07T04:00Z", "2027-11-08T05:00Z"]),
            // A day without a midnight.
            ("America/Sao_Paulo", ["2018-11-04T12:00Z", "2018-11-04T03:00Z", "2018-11-05T02:00Z"]),
            // The clock went back from 00:01 to the day before.
            ("America/St_Johns", ["2006-10-29T03:00Z", "2006-10-29T02:30Z", "2006-10-30T03:30Z"]),
        ] {
            check(zone, Every::Day, 1, times);
        }
    }

    #[test]
    fn months_start_on_the_billing_day_or_their_last() {
        for (zone, day, times) in [
            ("Europe/Istanbul", 1, ["2027-01-31T21:30Z", "2027-01-31T21:00Z", "2027-02-28T21:00Z"]),
            ("Asia/Tokyo", 17, ["2027-01-03T00:00Z", "2026-12-16T15:00Z", "2027-01-16T15:00Z"]),
            ("UTC", 31, ["2027-02-27T00:00Z", "2027-01-31T00:00Z", "2027-02-28T00:00Z"]),
            ("UTC", 31, ["2027-03-30T00:00Z", "2027-02-28T00:00Z", "2027-03-31T00:00Z"]),
            ("UTC", 30, ["2028-02-29T00:00Z", "2028-02-29T00:00Z", "2028-03-30T00:00Z"]),
        ] {
            check(zone, Every::Month, day, times);
        }
    }
}
