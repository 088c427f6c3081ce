//! The `upstreams` section.

use std::{fmt, num::NonZeroU32, path::PathBuf, str::FromStr};

use edge_limiter_limits::{Micros, ParseError, breaker::Settings};
use http::{StatusCode, Uri, uri::Authority};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_with::DeserializeFromStr;

use crate::{
    Certificate, Located,
    shapes::{Switch, files, one_or_many},
    units::{Percent, Status},
};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Upstream {
    #[serde(deserialize_with = "one_or_many")]
    pub endpoints: Vec<Endpoint>,
    /// From the end of the request to the head of the reply.
    pub timeout: Micros,
    pub connect_timeout: Micros,
    /// The longest silence within a reply's body.
    pub idle_timeout: Micros,
    /// The most requests in flight.
    pub capacity: NonZeroU32,
    /// Replaces the system's certificate authorities for `https` endpoints.
    pub ca_file: Option<Located<PathBuf>>,
    /// Shown to `https` endpoints that ask for one.
    pub client_certificate: Option<Certificate>,
    pub protocol: Protocol,
    /// The `.proto` files or descriptor sets of its gRPC services.
    #[serde(deserialize_with = "files")]
    pub protos: Vec<Located<PathBuf>>,
    /// The folders that their imports start from, besides each file's own.
    #[serde(deserialize_with = "files")]
    pub proto_paths: Vec<Located<PathBuf>>,
    /// How long an unused connection is kept.
    pub keep_alive: Micros,
    pub health: Option<Located<HealthCheck>>,
    retries: Switch<Retries>,
    breaker: Switch<Breaker>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    /// HTTP/2 for gRPC, and HTTP/1.1 for the rest.
    #[default]
    Auto,
    Http1,
    Http2,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HealthCheck {
    pub path: String,
    pub interval: Micros,
    pub timeout: Micros,
    /// The checks that must fail in a row.
    pub failures: NonZeroU32,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retries {
    /// Besides the first.
    pub attempts: u8,
    budget: Percent,
    #[serde(deserialize_with = "one_or_many")]
    statuses: Vec<Status>,
}

#[derive(Clone, Debug, PartialEq, Eq, DeserializeFromStr, JsonSchema)]
#[schemars(with = "crate::schema::Word")]
pub struct Endpoint {
    pub tls: bool,
    pub authority: Authority,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Breaker {
    failure_ratio: Option<Percent>,
    min_requests: Option<NonZeroU32>,
    window: Option<Micros>,
    open_for: Option<Micros>,
    probes: Option<NonZeroU32>,
}

impl Upstream {
    pub(crate) fn single(endpoint: Endpoint) -> Self {
        Self { endpoints: vec![endpoint], ..Self::default() }
    }

    pub fn retries(&self) -> Option<&Retries> {
        self.retries.0.as_ref()
    }

    pub fn breaker(&self) -> Option<Settings> {
        let (stated, usual) = (self.breaker.0.as_ref()?, Settings::default());
        Some(Settings {
            failure_percent: stated.failure_ratio.map_or(usual.failure_percent, |ratio| ratio.0),
            min_requests: stated.min_requests.map_or(usual.min_requests, NonZeroU32::get),
            window: stated.window.unwrap_or(usual.window),
            open_for: stated.open_for.unwrap_or(usual.open_for),
            probes: stated.probes.map_or(usual.probes, NonZeroU32::get),
        })
    }
}

impl Default for Upstream {
    fn default() -> Self {
        Self {
            endpoints: Vec::new(),
            timeout: Micros::MINUTE,
            connect_timeout: Micros::from_seconds(5),
            idle_timeout: Micros::HOUR,
            capacity: const { NonZeroU32::new(20_000).unwrap() },
            ca_file: None,
            client_certificate: None,
            protocol: Protocol::default(),
            protos: Vec::new(),
            proto_paths: Vec::new(),
            // Node.js and Apache close after five seconds, and a POST cannot be sent again.
            keep_alive: Micros::from_seconds(4),
            health: None,
            retries: Switch::default(),
            breaker: Switch::default(),
        }
    }
}

impl Default for HealthCheck {
    fn default() -> Self {
        Self {
            path: "/".to_owned(),
            interval: Micros::from_seconds(5),
            timeout: Micros::from_seconds(2),
            failures: const { NonZeroU32::new(2).unwrap() },
        }
    }
}

impl Retries {
    /// Retries as a share of requests.
    pub fn budget_percent(&self) -> u8 {
        self.budget.0
    }

    pub fn covers(&self, status: StatusCode) -> bool {
        self.statuses.contains(&Status(status))
    }
}

impl Default for Retries {
    fn default() -> Self {
        Self { attempts: 2, budget: Percent(20), statuses: Vec::new() }
    }
}

impl Endpoint {
    /// A name or an address, without an IPv6 address's brackets.
    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.tls { 443 } else { 80 })
    }
}

impl FromStr for Endpoint {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let uri: Uri = text.parse().ok()?;
            let tls = match uri.scheme_str()? {
                "http" => false,
                "https" => true,
                _ => return None,
            };
            let authority = uri.authority()?.clone();
            let port = authority.port().map_or(String::new(), |port| format!(":{port}"));
            let is_bare =
                authority == *format!("{}{port}", authority.host()) && uri.path_and_query()? == "/";
            (is_bare && !authority.host().is_empty()).then_some(Self { tls, authority })
        };
        let expected = "an endpoint such as http://127.0.0.1:3000, with no path or password";
        parse().ok_or_else(|| ParseError::new(text, expected))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.authority)
    }
}
