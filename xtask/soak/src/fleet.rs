//! Three nodes, their Redis and their upstreams, all in the server's namespace.

use std::{
    iter,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use anyhow::{Context, Result};
use edge_limiter_testbed::{
    eventually,
    http::{Api, Authority, Client, Server, Site, grpc_echo, websocket_echo},
    instance::{Instance, Setup},
    net::{Network, SERVER, SERVER_DEVICE},
    redis::Sentinel,
};

use crate::{callers::Org, footprint};

pub(crate) const NODES: usize = 3;
/// The node that filters the interface and is never stopped.
pub(crate) const STEADY: usize = 0;
const NAME: &str = "api.example.com";

/// The fields are dropped in this order.
pub(crate) struct Fleet<'a> {
    pub(crate) nodes: Vec<Instance>,
    pub(crate) lives: [Life; NODES],
    pub(crate) redis: Sentinel,
    pub(crate) network: &'a Network,
    pub(crate) secret: String,
    authority: Authority,
    api: Api,
    grpc: Server,
    sockets: Server,
}

/// Counts a node's stops and starts, so it is odd while the node is away.
#[derive(Clone, Default)]
pub(crate) struct Life(Arc<AtomicU64>);

impl<'a> Fleet<'a> {
    pub(crate) fn start(binary: &Path, network: &'a Network) -> Result<Self> {
        let mut fleet = Self {
            nodes: Vec::new(),
            lives: Default::default(),
            redis: Sentinel::start()?,
            network,
            secret: iter::repeat_with(fastrand::alphabetic).take(48).collect(),
            authority: Authority::new()?,
            api: Api::start()?,
            grpc: Server::start(Site::default(), grpc_echo)?,
            sockets: Server::start(Site::default(), websocket_echo)?,
        };
        for node in 0..NODES {
            let mut setup = Setup::of(binary, "")?.inside(&network.server);
            if node == STEADY {
                setup = footprint::made_measurable(setup);
            }
            setup.prints_log = false;
            fleet.configure(&setup, node, 0)?;
            fleet.nodes.push(setup.start()?);
        }
        fleet.wait_until_whole().map(|()| fleet)
    }

    /// Each edition has another route, another number and a new certificate.
    pub(crate) fn configure(&self, setup: &Setup, node: usize, edition: u32) -> Result<()> {
        let sentinel = self.redis.sentinel.url();
        let blanks = [
            ("INTERFACES", if node == STEADY { SERVER_DEVICE } else { "" }.to_owned()),
            ("PLAIN_PORT", plain_port(node).to_string()),
            ("TLS_PORT", tls_port(node).to_string()),
            ("SENTINEL", format!("sentinel: {{master: {}, nodes: [{sentinel}]}}", Sentinel::NAME)),
            ("API_URL", self.api.url()),
            ("GRPC_URL", self.grpc.url()),
            ("SOCKETS_URL", self.sockets.url()),
            ("EDITION", edition.to_string()),
            ("SECRET", self.secret.clone()),
        ];
        let template = include_str!("../node.yaml").to_owned();
        let config = blanks.iter().fold(template, |text, (blank, word)| text.replace(blank, word));
        let identity = self.authority.server(&[NAME])?;
        setup.write("api.pem", identity.certificate)?;
        setup.write("api.key", identity.key)?;
        setup.configure(&config)
    }

    pub(crate) fn steady(&self) -> &Instance {
        &self.nodes[STEADY]
    }

    /// A client on the far side of the veth pair.
    pub(crate) fn client(&self, node: usize) -> Client {
        Client::new((SERVER, plain_port(node)).into()).inside(&self.network.client)
    }

    pub(crate) fn tls_client(&self, node: usize) -> Result<Client> {
        let client = Client::new((SERVER, tls_port(node)).into()).inside(&self.network.client);
        Ok(client.tls(self.authority.client_config(None)?, NAME))
    }

    /// Waits until every node reaches Redis and lists all of them.
    pub(crate) fn wait_until_whole(&self) -> Result<()> {
        self.nodes.iter().try_for_each(|node| {
            eventually("a node to be back in the fleet", || {
                let status = node.json("status")?;
                let listed = status["nodes"].as_array().map_or(0, Vec::len);
                Ok(status["redis"]["error"].is_null() && listed >= NODES)
            })
            .with_context(|| node.log())
        })
    }

    pub(crate) fn wait_until_slots_are_free(&self) -> Result<()> {
        eventually("the slots of closed WebSockets", || Ok(self.used(Org::Quiet, "sockets")? == 0))
    }

    pub(crate) fn used(&self, org: Org, limit: &str) -> Result<u64> {
        let usage = self.steady().json(&format!("usage --org {org:?}"))?;
        let row = usage["limits"].as_array().into_iter().flatten().find(|row| row["name"] == limit);
        row.and_then(|row| row["used"].as_u64()).with_context(|| format!("no {limit} in {usage}"))
    }
}

impl Life {
    pub(crate) fn stage(&self) -> u64 {
        self.0.load(SeqCst)
    }

    pub(crate) fn advance(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    /// Whether the node has been away at any time since it was at `stage`.
    pub(crate) fn has_been_away(&self, stage: u64) -> bool {
        stage % 2 == 1 || self.stage() != stage
    }
}

pub(crate) fn plain_port(node: usize) -> u16 {
    8080 + node as u16
}

fn tls_port(node: usize) -> u16 {
    8443 + node as u16
}
