//! The `auth` section.

use std::path::PathBuf;

use edge_limiter_limits::Micros;
use http::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Located, Problem, Secret, shapes::one_or_many, units::header_name};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Auth {
    pub jwt: Vec<Located<Issuer>>,
    pub introspection: Option<Located<Introspection>>,
    pub api_keys: Option<ApiKeys>,
    pub client_certificates: Option<Located<ClientCertificates>>,
}

/// OAuth 2.0 token introspection (RFC 7662), for bearer tokens that no `jwt` entry claims.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Introspection {
    pub url: String,
    pub client_id: String,
    pub client_secret: Secret,
    #[serde(default, deserialize_with = "one_or_many")]
    pub audience: Vec<String>,
    #[serde(default)]
    pub claims: Claims,
    /// How long an answer is relied on, and so how long a revoked token may still work.
    #[serde(default = "default_cache")]
    pub cache: Micros,
}

/// Makes a verified certificate a credential: its common name is the user, its organisation the org.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientCertificates {}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Issuer {
    /// The `iss` that tokens must have.
    pub issuer: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub audience: Vec<String>,
    secret: Option<Secret>,
    pub(crate) key_file: Option<Located<PathBuf>>,
    pub(crate) jwks_file: Option<Located<PathBuf>>,
    jwks_url: Option<String>,
    pub claims: Claims,
    /// How long a token is still accepted after its `exp`.
    pub leeway: Micros,
}

pub enum KeySource<'a> {
    Secret(&'a Secret),
    KeyFile(&'a Located<PathBuf>),
    JwksFile(&'a Located<PathBuf>),
    JwksUrl(&'a str),
    /// OpenID Connect discovery, from the issuer's URL.
    Discovery(&'a str),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Claims {
    pub user: Claim,
    pub org: Claim,
    pub plan: Claim,
}

/// The keys that lead to a claim. A string is one key, dots and all.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Claim(#[serde(deserialize_with = "one_or_many")] pub Vec<String>);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApiKeys {
    #[serde(deserialize_with = "header_name")]
    #[schemars(with = "String")]
    pub header: HeaderName,
}

impl Auth {
    pub fn is_present(&self) -> bool {
        self.takes_tokens() || self.api_keys.is_some() || self.client_certificates.is_some()
    }

    pub fn takes_tokens(&self) -> bool {
        !self.jwt.is_empty() || self.introspection.is_some()
    }

    pub(crate) fn check(&self, warnings: &mut Vec<Problem>) -> Result<(), Problem> {
        if let Some(entry) = self.introspection.as_ref().filter(|entry| !is_url(&entry.url)) {
            return Err(entry.problem("`url` must start with https:// or http://"));
        }
        for (index, entry) in self.jwt.iter().enumerate() {
            let sources = "`secret`, `key_file`, `jwks_file` and `jwks_url`";
            if entry.stated_sources().count() > 1 {
                return Err(
                    entry.problem(format!("this issuer has more than one of {sources}; keep one"))
                );
            }
            match entry.keys() {
                KeySource::Discovery(url) if !is_url(url) => {
                    let remedy =
                        format!("give one of {sources}, or an `issuer` URL to discover them from");
                    return Err(entry.problem(format!("this issuer has no keys; {remedy}")));
                }
                KeySource::JwksUrl(url) if !is_url(url) => {
                    return Err(entry.problem(format!(
                        "`jwks_url` {url:?} must start with https:// or http://"
                    )));
                }
                KeySource::Secret(secret) => {
                    let short = secret.literal().filter(|secret| secret.len() < 32);
                    let message = "this secret is short enough to guess from a token; use 32 random bytes or more";
                    warnings.extend(short.map(|secret| secret.problem(message)));
                }
                _ => {}
            }
            if self.jwt[..index].iter().any(|earlier| earlier.issuer == entry.issuer) {
                return Err(entry.problem("an earlier entry has the same `issuer`; list all its audiences and keys in one"));
            }
        }
        Ok(())
    }
}

impl Issuer {
    pub fn keys(&self) -> KeySource<'_> {
        self.stated_sources()
            .next()
            .unwrap_or(KeySource::Discovery(self.issuer.as_deref().unwrap_or_default()))
    }

    fn stated_sources(&self) -> impl Iterator<Item = KeySource<'_>> {
        let sources = [
            self.secret.as_ref().map(KeySource::Secret),
            self.key_file.as_ref().map(KeySource::KeyFile),
            self.jwks_file.as_ref().map(KeySource::JwksFile),
            self.jwks_url.as_deref().map(KeySource::JwksUrl),
        ];
        sources.into_iter().flatten()
    }
}

impl Default for Claims {
    fn default() -> Self {
        let [user, org, plan] = ["sub", "org", "plan"].map(|name| Claim(vec![name.to_owned()]));
        Self { user, org, plan }
    }
}

impl Default for ApiKeys {
    fn default() -> Self {
        Self { header: HeaderName::from_static("x-api-key") }
    }
}

fn default_cache() -> Micros {
    Micros::MINUTE
}

pub(crate) fn is_url(text: &str) -> bool {
    text.starts_with("https://") || text.starts_with("http://")
}
