//! Corrects a request's charges once more is known about it.

use edge_limiter_config::UsageSource;
use edge_limiter_limits::Kind;
use http::{HeaderMap, StatusCode};

use super::{bill::Line, meter::Meter};
use crate::{request::Exchange, route::ResolvedRoute};

/// Gives back what a reply with this status does not cost. `None` is a request that was never sent.
pub(crate) async fn settle_by_status(exchange: &mut Exchange, status: Option<StatusCode>) {
    exchange.bill.is_void = status.is_none();
    let owed = |exchange: &Exchange, line: &Line| {
        let counted = &line.active(exchange).limit.count;
        let is_free =
            status.is_none_or(|status| !counted.is_empty() && !counted.contains(&status.as_u16()));
        (is_free && !line.is_concurrency(exchange)).then_some(0)
    };
    if exchange.bill.lines.iter().any(|line| line.is_open && owed(exchange, line).is_some()) {
        Box::pin(settle(exchange, owed)).await;
    }
}

/// For a request that the gateway read and answered itself: it counts against rates, but it used
/// none of the service.
pub(crate) async fn settle_unserved(exchange: &mut Exchange, status: StatusCode) {
    let owed = |exchange: &Exchange, line: &Line| {
        let limit = &line.active(exchange).limit;
        (limit.unit.is_some() || matches!(limit.kind, Kind::Quota(_))).then_some(0)
    };
    settle(exchange, owed).await;
    settle_by_status(exchange, Some(status)).await;
}

/// Starts to read from a reply what it says it used.
pub(crate) fn start_metering(exchange: &mut Exchange, route: &ResolvedRoute, headers: &HeaderMap) {
    for line in exchange.bill.lines.iter_mut().filter(|line| line.is_open) {
        let unit = exchange.terms.limits[line.limit].limit.unit.as_ref();
        line.meter = unit.and_then(|unit| route.settings.usage.get(unit)).map(|measure| {
            Box::new(match &measure.source {
                UsageSource::Header(name) => Meter::in_header(name, headers),
                UsageSource::Json(pointers) => Meter::in_body(pointers, headers),
            })
        });
    }
}

/// Settles what was reserved, and frees the request's slots. `is_whole` says that the reply ended.
pub(crate) async fn close(exchange: &mut Exchange, is_whole: bool) {
    let has_failed = exchange.status.is_some_and(|status| status.as_u16() >= 400);
    let owed = |exchange: &Exchange, line: &Line| {
        line.active(exchange).limit.unit.as_ref()?;
        Some(match line.meter.as_ref().and_then(|meter| meter.amount()) {
            Some(amount)
                if is_whole || line.meter.as_ref().is_some_and(|meter| meter.is_final()) =>
            {
                amount
            }
            // Hanging up before the count arrives earns nothing back.
            Some(so_far) => so_far.max(line.cost),
            None if has_failed => 0,
            None => line.cost,
        })
    };
    settle(exchange, owed).await;
    if let Some(slots) = exchange.bill.slots.take() {
        slots.release().await;
    }
}

impl super::Bill {
    /// Whether [`close`] has anything to do.
    pub(crate) fn needs_closing(&self, exchange: &Exchange) -> bool {
        self.slots.is_some()
            || self
                .lines
                .iter()
                .any(|line| line.is_open && line.active(exchange).limit.unit.is_some())
    }

    /// Whether the rest of the reply may still say what it used.
    pub(crate) fn awaits_usage(&self) -> bool {
        self.lines.iter().filter_map(|line| line.meter.as_ref()).any(|meter| !meter.is_final())
    }

    pub(crate) fn free_slots(&mut self) {
        self.slots = None;
    }

    pub(crate) fn read_reply(&mut self, frame: &hyper::body::Frame<bytes::Bytes>) {
        self.lines
            .iter_mut()
            .filter_map(|line| line.meter.as_mut())
            .for_each(|meter| meter.read(frame));
    }
}

/// Brings each open line for which `owed` has an amount to that amount, once and for all.
async fn settle(exchange: &mut Exchange, owed: impl Fn(&Exchange, &Line) -> Option<u64>) {
    let Some(receipt) = exchange.bill.receipt else { return };
    let open = exchange.bill.lines.iter().enumerate().filter(|(_, line)| line.is_open);
    let changes = open.filter_map(|(index, line)| {
        Some((index, owed(exchange, line)?.cast_signed() - line.cost.cast_signed()))
    });
    let changes: Vec<_> = changes.collect();
    for &(index, change) in &changes {
        let line = &mut exchange.bill.lines[index];
        (line.is_open, line.correction) = (false, change);
        line.outcome
            .iter_mut()
            .for_each(|outcome| outcome.used = outcome.used.saturating_add_signed(change));
    }
    let corrections = changes.iter().filter(|&&(_, change)| change != 0);
    let (charges, changes): (Vec<_>, Vec<_>) = corrections
        .filter_map(|&(index, change)| Some((exchange.bill.lines[index].charge(exchange)?, change)))
        .unzip();
    if !charges.is_empty() {
        exchange.worker().store.adjust(&charges, &changes, receipt).await;
    }
}
