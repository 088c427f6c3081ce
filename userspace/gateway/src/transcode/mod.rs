//! JSON to gRPC: a request becomes a call, and the call's reply becomes JSON.

mod bindings;
mod compile;
mod decode;
mod encode;
mod method;
mod scalar;
mod schema;
mod services;
mod status;
mod stream;
mod template;
mod wire;

use std::sync::Arc;

use bytes::Bytes;
use edge_limiter_limits::Micros;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header, request::Parts};
use tokio::time::{Instant, sleep_until, timeout_at};

pub use self::services::check_protos;
pub(crate) use self::{
    bindings::{Bindings, OwnMapping},
    method::{Line, Method},
    services::Services,
    status::Status,
};
use self::{method::TIMEOUT, stream::Stream};
use crate::{
    admission,
    refusal::{Code, Refusal},
    reply::Content,
    request::{Exchange, forward},
    route::ResolvedRoute,
    upstream::{Failure, Upload, Upstream},
};

/// A request that is ready to be sent as a call.
struct Call<'a> {
    method: &'a Arc<Method>,
    metadata: HeaderMap,
    message: Bytes,
    wants_events: bool,
    /// The client's own deadline.
    patience: Option<Micros>,
}

pub(crate) async fn call(
    exchange: &mut Exchange,
    route: &ResolvedRoute,
    bindings: &Bindings,
    upstream: &Arc<Upstream>,
    head: Parts,
    upload: Upload,
) -> Result<Response<Content>, Refusal> {
    let call = match Call::read(exchange, route, bindings, head, upload).await {
        Ok(call) => call,
        Err(refusal) => {
            admission::settle_unserved(exchange, refusal.code().status()).await;
            return Err(refusal);
        }
    };
    let own = route.settings.grpc.as_ref().and_then(|grpc| grpc.timeout);
    let limit = if call.method.is_stream { own } else { own.or(Some(upstream.timeout())) };
    let patience = call.patience.filter(|&patience| limit.is_none_or(|limit| patience < limit));
    let line = Line {
        worker: exchange.worker(),
        upstream,
        manner: forward::manner(exchange, route),
        deadline: patience.or(limit),
    };
    let ends = line.deadline.map(|span| Instant::now() + span.into());
    let making = upstream.within(line.worker, limit, call.make(&line, ends, exchange.id.as_str()));
    // A client's own haste is no fault of the service's, so the breaker does not hear of it.
    let made = match ends.filter(|_| patience.is_some()) {
        Some(ends) => timeout_at(ends, making).await.unwrap_or_else(|_| Err(too_late())),
        None => making.await,
    };
    match made {
        Ok(response) => {
            forward::note_answer(exchange, response.status()).await;
            admission::start_metering(exchange, route, response.headers());
            Ok(response)
        }
        Err(failure) => forward::give_up(exchange, route, failure).await,
    }
}

impl<'a> Call<'a> {
    async fn read(
        exchange: &Exchange,
        route: &ResolvedRoute,
        bindings: &'a Bindings,
        mut head: Parts,
        mut upload: Upload,
    ) -> Result<Self, Refusal> {
        if exchange.is_grpc {
            return Err(Code::NotFound.because("This route takes JSON, not gRPC."));
        }
        let patience = head.headers.get(TIMEOUT).map(|value| {
            let wrong = "Grpc-Timeout must be a number and a unit, such as 500m or 2S.";
            read_timeout(value).ok_or_else(|| Code::BadRequest.because(wrong))
        });
        let mut accepted =
            head.headers.get_all(header::ACCEPT).iter().flat_map(HeaderValue::to_str);
        let wants_events = accepted.any(|kinds| kinds.contains("text/event-stream"));
        let matched = head.uri.clone();
        forward::prepare_own(exchange, route, &mut head)?;
        let pattern = &route.path;
        let (method, bound) =
            bindings.find(&head.method, pattern, matched.path(), head.uri.path())?;
        let body = forward::whole_body(exchange, route, &mut upload).await?;
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let message = method.request(query, &body, &bound)?;
        let patience = patience.transpose()?;
        Ok(Self { method, metadata: head.headers, message, wants_events, patience })
    }

    async fn make(
        self,
        line: &Line<'_>,
        ends: Option<Instant>,
        request_id: &str,
    ) -> Result<Response<Content>, Failure> {
        let Self { method, metadata, message, wants_events, .. } = self;
        let (metadata, outcome) = if method.is_stream {
            let (head, download) = method.start(line, metadata, message).await?.into_parts();
            let ended = Status::read(&head.headers);
            let stream = Stream {
                method: method.clone(),
                download: ended.is_none().then_some(download),
                received: Default::default(),
                deadline: ends.map(|ends| Box::pin(sleep_until(ends))),
                as_events: wants_events,
                request_id: request_id.to_owned(),
            };
            let kind = if wants_events { "text/event-stream" } else { "application/x-ndjson" };
            (
                head.headers,
                ended.unwrap_or(Ok(())).map(|()| (kind, Content::Made(Box::pin(stream)))),
            )
        } else {
            let (metadata, json) = method.unary(line, metadata, message).await?;
            (metadata, json.map(|json| ("application/json", Content::Whole(json))))
        };
        let (status, (kind, content)) = match outcome {
            Ok(reply) => (StatusCode::OK, reply),
            // Servers differ in what they say when they give up at the deadline.
            Err(_) if ends.is_some_and(|ends| ends <= Instant::now()) => return Err(too_late()),
            Err(status) => {
                let json = status.in_json(&method.schema, method.style, request_id);
                (status.in_http(), ("application/json", Content::Whole(json.into())))
            }
        };
        let mut response = Response::new(content);
        (*response.status_mut(), *response.headers_mut()) = (status, metadata);
        forward::strip_content_headers(response.headers_mut());
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
        Ok(response)
    }
}

const TOO_LATE: &str = "The call's deadline has passed.";

fn too_late() -> Failure {
    Failure::sent(Code::UpstreamTimeout.because(TOO_LATE))
}

fn deadline_exceeded() -> Status {
    Status::new(Status::DEADLINE_EXCEEDED, TOO_LATE)
}

fn read_timeout(value: &HeaderValue) -> Option<Micros> {
    let text = value.to_str().ok().filter(|text| text.len() <= 9)?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let count: u64 = count.parse().ok()?;
    let micros = match unit {
        "H" => count * Micros::HOUR.0,
        "M" => count * Micros::MINUTE.0,
        "S" => count * Micros::SECOND.0,
        "m" => count * 1000,
        "u" => count,
        "n" => count.div_ceil(1000),
        _ => return None,
    };
    Some(Micros(micros).min(Micros::MAX))
}

#[cfg(test)]
mod tests;
