//! Whose counter a request is charged to.

use std::{borrow::Cow, rc::Rc};

use bytes::Bytes;
use edge_limiter_limits::{Key, Subject};
use http::request::Parts;
use percent_encoding::percent_decode_str;

use super::fields;
use crate::{refusal::Refusal, request::Exchange, route::ResolvedRoute, routing};

/// The usual subjects are named and not copied.
#[derive(Clone)]
pub(super) enum Payer {
    User,
    Org,
    Address,
    ApiKey,
    Route,
    Everyone,
    Other(Rc<Subject>),
}

impl Payer {
    pub(super) fn for_keys(
        keys: &[Key],
        exchange: &Exchange,
        route: &ResolvedRoute,
        head: &Parts,
        body: Option<&Bytes>,
    ) -> Result<Self, Refusal> {
        let mut payers = keys.iter().map(|key| Self::for_key(key, exchange, route, head, body));
        let first = payers.next().unwrap_or(Ok(Self::Everyone))?;
        payers.try_fold(first, |all, next| {
            Ok(Self::Other(all.subject(exchange).and(next?.subject(exchange)).into()))
        })
    }

    pub(super) fn subject<'a>(&'a self, exchange: &'a Exchange) -> &'a Subject {
        let subject = match self {
            Self::User => None,
            Self::Org => Some(exchange.org_subject()),
            Self::Address => Some(exchange.client.subject()),
            Self::ApiKey => exchange.caller.as_ref().and_then(|caller| caller.api_key.as_ref()),
            Self::Route => exchange.resolved_route().map(|route| &route.subject),
            Self::Everyone => Some(&exchange.terms.site.everyone),
            Self::Other(subject) => Some(&**subject),
        };
        subject.unwrap_or_else(|| exchange.user())
    }

    /// A request that lacks the key counts against its own caller: it neither escapes the limit
    /// nor shares a counter with every other such request.
    fn for_key(
        key: &Key,
        exchange: &Exchange,
        route: &ResolvedRoute,
        head: &Parts,
        body: Option<&Bytes>,
    ) -> Result<Self, Refusal> {
        let fingerprints = || {
            exchange
                .connection
                .tls
                .as_ref()?
                .fingerprints
                .as_ref()
                .filter(|_| exchange.is_peers_own())
        };
        let value: Option<Cow<str>> = match key {
            Key::User => return Ok(Self::User),
            Key::Org => return Ok(Self::Org),
            Key::Ip => return Ok(Self::Address),
            Key::ApiKey => return Ok(Self::ApiKey),
            Key::Route => return Ok(Self::Route),
            Key::Global => return Ok(Self::Everyone),
            Key::Claim(name) => {
                let claim = exchange
                    .caller
                    .iter()
                    .flat_map(|caller| &caller.claims)
                    .find(|(known, _)| known == name);
                return Ok(
                    claim.map_or(Self::User, |(_, subject)| Self::Other(subject.clone().into()))
                );
            }
            Key::Ja3 => fingerprints().map(|names| names.ja3.as_str().into()),
            Key::Ja4 => fingerprints().map(|names| names.ja4.as_str().into()),
            Key::Header(name) => fields::in_headers(name, head)?,
            Key::Query(name) => fields::in_query(name, head)?,
            Key::Body(name) => fields::in_body(name, head, body.map_or(&[], |body| body))?,
            Key::Param(name) => routing::parameter(&route.path, name, head.uri.path())
                .map(|value| percent_decode_str(value).decode_utf8_lossy()),
        };
        Ok(value
            .filter(|value| !value.is_empty())
            .map_or(Self::User, |value| Self::Other(Subject::new(key, &value).into())))
    }
}
