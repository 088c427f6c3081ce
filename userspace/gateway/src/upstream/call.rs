//! One request to an upstream, through its breaker, with the retries that are safe.

use std::{pin::pin, rc::Rc, sync::Arc, time::Duration};

use edge_limiter_config::Protocol;
use edge_limiter_limits::{Micros, Moment, breaker::Call};
use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use smallvec::SmallVec;
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    Download, Upload, Upstream,
    connect::address_to,
    pool::Lease,
    targets::Target,
    upload::{Progress, stalled},
};
use crate::{
    error::with_causes,
    refusal::{Code, Refusal},
    worker::Worker,
};

/// So that a request fails in good time when a whole zone is dark.
const MOST_CONNECTS: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct Manner {
    pub(crate) is_grpc: bool,
    pub(crate) is_websocket: bool,
    /// Whether the `Host` header was chosen for this upstream, and so suits a TLS endpoint too.
    pub(crate) keeps_host: bool,
    /// Whether it must not be sent twice, whatever its method.
    pub(crate) is_once_only: bool,
    pub(crate) client_timeout: Micros,
}

pub(crate) struct Failure {
    pub(crate) refusal: Refusal,
    /// Whether the upstream may have acted on the request.
    pub(crate) was_sent: bool,
}

impl Failure {
    pub(crate) fn sent(refusal: Refusal) -> Self {
        Self { refusal, was_sent: true }
    }

    pub(crate) fn unsent(refusal: Refusal) -> Self {
        Self { refusal, was_sent: false }
    }
}

struct Attempts<'a> {
    worker: &'a Rc<Worker>,
    upstream: &'a Upstream,
    manner: Manner,
    progress: Option<Rc<Progress>>,
    /// The addresses that have failed this request.
    shunned: SmallVec<[u64; 2]>,
    retries: u8,
    was_sent: bool,
    /// Set once a pooled connection has turned out to be closed, as the others may well be.
    distrusts_pool: bool,
}

pub(crate) async fn call(
    worker: &Rc<Worker>,
    upstream: &Arc<Upstream>,
    mut request: Request<Upload>,
    manner: Manner,
) -> Result<Response<Download>, Failure> {
    if request.method().is_idempotent() && request.body().is_small_stream() {
        Box::pin(request.body_mut().read_whole(manner.client_timeout))
            .await
            .map_err(Failure::unsent)?;
    }
    let now = worker.store.now();
    let mut flight = upstream.enter(now).map_err(Failure::unsent)?;
    let (progress, (shunned, retries, was_sent, distrusts_pool)) =
        (request.body().progress(), Default::default());
    let mut attempts =
        Attempts { worker, upstream, manner, progress, shunned, retries, was_sent, distrusts_pool };
    match attempts.run(request, now).await {
        Ok((response, lease)) => {
            flight.record(
                if is_failure(&response) { Call::Failed } else { Call::Succeeded },
                worker.store.now(),
            );
            Ok(response.map(|body| Download::new(body, lease, flight)))
        }
        Err(refusal) => {
            if refusal.code().status().is_server_error() {
                flight.record(Call::Failed, worker.store.now());
            }
            Err(Failure { refusal, was_sent: attempts.was_sent })
        }
    }
}

