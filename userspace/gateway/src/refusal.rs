//! Every error that the gateway makes, as one value, and its reply.

use std::{borrow::Cow, fmt::Write};

use edge_limiter_config::Plan;
use edge_limiter_limits::{Micros, Moment};
use http::{HeaderName, HeaderValue, Response, StatusCode, header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Serialize;

use crate::{json, reply::Content, request::Exchange};

/// Boxed, so that the phases' results stay small.
#[derive(Debug)]
pub(crate) struct Refusal(Box<Details>);

#[derive(Debug)]
struct Details {
    code: Code,
    message: Cow<'static, str>,
    /// The position of the limit that is named.
    limit: Option<usize>,
    wait: Option<Wait>,
    challenge: Option<HeaderValue>,
    link: Option<String>,
}

#[derive(Clone, Copy, Debug)]
struct Wait {
    span: Micros,
    until: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Code {
    BadRequest,
    AmbiguousPath,
    MissingCredentials,
    InvalidCredentials,
    InsufficientScope,
    AddressBlocked,
    OriginNotAllowed,
    NotInPlan,
    CostExceedsLimit,
    NotFound,
    RequestTimeout,
    BodyTooLarge,
    RateLimitExceeded,
    QuotaExceeded,
    ConcurrencyLimitExceeded,
    IdempotencyKeyRequired,
    InvalidIdempotencyKey,
    IdempotencyKeyReused,
    RequestInProgress,
    OutcomeUnknown,
    ReplyNotKept,
    IdempotencyUnavailable,
    UpstreamRefused,
    UpstreamUnreachable,
    UpstreamFailed,
    UpstreamTimeout,
    CircuitOpen,
    Overloaded,
    LimitsUnavailable,
    IdentityProviderUnavailable,
    Draining,
}

const GRPC_MESSAGE: &AsciiSet = &CONTROLS.add(b'%');

impl Code {
    pub(crate) fn because(self, message: impl Into<Cow<'static, str>>) -> Refusal {
        Refusal(
            Details {
                code: self,
                message: message.into(),
                limit: None,
                wait: None,
                challenge: None,
                link: None,
            }
            .into(),
        )
    }

    /// The HTTP status and the gRPC status.
    fn statuses(self) -> (StatusCode, u16) {
        match self {
            Self::BadRequest
            | Self::AmbiguousPath
            | Self::IdempotencyKeyRequired
            | Self::InvalidIdempotencyKey => (StatusCode::BAD_REQUEST, 3),
            Self::IdempotencyKeyReused => (StatusCode::UNPROCESSABLE_ENTITY, 3),
            Self::RequestInProgress => (StatusCode::CONFLICT, 10),
            Self::OutcomeUnknown | Self::ReplyNotKept => (StatusCode::CONFLICT, 9),
            Self::MissingCredentials | Self::InvalidCredentials => (StatusCode::UNAUTHORIZED, 16),
            Self::InsufficientScope
            | Self::AddressBlocked
            | Self::OriginNotAllowed
            | Self::NotInPlan
            | Self::UpstreamRefused
            | Self::CostExceedsLimit => (StatusCode::FORBIDDEN, 7),
            Self::NotFound => (StatusCode::NOT_FOUND, 12),
            Self::RequestTimeout => (StatusCode::REQUEST_TIMEOUT, 4),
            Self::BodyTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, 8),
            Self::RateLimitExceeded | Self::QuotaExceeded | Self::ConcurrencyLimitExceeded => {
                (StatusCode::TOO_MANY_REQUESTS, 8)
            }
            Self::UpstreamUnreachable | Self::UpstreamFailed => (StatusCode::BAD_GATEWAY, 14),
            Self::UpstreamTimeout => (StatusCode::GATEWAY_TIMEOUT, 4),
            Self::CircuitOpen
            | Self::Overloaded
            | Self::LimitsUnavailable
            | Self::IdempotencyUnavailable
            | Self::IdentityProviderUnavailable
            | Self::Draining => (StatusCode::SERVICE_UNAVAILABLE, 14),
        }
    }

    /// Whether a limit, a list or a permission is the cause.
    pub(crate) fn is_by_policy(self) -> bool {
        matches!(self.status(), StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS)
    }

    /// As a reply spells it.
    pub(crate) fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }

    pub(crate) fn status(self) -> StatusCode {
        self.statuses().0
    }
}

