//! Small values that are written as text.

use std::str::FromStr;

use edge_limiter_limits::ParseError;
use schemars::JsonSchema;
use serde_with::DeserializeFromStr;

#[derive(Clone, Copy, Debug, DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
pub(crate) struct Percent(pub(crate) u8);

/// Bytes a second.
#[derive(Clone, Copy, Debug, DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
pub(crate) struct Bandwidth(pub(crate) u64);

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
pub struct Size(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash, DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
pub(crate) struct Name(pub(crate) http::HeaderName);

#[derive(Clone, Debug, DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
pub(crate) struct Value(pub(crate) http::HeaderValue);

#[derive(Clone, Debug, DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
pub(crate) struct MethodName(pub(crate) http::Method);

#[derive(Clone, Copy, Debug, PartialEq, Eq, DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
pub(crate) struct Status(pub(crate) http::StatusCode);

impl FromStr for Percent {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.strip_suffix('%').and_then(|number| number.trim().parse().ok()) {
            Some(percent @ 1..=100) => Ok(Self(percent)),
            _ => Err(ParseError::new(text, "a whole percentage from 1% to 100%")),
        }
    }
}

impl FromStr for Size {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
            let unit = unit.trim().to_ascii_uppercase();
            let (prefix, base) = match unit.strip_suffix("IB") {
                Some(prefix) => (prefix, 1024_u64),
                None => (unit.strip_suffix('B')?, 1000),
            };
            let power = ["", "K", "M", "G", "T"].iter().position(|&known| known == prefix)?;
            count
                .parse::<u64>()
                .ok()?
                .checked_mul(base.pow(power as u32))
                .filter(|&bytes| bytes > 0)
        };
        parse()
            .map(Self)
            .ok_or_else(|| ParseError::new(text, "a size such as 512B, 64KiB, 10MB or 5GB"))
    }
}

impl FromStr for Bandwidth {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let size = text.strip_suffix("/s").and_then(|size| size.parse::<Size>().ok());
        let expected = "a bandwidth such as 500B/s, 10KB/s or 2MB/s";
        size.map(|size| Self(size.0)).ok_or_else(|| ParseError::new(text, expected))
    }
}

impl FromStr for Name {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse().map(Self).map_err(|_| ParseError::new(text, "a header name"))
    }
}

impl FromStr for Value {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse()
            .map(Self)
            .map_err(|_| ParseError::new(text, "a header value; keep it to one line"))
    }
}

impl FromStr for MethodName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let method = text.to_ascii_uppercase().parse();
        method.map(Self).map_err(|_| ParseError::new(text, "a method such as GET or POST"))
    }
}

impl FromStr for Status {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let status = text
            .parse::<http::StatusCode>()
            .ok()
            .filter(|status| (200..600).contains(&status.as_u16()));
        status.map(Self).ok_or_else(|| ParseError::new(text, "an HTTP status from 200 to 599"))
    }
}

pub(crate) fn header_name<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<http::HeaderName, D::Error> {
    <Name as serde::Deserialize>::deserialize(deserializer).map(|name| name.0)
}

#[cfg(test)]
mod fuzz {
    use edge_limiter_fuzz::*;

    use super::*;

    const UNITS: [(&str, u128); 6] = [
        ("B", 1),
        ("kB", 1000),
        (" KiB", 1 << 10),
        ("MB", 1_000_000),
        ("GiB", 1 << 30),
        ("TB", 1_000_000_000_000),
    ];

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_size_is_exact_or_refused(
            count in "[0-9]{1,22}",
            (unit, bytes) in prop::sample::select(&UNITS),
        ) {
            let expected = u64::try_from(count.parse::<u128>()? * bytes).ok().filter(|&n| n > 0);
            let size = format!("{count}{unit}").parse().ok().map(|Size(bytes)| bytes);
            let bandwidth = format!("{count}{unit}/s").parse().ok().map(|Bandwidth(bytes)| bytes);
            prop_assert_eq!([size, bandwidth], [expected; 2]);
        }

        #[test]
        fn damaged_text_is_refused_or_in_range(
            text in damaged_text("[0-9]{1,3}( ?[KMGT]i?B(/s)?|B|%)?"),
        ) {
            prop_assert!(!matches!(text.parse(), Ok(Size(0))));
            prop_assert!(!matches!(text.parse(), Ok(Bandwidth(0))));
            prop_assert!(!matches!(text.parse(), Ok(Percent(0 | 101..))));
        }
    }
}
