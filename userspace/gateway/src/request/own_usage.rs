//! A route that tells callers where they stand with their own limits.

use edge_limiter_limits::{Key, Kind, Mode, Subject, UNLIMITED};
use edge_limiter_store::Charge;
use http::{HeaderValue, Response, StatusCode, header};
use serde_json::json;

use super::Exchange;
use crate::{
    refusal::{Code, Refusal},
    reply::Content,
};

pub(super) async fn show(exchange: &Exchange) -> Result<Response<Content>, Refusal> {
    let (mut limits, now) = (Vec::new(), exchange.started);
    // Limits in `report` are unseen by callers.
    for active in exchange.terms.limits.iter().filter(|active| active.limit.mode != Mode::Report) {
        let (limit, org) = (&active.limit, exchange.org.as_deref());
        let Some(subject) = own_subject(exchange, &limit.per) else { continue };
        let numbers = active.numbers(exchange.plan, org);
        let Some(rule) = active.rule(&numbers, org) else { continue };
        let (counter, on_failure, plan) = (&active.counter, limit.on_failure, exchange.plan_name());
        let charge = Charge { counter, subject, rule, cost: 0, blocks: true, on_failure, plan };
        let unavailable =
            |_| Code::LimitsUnavailable.because("Usage cannot be read just now.").until(now, now);
        let outcome = exchange.worker().store.peek(&charge).await.map_err(unavailable)?;
        let is_limited = outcome.limit < UNLIMITED;
        limits.push(json!({
            "name": limit.name,
            "scope": active.scope,
            "unit": limit.unit.as_deref().unwrap_or("requests"),
            "limit": is_limited.then_some(outcome.limit),
            "used": outcome.used,
            "remaining": is_limited.then(|| outcome.remaining()),
            "reset_at": (limit.kind != Kind::Concurrency).then(|| outcome.reset_at.rounded_up()),
        }));
    }
    let org = exchange.caller.as_ref().and_then(|caller| caller.org_name());
    let body = json!({"org": org, "plan": exchange.plan_name(), "limits": limits});
    let mut response = Content::reply(StatusCode::OK, format!("{body}\n").into());
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

fn own_subject<'a>(exchange: &'a Exchange, per: &[Key]) -> Option<&'a Subject> {
    match per {
        [Key::Org] => Some(exchange.org_subject()),
        [Key::User] => Some(exchange.user()),
        [Key::ApiKey] => exchange.caller.as_ref()?.api_key.as_ref().or(Some(exchange.user())),
        _ => None,
    }
}
