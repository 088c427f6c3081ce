//! All that is known about one request, from its head to the last byte of its reply.

use std::{rc::Rc, sync::Arc};

use edge_limiter_config::{Plan, Scheme, Sticky};
use edge_limiter_limits::{Moment, Subject};
use http::{
    HeaderValue, Method, Request, Response, StatusCode, Uri, Version, header, request::Parts,
};
use hyper::body::{Body, Incoming};

use super::{Client, forward::Delivery, headers, id::RequestId};
use crate::{
    Org,
    admission::Bill,
    idempotency::Commitment,
    identity::Caller,
    listen::Connection,
    observe::{self, Notes},
    refusal::{Code, Refusal},
    reply::Content,
    route::ResolvedRoute,
    terms::LocalTerms,
    worker::Worker,
};

pub(crate) struct Exchange {
    pub(crate) connection: Rc<Connection>,
    pub(crate) terms: LocalTerms,
    pub(crate) id: RequestId,
    pub(crate) started: Moment,
    pub(crate) client: Rc<Client>,
    pub(crate) method: Method,
    /// As the client sent it.
    pub(crate) uri: Uri,
    pub(crate) is_grpc: bool,
    pub(crate) origin: Option<HeaderValue>,
    /// Whether a peer that is no trusted proxy sent a forwarding header.
    pub(crate) forwards: bool,
    pub(super) stated_length: bool,

    pub(crate) route: Option<usize>,
    pub(crate) caller: Option<Arc<Caller>>,
    pub(crate) org: Option<Arc<Org>>,
    pub(crate) plan: Option<usize>,
    pub(crate) bill: Bill,
    /// For a write that carries an idempotency key.
    pub(crate) commitment: Option<Commitment>,
    pub(crate) delivery: Delivery,

    pub(crate) refusal: Option<Refusal>,
    /// `None` if the client left before there was a reply.
    pub(crate) status: Option<StatusCode>,
    pub(crate) bytes_sent: u64,
    pub(crate) notes: Notes,
}

impl Exchange {
    pub(super) fn begin(connection: &Rc<Connection>, request: &Request<Incoming>) -> Box<Self> {
        let (worker, headers) = (&connection.worker, request.headers());
        let terms = worker.terms();
        let proxy_header = &terms.site.config().trusted_proxies.header;
        let is_from_proxy = connection.peer.standing(worker).is_proxy;
        worker.in_flight.update(|count| count + 1);
        Box::new(Self {
            stated_length: connection.activity.begin_request(!request.body().is_end_stream()),
            connection: connection.clone(),
            id: worker.ids.next(),
            started: worker.store.now(),
            client: match is_from_proxy {
                true => Client::behind(&connection.peer, headers, proxy_header, worker),
                false => connection.peer.clone(),
            },
            method: request.method().clone(),
            uri: request.uri().clone(),
            is_grpc: request.version() == Version::HTTP_2 && headers::is_grpc(headers),
            origin: headers.get(header::ORIGIN).cloned(),
            forwards: !is_from_proxy
                && headers.keys().any(|name| headers::names_a_client(name.as_str())),
            terms,
            route: None,
            caller: None,
            org: None,
            plan: None,
            bill: Bill::default(),
            commitment: Commitment::for_request(request),
            delivery: Delivery::Unsent,
            refusal: None,
            status: None,
            bytes_sent: 0,
            notes: Notes::default(),
        })
    }

    pub(crate) fn worker(&self) -> &Rc<Worker> {
        &self.connection.worker
    }

    pub(crate) fn resolved_route(&self) -> Option<&ResolvedRoute> {
        self.route.map(|index| &self.terms.site.routes[index])
    }

    pub(crate) fn plan_settings(&self) -> Option<&Plan> {
        self.plan.map(|index| &self.terms.site.config().plans[index])
    }

    /// Whether the connection is the client's own, and not a proxy's that carries many.
    pub(crate) fn is_peers_own(&self) -> bool {
        Rc::ptr_eq(&self.client, &self.connection.peer)
    }

    /// A trusted proxy may have ended the client's TLS.
    pub(super) fn scheme_seen_by_client(&self, head: &Parts) -> Scheme {
        let is_from_proxy = self.connection.peer.standing(self.worker()).is_proxy;
        let stated = is_from_proxy.then(|| head.headers.get(headers::FORWARDED_PROTO)).flatten();
        match stated.map(HeaderValue::as_bytes) {
            Some(b"https") => Scheme::Https,
            Some(b"http") => Scheme::Http,
            _ => self.connection.scheme(),
        }
    }

    pub(crate) fn plan_name(&self) -> Option<&Arc<str>> {
        self.plan.map(|index| &self.terms.site.plans[index])
    }

    /// An anonymous caller counts as its address.
    pub(crate) fn user(&self) -> &Subject {
        self.caller.as_ref().map_or_else(|| self.client.subject(), |caller| &caller.user)
    }

    /// A user with no org is an org of one.
    pub(crate) fn org_subject(&self) -> &Subject {
        self.caller.as_ref().and_then(|caller| caller.org.as_ref()).unwrap_or_else(|| self.user())
    }

    pub(super) fn subject_for(&self, sticky: Sticky) -> &Subject {
        match sticky {
            Sticky::User => self.user(),
            Sticky::Org => self.org_subject(),
        }
    }

    pub(super) fn max_body(&self, route: &ResolvedRoute) -> u64 {
        route.settings.max_body.unwrap_or(self.connection.entrance.settings.max_body).0
    }

    pub(super) fn refuse(&mut self, refusal: Refusal) -> Response<Content> {
        observe::note_refusal(self, &refusal);
        let response = refusal.reply(self);
        self.refusal = Some(refusal);
        response
    }

    /// Adds the headers that every reply carries, whoever made it.
    pub(crate) fn label<B>(&mut self, response: &mut Response<B>) {
        self.status = Some(response.status());
        let headers = response.headers_mut();
        if let Some(id) = self.id.header() {
            headers.insert(headers::REQUEST_ID, id);
        }
        crate::admission::write_headers(self, headers);
        let route = self.resolved_route();
        if let Some(cors) =
            route.map_or(self.terms.site.config().cors.as_ref(), |route| route.cors.as_ref())
        {
            super::cors::label(cors, self.origin.as_ref(), headers);
        }
        if let Some(changes) = route.and_then(|route| route.settings.response_headers.as_ref()) {
            headers::change(headers, changes);
        }
    }

    /// Sees each request once, when it is over.
    fn observe(&self) {
        tracing::debug!(
            "{} {} {} from {}: {}",
            self.id.as_str(),
            self.method,
            self.uri.path(),
            self.client.address,
            self.status.as_ref().map_or("the client left", StatusCode::as_str),
        );
        observe::note_end(self);
        let tally = &self.worker().tally;
        tally.requests.raise();
        let count = match self
            .refusal
            .as_ref()
            .map(Refusal::code)
            .map(|code| (code, code.status().as_u16()))
        {
            Some((
                Code::MissingCredentials | Code::InvalidCredentials | Code::InsufficientScope,
                _,
            )) => &tally.unauthorized,
            Some((_, 403 | 429)) => &tally.refused,
            Some((_, 500..)) => &tally.failed,
            _ => return,
        };
        count.raise();
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.observe();
        self.connection.activity.end_request();
        self.worker().in_flight.update(|count| count - 1);
    }
}
