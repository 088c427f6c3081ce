//! The question that a store answers, and its answer.

use std::sync::Arc;

use edge_limiter_limits::{Algorithm, Kind, Moment, OnFailure, Outcome, Rule, Subject};
use smallvec::SmallVec;

use crate::{
    HeldSlots,
    fleet::Tabs,
    memory::{Shards, Table},
};

/// One limit's counters. They belong to its name, so new numbers reset nothing.
pub struct Counter {
    pub(crate) name: String,
    pub(crate) family: Family,
    /// The counts that this node keeps by itself: all of them, or in a fleet those of an outage.
    pub(crate) table: Table,
    pub(crate) tabs: Shards<Tabs>,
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
    pub(crate) place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// In this node's own counters: the embedded store, or an outage.
    Memory,
    /// On this node, from leases or a remembered refusal.
    Node,
    Redis,
}

impl Counter {
    pub(crate) fn new(name: &str, family: Family, max_keys: usize) -> Arc<Self> {
        let (table, tabs) = (Table::new(family, max_keys), Shards::new(max_keys, Tabs::new));
        Arc::new(Self { name: name.to_owned(), family, table, tabs })
    }

    /// Frees the idle keys of some shards. Successive turns cover all of them.
    pub(crate) fn sweep(&self, turn: usize, now: Moment) {
        self.table.sweep(turn, now);
        self.tabs.part(turn).for_each(|mut tabs| tabs.sweep(now));
    }

    pub(crate) fn len(&self) -> usize {
        self.table.len() + self.tabs.all().map(|tabs| tabs.len()).sum::<usize>()
    }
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
