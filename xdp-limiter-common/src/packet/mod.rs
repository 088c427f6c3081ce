//! What the filter needs to know about a frame.

mod cursor;
mod network;
mod transport;

pub use cursor::Cursor;

use crate::{address::Address, hash::mix};

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const ICMPV6: u8 = 58;
const DCCP: u8 = 33;
const SCTP: u8 = 132;
const UDP_LITE: u8 = 136;

/// Bits of [`Packet::tcp_flags`].
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;

/// What a device's frames start with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Ethernet,
    /// tun and WireGuard devices have no link header.
    BareIp,
}

/// Packets that share budgets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Class {
    Syn,
    Tcp,
    Udp,
    Icmp,
    #[default]
    Other,
    /// Never the parser's answer: it takes a known flow or a socket to tell.
    Established,
    Arp,
    NeighbourDiscovery,
    Dhcp,
    PacketTooBig,
}

impl Class {
    pub const COUNT: usize = 10;
    pub const NAMED: [(Self, &str); Self::COUNT] = [
        (Self::Syn, "syn"),
        (Self::Tcp, "tcp"),
        (Self::Udp, "udp"),
        (Self::Icmp, "icmp"),
        (Self::Other, "other"),
        (Self::Established, "established"),
        (Self::Arp, "arp"),
        (Self::NeighbourDiscovery, "neighbour_discovery"),
        (Self::Dhcp, "dhcp"),
        (Self::PacketTooBig, "packet_too_big"),
    ];
}

/// How much of a packet could be read, and so which of its fields mean something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Shape {
    /// Neither IP nor ARP.
    #[default]
    NotIp,
    /// Cut short, or nested too deeply, before the addresses.
    Unreadable,
    /// Has addresses, but no transport header where one must be.
    Malformed,
    /// Has addresses and a `fragment_id`, but no ports.
    LaterFragment,
    Tcp,
    Udp,
    /// Both ports hold the echo's identifier.
    EchoRequest,
    EchoReply,
    /// Any other protocol, such as GRE, ESP or SCTP. Its ports, if it has any, are not read.
    Portless,
    /// ARP, and ICMP other than echoes: never part of a flow.
    Message,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Packet {
    pub source: Address,
    pub destination: Address,
    pub shape: Shape,
    pub class: Class,
    pub protocol: u8,
    pub tcp_flags: u8,
    pub source_port: u16,
    pub destination_port: u16,
    pub sequence: u32,
    pub acknowledgement: u32,
    /// Set for IPv6 that no router can have forwarded.
    pub is_from_link: bool,
    /// Set for every part of a fragmented datagram.
    pub is_fragment: bool,
    pub fragment_id: u32,
    pub network_offset: u32,
    pub transport_offset: u32,
}

impl Packet {
    /// Replaces this packet with the one in `frame`. Any bytes take a bounded number of steps.
    #[inline(always)]
    pub fn read(&mut self, frame: Cursor<'_>, framing: Framing) {
        *self = Self::default();
        self.shape = network::parse(self, frame, framing);
    }

    /// Whether the protocol has servers, which answer a stranger as they would a peer.
    #[inline(always)]
    pub fn is_open_to_strangers(&self) -> bool {
        matches!(self.protocol, UDP | DCCP | SCTP | UDP_LITE)
    }

    /// Names the flow of a received packet.
    #[inline(always)]
    pub fn inbound_flow(&self, seed: u64) -> u64 {
        self.flow(seed, (self.source, self.source_port), (self.destination, self.destination_port))
    }

    /// Names the flow of a sent packet, as [`Self::inbound_flow`] does for its replies.
    #[inline(always)]
    pub fn outbound_flow(&self, seed: u64) -> u64 {
        self.flow(seed, (self.destination, self.destination_port), (self.source, self.source_port))
    }

    /// Names the datagram that a fragment is part of.
    #[inline(always)]
    pub fn datagram(&self, seed: u64) -> u64 {
        mix(mix(seed, self.source.high), self.source.low ^ u64::from(self.fragment_id))
    }

    #[inline(always)]
    fn flow(&self, seed: u64, peer: (Address, u16), host: (Address, u16)) -> u64 {
        let ports = u64::from(self.protocol) << 32 | u64::from(peer.1) << 16 | u64::from(host.1);
        let addresses = if self.source.is_ipv4() {
            peer.0.high << 32 | host.0.high & 0xffff_ffff
        } else {
            mix(mix(mix(seed, peer.0.high), peer.0.low), host.0.high) ^ host.0.low
        };
        mix(mix(seed, addresses), ports)
    }
}
