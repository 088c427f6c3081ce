//! Asks an authorisation server about an opaque token (RFC 7662).

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use edge_limiter_config::{Introspection, Problem};
use edge_limiter_limits::{Digest, Micros, Moment};
use quick_cache::sync::Cache;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::provider::ask;
use crate::refusal::{Code, Refusal};

const CALLS_AT_ONCE: usize = 256;
/// Answers are kept here only to merge calls and to spare the server a bad token's repeats.
const ANSWERS_KEPT: usize = 4096;
const KEPT_FOR: Micros = Micros::from_seconds(5);

pub(super) struct Introspector {
    pub(super) settings: Introspection,
    secret: String,
    answers: Cache<Digest, Arc<Answer>>,
    calls: Semaphore,
    is_failing: AtomicBool,
}

pub(super) struct Answer {
    pub(super) claims: Value,
    pub(super) at: Moment,
}

impl Answer {
    /// The hint does not bind a server, and each has its own way to name a token's kind.
    pub(super) fn is_about_refresh_token(&self) -> bool {
        let kinds = ["token_type", "token_use", "typ"].map(|name| self.claims[name].as_str());
        let is_refresh = |kind: String| kind.starts_with("refresh") || kind == "offline";
        kinds.into_iter().flatten().map(str::to_lowercase).any(is_refresh)
    }
}

impl Introspector {
    pub(super) fn new(settings: &Introspection) -> Result<Self, Problem> {
        Ok(Self {
            secret: settings.client_secret.reveal()?,
            settings: settings.clone(),
            answers: Cache::new(ANSWERS_KEPT),
            calls: Semaphore::new(CALLS_AT_ONCE),
            is_failing: false.into(),
        })
    }

    pub(super) async fn answer(&self, token: &str, now: Moment) -> Result<Arc<Answer>, Refusal> {
        let digest = Digest::of([token.as_bytes()]);
        self.answers
            .remove_if(&digest, |answer| answer.at + KEPT_FOR.min(self.settings.cache) <= now);
        let answer = self.answers.get_or_insert_async(&digest, self.call(token, now)).await;
        answer.map_err(|()| {
            Code::IdentityProviderUnavailable
                .because("The token cannot be checked just now.")
                .until(now, now)
        })
    }

    async fn call(&self, token: &str, at: Moment) -> Result<Arc<Answer>, ()> {
        let _turn = self.calls.try_acquire().map_err(drop)?;
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("token", token), ("token_type_hint", "access_token")])
            .finish();
        // RFC 6749, 2.3.1: both are form-encoded before they are joined.
        let [id, secret] = [&self.settings.client_id, &self.secret]
            .map(|text| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
        let body = ask(|client| {
            let request = client.post(&self.settings.url).basic_auth(id, Some(secret));
            request.header("content-type", "application/x-www-form-urlencoded").body(form)
        });
        let claims = body
            .await
            .and_then(|body| serde_json::from_slice(&body).map_err(|error| error.to_string()));
        if !self.is_failing.swap(claims.is_err(), Relaxed)
            && let Err(cause) = &claims
        {
            tracing::warn!(
                "cannot introspect tokens at {}, so they get 503: {cause}",
                self.settings.url
            );
        }
        claims.map(|claims| Arc::new(Answer { claims, at })).map_err(drop)
    }
}
