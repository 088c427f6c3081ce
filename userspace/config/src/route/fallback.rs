//! What a route answers when its upstream does not, or when it has none.

use edge_limiter_limits::Micros;
use http::{HeaderValue, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::units::Status;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "FallbackFields")]
#[schemars(with = "FallbackFields")]
pub struct Fallback {
    /// First choice: the caller's last good reply to the same request, if it is no older than this.
    pub last_good: Option<Micros>,
    pub fixed: Option<FixedReply>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "ReplyFields")]
#[schemars(with = "ReplyFields")]
pub struct FixedReply {
    pub status: StatusCode,
    pub content_type: HeaderValue,
    pub body: bytes::Bytes,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FallbackFields {
    last_good: Option<Micros>,
    status: Option<Status>,
    json: Option<serde_json::Value>,
    text: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReplyFields {
    status: Option<Status>,
    json: Option<serde_json::Value>,
    text: Option<String>,
}

impl TryFrom<FallbackFields> for Fallback {
    type Error = &'static str;

    fn try_from(fields: FallbackFields) -> Result<Self, Self::Error> {
        let FallbackFields { last_good, status, json, text } = fields;
        let has_fixed = last_good.is_none() || status.is_some() || json.is_some() || text.is_some();
        let status = status.or(Some(Status(StatusCode::SERVICE_UNAVAILABLE)));
        let fixed = has_fixed.then(|| ReplyFields { status, json, text }.try_into()).transpose()?;
        Ok(Self { last_good, fixed })
    }
}

impl TryFrom<ReplyFields> for FixedReply {
    type Error = &'static str;

    fn try_from(ReplyFields { status, json, text }: ReplyFields) -> Result<Self, Self::Error> {
        let (content_type, body) = match (json, text) {
            (Some(_), Some(_)) => return Err("give `json` or `text`, not both"),
            (Some(json), None) => ("application/json", json.to_string()),
            (None, text) => ("text/plain; charset=utf-8", text.unwrap_or_default()),
        };
        Ok(Self {
            status: status.map_or(StatusCode::OK, |status| status.0),
            content_type: HeaderValue::from_static(content_type),
            body: body.into(),
        })
    }
}
