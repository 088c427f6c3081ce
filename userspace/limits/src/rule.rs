//! What a meter is asked to enforce, and what it answers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Calendar, Moment, Rate};

/// Stands for the size of an unlimited quota, whose usage is still counted. No count passes it.
pub const UNLIMITED: u64 = 1_000_000_000_000_000;

/// A limit's numbers for one caller, with plans and overrides applied.
#[derive(Clone, Copy, Debug)]
pub enum Rule<'a> {
    Rate(Pace),
    Quota { size: u64, calendar: Calendar<'a> },
    Concurrency(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    pub algorithm: Algorithm,
    pub rate: Rate,
    /// The most units that may be outstanding.
    pub capacity: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Algorithm {
    #[default]
    TokenBucket,
    LeakyBucket,
    FixedWindow,
    SlidingLog,
    SlidingWindow,
}

/// One limit's part in a decision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Whether the cost was within the limit.
    pub fits: bool,
    /// The allowance, grants included.
    pub limit: u64,
    /// Units in use once the decision is made.
    pub used: u64,
    /// If the cost fits, when the request may start: later than now only in a leaky bucket.
    /// Otherwise when it will fit, or `reset_at` if it never will.
    pub ready_at: Moment,
    /// When the whole allowance is back.
    pub reset_at: Moment,
}

impl Pace {
    pub fn new(algorithm: Algorithm, rate: Rate, burst: Option<u64>) -> Self {
        let capacity = match algorithm {
            _ if rate.count == 0 => 0,
            Algorithm::TokenBucket => burst.unwrap_or(rate.count),
            // The request that is leaving does not queue.
            Algorithm::LeakyBucket => burst.unwrap_or(rate.count) + 1,
            _ => rate.count,
        };
        Self { algorithm, rate, capacity }
    }
}

impl Rule<'_> {
    /// The most that one request could ever cost, grants aside.
    pub fn capacity(&self) -> u64 {
        match *self {
            Self::Rate(pace) => pace.capacity,
            Self::Quota { size, .. } | Self::Concurrency(size) => size,
        }
    }
}

impl Algorithm {
    pub fn has_burst(self) -> bool {
        matches!(self, Self::TokenBucket | Self::LeakyBucket)
    }
}

impl Outcome {
    pub fn remaining(&self) -> u64 {
        self.limit.saturating_sub(self.used)
    }
}
