//! Rates and quotas as people write them: `60/min`, `5/15min`, `100000/month`, `unlimited`.

use std::{cmp::Ordering, fmt, str::FromStr};

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{Every, Micros, ParseError, text::counted};

/// The largest count, burst or cost. It leaves Lua's 53 bits room for sums.
pub const MAX_COUNT: u64 = 1_000_000_000_000;

/// `count` units every `period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Rate {
    pub count: u64,
    pub period: Micros,
}

/// `count` units every calendar day or month.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Quota {
    pub count: u64,
    pub every: Every,
}

/// A number, or the word `unlimited`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub enum Capped<T> {
    At(T),
    Unlimited,
}

impl Rate {
    pub const fn new(count: u64, period: Micros) -> Self {
        Self { count, period }
    }

    /// Orders rates by what they allow in the long run.
    pub fn compare(self, other: Self) -> Ordering {
        let scaled = |a: Self, b: Self| u128::from(a.count) * u128::from(b.period.0);
        scaled(self, other).cmp(&scaled(other, self))
    }

    /// `a minute`, `every 15 minutes`.
    pub fn period_in_words(self) -> String {
        match self.period.in_largest_unit() {
            (1, unit) if unit.noun == "hour" => "an hour".to_owned(),
            (1, unit) => format!("a {}", unit.noun),
            (count, unit) => format!("every {}", counted(count, unit.noun)),
        }
    }
}

impl<T> Capped<T> {
    pub fn cap(self) -> Option<T> {
        match self {
            Self::At(value) => Some(value),
            Self::Unlimited => None,
        }
    }
}

impl FromStr for Rate {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            if text.trim() == "0" {
                return Some(Self::new(0, Micros::SECOND));
            }
            let (count, period) = split(text)?;
            let one = if period.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
            let period = format!("{one}{period}").parse().ok()?;
            Some(Self { count, period })
        };
        let expected = "a rate such as 10/s, 60/min or 5/15min, with a whole count up to 10^12; a count a month is a `quota`";
        parse().ok_or_else(|| ParseError::new(text, expected))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.period.in_largest_unit() {
            (1, unit) => write!(f, "{}/{}", self.count, unit.symbol),
            _ => write!(f, "{}/{}", self.count, self.period),
        }
    }
}

impl FromStr for Quota {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match split(text) {
            Some((count, "day" | "d")) => Ok(Self { count, every: Every::Day }),
            Some((count, "month" | "mo")) => Ok(Self { count, every: Every::Month }),
            None if text.trim() == "0" => Ok(Self { count: 0, every: Every::Month }),
            _ => Err(ParseError::new(
                text,
                "a quota such as 5000/day or 100000/month, with a whole count up to 10^12; for shorter periods, use a `rate`",
            )),
        }
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.count, self.every)
    }
}

impl<T: FromStr> FromStr for Capped<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        match text.trim() {
            "unlimited" => Ok(Self::Unlimited),
            text => text.parse().map(Self::At),
        }
    }
}

impl<T: fmt::Display> fmt::Display for Capped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(value) => value.fmt(f),
            Self::Unlimited => f.write_str("unlimited"),
        }
    }
}

fn split(text: &str) -> Option<(u64, &str)> {
    let (count, period) = text.split_once('/')?;
    let count = count.trim().replace('_', "").parse().ok()?;
    (count <= MAX_COUNT).then_some((count, period.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_round_trip() {
        for (text, canonical, words) in [
            ("10/s", "10/s", "a second"),
            ("60 / minute", "60/min", "a minute"),
            ("5/15min", "5/15min", "every 15 minutes"),
            ("1_000/60m", "1000/h", "an hour"),
            ("0", "0/s", "a second"),
        ] {
            let rate: Rate = text.parse().unwrap();
            assert_eq!((&*rate.to_string(), &*rate.period_in_words()), (canonical, words));
            assert_eq!(canonical.parse(), Ok(rate));
        }
    }

    #[test]
    fn ambiguous_numbers_are_refused() {
        for text in ["10", "1.5/s", "1,000/s", "-1/s", "10/0s", "10/", "10/month", "1e3/s"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
        for text in ["10", "10/m", "10/week", "1000000000001/day"] {
            assert!(text.parse::<Quota>().is_err(), "{text}");
        }
    }
}

#[cfg(test)]
mod fuzz {
    use edge_limiter_fuzz::*;

    use super::*;

    const UNITS: [(&str, u128); 5] =
        [("ms", 1), ("s", 1000), ("min", 60_000), ("h", 3_600_000), ("d", 86_400_000)];

    /// What is accepted must be written in a form that reads as the same value.
    fn round_trip<T: FromStr + fmt::Display + fmt::Debug + PartialEq>(text: &str) {
        if let Ok(value) = text.parse::<T>() {
            assert_eq!(value.to_string().parse().ok(), Some(value));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn numbers_of_any_size_are_exact_or_refused(
            count in "[0-9]{1,22}",
            length in "[0-9]{1,22}",
            (unit, millis) in prop::sample::select(&UNITS),
        ) {
            let rate = format!("{count}/{length}{unit}").parse::<Rate>().ok();
            let (count, micros) = (count.parse::<u128>()?, length.parse::<u128>()? * millis * 1000);
            let is_in_range =
                count <= 10_u128.pow(12) && (1..=3650 * 86_400_000_000).contains(&micros);
            let expected = is_in_range.then(|| Rate::new(count as u64, Micros(micros as u64)));
            prop_assert_eq!(rate, expected);
        }

        #[test]
        fn damaged_text_is_refused_or_round_trips(
            text in damaged_text("([0-9_]{1,6} ?/ ?)?[0-9]{0,4}(ms|s|min|hours|d|month)|unlimited"),
        ) {
            round_trip::<Capped<Rate>>(&text);
            round_trip::<Capped<Quota>>(&text);
            round_trip::<Micros>(&text);
        }
    }
}
