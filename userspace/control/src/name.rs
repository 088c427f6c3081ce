//! The names of orgs and users, which become header values.

use std::{fmt, ops::Deref, str::FromStr};

use edge_limiter_limits::ParseError;
use serde_with::{DeserializeFromStr, SerializeDisplay};

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct Name(String);

impl FromStr for Name {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let fits = (1..=256).contains(&text.chars().count());
        if fits && text.trim() == text && !text.contains(char::is_control) {
            return Ok(Self(text.to_owned()));
        }
        let expected = "a name: 1 to 256 characters, with no control characters or outer spaces";
        Err(ParseError::new(text, expected))
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

edge_limiter_limits::text_schemas!(Name: ["acme"]);
