//! The `listeners` and `trusted_proxies` sections.

use std::{net::SocketAddr, num::NonZeroU32, path::PathBuf};

use edge_limiter_limits::{Micros, ParseError};
use http::HeaderName;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::{Located, Network, Size, shapes::one_or_many, units::header_name};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Listener {
    #[serde(deserialize_with = "socket_address")]
    pub address: SocketAddr,
    /// A path that answers a load balancer, with no credentials or limits.
    pub health: Option<String>,
    pub tls: Option<Located<Tls>>,
    /// How long a client may take over a handshake or a request's head, or stall in a body.
    #[serde(default = "default_timeout")]
    pub timeout: Micros,
    /// How long a connection may wait between requests.
    #[serde(default = "default_idle_timeout")]
    pub idle_timeout: Micros,
    /// How long `health` answers 503 before a shutdown begins to close connections.
    pub drain_notice: Option<Micros>,
    /// Whether trusted proxies open each connection with a PROXY protocol header.
    #[serde(default)]
    pub proxy_protocol: bool,
    #[serde(default = "default_max_header")]
    pub max_header: Size,
    #[serde(default = "default_max_body")]
    pub max_body: Size,
    #[serde(default = "default_max_connections")]
    pub max_connections: NonZeroU32,
    /// Trusted proxies are exempt.
    #[serde(default = "default_max_connections_per_address")]
    pub max_connections_per_address: NonZeroU32,
    /// Requests at once on one HTTP/2 connection.
    #[serde(default = "default_max_streams")]
    pub max_streams: NonZeroU32,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// Chosen by the name that the client asks for. The first serves when none has that name.
    pub certificates: Vec<Certificate>,
    /// Asks clients for a certificate from these authorities.
    pub client_ca: Option<Located<PathBuf>>,
    /// Their lists of revoked certificates.
    pub client_crl: Option<Located<PathBuf>>,
    #[serde(default)]
    pub client_auth: ClientAuth,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    #[default]
    Required,
    Optional,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Certificate {
    pub cert: Located<PathBuf>,
    pub key: Located<PathBuf>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TrustedProxies {
    #[serde(deserialize_with = "one_or_many")]
    pub networks: Vec<Network>,
    pub files: Vec<Located<PathBuf>>,
    #[serde(deserialize_with = "header_name")]
    #[schemars(with = "String")]
    pub header: HeaderName,
}

impl Listener {
    pub(crate) fn plain(address: SocketAddr) -> Self {
        Self {
            address,
            health: None,
            tls: None,
            timeout: default_timeout(),
            idle_timeout: default_idle_timeout(),
            drain_notice: None,
            proxy_protocol: false,
            max_header: default_max_header(),
            max_body: default_max_body(),
            max_connections: default_max_connections(),
            max_connections_per_address: default_max_connections_per_address(),
            max_streams: default_max_streams(),
        }
    }
}

impl Certificate {
    pub(crate) fn files(&mut self) -> [&mut Located<PathBuf>; 2] {
        [&mut self.cert, &mut self.key]
    }
}

impl Default for TrustedProxies {
    fn default() -> Self {
        Self {
            networks: Vec::new(),
            files: Vec::new(),
            header: HeaderName::from_static("x-forwarded-for"),
        }
    }
}

fn default_timeout() -> Micros {
    Micros::from_seconds(30)
}

/// Longer than the minute after which common load balancers drop an idle connection, so that they
/// close first and never send a request into a closing one.
fn default_idle_timeout() -> Micros {
    Micros::from_seconds(75)
}

fn default_max_header() -> Size {
    Size(64 << 10)
}

fn default_max_body() -> Size {
    Size(16 << 30)
}

fn default_max_connections() -> NonZeroU32 {
    const { NonZeroU32::new(200_000).unwrap() }
}

fn default_max_connections_per_address() -> NonZeroU32 {
    const { NonZeroU32::new(20_000).unwrap() }
}

fn default_max_streams() -> NonZeroU32 {
    const { NonZeroU32::new(256).unwrap() }
}

pub(crate) fn socket_address<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(deserializer)?;
    let expected = "an address and port such as 0.0.0.0:8080 or \"[::]:8443\"";
    text.parse().map_err(|_| serde::de::Error::custom(ParseError::new(&text, expected)))
}
