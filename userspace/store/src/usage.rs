//! A quota's count for one subject and period, as it is stored, reported and exported.

use std::sync::Arc;

use edge_limiter_limits::{Digest, Micros, Subject, meter::Usage};
use serde::{Deserialize, Serialize};

/// How long a period is kept once it has ended: thirteen months of any length.
pub(crate) const RETENTION: Micros = Micros::from_seconds(13 * 31 * 86_400);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageRow {
    pub limit: String,
    #[serde(flatten)]
    pub account: Account,
    #[serde(flatten)]
    pub usage: Usage,
}

/// Whose usage it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub digest: Digest,
    pub home: Digest,
    pub label: Arc<str>,
    /// The plan of the last request.
    pub plan: Option<Arc<str>>,
}

/// The subjects that a report is about.
#[derive(Clone, Copy)]
pub enum Whose<'a> {
    All,
    One(&'a Subject),
    /// An org, with its users and its keys.
    Within(&'a Subject),
}

impl Account {
    pub(crate) fn new(subject: &Subject, plan: Option<&Arc<str>>) -> Self {
        let Subject { digest, home, .. } = *subject;
        Self { digest, home, label: subject.label.clone(), plan: plan.cloned() }
    }
}

/// The order of the fields is part of the format of the Redis keys.
pub(crate) fn to_numbers(usage: Usage) -> [u64; 7] {
    let Usage { start, end, changed, size, used, granted, overage } = usage;
    [start.into(), end.into(), changed.into(), size, used, granted, overage]
}

pub(crate) fn from_numbers([start, end, changed, size, used, granted, overage]: [u64; 7]) -> Usage {
    Usage {
        start: start as u32,
        end: end as u32,
        changed: changed as u32,
        size,
        used,
        granted,
        overage,
    }
}
