//! One request to an upstream, through its breaker, with the retries that are safe.

use std::{
    pin::{Pin, pin},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use edge_limiter_config::Protocol;
use edge_limiter_limits::{Digest, Micros, Moment, breaker::Call, text::with_causes};
use http::{HeaderValue, Request, Response, Version, header, request::Parts};
use smallvec::SmallVec;
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    BodyError, Download, Upload, Upstream,
    link::{Link, Outgoing, SendError},
    pool::{Lease, Need},
    targets::Target,
    upload::{Progress, stalled},
};
use crate::{
    refusal::{Code, Refusal},
    request::Added,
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
    /// The org, for the breaker.
    pub(crate) caller: Digest,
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
    /// Whether it may be sent twice, by its method and because all of its body is at hand.
    is_replayable: bool,
    need: Need,
    progress: Option<Rc<Progress>>,
    /// The addresses that have failed this request.
    shunned: SmallVec<[u64; 2]>,
    retries: u8,
    was_sent: bool,
    /// Whether a pooled connection has turned out to be closed.
    was_stale: bool,
}

pub(crate) async fn call(
    worker: &Rc<Worker>,
    upstream: &Arc<Upstream>,
    request: Request<Upload>,
    manner: Manner,
) -> Result<Response<Download>, Failure> {
    let (mut head, mut body) = request.into_parts();
    call_adding(worker, upstream, &mut head, &Added::default(), &mut body, manner).await
}

