//! Sends an admitted request on, and decides what stands in when no good reply comes back.

use std::sync::Arc;

use bytes::Bytes;
use edge_limiter_config::{Fallback, UsageSource};
use http::{
    HeaderName, HeaderValue, Method, Response, StatusCode, Version, header, request::Parts,
};

use super::{Added, Exchange, headers, relocate};
use crate::{
    admission, identity,
    refusal::{Code, Refusal},
    reply::{self, Content, LastGood},
    route::ResolvedRoute,
    upstream::{self, Failure, Manner, Upload, Upstream},
};

const FALLBACK: HeaderName = HeaderName::from_static("x-fallback");

/// The most of a request's body that is held in memory, unless its route has a `max_body`.
const HELD_BYTES: u64 = 8 << 20;

/// How far a request got.
#[derive(Clone, Copy)]
pub(crate) enum Delivery {
    Unsent,
    /// The upstream may have acted on it.
    Unanswered,
    Answered,
}

pub(crate) async fn forward(
    exchange: &mut Exchange,
    route: &ResolvedRoute,
    upstream: &Arc<Upstream>,
    head: &mut Parts,
    upload: &mut Upload,
) -> Result<Response<Content>, Refusal> {
    let fallback = route.settings.fallback.as_ref().filter(|_| !exchange.is_grpc);
    let keeps =
        fallback.and_then(|fallback| fallback.last_good).filter(|_| head.method == Method::GET);
    let memory = keeps.map(|age| LastGood::place_for(exchange, head, age));
    let is_websocket = asks_for_websocket(head);
    let added = prepare(exchange, route, head, is_websocket)?;

    let manner = Manner { is_grpc: exchange.is_grpc, is_websocket, ..manner(exchange, route) };
    let worker = exchange.worker().clone();
    let recall = |exchange: &Exchange| {
        let response = worker.shared.last_good.recall(memory?, worker.store.now())?;
        Some(standing_in(exchange, response, "last-good"))
    };
    match upstream::call_adding(&worker, upstream, head, &added, upload, manner).await {
        Ok(mut response) => {
            note_answer(exchange, response.status()).await;
            if matches!(response.status().as_u16(), 500 | 502..=504)
                && let Some(response) = recall(exchange)
            {
                return Ok(response);
            }
            *response.version_mut() = Version::HTTP_11;
            // HTTP/2 clients reject a 204 that states a length.
            let is_bodiless = response.status() == StatusCode::NO_CONTENT;
            headers::strip(response.headers_mut(), |name| is_bodiless && name == "content-length");
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                if !is_websocket {
                    return Err(
                        Code::UpstreamFailed.because("The service switched protocols unasked.")
                    );
                }
                agree_to_websocket(response.headers_mut());
            }
            Ok(reply::stream(exchange, route, response, memory))
        }
        Err(failure) => {
            let refusal = Box::pin(note_failure(exchange, failure)).await;
            unless_stood_in_for(refusal, || recall(exchange).or_else(|| fixed(exchange, fallback?)))
        }
    }
}

pub(crate) fn manner(exchange: &Exchange, route: &ResolvedRoute) -> Manner {
    Manner {
        is_grpc: false,
        is_websocket: false,
        keeps_host: route.settings.rewrite.as_ref().is_some_and(|rewrite| rewrite.host.is_some()),
        is_once_only: exchange.commitment.is_some() && route.settings.idempotency.is_some(),
        client_timeout: exchange.connection.entrance.settings.timeout,
        caller: exchange.org_subject().digest,
    }
}

pub(crate) async fn whole_body(
    exchange: &Exchange,
    route: &ResolvedRoute,
    upload: &mut Upload,
) -> Result<Bytes, Refusal> {
    let most = route.settings.max_body.map_or(HELD_BYTES, |size| size.0);
    upload.read_up_to(most, exchange.connection.entrance.settings.timeout).await?;
    Ok(upload.whole().cloned().unwrap_or_default())
}

