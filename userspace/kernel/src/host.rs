//! What the filter depends on in the host around it.

use std::{fs, net::IpAddr};

use ipnet::IpNet;
use rustix::thread::{CapabilitySet, capabilities};

use crate::{Error, entries::normalise, error::Attempt, netlink::Netlink};

/// Ranges that mean "here" on any host. Public lists name them because no packet from the
/// Internet should carry them, but routers, resolvers, DHCP and metadata services do.
const LOCAL_RANGES: [&str; 11] = [
    "0.0.0.0/32",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "::/128",
    "::1/128",
    "fc00::/7",
    "fe80::/10",
];

/// Settings of this host under which SYN cookies work badly or not at all.
pub fn host_warnings() -> Vec<String> {
    let mut warnings = Vec::new();
    match sysctl("net/ipv4/tcp_syncookies") {
        Some(0) => warnings.push(
            "net.ipv4.tcp_syncookies is 0, so a SYN flood shuts real clients out; set it to 1",
        ),
        Some(2) => warnings.push(
            "net.ipv4.tcp_syncookies is 2, so every SYN over a budget gets a cookie, and its \
             connection no window scaling, even when the listener has room; set it to 1",
        ),
        _ => {}
    }
    if !conntrack_accepts_cookies() {
        warnings.push(
            "net.netfilter.nf_conntrack_tcp_loose is 0, so conntrack would reject connections that \
             began with a cookie; SYN cookies from XDP are off until it is 1 and you reload",
        );
    }
    warnings.into_iter().map(str::to_owned).collect()
}

/// Conntrack never sees the SYN of a connection that began with a cookie from XDP.
pub(crate) fn conntrack_accepts_cookies() -> bool {
    sysctl("net/netfilter/nf_conntrack_tcp_loose") != Some(0)
}

/// Finding an earlier program takes `CAP_SYS_ADMIN`, which also covers loading one.
pub(crate) fn require_privileges() -> Result<(), Error> {
    let held = capabilities(None).to("read this process's capabilities")?.effective;
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN;
    if held.contains(needed) { Ok(()) } else { Err(Error::NotPrivileged) }
}

/// The local ranges, the networks of the host's addresses, and its routers.
pub fn own_networks() -> Result<Vec<IpNet>, Error> {
    let connected = Netlink::open().and_then(|mut netlink| netlink.connected_networks());
    let mut networks = connected.to("list the host's addresses")?;
    networks.extend(routers()?.into_iter().map(IpNet::from));
    networks.extend(LOCAL_RANGES.iter().flat_map(|range| range.parse::<IpNet>()));
    networks.iter_mut().for_each(|network| *network = normalise(*network));
    networks.sort_unstable();
    networks.dedup();
    Ok(networks)
}

/// The next hops of the host's routes.
pub fn routers() -> Result<Vec<IpAddr>, Error> {
    Netlink::open().and_then(|mut netlink| netlink.routers()).to("list the host's routes")
}

fn sysctl(name: &str) -> Option<u8> {
    fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().parse().ok()
}