/// Takes the head's headers, and the body.
pub(crate) async fn call_adding(
    worker: &Rc<Worker>,
    upstream: &Arc<Upstream>,
    head: &mut Parts,
    added: &Added,
    body: &mut Upload,
    manner: Manner,
) -> Result<Response<Download>, Failure> {
    let may_repeat = head.method.is_idempotent() && !manner.is_once_only;
    if may_repeat && body.is_small_stream() {
        Box::pin(body.read_whole(manner.client_timeout)).await.map_err(Failure::unsent)?;
    }
    let now = worker.store.now();
    let mut flight = upstream.enter(manner.caller, now).map_err(Failure::unsent)?;
    let is_replayable = may_repeat && body.whole().is_some();
    let need = match upstream.settings.protocol {
        Protocol::Auto if manner.is_grpc => Need::Http2,
        Protocol::Http2 if !manner.is_websocket => Need::Http2,
        _ if is_replayable => Need::Http1,
        _ => Need::SureHttp1,
    };
    let (progress, (shunned, retries, was_sent, was_stale)) = (body.progress(), Default::default());
    let mut attempts = Attempts {
        worker,
        upstream,
        manner,
        is_replayable,
        need,
        progress,
        shunned,
        retries,
        was_sent,
        was_stale,
    };
    match attempts.run(head, added, body, now).await {
        Ok((response, mut lease)) => {
            flight.record(verdict(&response), worker.store.now());
            if let Some(Link::Http1(connection)) = &mut lease.link {
                connection.recycle(std::mem::take(&mut head.headers));
            }
            Ok(response.map(|()| Download::new(lease, flight)))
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
        head: &Parts,
        added: &Added,
        body: &mut Upload,
        now: Moment,
    ) -> Result<(Response<()>, Lease), Refusal> {
        loop {
            let pooled =
                self.upstream.targets.choose(&self.shunned, now).map(|target| self.lease(target));
            let mut lease = match pooled {
                Some(lease) if lease.link.is_some() => lease,
                first => Box::pin(self.connect(first, now)).await?,
            };
            let Lease { link: Some(link), target, .. } = &mut lease else { return Err(failed()) };
            // A TLS server expects the name that its certificate was checked for.
            let endpoint = &target.endpoint;
            let host =
                head.headers.get(header::HOST).filter(|_| self.manner.keeps_host || !endpoint.tls);
            let host = host.map_or(endpoint.authority.as_str().as_bytes(), HeaderValue::as_bytes);
            let request = Outgoing { head, added, host, is_tls: endpoint.tls };
            let was_sent = std::mem::replace(&mut self.was_sent, true);

            let outcome = {
                let reply = pin!(link.send(&request, body.hand_over()));
                self.in_time(reply, target).await?
            };
            match outcome {
                Ok(response) if self.accepts(&response, target) => return Ok((response, lease)),
                Ok(_) => {}
                Err(SendError { cause, unsent }) => {
                    self.was_sent = was_sent || unsent.is_none();
                    self.recover(&mut lease, &cause, unsent.is_some())?;
                    if let Some(unsent) = unsent {
                        *body = *unsent;
                    }
                }
            }
        }
    }

    /// Otherwise the request is to be sent again.
    fn accepts(&mut self, response: &Response<()>, target: &Target) -> bool {
        match response.status().as_u16() {
            502..=504 => target.fail(self.worker.store.now()),
            _ => target.succeed(),
        }
        let is_listed = self
            .upstream
            .settings
            .retries()
            .is_some_and(|retries| retries.covers(response.status()));
        !(is_listed && self.is_replayable && self.take_retry(target))
    }

    /// After a connection has failed. Succeeds if the request is to be sent again.
    fn recover(
        &mut self,
        lease: &mut Lease,
        cause: &BodyError,
        is_unsent: bool,
    ) -> Result<(), Refusal> {
        if let Some(refusal) = self.progress.as_ref().and_then(|progress| progress.clients_fault())
        {
            return Err(refusal);
        }
        lease.condemn();
        // A connection that closed while it was pooled says nothing about the service, but the
        // others in the pool may be closed too.
        let is_stale = lease.is_reused && !std::mem::replace(&mut self.was_stale, true);
        if !is_stale {
            lease.target.fail(self.worker.store.now());
        } else if self.need != Need::Http2 {
            self.need = Need::NewHttp1;
        }
        let goes_again =
            (is_unsent || self.is_replayable) && (is_stale || self.take_retry(&lease.target));
        if !goes_again || !is_stale {
            self.upstream.complain(&lease.target, &with_causes(&**cause), self.worker.store.now());
        }
        if goes_again { Ok(()) } else { Err(failed()) }
    }

    fn lease(&self, target: Arc<Target>) -> Lease {
        Lease::take(self.worker, self.upstream, target, self.need)
    }

    /// Tries each address in turn. Nothing has been sent yet, so any request may move on.
    async fn connect(&mut self, mut first: Option<Lease>, now: Moment) -> Result<Lease, Refusal> {
        let (upstream, targets, mut unreachable) =
            (self.upstream, &self.upstream.targets, Vec::new());
        if first.is_none() {
            let mut names = targets.is_resolved.subscribe();
            drop(
                timeout(
                    upstream.settings.connect_timeout.into(),
                    names.wait_for(|&is_resolved| is_resolved),
                )
                .await,
            );
        }
        while unreachable.len() < MOST_CONNECTS {
            let next =
                || targets.choose(&self.shunned, now).or_else(|| targets.choose(&unreachable, now));
            let Some(mut lease) = first.take().or_else(|| Some(self.lease(next()?))) else { break };
            let opened =
                if lease.link.is_some() { Ok(()) } else { lease.open(upstream, self.need).await };
            let Err(error) = opened else { return Ok(lease) };
            let target = &lease.target;
            if target.eject(self.worker.store.now()) {
                tracing::warn!(
                    "upstream {}: cannot connect to {}: {}",
                    upstream.name,
                    target.address,
                    with_causes(&*error)
                );
            }
            self.shunned.push(target.id);
            unreachable.push(target.id);
        }
        // This code promises that the request was not sent.
        let unreachable = || Code::UpstreamUnreachable.because("The service cannot be reached.");
        Err(if self.was_sent { failed() } else { unreachable() })
    }

    /// The upstream's time runs only while the client is not the one being waited for.
    async fn in_time<T>(
        &self,
        mut reply: Pin<&mut impl Future<Output = T>>,
        target: &Target,
    ) -> Result<T, Refusal> {
        let (settings, started) = (&self.upstream.settings, Instant::now());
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
                    self.upstream.complain(target, &"no reply in time", self.worker.store.now());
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

/// A 501 is the service's considered answer. gRPC says "unavailable" inside a 200.
fn verdict(response: &Response<()>) -> Call {
    let is_unavailable =
        || response.headers().get("grpc-status").is_some_and(|status| status == "14");
    match response.status().as_u16() {
        200 if response.version() == Version::HTTP_2 && is_unavailable() => Call::Failed,
        502..=504 => Call::Failed,
        500 | 505..600 => Call::Erred,
        _ => Call::Succeeded,
    }
}

fn failed() -> Refusal {
    Code::UpstreamFailed.because("The service gave no valid reply.")
}