impl Attempts<'_> {
    async fn run(
        &mut self,
        mut request: Request<Upload>,
        now: Moment,
    ) -> Result<(Response<Incoming>, Lease), Refusal> {
        let settings = &self.upstream.settings;
        let is_http2 = match settings.protocol {
            Protocol::Auto => self.manner.is_grpc,
            Protocol::Http1 => false,
            Protocol::Http2 => !self.manner.is_websocket,
        };
        let host = request.headers().get(header::HOST).cloned();
        loop {
            let (target, mut lease) = self.connection(is_http2, now).await?;
            // A TLS server expects the name that its certificate was checked for.
            let host = host.as_ref().filter(|_| self.manner.keeps_host || !target.endpoint.tls);
            address_to(&mut request, &target.endpoint, host, is_http2);
            let copy = replayable_copy(&request).filter(|_| !self.manner.is_once_only);
            let Some(sender) = &mut lease.sender else { return Err(failed()) };
            let was_sent = std::mem::replace(&mut self.was_sent, true);

            let mut error = match self.in_time(sender.send(request), &target).await? {
                Ok(response) => {
                    let is_down = matches!(response.status().as_u16(), 502..=504);
                    if is_down {
                        target.fail(self.worker.store.now())
                    } else {
                        target.succeed()
                    }
                    let is_listed =
                        settings.retries().is_some_and(|retries| retries.covers(response.status()));
                    match copy.filter(|_| is_listed && self.take_retry(&target)) {
                        Some(copy) => request = copy,
                        None => return Ok((response, lease)),
                    }
                    continue;
                }
                Err(error) => error,
            };
            if let Some(refusal) =
                self.progress.as_ref().and_then(|progress| progress.clients_fault())
            {
                return Err(refusal);
            }
            let unsent = error.take_message();
            tracing::debug!(
                "upstream {}: {}: {}",
                self.upstream.name,
                target.address,
                with_causes(&error.into_error())
            );
            lease.condemn();
            self.was_sent = was_sent || unsent.is_none();
            // A connection that closed while it was pooled says nothing about the service.
            let was_stale = lease.is_reused && !std::mem::replace(&mut self.distrusts_pool, true);
            if !was_stale {
                target.fail(self.worker.store.now());
            }
            request = unsent
                .or(copy)
                .filter(|_| was_stale || self.take_retry(&target))
                .ok_or_else(failed)?;
        }
    }

    /// Tries each address in turn. Nothing has been sent yet, so any request may move on.
    async fn connection(
        &mut self,
        is_http2: bool,
        now: Moment,
    ) -> Result<(Arc<Target>, Lease), Refusal> {
        let (upstream, mut unreachable) = (self.upstream, SmallVec::<[u64; 2]>::new());
        let mut has_waited = false;
        while unreachable.len() < MOST_CONNECTS {
            let choice = upstream
                .targets
                .choose(&self.shunned, now)
                .or_else(|| upstream.targets.choose(&unreachable, now));
            let Some(target) = choice else {
                if std::mem::replace(&mut has_waited, true) {
                    break;
                }
                let mut names = upstream.targets.is_resolved.subscribe();
                drop(
                    Box::pin(timeout(
                        upstream.settings.connect_timeout.into(),
                        names.wait_for(|&is_resolved| is_resolved),
                    ))
                    .await,
                );
                continue;
            };
            match Lease::take(self.worker, upstream, &target, is_http2, self.distrusts_pool).await {
                Ok(lease) => return Ok((target, lease)),
                Err(error) if target.eject(self.worker.store.now()) => {
                    tracing::warn!(
                        "upstream {}: cannot connect to {}: {}",
                        upstream.name,
                        target.address,
                        with_causes(&*error)
                    );
                }
                Err(_) => {}
            }
            self.shunned.push(target.id);
            unreachable.push(target.id);
        }
        Err(Code::UpstreamUnreachable.because("The service cannot be reached."))
    }

    /// The upstream's time runs only while the client is not the one being waited for.
    async fn in_time<T>(
        &self,
        reply: impl Future<Output = T>,
        target: &Target,
    ) -> Result<T, Refusal> {
        let (settings, started, mut reply) = (&self.upstream.settings, Instant::now(), pin!(reply));
        // A gRPC stream may rest between messages.
        let client_timeout =
            if self.manner.is_grpc { settings.idle_timeout } else { self.manner.client_timeout };
        let mut next_check = started + Duration::from(settings.timeout.min(client_timeout));
        loop {
            if let Ok(result) = timeout_at(next_check, reply.as_mut()).await {
                return Ok(result);
            }
            let (is_clients_turn, since) =
                self.progress.as_ref().map_or((false, started), |progress| progress.wait());
            let deadline = since.max(started)
                + Duration::from(if is_clients_turn { client_timeout } else { settings.timeout });
            match Instant::now() {
                now if now < deadline => {
                    next_check =
                        deadline.min(now + Duration::from(settings.timeout.min(client_timeout)))
                }
                _ if is_clients_turn => return Err(stalled()),
                _ => {
                    target.fail(self.worker.store.now());
                    return Err(Code::UpstreamTimeout.because(format!(
                        "The service did not answer within {}.",
                        settings.timeout
                    )));
                }
            }
        }
    }

    fn take_retry(&mut self, failed: &Target) -> bool {
        self.shunned.push(failed.id);
        self.retries = self.retries.saturating_add(1);
        self.upstream.may_retry(self.retries - 1)
    }
}

/// A request that may be sent twice, by its method and because all of its body is at hand.
fn replayable_copy(request: &Request<Upload>) -> Option<Request<Upload>> {
    let body = request.body().whole().filter(|_| request.method().is_idempotent())?;
    let mut copy = Request::new(Upload::Whole(body.clone()));
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    Some(copy)
}

/// A 501 is the service's considered answer. gRPC says "unavailable" inside a 200.
fn is_failure(response: &Response<Incoming>) -> bool {
    match response.status() {
        StatusCode::OK => {
            response.version() == http::Version::HTTP_2
                && response.headers().get("grpc-status").is_some_and(|status| status == "14")
        }
        status => status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED,
    }
}

fn failed() -> Refusal {
    Code::UpstreamFailed.because("The service gave no valid reply.")
}
