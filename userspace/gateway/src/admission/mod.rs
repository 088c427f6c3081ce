//! Charges a request to all of its limits or to none.

mod bill;
mod blame;
mod fields;
mod headers;
mod holding;
mod meter;
mod payer;
mod settle;
mod throttle;

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;

pub use self::fields::fold;
pub(crate) use self::{
    bill::{Bill, Line},
    headers::write_headers,
    holding::{Holding, Seat},
    settle::{close, settle_by_status, settle_unserved, start_metering},
};
use crate::{refusal::Refusal, request::Exchange, route::ResolvedRoute, upstream::Upstream};

/// `body` is the whole body, where a limit counts by one of its fields.
pub(crate) async fn admit(
    exchange: &mut Exchange,
    route: &ResolvedRoute,
    head: &Parts,
    body: Option<&Bytes>,
    upstream: Option<&Arc<Upstream>>,
) -> Result<(), Refusal> {
    exchange.bill = Bill::draw_up(exchange, route, head, body)?;
    if exchange.bill.lines.is_empty() {
        return Ok(());
    }
    if throttle::has_queue(exchange) || !bill::present(exchange).await {
        Box::pin(throttle::wait_or_refuse(exchange)).await?;
    }
    if !exchange.bill.is_clear() {
        Box::pin(throttle::serve_beyond_limit(exchange, upstream)).await?;
        crate::observe::note_excess(exchange);
    }
    Ok(())
}
