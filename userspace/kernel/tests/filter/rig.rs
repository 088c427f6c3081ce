//! A loaded filter, and short ways to show it packets.

use std::{
    net::{IpAddr, SocketAddr},
    ops::Deref,
    path::Path,
    time::Duration,
};

use edge_limiter_kernel::{
    Action, Attachments, Budget, Class, Entry, Kernel, Limits, List, Options, Policy, Rehearsal,
};
use edge_limiter_testbed::{
    net::{
        Namespace, Network, SERVER, SERVER_DEVICE, SERVER_V6,
        packets::{self, Segment},
    },
    within,
};
use tempfile::TempDir;

pub(crate) const SECOND: Duration = Duration::from_secs(1);
/// Long enough that only a fault, not a busy machine, runs into it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// A filter on no interface. Its clock moves only when told to, and it sees only the sockets of
/// its own namespace.
pub(crate) struct Rig {
    kernel: Kernel,
    pub(crate) namespace: Namespace,
    _state_dir: TempDir,
}

impl Rig {
    pub(crate) fn new(policy: &Policy) -> Self {
        let (namespace, state_dir) = (Namespace::new("rig").unwrap(), TempDir::new().unwrap());
        let kernel = namespace.enter(|| load(state_dir.path(), policy));
        let rig = Self { kernel, namespace, _state_dir: state_dir };
        rig.advance(Duration::ZERO);
        rig
    }

    pub(crate) fn advance(&self, by: Duration) {
        Rehearsal::new(self).advance(by);
    }

    pub(crate) fn receive_frame(&self, frame: &[u8]) -> Action {
        self.namespace.enter(|| Rehearsal::new(self).receive(frame)).unwrap()
    }

    pub(crate) fn passes(&self, packet: &[u8]) -> bool {
        self.passed([packet]) == 1
    }

    /// How many of these IP packets pass.
    pub(crate) fn passed(&self, packets: impl IntoIterator<Item = impl AsRef<[u8]>>) -> usize {
        let receive = |packet: &[u8]| Rehearsal::new(self).receive(&packets::ethernet(&[], packet));
        let actions = packets.into_iter().map(|packet| receive(packet.as_ref()).unwrap());
        self.namespace.enter(|| actions.filter(|action| *action == Action::Pass).count())
    }

    pub(crate) fn passed_of(&self, copies: usize, packet: &[u8]) -> usize {
        self.passed(std::iter::repeat_n(packet, copies))
    }

    /// The reason that the filter counts for a frame.
    pub(crate) fn reason_for_frame(&self, frame: &[u8]) -> String {
        let before = self.stats().unwrap();
        self.receive_frame(frame);
        let mut counts = self.stats().unwrap().counts.into_iter();
        counts.find(|count| !before.counts.contains(count)).unwrap().reason
    }

    pub(crate) fn reason(&self, packet: &[u8]) -> String {
        self.reason_for_frame(&packets::ethernet(&[], packet))
    }

    /// The reason that the filter counts for the end of a handshake.
    pub(crate) fn connect(&self, peer: SocketAddr, port: u16) -> String {
        self.send(&syn_ack(peer, port, 100));
        self.reason(&ack(peer, port, 101))
    }

    /// Shows the egress program an IP packet that the host sends.
    pub(crate) fn send(&self, packet: &[u8]) {
        Rehearsal::new(self).send(&packets::ethernet(&[], packet)).unwrap();
    }
}

impl Deref for Rig {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.kernel
    }
}

/// A filter on the server's end of a veth pair.
pub(crate) struct Wired {
    pub(crate) network: Network,
    pub(crate) kernel: Kernel,
    pub(crate) attachments: Attachments,
    pub(crate) state_dir: TempDir,
}

impl Wired {
    pub(crate) fn new(policy: &Policy) -> Self {
        Self::on(Network::new().unwrap(), policy)
    }

    pub(crate) fn on(network: Network, policy: &Policy) -> Self {
        let state_dir = TempDir::new().unwrap();
        let kernel = network.server.enter(|| load(state_dir.path(), policy));
        let attachments = network.server.enter(|| kernel.attach(&[SERVER_DEVICE.into()])).unwrap();
        Self { network, kernel, attachments, state_dir }
    }
}

pub(crate) fn load(state_dir: &Path, policy: &Policy) -> Kernel {
    let kernel = Kernel::load(&Options { state_dir: state_dir.into(), verbose: false }).unwrap();
    kernel.apply(policy).unwrap();
    kernel
}

pub(crate) fn rate(per_second: u64, burst: u64) -> Option<Budget> {
    Some(Budget::per_second(per_second, burst))
}

pub(crate) fn per_hour(count: u64) -> Option<Budget> {
    Some(Budget::Rate { count, period: 3600 * SECOND, burst: count })
}

pub(crate) fn per_source(budget: Option<Budget>) -> Limits {
    Limits { per_source: budget, ..Limits::default() }
}

pub(crate) fn unverified(budget: Option<Budget>) -> Limits {
    Limits { unverified: budget, ..Limits::default() }
}

pub(crate) fn policy(classes: &[Class], limits: Limits) -> Policy {
    Policy { classes: classes.iter().map(|&class| (class, limits)).collect(), ..Policy::default() }
}

pub(crate) fn entry(list: List, network: &str) -> Entry {
    Entry { list, network: network.parse().unwrap(), ttl: None }
}

pub(crate) fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// The server's port, in the family of `peer`.
pub(crate) fn server(peer: IpAddr, port: u16) -> SocketAddr {
    SocketAddr::new(if peer.is_ipv4() { SERVER } else { SERVER_V6 }, port)
}

pub(crate) fn udp(from: IpAddr, port: u16) -> Vec<u8> {
    packets::udp((from, 40_000).into(), server(from, port), b"hello")
}

pub(crate) fn syn(from: IpAddr, port: u16) -> Vec<u8> {
    packets::tcp((from, 40_000).into(), server(from, port), Segment::Syn { sequence: 1 })
}

pub(crate) fn ack(from: SocketAddr, port: u16, acknowledgement: u32) -> Vec<u8> {
    packets::tcp(from, server(from.ip(), port), Segment::Ack { sequence: 2, acknowledgement })
}

/// The host's answer to a SYN from `peer`. It is acknowledged by `sequence + 1`.
pub(crate) fn syn_ack(peer: SocketAddr, port: u16, sequence: u32) -> Vec<u8> {
    packets::tcp(server(peer.ip(), port), peer, Segment::SynAck { sequence, acknowledgement: 2 })
}

#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    within(PATIENCE, "the condition", || Ok(condition())).unwrap();
}
