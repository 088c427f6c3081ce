//! The `telemetry` section.

use std::{
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use edge_limiter_limits::Micros;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    pub access_log: Option<LogTarget>,
    pub refusals: History,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "PathBuf")]
pub enum LogTarget {
    Stdout,
    File(PathBuf),
}

/// How much `explain` and `refusals` can look back on.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    pub keep: Micros,
    /// For signed-in callers, and as many again for anonymous ones.
    pub max_entries: NonZeroU32,
}

impl Telemetry {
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

impl Default for History {
    fn default() -> Self {
        Self {
            keep: Micros(7 * Micros::DAY.0),
            max_entries: const { NonZeroU32::new(50_000).unwrap() },
        }
    }
}
