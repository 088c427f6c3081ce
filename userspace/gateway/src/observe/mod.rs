//! What the gateway tells operators about its requests. Nothing here waits for whoever reads it:
//! each worker writes on a [`Sheet`] of its own, which readers visit, and which has caps.

mod access_log;
mod episodes;
mod measures;
mod quotas;
mod spans;

use std::cell::Cell;

use edge_limiter_config::{Config, Share};
use edge_limiter_limits::Moment;
use http::{HeaderValue, header, request::Parts};

pub(crate) use self::episodes::{Episodes, note_excess, note_refusal};
pub use self::{
    episodes::{Breach, Episode},
    measures::{Busiest, Histogram, Measures, Volume},
    quotas::QuotaNotice,
    spans::Span,
};
use crate::{Gateway, request::Exchange};

/// What is observed. It is settled when the workers start, as are the readers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Interest {
    measures: bool,
    access_log: bool,
    quotas: bool,
    /// The share of new traces to sample.
    traces: Option<Share>,
}

/// What is noted on a request's way, and only if there is an interest in it.
#[derive(Default)]
pub(crate) struct Notes {
    host: Option<HeaderValue>,
    span: Cell<Option<Box<spans::Context>>>,
    /// When the limits had had their say, and whether they admitted it.
    decided: Option<(Moment, bool)>,
}

#[derive(Default)]
pub(crate) struct Sheet {
    log: access_log::Lines,
    counts: measures::Counts,
    spans: spans::Spans,
    notices: quotas::Notices,
}

impl Interest {
    pub(crate) fn of(config: &Config) -> Self {
        Self {
            measures: config.admin.is_some(),
            access_log: config.telemetry.access_log.is_some(),
            quotas: !config.telemetry.webhooks.is_empty(),
            traces: config.telemetry.otlp.as_ref().map(|otlp| otlp.sample),
        }
    }

    fn is_any(self) -> bool {
        self.measures || self.access_log || self.quotas || self.traces.is_some()
    }
}

pub(crate) fn note_head(exchange: &mut Exchange, head: &mut Parts) {
    if let Some(Share(per_million)) = exchange.worker().interest.traces {
        exchange.notes.span = spans::join(exchange, &mut head.headers, per_million).into();
    }
    if exchange.worker().interest.access_log {
        exchange.notes.host = head.headers.get(header::HOST).cloned();
    }
}

pub(crate) fn note_decision(exchange: &mut Exchange, is_admitted: bool) {
    if exchange.worker().interest.is_any() {
        exchange.notes.decided = Some((exchange.worker().store.now(), is_admitted));
    }
}

pub(crate) fn note_end(exchange: &Exchange) {
    let worker = exchange.worker();
    if !worker.interest.is_any() {
        return;
    }
    let (sheet, now) = (&mut *worker.tally.sheet.lock(), worker.store.now());
    if worker.interest.measures {
        sheet.counts.add(exchange, now);
    }
    if worker.interest.access_log {
        sheet.log.add(exchange, now);
    }
    if worker.interest.quotas {
        sheet.notices.add(exchange);
    }
    if let Some(context) = exchange.notes.span.take() {
        sheet.spans.add(exchange, *context, now);
    }
}

impl Gateway {
    /// Counts since the start. They are kept only if there is an `admin` section.
    pub fn measures(&self) -> Measures {
        let mut measures = Measures::default();
        self.visit_sheets(|sheet| {
            sheet.counts.add_to(&mut measures);
            measures.spans_dropped += sheet.spans.dropped;
            measures.log_lines_dropped += sheet.log.dropped;
        });
        measures
    }

    /// The busiest orgs and sources since the last call.
    pub fn take_busiest(&self) -> Busiest {
        let mut busiest = Busiest::default();
        self.visit_sheets(|sheet| sheet.counts.move_busiest_to(&mut busiest));
        busiest
    }

    pub fn take_spans(&self) -> Vec<Span> {
        let mut batches = Vec::new();
        self.visit_sheets(|sheet| batches.push(std::mem::take(&mut sheet.spans.waiting)));
        batches.into_iter().flatten().collect()
    }

    pub fn take_quota_notices(&self) -> Vec<QuotaNotice> {
        let mut notices = Vec::new();
        self.visit_sheets(|sheet| notices.append(&mut sheet.notices.waiting));
        notices
    }

    /// The access log's lines since the last call, by worker.
    pub fn take_log(&self) -> Vec<Vec<u8>> {
        let mut batches = Vec::new();
        self.visit_sheets(|sheet| batches.push(sheet.log.take()));
        batches
    }
}
