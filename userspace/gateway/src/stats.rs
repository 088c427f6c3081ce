//! Counts since the process started.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use edge_limiter_limits::breaker;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Stats {
    /// Open now.
    pub connections: u64,
    pub requests: u64,
    pub forwarded: u64,
    /// By a limit, a block or a ban.
    pub refused: u64,
    pub unauthorized: u64,
    /// Answered with a 5xx by the gateway itself.
    pub failed: u64,
    pub fallbacks: u64,
    pub limits: Vec<LimitStats>,
    pub upstreams: Vec<UpstreamStats>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LimitStats {
    pub name: String,
    pub refused: u64,
    /// In the modes `report` and `warn`.
    pub would_refuse: u64,
    /// Served late, slowly or at a lower priority.
    pub throttled: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UpstreamStats {
    pub name: String,
    /// `None` if it has no breaker.
    pub breaker: Option<breaker::State>,
    pub in_flight: u64,
    /// Addresses, of which a name may have several.
    pub endpoints: u64,
    pub healthy_endpoints: u64,
}

/// One worker's counts, on cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct WorkerTally {
    pub(crate) connections: Count,
    pub(crate) requests: Count,
    pub(crate) forwarded: Count,
    pub(crate) refused: Count,
    pub(crate) unauthorized: Count,
    pub(crate) failed: Count,
    pub(crate) fallbacks: Count,
    pub(crate) sheet: parking_lot::Mutex<crate::observe::Sheet>,
}

#[derive(Default)]
pub(crate) struct LimitTally {
    pub(crate) refused: Count,
    pub(crate) would_refuse: Count,
    pub(crate) throttled: Count,
}

#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    /// Returns the count before.
    pub(crate) fn raise(&self) -> u64 {
        self.0.fetch_add(1, Relaxed)
    }

    pub(crate) fn lower(&self) {
        self.0.fetch_sub(1, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Raises the count unless it is at `most`.
    pub(crate) fn raise_below(&self, most: u64) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |count| (count < most).then_some(count + 1)).is_ok()
    }
}

impl Stats {
    pub(crate) fn add(&mut self, tally: &WorkerTally) {
        self.connections += tally.connections.get();
        self.requests += tally.requests.get();
        self.forwarded += tally.forwarded.get();
        self.refused += tally.refused.get();
        self.unauthorized += tally.unauthorized.get();
        self.failed += tally.failed.get();
        self.fallbacks += tally.fallbacks.get();
    }
}

impl LimitTally {
    pub(crate) fn stats(&self, name: &str) -> LimitStats {
        LimitStats {
            name: name.to_owned(),
            refused: self.refused.get(),
            would_refuse: self.would_refuse.get(),
            throttled: self.throttled.get(),
        }
    }
}
