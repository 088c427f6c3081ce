//! An identity provider: OpenID Connect discovery, a key set and token introspection.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming};
use serde_json::{Value, json};

use super::{Body, Key, Server, Site, key_set, whole};

/// Its issuer is its URL. It serves `/keys` and `/introspect`.
pub struct Provider {
    pub server: Server,
    state: Shared,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    key_set: String,
    active: HashMap<String, Value>,
    requests: HashMap<String, u64>,
}

impl Provider {
    pub const CLIENT_ID: &str = "gateway";
    pub const CLIENT_SECRET: &str = "introspection-secret";

    pub fn start(keys: &[&Key]) -> Result<Self> {
        let state = Shared::default();
        let handler = state.clone();
        let server =
            Server::start(Site::default(), move |request| handler.clone().answer(request))?;
        let provider = Self { server, state };
        provider.publish(keys);
        Ok(provider)
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Replaces the key set.
    pub fn publish(&self, keys: &[&Key]) {
        self.state.lock().key_set = key_set(keys.iter().copied());
    }

    /// Makes introspection call `token` active, with these claims.
    pub fn activate(&self, token: &str, mut claims: Value) {
        claims["active"] = true.into();
        self.state.lock().active.insert(token.to_owned(), claims);
    }

    pub fn revoke(&self, token: &str) {
        self.state.lock().active.remove(token);
    }

    pub fn requests(&self, path: &str) -> u64 {
        self.state.lock().requests.get(path).copied().unwrap_or(0)
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn answer(self, request: Request<Incoming>) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let form = body.collect().await?.to_bytes();
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        let client = format!("{}:{}", Provider::CLIENT_ID, Provider::CLIENT_SECRET);
        let client = format!("Basic {}", BASE64_STANDARD.encode(client));

        let mut state = self.lock();
        *state.requests.entry(head.uri.path().to_owned()).or_default() += 1;
        let (status, json) = match head.uri.path() {
            "/.well-known/openid-configuration" => {
                let issuer = format!("http://{}", header("host").context("no host")?);
                (200, json!({"issuer": issuer, "jwks_uri": format!("{issuer}/keys")}).to_string())
            }
            "/keys" => (200, state.key_set.clone()),
            "/introspect" if header("authorization") != Some(&client) => (401, "{}".to_owned()),
            "/introspect" => {
                let token = form_urlencoded::parse(&form).find(|(name, _)| name == "token");
                let claims = token.and_then(|(_, token)| state.active.get(&*token));
                (200, claims.unwrap_or(&json!({"active": false})).to_string())
            }
            _ => (404, "{}".to_owned()),
        };
        let reply = Response::builder().status(status).header("content-type", "application/json");
        Ok(reply.body(whole(json))?)
    }
}
