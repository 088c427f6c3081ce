//! Instants and spans in whole microseconds, which Redis's clock gives and Lua's numbers hold exactly.

use std::{
    fmt,
    ops::{Add, Sub},
    str::FromStr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use jiff::Timestamp;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{ParseError, text::counted};

/// Microseconds since the Unix epoch. Written as RFC 3339.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    SerializeDisplay,
    DeserializeFromStr,
)]
pub struct Moment(pub u64);

/// A span of time. Written as `250ms`, `10s`, `15min`, `48h` or `7d`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    SerializeDisplay,
    DeserializeFromStr,
)]
pub struct Micros(pub u64);

impl Moment {
    pub const fn from_seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(Micros::SECOND.0))
    }

    pub const fn seconds(self) -> u64 {
        self.0 / Micros::SECOND.0
    }

    /// The first whole second that is not before this moment.
    pub const fn rounded_up(self) -> Self {
        Self::from_seconds(self.0.div_ceil(Micros::SECOND.0))
    }

    pub fn timestamp(self) -> Timestamp {
        let micros = i64::try_from(self.0).unwrap_or(i64::MAX);
        Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX)
    }
}

impl Micros {
    pub const ZERO: Self = Self(0);
    pub const SECOND: Self = Self(1_000_000);
    pub const MINUTE: Self = Self::from_seconds(60);
    pub const HOUR: Self = Self::from_seconds(3600);
    pub const DAY: Self = Self::from_seconds(86_400);
    /// The longest span that is read or computed. It keeps every moment below 2^53.
    pub const MAX: Self = Self::from_seconds(3650 * 86_400);

    pub const fn from_seconds(seconds: u64) -> Self {
        Self(seconds * Self::SECOND.0)
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis * 1000)
    }

    pub const fn seconds_rounded_up(self) -> u64 {
        self.0.div_ceil(Self::SECOND.0)
    }

    /// A wait as people say it, never shorter than the wait itself: `23 seconds`, `4 hours`.
    pub fn in_words(self) -> String {
        let units = [(Self::DAY, "day"), (Self::HOUR, "hour"), (Self::MINUTE, "minute")];
        let large = units.into_iter().find(|(unit, _)| self.0 >= 2 * unit.0);
        let (unit, noun) = large.unwrap_or((Self::SECOND, "second"));
        counted(self.0.div_ceil(unit.0), noun)
    }

    /// The span as a whole number of the largest unit that divides it.
    pub(crate) fn in_largest_unit(self) -> (u64, &'static Unit) {
        let exact = UNITS.iter().find(|unit| self.0.is_multiple_of(unit.span.0));
        let unit = exact.unwrap_or(&UNITS[UNITS.len() - 1]);
        (self.0.div_ceil(unit.span.0), unit)
    }
}

pub(crate) struct Unit {
    span: Micros,
    pub(crate) symbol: &'static str,
    pub(crate) noun: &'static str,
    aliases: &'static [&'static str],
}

static UNITS: [Unit; 5] = [
    Unit { span: Micros::DAY, symbol: "d", noun: "day", aliases: &[] },
    Unit { span: Micros::HOUR, symbol: "h", noun: "hour", aliases: &["hr", "hrs"] },
    Unit { span: Micros::MINUTE, symbol: "min", noun: "minute", aliases: &["m", "mins"] },
    Unit { span: Micros::SECOND, symbol: "s", noun: "second", aliases: &["sec", "secs"] },
    Unit { span: Micros(1000), symbol: "ms", noun: "millisecond", aliases: &[] },
];

impl FromStr for Micros {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let text = text.trim();
            let (digits, name) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
            let name = name.trim_start();
            let unit = UNITS.iter().find(|unit| {
                unit.symbol == name
                    || unit.aliases.contains(&name)
                    || unit.noun == name.strip_suffix('s').unwrap_or(name)
            })?;
            let span = Self(digits.parse::<u64>().ok()?.checked_mul(unit.span.0)?);
            (Self::ZERO < span && span <= Self::MAX).then_some(span)
        };
        let expected = "a duration from 1ms to 3650d, such as 250ms, 10s, 15min, 48h or 7d";
        parse().ok_or_else(|| ParseError::new(text, expected))
    }
}

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit) = self.in_largest_unit();
        write!(f, "{count}{}", unit.symbol)
    }
}

impl FromStr for Moment {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let expected = "a time such as 2027-01-17T12:34:56Z";
        text.parse::<Timestamp>().map(Self::from).map_err(|_| ParseError::new(text, expected))
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(f)
    }
}

impl From<Timestamp> for Moment {
    fn from(time: Timestamp) -> Self {
        Self(u64::try_from(time.as_microsecond()).unwrap_or(0))
    }
}

impl From<SystemTime> for Moment {
    fn from(time: SystemTime) -> Self {
        Self(Micros::from(time.duration_since(UNIX_EPOCH).unwrap_or_default()).0)
    }
}

impl From<Duration> for Micros {
    fn from(span: Duration) -> Self {
        let whole = span.as_secs().saturating_mul(Self::SECOND.0);
        Self(whole.saturating_add(span.subsec_micros().into()))
    }
}

impl From<Micros> for Duration {
    fn from(span: Micros) -> Self {
        Self::from_micros(span.0)
    }
}

impl Add<Micros> for Moment {
    type Output = Self;

    fn add(self, span: Micros) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Micros> for Moment {
    type Output = Self;

    fn sub(self, span: Micros) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

/// The time from `earlier` to this moment, or none if `earlier` is later.
impl Sub for Moment {
    type Output = Micros;

    fn sub(self, earlier: Self) -> Micros {
        Micros(self.0.saturating_sub(earlier.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        for (text, canonical) in [
            ("250ms", "250ms"),
            ("90 s", "90s"),
            ("15m", "15min"),
            ("120 minutes", "2h"),
            ("48h", "2d"),
            ("1 day", "1d"),
        ] {
            assert_eq!(text.parse::<Micros>().unwrap().to_string(), canonical);
        }
        for text in ["", "10", "s", "0s", "-1s", "1.5s", "1M", "3651d", "99999999999999999999s"] {
            assert!(text.parse::<Micros>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_wait_in_words_is_never_too_short() {
        for (millis, words) in [
            (106, "1 second"),
            (22_001, "23 seconds"),
            (119_000, "119 seconds"),
            (121_000, "3 minutes"),
            (86_400_000, "24 hours"),
            (3 * 86_400_000 + 1, "4 days"),
        ] {
            assert_eq!(Micros::from_millis(millis).in_words(), words);
        }
    }
}
