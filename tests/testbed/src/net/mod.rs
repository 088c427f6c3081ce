//! Hosts in private network namespaces, joined by veth pairs and with no route out.

mod container;
mod echo;
mod flood;
mod namespace;
pub mod packets;
mod tun;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket},
    time::Duration,
};

use anyhow::Result;
pub use container::Container;
pub use echo::EchoServer;
pub use flood::{Flood, FloodKind, RunningFlood, Sent};
pub use namespace::Namespace;
use socket2::{Domain, Socket, Type};
pub use tun::Tun;

/// The server's end of the pair: the interface to filter.
pub const SERVER_DEVICE: &str = "edge0";
pub const CLIENT_DEVICE: &str = "peer0";

pub const SERVER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
pub const SERVER_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));
/// The client's own address, which is also the server's router.
pub const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));
pub const CLIENT_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2));

/// The client owns these too, so it can send from any of them and replies end there.
const SOURCE_RANGES: [&str; 4] =
    ["198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "2001:db8:8000::/33"];

/// One of the client's 131,072 extra IPv4 addresses, counted from 198.18.0.0.
pub fn source(index: u32) -> IpAddr {
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + index % (1 << 17)).into()
}

/// An address of the client in an IPv6 /64 of its own, counted from 2001:db8:8000::/64.
pub fn source_v6(index: u32) -> IpAddr {
    Ipv6Addr::from_bits((0x2001_0db8_8000_0000 + u128::from(index % (1 << 31))) << 64 | 1).into()
}

/// A server and a client. Both disappear when this is dropped.
pub struct Network {
    pub server: Namespace,
    pub client: Namespace,
}

impl Network {
    pub fn new() -> Result<Self> {
        let network = Self { server: Namespace::new("server")?, client: Namespace::new("client")? };
        network.client.sysctl("net.ipv6.ip_nonlocal_bind", "1")?;
        let routes = SOURCE_RANGES.map(|range| format!("route add local {range} dev lo"));
        network.client.ip(&routes.join("\n"))?;
        network.plug_in()?;
        Ok(network)
    }

    /// Makes the veth pair. Only needed again after deleting [`SERVER_DEVICE`].
    pub fn plug_in(&self) -> Result<()> {
        self.server.ip(&format!(
            "link add {SERVER_DEVICE} type veth peer name {CLIENT_DEVICE} netns {}
             address add {SERVER}/24 dev {SERVER_DEVICE}
             address add {SERVER_V6}/64 dev {SERVER_DEVICE} nodad
             link set {SERVER_DEVICE} up
             route add default via {CLIENT}
             route add default via {CLIENT_V6}",
            self.client.name()
        ))?;
        // A veth takes the frames that XDP sends back only if it has GRO on.
        self.client.run("ethtool", &["-K", CLIENT_DEVICE, "gro", "on"])?;
        self.client.ip(&format!(
            "address add {CLIENT}/24 dev {CLIENT_DEVICE}
             address add {CLIENT_V6}/64 dev {CLIENT_DEVICE} nodad
             link set {CLIENT_DEVICE} up"
        ))?;
        self.server.wait_until_up(SERVER_DEVICE)?;
        self.client.wait_until_up(CLIENT_DEVICE)
    }

    /// Makes the server accept only new connections to `tcp_port`, and what conntrack knows.
    pub fn stateful_firewall(&self, tcp_port: u16) -> Result<()> {
        let ruleset = format!(
            "table inet firewall {{
                chain input {{
                    type filter hook input priority filter; policy drop
                    ct state established,related accept
                    meta l4proto ipv6-icmp accept
                    ct state invalid drop
                    tcp dport {tcp_port} ct state new accept
                }}
            }}"
        );
        self.server.nft(&ruleset).map(drop)
    }

    /// Connects from one of the client's addresses. `timeout` also bounds each read and write.
    pub fn connect(&self, from: IpAddr, to: SocketAddr, timeout: Duration) -> Result<TcpStream> {
        let socket =
            self.client.enter(|| Socket::new(Domain::for_address(to), Type::STREAM, None))?;
        socket.bind(&SocketAddr::new(from, 0).into())?;
        socket.connect_timeout(&to.into(), timeout)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(socket.into())
    }

    /// A UDP socket on one of the client's addresses.
    pub fn udp_from(&self, from: IpAddr) -> Result<UdpSocket> {
        Ok(self.client.enter(|| UdpSocket::bind((from, 0)))?)
    }
}
