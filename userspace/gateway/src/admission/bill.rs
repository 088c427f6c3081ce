//! What one request owes each of its limits, and what the store said.

use bytes::Bytes;
use edge_limiter_limits::{Kind, Micros, Moment, Numbers, Outcome, Rule, Subject};
use edge_limiter_store::{Charge, HeldSlots, Receipt};
use http::request::Parts;
use smallvec::SmallVec;

use super::{Seat, meter::Meter, payer::Payer};
use crate::{refusal::Refusal, request::Exchange, route::ResolvedRoute, terms::ActiveLimit};

#[derive(Default)]
pub(crate) struct Bill {
    /// In the order of their limits' names.
    pub(crate) lines: Vec<Line>,
    pub(super) receipt: Option<Receipt>,
    held: Micros,
    pub(super) slots: Option<HeldSlots>,
    /// The line that a refusal names.
    pub(crate) blamed: Option<usize>,
    /// Whether every charge was given back, because the request was never sent.
    pub(crate) is_void: bool,
    /// Places among the requests that are served beyond a limit.
    pub(super) seats: Vec<Seat>,
    /// The place and the bytes a second of a reply that must trickle.
    pub(crate) trickle: Option<(Seat, u64)>,
}

pub(crate) struct Line {
    pub(crate) limit: usize,
    pub(crate) numbers: Numbers,
    pub(crate) cost: u64,
    /// `None` before the decision, and for a limit that an outage left unchecked.
    pub(crate) outcome: Option<Outcome>,
    pub(super) payer: Payer,
    /// Whether `cost` stands charged, and may yet be corrected.
    pub(super) is_open: bool,
    pub(super) correction: i64,
    pub(super) meter: Option<Box<Meter>>,
    /// Whether the numbers alone rule the request out.
    pub(super) is_hopeless: bool,
}

impl Bill {
    pub(super) fn draw_up(
        exchange: &Exchange,
        route: &ResolvedRoute,
        head: &Parts,
        body: Option<&Bytes>,
    ) -> Result<Self, Refusal> {
        let mut lines = Vec::<Line>::with_capacity(route.costs.len());
        for &(limit, cost) in &route.costs {
            let active = &exchange.terms.limits[limit];
            let numbers = active.numbers(exchange.plan, exchange.org.as_deref());
            let Some(rule) = active.limit.rule(&numbers, None, None) else { continue };
            // A grant may have made a quota larger than its number.
            let is_hopeless = rule.capacity() < cost
                && active.limit.blocks()
                && !matches!(rule, Rule::Quota { .. });
            let keys = &active.limit.per;
            let payer = match lines.iter().find(|line| line.active(exchange).limit.per == *keys) {
                Some(alike) => alike.payer.clone(),
                None => Payer::for_keys(keys, exchange, route, head, body)?,
            };
            lines.push(Line {
                limit,
                numbers,
                cost,
                outcome: None,
                payer,
                is_open: false,
                correction: 0,
                meter: None,
                is_hopeless,
            });
        }
        Ok(Self { lines, ..Self::default() })
    }

    /// The time that waits are measured from: the decision's by the store's clock, plus any hold.
    pub(super) fn decided_at(&self) -> Option<Moment> {
        self.receipt.map(|receipt| receipt.at + self.held)
    }

    pub(crate) fn blamed_line(&self) -> Option<&Line> {
        self.blamed.map(|index| &self.lines[index])
    }

    pub(crate) fn charged_at(&self) -> Option<Moment> {
        self.receipt.map(|receipt| receipt.at)
    }

    pub(super) fn let_pass(&mut self, span: Micros) {
        self.held = span;
    }

    /// Whether an admitted request was within every limit, and may start at once.
    pub(super) fn is_clear(&self) -> bool {
        let mut outcomes = self.lines.iter().filter_map(|line| line.outcome);
        outcomes.all(|outcome| outcome.fits && Some(outcome.ready_at) <= self.decided_at())
    }
}

impl Line {
    pub(crate) fn active<'a>(&self, exchange: &'a Exchange) -> &'a ActiveLimit {
        &exchange.terms.limits[self.limit]
    }

    pub(crate) fn subject<'a>(&'a self, exchange: &'a Exchange) -> &'a Subject {
        self.payer.subject(exchange)
    }

    /// The subject, unless it is the request's user, org, key, address or route.
    pub(crate) fn own_subject(&self) -> Option<&Subject> {
        if let Payer::Other(subject) = &self.payer { Some(subject) } else { None }
    }

    pub(crate) fn settled_cost(&self) -> u64 {
        self.cost.saturating_add_signed(self.correction)
    }

    pub(crate) fn is_over(&self) -> bool {
        self.is_hopeless || self.outcome.is_some_and(|outcome| !outcome.fits)
    }

    pub(super) fn is_concurrency(&self, exchange: &Exchange) -> bool {
        self.active(exchange).limit.kind == Kind::Concurrency
    }

    /// Never `None` for a line that [`Bill::draw_up`] made.
    pub(super) fn charge<'a>(&'a self, exchange: &'a Exchange) -> Option<Charge<'a>> {
        let active = self.active(exchange);
        Some(Charge {
            counter: &active.counter,
            subject: self.subject(exchange),
            rule: active.rule(&self.numbers, exchange.org.as_deref())?,
            cost: self.cost,
            blocks: active.limit.blocks(),
            on_failure: active.limit.on_failure,
            plan: exchange.plan_name(),
        })
    }
}

/// Asks the store, and returns whether it admitted the request.
pub(super) async fn present(exchange: &mut Exchange) -> bool {
    if exchange.bill.lines.iter().any(|line| line.is_hopeless) {
        return false;
    }
    let (decision, taken) = {
        let store = &exchange.worker().store;
        let charges: SmallVec<[_; 4]> =
            exchange.bill.lines.iter().filter_map(|line| line.charge(exchange)).collect();
        let decision = store.decide(&charges, store.now()).await;
        let taken = charges
            .iter()
            .zip(&decision.outcomes)
            .map(|(charge, &outcome)| charge.was_taken(outcome));
        let taken: SmallVec<[bool; 8]> = taken.collect();
        (decision, taken)
    };
    let bill = &mut exchange.bill;
    for ((line, &outcome), is_taken) in bill.lines.iter_mut().zip(&decision.outcomes).zip(taken) {
        (line.outcome, line.is_open) = (outcome, decision.admitted && is_taken);
    }
    (bill.receipt, bill.slots) = (Some(decision.receipt), decision.slots);
    decision.admitted
}
