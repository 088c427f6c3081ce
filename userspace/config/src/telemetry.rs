//! The `telemetry` section.

use std::num::NonZeroU32;

use edge_limiter_limits::Micros;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    pub refusals: History,
}

/// How much `explain` and `refusals` can look back on.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    pub keep: Micros,
    /// For signed-in callers, and as many again for anonymous ones.
    pub max_entries: NonZeroU32,
}

impl Default for History {
    fn default() -> Self {
        Self {
            keep: Micros(7 * Micros::DAY.0),
            max_entries: const { NonZeroU32::new(50_000).unwrap() },
        }
    }
}
