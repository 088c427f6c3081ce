//! The `telemetry` section.

use std::{
    num::NonZeroU32,
    path::{Path, PathBuf},
    str::FromStr,
};

use edge_limiter_limits::{Micros, ParseError};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::DeserializeFromStr;

use crate::{Problem, Secret, auth::is_url, shapes::one_or_many};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    pub access_log: Option<LogTarget>,
    pub otlp: Option<Otlp>,
    pub webhooks: Vec<Webhook>,
    pub refusals: History,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Otlp {
    pub endpoint: Secret,
    #[serde(default)]
    pub headers: IndexMap<String, Secret>,
    /// Of the traces that start here.
    #[serde(default)]
    pub sample: Share,
    #[serde(default = "default_service")]
    pub service: String,
}

/// Parts in a million, written as a percentage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
pub struct Share(pub u32);

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub url: Secret,
    pub secret: Secret,
    /// Empty for all.
    #[serde(default, deserialize_with = "one_or_many")]
    pub events: Vec<WebhookEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WebhookEvent {
    #[serde(rename = "quota.warning")]
    QuotaWarning,
    #[serde(rename = "quota.exceeded")]
    QuotaExceeded,
    #[serde(rename = "ban")]
    Ban,
    #[serde(rename = "store.down")]
    StoreDown,
    #[serde(rename = "store.up")]
    StoreUp,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(from = "PathBuf")]
#[schemars(with = "PathBuf")]
pub enum LogTarget {
    Stdout,
    File(PathBuf),
}

/// How much `explain` and `refusals` can look back on.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    pub keep: Micros,
    /// For signed-in callers, and as many again for anonymous ones.
    pub max_entries: NonZeroU32,
}

impl Telemetry {
    pub(crate) fn check(&self) -> Result<(), Problem> {
        let urls = self
            .otlp
            .iter()
            .map(|otlp| &otlp.endpoint)
            .chain(self.webhooks.iter().map(|hook| &hook.url));
        match urls.filter_map(Secret::literal).find(|url| !is_url(url)) {
            Some(url) => {
                Err(url.problem("this must be a URL that starts with https:// or http://"))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn resolve_paths(&mut self, folder: &Path) {
        if let Some(LogTarget::File(path)) = &mut self.access_log {
            *path = folder.join(&path);
        }
    }
}

impl From<PathBuf> for LogTarget {
    fn from(path: PathBuf) -> Self {
        if matches!(path.to_str(), Some("stdout" | "-" | "/dev/stdout")) {
            Self::Stdout
        } else {
            Self::File(path)
        }
    }
}

impl FromStr for Share {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok()) {
            Some(percent @ 0.0..=100.0) => Ok(Self((percent * 10_000.0).round() as u32)),
            _ => Err(ParseError::new(text, "a percentage such as 0.5% or 100%")),
        }
    }
}

impl Default for Share {
    fn default() -> Self {
        Self(1_000_000)
    }
}

impl Default for History {
    fn default() -> Self {
        Self {
            keep: Micros(7 * Micros::DAY.0),
            max_entries: const { NonZeroU32::new(50_000).unwrap() },
        }
    }
}

fn default_service() -> String {
    "edge-limiter".to_owned()
}
