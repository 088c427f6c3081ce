//! The host's addresses and routers.

use std::{io, net::IpAddr};

use ipnet::IpNet;

use super::{
    Netlink,
    message::{Message, attribute},
};

/// The sizes of `struct ifaddrmsg` and `struct rtmsg`.
const ADDRESS_BODY: usize = 8;
const ROUTE_BODY: usize = 12;

impl Netlink {
    pub(crate) fn connected_networks(&mut self) -> io::Result<Vec<IpNet>> {
        let network = |body: &[u8]| {
            IpNet::new(address(attribute(body, ADDRESS_BODY, libc::IFA_ADDRESS)?)?, body[1]).ok()
        };
        let mut networks = Vec::new();
        let request = Message::new(libc::RTM_GETADDR, libc::NLM_F_DUMP, &[0; ADDRESS_BODY]);
        self.exchange(request, |body| networks.extend(network(body)))?;
        Ok(networks)
    }

    pub(crate) fn routers(&mut self) -> io::Result<Vec<IpAddr>> {
        let mut routers = Vec::new();
        let request = Message::new(libc::RTM_GETROUTE, libc::NLM_F_DUMP, &[0; ROUTE_BODY]);
        self.exchange(request, |body| {
            routers.extend(attribute(body, ROUTE_BODY, libc::RTA_GATEWAY).and_then(address));
        })?;
        Ok(routers)
    }
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    ipv4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
