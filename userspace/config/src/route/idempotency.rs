//! How a route treats writes that carry an `Idempotency-Key`.

use edge_limiter_limits::Micros;
use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Size,
    shapes::{WordOr, one_or_many},
    units::Status,
};

/// A reply travels to Redis in one command, ahead of that thread's decisions.
const LARGEST_REPLY: Size = Size(16 << 20);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "WordOr<Need, Fields>")]
#[schemars(with = "WordOr<Need, Fields>")]
pub struct Idempotency {
    pub is_required: bool,
    pub keep_for: Micros,
    /// A larger reply is passed on, and only its status is kept.
    pub max_reply: Size,
    /// What one caller may store for this route within `keep_for`.
    pub max_stored: Size,
    /// Statuses by which the service says that it did nothing, so that the key may be used again.
    pub release_on: Vec<StatusCode>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Need {
    Optional,
    Required,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Fields {
    key: Need,
    keep_for: Micros,
    max_reply: Size,
    max_stored: Size,
    #[serde(deserialize_with = "one_or_many")]
    release_on: Vec<Status>,
}

impl Default for Fields {
    fn default() -> Self {
        Self {
            key: Need::Optional,
            keep_for: Micros::DAY,
            max_reply: Size(1 << 20),
            max_stored: Size(1 << 30),
            release_on: vec![Status(StatusCode::TOO_MANY_REQUESTS)],
        }
    }
}

impl TryFrom<WordOr<Need, Fields>> for Idempotency {
    type Error = &'static str;

    fn try_from(shape: WordOr<Need, Fields>) -> Result<Self, Self::Error> {
        let Fields { key, keep_for, max_reply, max_stored, release_on } = match shape {
            WordOr::Word(key) => Fields { key, ..Fields::default() },
            WordOr::Other(fields) => fields,
        };
        if max_reply.0 > LARGEST_REPLY.0 {
            return Err("`max_reply` is at most 16MiB");
        }
        if release_on.iter().any(|status| status.0.as_u16() < 400) {
            return Err("`release_on` lists errors, from 400 to 599");
        }
        let release_on = release_on.into_iter().map(|status| status.0).collect();
        Ok(Self { is_required: key == Need::Required, keep_for, max_reply, max_stored, release_on })
    }
}
