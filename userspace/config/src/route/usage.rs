//! What a request costs, and where a reply states what it used.

use std::str::FromStr;

use edge_limiter_limits::{MAX_COUNT, ParseError};
use http::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_with::DeserializeFromStr;

use crate::shapes::one_or_many;

/// How a route's use of a unit is estimated, and where the reply states the true amount.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "MeasureFields")]
#[schemars(with = "MeasureFields")]
pub struct Measure {
    pub reserve: u64,
    pub source: UsageSource,
}

#[derive(Clone, Debug)]
pub enum UsageSource {
    Header(HeaderName),
    /// JSON Pointers, whose values are added up.
    Json(Vec<String>),
}

#[derive(Clone, Copy, Debug, DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
pub(super) struct Cost(pub(super) u64);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MeasureFields {
    reserve: Option<Cost>,
    header: Option<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    json: Vec<String>,
}

impl FromStr for Cost {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.replace('_', "").parse() {
            Ok(cost @ 1..=MAX_COUNT) => Ok(Self(cost)),
            _ => Err(ParseError::new(
                text,
                "a whole number from 1 to 10^12; for a free route, write `limits: none`",
            )),
        }
    }
}

impl TryFrom<MeasureFields> for Measure {
    type Error = &'static str;

    fn try_from(fields: MeasureFields) -> Result<Self, Self::Error> {
        let source = match (fields.header, fields.json) {
            (Some(name), json) if json.is_empty() => {
                UsageSource::Header(name.parse().map_err(|_| "`header` must be a header name")?)
            }
            (None, json) if json.iter().any(|pointer| !pointer.starts_with('/')) => {
                return Err("`json` must be a JSON Pointer such as /usage/total_tokens");
            }
            (None, json) if !json.is_empty() => UsageSource::Json(json),
            _ => {
                return Err("say where the reply states its usage, with either `header` or `json`");
            }
        };
        Ok(Self { reserve: fields.reserve.map_or(1, |reserve| reserve.0), source })
    }
}
