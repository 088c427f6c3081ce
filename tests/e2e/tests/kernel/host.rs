//! A filtered host, and what reaches its network stack.

use std::{
    net::{IpAddr, UdpSocket},
    time::Duration,
};

use anyhow::Context;
use edge_limiter_e2e::{Result, complete};
use edge_limiter_testbed::{
    PATIENCE, eventually,
    http::{Api, Client},
    instance::{Instance, Setup, dedent},
    net::{
        CLIENT, CLIENT_V6, Flood, FloodKind, Network, RunningFlood, SERVER, SERVER_DEVICE,
        SERVER_V6,
    },
};
use serde_json::Value;

pub(crate) const GATEWAY_PORT: u16 = 8080;
/// Nothing listens there, so the stack counts each datagram and no buffer can overflow.
const CLOSED_PORT: u16 = 9;
const LONG: Duration = Duration::from_secs(120);

pub(crate) struct Host {
    pub(crate) instance: Instance,
    pub(crate) network: Network,
    _api: Option<Api>,
}

impl Host {
    /// Runs the kernel tier alone. `settings` are more keys of the `kernel` section, on one line.
    pub(crate) fn start(settings: &str) -> Result<Self> {
        Self::prepared(settings, Ok)
    }

    pub(crate) fn prepared(
        settings: &str,
        prepare: impl FnOnce(Setup) -> Result<Setup>,
    ) -> Result<Self> {
        let network = Network::new()?;
        let setup = Setup::new(&kernel_section(settings))?.inside(&network.server);
        Ok(Self { instance: prepare(setup)?.start()?, network, _api: None })
    }

    /// Runs both tiers in front of the sample API. `sections` are added to the file.
    pub(crate) fn with_gateway(sections: &str) -> Result<Self> {
        let network = Network::new()?;
        let api = network.server.enter(Api::start)?;
        let listeners = format!("listeners: [{{address: '0.0.0.0:{GATEWAY_PORT}'}}]\n");
        let config = complete(&(kernel_section("") + &listeners + &dedent(sections)), &api, None);
        let instance = Setup::new(&config)?.inside(&network.server).start()?;
        Ok(Self { instance, network, _api: Some(api) })
    }

    pub(crate) fn client(&self, from: IpAddr) -> Client {
        Client::new((SERVER, GATEWAY_PORT).into()).inside(&self.network.client).from(from)
    }

    pub(crate) fn status(&self) -> Result<Value> {
        Ok(self.instance.json("status")?["kernel"].take())
    }

    /// One of the totals that `status` gives.
    pub(crate) fn total(&self, name: &str) -> Result<u64> {
        self.status()?[name].as_u64().with_context(|| format!("status has no {name}"))
    }

    /// The packets that `status` puts down to a reason.
    pub(crate) fn packets(&self, reason: &str) -> Result<u64> {
        let status = self.status()?;
        let counts = status["counts"].as_array().context("status has no counts")?.iter();
        let matching = counts.filter(|count| count["reason"] == reason);
        Ok(matching.filter_map(|count| count["packets"].as_u64()).sum())
    }

    /// Lasts until it is dropped. [`Self::arrived`] counts what gets through.
    pub(crate) fn udp_flood(&self, sources: &[IpAddr]) -> Result<RunningFlood> {
        self.flood(FloodKind::Udp(CLOSED_PORT), sources, 10_000)
    }

    pub(crate) fn flood(
        &self,
        kind: FloodKind,
        sources: &[IpAddr],
        packets_per_second: u64,
    ) -> Result<RunningFlood> {
        Flood { kind, sources: sources.to_vec(), packets_per_second, duration: LONG }
            .start(&self.network)
    }

    /// Counted by the network stack, so it does not rest on the filter's word.
    pub(crate) fn arrived(&self) -> Result<u64> {
        self.network.server.counter("Udp", "NoPorts")
    }

    /// Whether a datagram from this address reaches a socket. The router's follows it, to show
    /// that it has had its time.
    pub(crate) fn hears(&self, from: IpAddr) -> Result<bool> {
        let receiver = self.network.server.enter(|| UdpSocket::bind("[::]:0"))?;
        let port = receiver.local_addr()?.port();
        receiver.set_read_timeout(Some(PATIENCE))?;
        let (router, server) =
            if from.is_ipv4() { (CLIENT, SERVER) } else { (CLIENT_V6, SERVER_V6) };
        for sender in [from, router] {
            self.network.udp_from(sender)?.send_to(b"?", (server, port))?;
        }
        Ok(receiver.recv_from(&mut [0])?.1.ip().to_canonical() == from)
    }

    pub(crate) fn is_filtered(&self) -> Result<bool> {
        Ok(self.network.server.ip(&format!("link show {SERVER_DEVICE}"))?.contains("xdp"))
    }

    pub(crate) fn wait_for(&self, reason: &str) -> Result<()> {
        eventually(&format!("a packet counted as {reason}"), || Ok(self.packets(reason)? > 0))
    }
}

pub(crate) fn kernel_section(settings: &str) -> String {
    format!("kernel: {{interfaces: [{SERVER_DEVICE}], {settings}}}\n")
}
