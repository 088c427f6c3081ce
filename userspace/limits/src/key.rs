//! What a limit counts by: its `per` setting.

use std::{fmt, str::FromStr};

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::ParseError;

#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub enum Key {
    User,
    Org,
    ApiKey,
    Ip,
    Ja3,
    Ja4,
    Route,
    Global,
    Claim(String),
    Header(String),
    Query(String),
    Param(String),
    Body(String),
}

impl Key {
    /// Whether a caller can get a fresh allowance just by sending another value.
    pub fn is_chosen_by_caller(&self) -> bool {
        matches!(
            self,
            Self::Ja3
                | Self::Ja4
                | Self::Header(_)
                | Self::Query(_)
                | Self::Param(_)
                | Self::Body(_)
        )
    }

    /// What one counted thing is called in a sentence.
    pub fn noun(&self) -> &str {
        match self {
            Self::User => "user",
            Self::Org => "org",
            Self::ApiKey => "API key",
            Self::Ip => "address",
            Self::Ja3 | Self::Ja4 => "TLS client",
            Self::Route => "route",
            Self::Global => "service",
            Self::Claim(name)
            | Self::Header(name)
            | Self::Query(name)
            | Self::Param(name)
            | Self::Body(name) => name,
        }
    }
}

impl FromStr for Key {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        let name = name.trim().to_owned();
        let is_token = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
        Ok(match (kind.trim(), name.is_empty()) {
            ("user", true) => Self::User,
            ("org", true) => Self::Org,
            ("api_key", true) => Self::ApiKey,
            ("ip", true) => Self::Ip,
            ("ja3", true) => Self::Ja3,
            ("ja4", true) => Self::Ja4,
            ("route", true) => Self::Route,
            ("global", true) => Self::Global,
            ("claim", false) => Self::Claim(name),
            ("header", false) if is_token => Self::Header(name.to_ascii_lowercase()),
            ("query", false) => Self::Query(name),
            ("param", false) => Self::Param(name),
            ("body", false) => Self::Body(name),
            _ => {
                let expected = "one of user, org, api_key, ip, ja3, ja4, route, global, claim:NAME, \
                                header:NAME, query:NAME, param:NAME and body:FIELD";
                return Err(ParseError::new(text, expected));
            }
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User | Self::Org | Self::Route => f.write_str(self.noun()),
            Self::ApiKey => f.write_str("api_key"),
            Self::Ip => f.write_str("ip"),
            Self::Ja3 => f.write_str("ja3"),
            Self::Ja4 => f.write_str("ja4"),
            Self::Global => f.write_str("global"),
            Self::Claim(name) => write!(f, "claim:{name}"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Query(name) => write!(f, "query:{name}"),
            Self::Param(name) => write!(f, "param:{name}"),
            Self::Body(name) => write!(f, "body:{name}"),
        }
    }
}
