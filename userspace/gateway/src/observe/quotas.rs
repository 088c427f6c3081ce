//! Notices a caller's passing a quota's warning threshold, or its end.

use edge_limiter_limits::{Digest, Kind, Moment, UNLIMITED};
use foldhash::HashSet;
use serde::Serialize;

use super::episodes::without_secrets;
use crate::request::Exchange;

/// What one worker holds between two readings. A notice without room comes with the next request.
const MAX_WAITING: usize = 1000;
const MAX_REMEMBERED: usize = 100_000;

/// Several workers, nodes or starts may each give the same one.
#[derive(Serialize)]
pub struct QuotaNotice {
    /// The same for one caller, limit, period and allowance.
    #[serde(skip)]
    pub id: Digest,
    #[serde(skip)]
    pub is_exceeded: bool,
    pub name: String,
    pub subject: String,
    pub org: Option<String>,
    pub plan: Option<String>,
    pub unit: Option<String>,
    pub limit: u64,
    pub used: u64,
    pub reset_at: Moment,
}

#[derive(Default)]
pub(super) struct Notices {
    pub(super) waiting: Vec<QuotaNotice>,
    given: HashSet<(Digest, usize, [u64; 3])>,
}

impl Notices {
    pub(super) fn add(&mut self, exchange: &Exchange) {
        for line in &exchange.bill.lines {
            let limit = &line.active(exchange).limit;
            let (Kind::Quota(_), Some(outcome)) = (limit.kind, line.outcome) else { continue };
            let is_warned = limit
                .warn_at
                .is_some_and(|percent| outcome.used * 100 >= u64::from(percent) * outcome.limit);
            if !(1..UNLIMITED).contains(&outcome.limit)
                || outcome.fits && !is_warned
                || self.waiting.len() >= MAX_WAITING
            {
                continue;
            }
            if self.given.len() >= MAX_REMEMBERED {
                self.given.clear();
            }
            let (subject, facts) =
                (line.subject(exchange), [outcome.reset_at.0, outcome.limit, outcome.fits.into()]);
            // A counter's address stands for its limit's name, and outlasts a reload as that does.
            if !self.given.insert((
                subject.digest,
                std::sync::Arc::as_ptr(&line.active(exchange).counter).addr(),
                facts,
            )) {
                continue;
            }
            let org = exchange.caller.as_ref().and_then(|caller| caller.org_name());
            self.waiting.push(QuotaNotice {
                id: Digest::of([
                    limit.name.as_bytes(),
                    &subject.digest.to_bytes(),
                    facts.map(u64::to_be_bytes).as_flattened(),
                ]),
                is_exceeded: !outcome.fits,
                name: limit.name.clone(),
                subject: without_secrets(&limit.per, subject),
                org: org.filter(|_| limit.is_within_org()).map(str::to_owned),
                plan: exchange.plan_name().map(ToString::to_string),
                unit: limit.unit.clone(),
                limit: outcome.limit,
                used: outcome.used,
                reset_at: outcome.reset_at,
            });
        }
    }
}
