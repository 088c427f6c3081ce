//! Paths with `{parameters}`, to match requests against or to fill in.

use std::{fmt, str::FromStr};

use edge_limiter_limits::ParseError;
use schemars::JsonSchema;
use serde_with::DeserializeFromStr;

/// The default is the prefix `/`, which matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
pub struct PathPattern {
    pub segments: Vec<Segment>,
    /// Whether the path must end after the segments.
    pub is_exact: bool,
    pub trailing_slash: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Segment {
    Literal(String),
    Parameter(String),
}

impl PathPattern {
    /// The position of the segment that `{name}` stands for.
    pub fn parameter(&self, name: &str) -> Option<usize> {
        self.segments
            .iter()
            .position(|segment| matches!(segment, Segment::Parameter(known) if known == name))
    }

    pub(crate) fn parameters(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Parameter(name) => Some(name.as_str()),
            Segment::Literal(_) => None,
        })
    }

    pub(crate) fn parse(text: &str, is_exact: bool) -> Result<Self, ParseError> {
        let wrong = |expected| ParseError::new(text, expected);
        let rest = text.strip_prefix('/').ok_or_else(|| wrong("a path; start it with /"))?;
        let segment = |segment: &str| match segment
            .strip_prefix('{')
            .and_then(|name| name.strip_suffix('}'))
        {
            _ if segment.contains('*') => {
                Err(wrong("a path; use `path_prefix` or {name} in place of *"))
            }
            _ if segment.starts_with(':') => Err(wrong("a path; write a parameter as {name}")),
            Some(name) if !name.is_empty() && !name.contains(['{', '}']) => {
                Ok(Segment::Parameter(name.to_owned()))
            }
            _ if segment.contains(['{', '}']) => {
                Err(wrong("a path; a {parameter} must be a whole segment"))
            }
            _ if matches!(segment, "" | "." | "..") || segment.contains(['?', '#', ';', '\\']) => {
                Err(wrong("a plain path; leave out //, dot segments, ?, #, ; and \\"))
            }
            _ => Ok(Segment::Literal(segment.to_owned())),
        };
        let segments: Vec<_> = rest.split_terminator('/').map(segment).collect::<Result<_, _>>()?;
        Ok(Self { segments, is_exact, trailing_slash: is_exact && text.ends_with('/') })
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for segment in &self.segments {
            match segment {
                Segment::Literal(text) => write!(f, "/{text}")?,
                Segment::Parameter(name) => write!(f, "/{{{name}}}")?,
            }
        }
        f.write_str(if !self.is_exact {
            "/…"
        } else if self.trailing_slash {
            "/"
        } else {
            ""
        })
    }
}

impl FromStr for PathPattern {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse(text, true)
    }
}
