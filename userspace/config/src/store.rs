//! The `store` section.

use std::{num::NonZeroUsize, path::PathBuf};

use edge_limiter_limits::{Micros, OnFailure};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Certificate, Located, Problem, Secret};

/// With none of `redis`, `cluster` and `sentinel`, the store is embedded.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Store {
    pub redis: Option<Located<Secret>>,
    pub cluster: Option<Located<Vec<Secret>>>,
    pub sentinel: Option<Located<Sentinel>>,
    /// For `rediss://`: the authorities to trust in place of the system's.
    pub ca_file: Option<Located<PathBuf>>,
    pub client_certificate: Option<Certificate>,
    pub prefix: Located<String>,
    pub timeout: Micros,
    pub leases: bool,
    pub on_failure: OnFailure,
    /// The most callers that one limit tracks in memory.
    pub max_keys: NonZeroUsize,
}

/// The sentinels' own credentials are in their URLs. These are the master's.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sentinel {
    pub master: String,
    pub nodes: Vec<Secret>,
    pub username: Option<Secret>,
    pub password: Option<Secret>,
    #[serde(default)]
    pub database: u16,
}

impl Store {
    pub(crate) fn files(&mut self) -> impl Iterator<Item = &mut Located<PathBuf>> {
        self.client_certificate.iter_mut().flat_map(Certificate::files).chain(&mut self.ca_file)
    }

    pub(crate) fn check(&self) -> Result<(), Problem> {
        let servers = [
            self.redis.as_ref().map(|url| (std::slice::from_ref(&url.value), url.line)),
            self.cluster.as_ref().map(|nodes| (&nodes[..], nodes.line)),
            self.sentinel.as_ref().map(|sentinel| (&sentinel.nodes[..], sentinel.line)),
        ];
        let mut servers =
            servers.into_iter().flatten().map(|(value, line)| Located { value, line });
        let urls = servers.next();
        if let Some(second) = servers.next() {
            return Err(second.problem(
                "a store is one of `redis`, `cluster` and `sentinel`; remove the others",
            ));
        }
        if let Some(urls) = urls.as_ref().filter(|urls| urls.is_empty()) {
            return Err(urls.problem("no node is named; list URLs such as redis://10.0.0.5:6379"));
        }
        let has_certificates = self.ca_file.is_some() || self.client_certificate.is_some();
        for url in urls.iter().flat_map(|urls| urls.value).filter_map(Secret::literal) {
            match url.split_once("://").map(|(scheme, _)| scheme) {
                Some("rediss") => {}
                Some("redis" | "redis+unix" | "unix") if !has_certificates => {}
                Some("redis" | "redis+unix" | "unix") => {
                    return Err(url.problem("certificates are named, but this URL does not use TLS; start it with rediss://"));
                }
                _ => {
                    return Err(url.problem(
                        "this must be a URL such as redis://127.0.0.1:6379, or rediss:// for TLS",
                    ));
                }
            }
        }
        self.prefix.is_plain("prefix")
    }
}

impl Default for Store {
    fn default() -> Self {
        Self {
            redis: None,
            cluster: None,
            sentinel: None,
            ca_file: None,
            client_certificate: None,
            prefix: "edge-limiter".to_owned().into(),
            timeout: Micros::from_millis(250),
            leases: true,
            on_failure: OnFailure::default(),
            max_keys: const { NonZeroUsize::new(3_000_000).unwrap() },
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Config, Flags};

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (section, complaint) in [
            ("cluster: [redis://a, redis://b]", ""),
            ("sentinel: {master: m, nodes: [\"${URL}\"], password: x}", ""),
            ("redis: rediss://a\n  ca_file: ca.pem", ""),
            ("redis: localhost:6379", "line 2: this must be a URL"),
            ("cluster:\n    - redis://a\n    - b:6379", "line 4: this must be a URL"),
            ("cluster: []", "line 2: no node is named"),
            ("redis: redis://a\n  cluster: [redis://b]", "line 3: a store is one of"),
            ("redis: redis://a\n  ca_file: ca.pem", "line 2: certificates are named"),
            ("prefix: \"{a}\"", "line 2: \"{a}\" cannot name a prefix"),
        ] {
            let parsed =
                Config::parse(&format!("store:\n  {section}\n"), "".as_ref(), Flags::default());
            let problem = parsed.err().map(|problem| problem.to_string()).unwrap_or_default();
            assert!(
                problem.starts_with(complaint) && problem.is_empty() == complaint.is_empty(),
                "{section}: {problem}"
            );
        }
    }
}
