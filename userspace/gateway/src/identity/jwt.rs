//! JSON Web Tokens: taken apart, and checked against an issuer's keys.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::Value;

use super::{
    invalid,
    jwks::algorithm_named,
    keys::{KeyRing, SigningKey},
    provider::Provider,
};
use crate::refusal::{Code, Refusal};

/// A token that names no key is tried against this many.
const MOST_TRIES: usize = 8;

/// Nothing in it is to be believed until [`Unverified::signer`] has found a key.
pub(super) struct Unverified<'a> {
    header: Value,
    pub(super) claims: Value,
    message: &'a str,
    signature: &'a str,
}

impl<'a> Unverified<'a> {
    pub(super) fn parse(token: &'a str) -> Option<Self> {
        let (message, signature) = token.rsplit_once('.')?;
        let (header, claims) = message.split_once('.')?;
        let object = |part| {
            serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).ok()?)
                .ok()
                .filter(Value::is_object)
        };
        Some(Self { header: object(header)?, claims: object(claims)?, message, signature })
    }

    /// Keys come from the configuration alone: `jku`, `x5u` and `jwk` are never read.
    pub(super) async fn signer(
        &self,
        ring: &KeyRing,
        provider: Option<&Arc<Provider>>,
    ) -> Result<Arc<SigningKey>, Refusal> {
        let algorithm = self.header["alg"].as_str().and_then(algorithm_named);
        let algorithm =
            algorithm.ok_or_else(|| invalid("The token's algorithm is not supported."))?;
        if !self.header["crit"].is_null() {
            return Err(invalid("The token has critical extensions, and none is supported."));
        }
        let id = self.header["kid"].as_str();
        let mut keys = ring.candidates(id, algorithm);
        if let Some(provider) = provider.filter(|_| keys.is_empty()) {
            let wanted = id.map(str::to_owned);
            let is_answering = provider
                .clone()
                .look_for(move |ring| !ring.candidates(wanted.as_deref(), algorithm).is_empty())
                .await;
            keys = ring.candidates(id, algorithm);
            // A 401 would make a client throw away a token that may well be good.
            if keys.is_empty() && !is_answering {
                return Err(Code::IdentityProviderUnavailable
                    .because("The token's key cannot be fetched just now."));
            }
        }
        if keys.is_empty() {
            return Err(invalid("The token's issuer has no key with that id and algorithm."));
        }
        let signer = keys
            .into_iter()
            .take(MOST_TRIES)
            .find(|key| key.verifies(self.message, self.signature, algorithm));
        signer.ok_or_else(|| invalid("The token's signature is wrong."))
    }
}
