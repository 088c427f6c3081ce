//! Where Redis is, and how a node uses it.

use std::time::Duration;

/// It may hold passwords, so it cannot be printed.
#[derive(Clone, PartialEq, Eq)]
pub struct RedisOptions {
    pub topology: Topology,
    pub tls: Tls,
    /// Starts every key, so that several fleets can share one Redis.
    pub prefix: String,
    /// How long a request waits for Redis before its limits' `on_failure` applies.
    pub timeout: Duration,
    /// Without them, every decision is made in Redis.
    pub leases: bool,
    /// What the list of nodes calls this one.
    pub node_name: String,
}

/// Each server is a URL, with any user and password in it. `rediss://` means TLS.
#[derive(Clone, PartialEq, Eq)]
pub enum Topology {
    Single(String),
    /// Some of the cluster's nodes. The rest are reached in the same way as the first.
    Cluster(Vec<String>),
    /// The credentials and the database are the master's. It uses TLS if the first sentinel does.
    Sentinel {
        master: String,
        nodes: Vec<String>,
        username: Option<String>,
        password: Option<String>,
        database: u16,
    },
}

/// The contents of PEM files, for `rediss://` URLs.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Tls {
    /// Trusted in place of the system's authorities.
    pub ca: Option<Vec<u8>>,
    /// A certificate and its key, for a server that asks for one.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl RedisOptions {
    pub fn new(topology: Topology) -> Self {
        Self {
            topology,
            tls: Tls::default(),
            prefix: "edge-limiter".to_owned(),
            timeout: Duration::from_millis(250),
            leases: true,
            node_name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        }
    }
}
