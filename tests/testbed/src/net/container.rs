//! A host behind the server's NAT, as a container is.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;

use super::{Namespace, Network, SERVER_DEVICE};

pub struct Container {
    pub namespace: Namespace,
}

impl Container {
    pub const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(172, 17, 0, 2));

    /// The server masquerades for the container, and forwards `tcp_port` to it.
    pub fn behind(network: &Network, tcp_port: u16) -> Result<Self> {
        let (namespace, address) = (Namespace::new("container")?, Self::ADDRESS);
        network.server.ip(&format!(
            "link add inner0 type veth peer name eth0 netns {}
             address add 172.17.0.1/24 dev inner0
             link set inner0 up",
            namespace.name()
        ))?;
        namespace.ip(&format!(
            "address add {address}/24 dev eth0
             link set eth0 up
             route add default via 172.17.0.1"
        ))?;
        network.server.sysctl("net.ipv4.ip_forward", "1")?;
        network.server.nft(&format!(
            "table ip container {{
                chain inward {{
                    type nat hook prerouting priority dstnat
                    iifname {SERVER_DEVICE} tcp dport {tcp_port} dnat to {address}
                }}
                chain outward {{
                    type nat hook postrouting priority srcnat
                    ip saddr {address} masquerade
                }}
            }}"
        ))?;
        network.server.wait_until_up("inner0")?;
        namespace.wait_until_up("eth0")?;
        Ok(Self { namespace })
    }
}