impl Refusal {
    pub(crate) fn code(&self) -> Code {
        self.0.code
    }

    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    pub(crate) fn by_limit(mut self, limit: usize) -> Self {
        self.0.limit = Some(limit);
        self
    }

    /// Tells the caller when to come back.
    pub(crate) fn until(mut self, until: Moment, now: Moment) -> Self {
        let span = Micros::from_seconds((until - now).seconds_rounded_up().max(1));
        self.0.wait = Some(Wait { span, until: until.max(now + Micros(1)).rounded_up() });
        // Writing to a string cannot fail.
        let _ = write!(self.0.message.to_mut(), " Try again in {}.", span.in_words());
        self
    }

    pub(crate) fn advising(mut self, plan: &Plan) -> Self {
        self.0.link.clone_from(&plan.link);
        plan.advice.iter().fold(self, |refusal, advice| refusal.and(advice))
    }

    pub(crate) fn and(mut self, sentence: &str) -> Self {
        self.0.message.to_mut().extend([" ", sentence.trim()]);
        self
    }

    pub(crate) fn challenging(mut self, challenge: impl TryInto<HeaderValue>) -> Self {
        self.0.challenge = challenge.try_into().ok();
        self
    }

    pub(crate) fn reply(&self, exchange: &Exchange) -> Response<Content> {
        let mut response = if exchange.is_grpc { self.in_grpc() } else { self.in_json(exchange) };
        let headers = response.headers_mut();
        if let Some(wait) = self.retry_after() {
            headers.insert(header::RETRY_AFTER, wait.seconds_rounded_up().into());
        }
        if let Some(challenge) = &self.0.challenge {
            headers.insert(header::WWW_AUTHENTICATE, challenge.clone());
        }
        response
    }

    /// Client libraries sleep for as long as they are told to, so a spent quota does not say days.
    fn retry_after(&self) -> Option<Micros> {
        self.0
            .wait
            .map(|wait| wait.span)
            .filter(|&span| self.0.code != Code::QuotaExceeded || span <= Micros::HOUR)
    }

    fn in_json(&self, exchange: &Exchange) -> Response<Content> {
        let limit = self.0.limit.map(|index| &exchange.terms.limits[index]);
        let mut body = Vec::with_capacity(384);
        body.extend_from_slice(br#"{"error":{"code":"#);
        // Writing to a vector cannot fail.
        drop(serde_json::to_writer(&mut body, &self.0.code));
        let reset_at = self.0.wait.map(|wait| wait.until.to_string());
        for (opening, text) in [
            (r#","message":"#, Some(&*self.0.message)),
            (r#","limit_scope":"#, limit.map(|active| active.scope.as_str())),
            (r#","limit":"#, limit.map(|active| active.limit.name.as_str())),
            (r#","reset_at":"#, reset_at.as_deref()),
            (r#","link":"#, self.0.link.as_deref()),
            (r#","request_id":"#, Some(exchange.id.as_str())),
        ] {
            if let Some(text) = text {
                body.extend_from_slice(opening.as_bytes());
                json::write_string(&mut body, text);
            }
        }
        body.extend_from_slice(b"}}\n");
        let mut response = Content::reply(self.0.code.status(), body.into());
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        // A 404 may be cached unless it says otherwise, and a reload may add the route.
        if self.0.code == Code::NotFound {
            response
                .headers_mut()
                .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        }
        response
    }

    fn in_grpc(&self) -> Response<Content> {
        let mut response = Content::reply(StatusCode::OK, Default::default());
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(HeaderName::from_static("grpc-status"), self.0.code.statuses().1.into());
        if let Ok(message) =
            utf8_percent_encode(&self.0.message, GRPC_MESSAGE).to_string().try_into()
        {
            headers.insert(HeaderName::from_static("grpc-message"), message);
        }
        if self.0.wait.is_some() {
            // A negative pushback means "do not retry".
            let millis = self.retry_after().map_or(-1, |wait| (wait.0 / 1000).cast_signed());
            headers.insert(HeaderName::from_static("grpc-retry-pushback-ms"), millis.into());
        }
        response
    }
}
