//! The `admin` section.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Located, Problem, Secret, listener::socket_address};

/// The admin API, the metrics and the dashboard, over TCP.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Admin {
    #[serde(deserialize_with = "socket_address")]
    pub address: SocketAddr,
    /// May do everything.
    pub token: Option<Secret>,
    /// May look, but change nothing.
    pub read_token: Option<Secret>,
}

impl Located<Admin> {
    pub(crate) fn check(&self, warnings: &mut Vec<Problem>) -> Result<(), Problem> {
        if self.token.is_none() && self.read_token.is_none() {
            return Err(
                self.problem("`admin` needs a `token` or a `read_token`, such as ${ADMIN_TOKEN}")
            );
        }
        if self.token == self.read_token {
            return Err(self.problem("`token` and `read_token` are the same; give each its own"));
        }
        let tokens =
            [&self.token, &self.read_token].into_iter().flatten().filter_map(Secret::literal);
        let short = tokens.filter(|token| token.len() < 16);
        warnings.extend(short.map(|token| {
            token.problem("this token is short enough to guess; use `openssl rand -hex 24`")
        }));
        if !self.address.ip().is_loopback() {
            warnings.push(
                self.problem("`admin` speaks plain HTTP; keep its address on a private network"),
            );
        }
        Ok(())
    }
}
