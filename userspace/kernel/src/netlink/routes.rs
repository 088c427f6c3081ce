//! The host's addresses and routers.

use std::{io, net::IpAddr};

use ipnet::IpNet;

use super::{
    Netlink,
    message::{Message, attribute, field},
};

/// The sizes of `struct ifaddrmsg`, `struct rtmsg` and `struct rtnexthop`.
const ADDRESS_BODY: usize = 8;
const ROUTE_BODY: usize = 12;
const PATH_BODY: usize = 8;
/// From <linux/rtnetlink.h>.
const RTA_VIA: u16 = 18;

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
            routers.extend(next_hop(body, ROUTE_BODY));
            let mut paths = attribute(body, ROUTE_BODY, libc::RTA_MULTIPATH).unwrap_or_default();
            while let Some(length @ PATH_BODY..) =
                field(paths, 0).map(|length| usize::from(u16::from_ne_bytes(length)))
                && let Some((path, rest)) = paths.split_at_checked(length)
            {
                routers.extend(next_hop(path, PATH_BODY));
                paths = rest;
            }
        })?;
        Ok(routers)
    }
}

fn next_hop(body: &[u8], skip: usize) -> Option<IpAddr> {
    // A hop in another family than its route's starts with that family's number.
    let foreign = || attribute(body, skip, RTA_VIA)?.get(2..);
    attribute(body, skip, libc::RTA_GATEWAY).or_else(foreign).and_then(address)
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    ipv4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
