//! Idempotency keys: a repeated write gets the first reply, and does not reach the service again.
//!
//! The key is taken in the store before the request is sent, and is freed only when the service is
//! known not to have acted. So no timeout, crash or outage lets a write run twice.

mod claim;
mod commitment;
mod entry;
mod key;
mod record;

use std::{pin::pin, sync::Arc};

use edge_limiter_config::Idempotency;
use edge_limiter_limits::{Digest, Micros, Moment};
use http::{Response, request::Parts};

pub(crate) use self::commitment::Commitment;
use self::{
    claim::{Claim, Claimed},
    commitment::Unfinished,
    entry::{Entry, State},
};
use crate::{
    admission,
    refusal::{Code, Refusal},
    reply::Content,
    request::{Exchange, forward},
    route::ResolvedRoute,
    transcode,
    upstream::{Upload, Upstream},
};

/// Time for an attempt to connect and for its outcome to be stored.
const MARGIN: Micros = Micros::from_seconds(10);

enum Turn {
    First(Claim, Unfinished),
    Repeat(Response<Content>),
}

/// Whether [`guard`] must take this request. Reads ignore their keys.
pub(crate) fn applies(settings: &Idempotency, exchange: &Exchange) -> bool {
    exchange.commitment.is_some() || settings.is_required && !exchange.method.is_safe()
}

pub(crate) async fn guard(
    exchange: &mut Exchange,
    route: &ResolvedRoute,
    settings: &Idempotency,
    upstream: &Arc<Upstream>,
    mut head: Parts,
    mut upload: Upload,
) -> Result<Response<Content>, Refusal> {
    let (mut claim, unfinished) =
        match take_turn(exchange, route, settings, upstream, &head, &mut upload).await {
            Ok(Turn::First(claim, unfinished)) => (claim, unfinished),
            Ok(Turn::Repeat(response)) => {
                admission::settle_unserved(exchange, response.status()).await;
                return Ok(response);
            }
            Err(refusal) => {
                admission::settle_unserved(exchange, refusal.code().status()).await;
                return Err(refusal);
            }
        };
    let sending = async {
        match &route.grpc {
            Some(grpc) => transcode::call(exchange, route, grpc, upstream, head, upload).await,
            None => forward::forward(exchange, route, upstream, &mut head, &mut upload).await,
        }
    };
    let result = claim.during(pin!(sending)).await;
    match (exchange.delivery, result) {
        (forward::Delivery::Answered, Ok(response))
            if !settings.release_on.contains(&response.status()) =>
        {
            Ok(record::record(claim, unfinished, response, settings.max_reply.0).await)
        }
        (forward::Delivery::Unsent, result) | (forward::Delivery::Answered, result @ Ok(_)) => {
            claim.conclude(None).await;
            result
        }
        (_, result) => {
            claim.conclude(Some(State::Unknown)).await;
            result
        }
    }
}

async fn take_turn(
    exchange: &Exchange,
    route: &ResolvedRoute,
    settings: &Idempotency,
    upstream: &Upstream,
    head: &Parts,
    upload: &mut Upload,
) -> Result<Turn, Refusal> {
    let commitment = exchange.commitment.as_ref().ok_or_else(|| {
        Code::IdempotencyKeyRequired
            .because("This request needs an Idempotency-Key header, such as a UUID.")
    })?;
    let key = key::read(&head.headers)?;
    let body = forward::whole_body(exchange, route, upload).await?;
    let fingerprint = key::fingerprint(head, &body, exchange.caller.is_none());
    let caller = exchange.user().digest.to_bytes();
    let owner = Digest::of([b"idempotency", &caller[..], route.name.as_bytes()]);
    let key = Digest::of([&owner.to_bytes()[..], &key]);

    let unfinished = commitment.make(&exchange.worker().shared);
    let patience = Micros(upstream.timeout().0 + MARGIN.0);
    match Claim::take(exchange, settings, owner, key, fingerprint, patience).await? {
        Claimed::First(claim) => Ok(Turn::First(claim, unfinished)),
        Claimed::Before(entry) => {
            repeat(entry, fingerprint, exchange.worker().store.now()).map(Turn::Repeat)
        }
    }
}

fn repeat(first: Entry, fingerprint: Digest, now: Moment) -> Result<Response<Content>, Refusal> {
    match first.state {
        _ if first.fingerprint != fingerprint => Err(Code::IdempotencyKeyReused
            .because("This Idempotency-Key was used for a different request.")),
        State::Answered(answer) => Ok(record::replay(*answer)),
        State::Running { until, .. } if now < until => Err(Code::RequestInProgress
            .because("The first request with this Idempotency-Key is still running.")
            .until(now, now)),
        State::Running { .. } | State::Unknown => Err(Code::OutcomeUnknown.because(
            "The first request with this Idempotency-Key got no complete reply, and may have taken \
             effect. Find out whether it did before you send it with a new key.",
        )),
        State::NotKept(status) => Err(Code::ReplyNotKept.because(format!(
            "The first request with this Idempotency-Key was answered with {}, but that reply \
             was too large to keep or broke off.",
            status.as_u16()
        ))),
    }
}