pub(crate) async fn note_answer(exchange: &mut Exchange, status: StatusCode) {
    exchange.delivery = Delivery::Answered;
    exchange.worker().tally.forwarded.raise();
    admission::settle_by_status(exchange, Some(status)).await;
}

async fn note_failure(exchange: &mut Exchange, Failure { refusal, was_sent }: Failure) -> Refusal {
    if was_sent {
        exchange.delivery = Delivery::Unanswered;
        exchange.worker().tally.forwarded.raise();
    }
    admission::settle_by_status(exchange, was_sent.then(|| refusal.code().status())).await;
    refusal
}

/// Ends a call of the gateway's own making that failed.
pub(crate) async fn give_up(
    exchange: &mut Exchange,
    route: &ResolvedRoute,
    failure: Failure,
) -> Result<Response<Content>, Refusal> {
    let refusal = note_failure(exchange, failure).await;
    unless_stood_in_for(refusal, || fixed(exchange, route.settings.fallback.as_ref()?))
}

/// A fallback stands in for the upstream's failures, never for the client's.
fn unless_stood_in_for(
    refusal: Refusal,
    stand_in: impl FnOnce() -> Option<Response<Content>>,
) -> Result<Response<Content>, Refusal> {
    refusal.code().status().is_server_error().then(stand_in).flatten().ok_or(refusal)
}

/// For calls whose body the gateway makes, and whose reply it reads.
pub(crate) fn prepare_own(
    exchange: &Exchange,
    route: &ResolvedRoute,
    head: &mut Parts,
) -> Result<(), Refusal> {
    prepare(exchange, route, head, false)?.put_in(&mut head.headers);
    strip_content_headers(&mut head.headers);
    Ok(())
}

/// Removes what describes a body that the gateway replaces, or asks for a form that it cannot read.
pub(crate) fn strip_content_headers(headers: &mut http::HeaderMap) {
    headers::strip(headers, |name| {
        ["content-", "grpc-", "if-"].iter().any(|prefix| name.starts_with(prefix))
            || matches!(name, "accept" | "accept-encoding" | "range" | "trailer")
    });
}

fn prepare(
    exchange: &Exchange,
    route: &ResolvedRoute,
    head: &mut Parts,
    is_websocket: bool,
) -> Result<Added, Refusal> {
    let mut added = headers::for_upstream(exchange, head.version, &mut head.headers);
    identity::remove_api_key(exchange, &mut head.headers);
    if is_websocket {
        agree_to_websocket(&mut head.headers);
    }
    if route.settings.usage.values().any(|measure| matches!(measure.source, UsageSource::Json(_))) {
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    if let Some(changes) = &route.settings.request_headers {
        std::mem::take(&mut added).put_in(&mut head.headers);
        headers::change(&mut head.headers, changes);
    }
    head.extensions.clear();
    if let Some(rewrite) = &route.settings.rewrite {
        relocate::rewrite(route, rewrite, head)?;
    }
    Ok(added)
}

/// No other upgrade is passed on: a tunnel to HTTP/2 would carry requests past every limit.
fn asks_for_websocket(head: &Parts) -> bool {
    headers::lists(&head.headers, header::UPGRADE, "websocket")
        && headers::lists(&head.headers, header::CONNECTION, "upgrade")
        && (&head.method, head.version) == (&Method::GET, Version::HTTP_11)
}

fn agree_to_websocket(headers: &mut http::HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

fn fixed(exchange: &Exchange, fallback: &Fallback) -> Option<Response<Content>> {
    Some(standing_in(exchange, Content::fixed(fallback.fixed.as_ref()?), "fixed"))
}

fn standing_in(
    exchange: &Exchange,
    mut response: Response<Content>,
    kind: &'static str,
) -> Response<Content> {
    exchange.worker().tally.fallbacks.raise();
    response.headers_mut().insert(FALLBACK, HeaderValue::from_static(kind));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
