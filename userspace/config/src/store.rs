//! The `store` section.

use edge_limiter_limits::{Micros, OnFailure};
use serde::Deserialize;

use crate::{Located, Problem, Secret};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Store {
    /// Without it the store is embedded.
    pub redis: Option<Secret>,
    pub prefix: Located<String>,
    pub timeout: Micros,
    pub on_failure: OnFailure,
    /// The most callers that one limit tracks in memory.
    pub max_keys: std::num::NonZeroUsize,
}

impl Store {
    pub(crate) fn check(&self) -> Result<(), Problem> {
        if let Some(url) = self.redis.as_ref().and_then(Secret::literal)
            && !["redis://", "rediss://", "redis+unix://", "unix://"]
                .iter()
                .any(|scheme| url.starts_with(scheme))
        {
            return Err(url.problem("`redis` must be a URL such as redis://127.0.0.1:6379"));
        }
        self.prefix.is_plain("prefix")
    }
}

impl Default for Store {
    fn default() -> Self {
        Self {
            redis: None,
            prefix: "edge-limiter".to_owned().into(),
            timeout: Micros::from_millis(250),
            on_failure: OnFailure::default(),
            max_keys: const { std::num::NonZeroUsize::new(3_000_000).unwrap() },
        }
    }
}
