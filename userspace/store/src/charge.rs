//! The question that a store answers, and its answer.

use std::sync::Arc;

use edge_limiter_limits::{Algorithm, Kind, Moment, OnFailure, Outcome, Rule, Subject};
use smallvec::SmallVec;

use crate::{HeldSlots, memory::Table};

/// One limit's counters. They belong to its name, so new numbers reset nothing.
pub struct Counter {
    pub(crate) name: String,
    pub(crate) family: Family,
    pub(crate) table: Table,
}

/// Algorithms of one family can read each other's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Family {
    Bucket,
    Window,
    Log,
    Quota,
    Slots,
}

/// A request's cost to one limit.
#[derive(Clone, Copy)]
pub struct Charge<'a> {
    /// Made for a limit of the same kind as `rule`.
    pub counter: &'a Arc<Counter>,
    pub subject: &'a Subject,
    pub rule: Rule<'a>,
    pub cost: u64,
    /// Whether the request is refused if this does not fit.
    pub blocks: bool,
    pub on_failure: OnFailure,
    /// Kept with a quota's usage, for reports.
    pub plan: Option<&'a Arc<str>>,
}

pub type Outcomes = SmallVec<[Option<Outcome>; 4]>;

pub struct Decision {
    pub admitted: bool,
    /// One for each charge, or `None` for a limit that Redis's absence left unchecked.
    pub outcomes: Outcomes,
    pub receipt: Receipt,
    pub slots: Option<HeldSlots>,
}

/// When and where a decision was made, which a correction needs to know.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub at: Moment,
    pub(crate) in_redis: bool,
}

impl Charge<'_> {
    /// Whether an admitted request that got this outcome was charged.
    pub fn was_taken(&self, outcome: Option<Outcome>) -> bool {
        outcome.is_some_and(|outcome| outcome.fits || self.counter.family == Family::Quota)
    }
}

impl Family {
    pub(crate) fn of(kind: Kind) -> Self {
        match kind {
            Kind::Rate(Algorithm::TokenBucket | Algorithm::LeakyBucket) => Self::Bucket,
            Kind::Rate(Algorithm::FixedWindow | Algorithm::SlidingWindow) => Self::Window,
            Kind::Rate(Algorithm::SlidingLog) => Self::Log,
            Kind::Quota(_) => Self::Quota,
            Kind::Concurrency => Self::Slots,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Bucket => "bucket",
            Self::Window => "window",
            Self::Log => "log",
            Self::Quota => "quota",
            Self::Slots => "slots",
        }
    }
}
