//! Who may do what.
//!
//! Over TCP only the `Authorization` header counts. A browser never adds it unasked and, with no
//! CORS header in any reply, lets no other site's page add it.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, header, request::Parts},
};
use edge_limiter_config::Secret;
use edge_limiter_control::{Actor, Control};
use edge_limiter_limits::Digest;

use crate::Failure;

/// Names the person behind a request, for the audit log.
pub const ACTOR_HEADER: &str = "x-actor";

#[derive(Clone, Copy)]
pub(crate) enum Peer {
    /// Whoever can open the Unix socket may do anything.
    Local {
        uid: u32,
    },
    Remote(IpAddr),
}

/// A caller who may at least read.
pub(crate) struct Operator {
    pub(crate) actor: Actor,
    pub(crate) may_change: bool,
}

impl FromRequestParts<Arc<Control>> for Operator {
    type Rejection = Failure;

    async fn from_request_parts(head: &mut Parts, control: &Arc<Control>) -> Result<Self, Failure> {
        let text =
            |name| head.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let name = text(ACTOR_HEADER).map(|name| name.chars().take(100).collect());
        let address = match head.extensions.get() {
            Some(Peer::Local { uid }) => {
                return Ok(Self {
                    actor: Actor { via: format!("uid {uid}"), name },
                    may_change: true,
                });
            }
            Some(Peer::Remote(address)) => address.to_string(),
            None => String::new(),
        };
        if text("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none") {
            return Err(Failure::new(
                StatusCode::FORBIDDEN,
                "cross_site",
                "another site's page may not call this API",
            ));
        }

        let sent = text(header::AUTHORIZATION.as_str()).unwrap_or_default();
        let sent = sent.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        // Comparing digests takes a time that says nothing about the token.
        let digest = |token: &str| Digest::of([token.trim().as_bytes()]);
        let is = |token: &Option<Secret>| {
            let token = token
                .as_ref()
                .and_then(|token| token.reveal().ok())
                .filter(|token| !token.trim().is_empty());
            sent.zip(token).is_some_and(|((_, sent), token)| digest(sent) == digest(&token))
        };
        let may_change = match &control.config().admin {
            Some(admin) if is(&admin.read_token) => false,
            Some(admin) if is(&admin.token) => true,
            _ => {
                let message =
                    "send `admin.token` or `admin.read_token` as `Authorization: Bearer TOKEN`";
                return Err(Failure::new(StatusCode::UNAUTHORIZED, "unauthorized", message));
            }
        };
        Ok(Self { actor: Actor { via: format!("token from {address}"), name }, may_change })
    }
}
