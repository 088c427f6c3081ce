//! Keeps a typo from locking an operator out.

use std::net::IpAddr;

use edge_limiter_config::Network;
use ipnet::IpNet;

use crate::{Control, Error, error::refuse};

/// Refuses a network that was probably not meant.
pub(crate) fn check_shape(network: Network) -> Result<(), Error> {
    let widest = if network.0.addr().is_ipv4() { 8 } else { 16 };
    if network.has_host_bits() {
        let (prefix, address) = (network.prefix(), network.0.addr());
        refuse!(
            "{network} has host bits set; write {prefix} for the network or {address} for the address, or pass --force"
        );
    }
    if network.0.prefix_len() < widest {
        refuse!("{network} is wider than /{widest}; pass --force if you mean it");
    }
    Ok(())
}

/// What this host cannot do without, and what to call each.
pub(crate) struct Lifelines(Vec<(IpNet, &'static str)>);

impl Lifelines {
    pub(crate) async fn find(
        control: &Control,
        caller: Option<IpAddr>,
        proxies: &[IpNet],
    ) -> Result<Self, Error> {
        let mut lifelines: Vec<_> =
            proxies.iter().map(|&proxy| (proxy, "a trusted proxy")).collect();
        let mut add = |address: IpAddr, role| lifelines.push((address.to_canonical().into(), role));
        caller
            .into_iter()
            .for_each(|caller| add(caller, "the address that you are connected from"));
        edge_limiter_kernel::routers()?
            .into_iter()
            .for_each(|router| add(router, "this host's router"));
        let redis = control.store.redis_health().map(|health| health.address).unwrap_or_default();
        for server in redis.split([',', ' ']).filter(|server| server.contains(':')) {
            // A name that does not resolve has no address to protect.
            let addresses = tokio::net::lookup_host(server).await.into_iter().flatten();
            addresses.for_each(|address| add(address.ip(), "Redis"));
        }
        Ok(Self(lifelines))
    }

    pub(crate) fn check(&self, network: Network) -> Result<(), Error> {
        match self.0.iter().rfind(|(lifeline, _)| overlap(*lifeline, network.prefix())) {
            Some(&(lifeline, role)) => {
                refuse!(
                    "{network} covers {role}, {}; pass --force if you mean it",
                    Network(lifeline)
                )
            }
            None => Ok(()),
        }
    }
}

pub(crate) fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b) || b.contains(&a)
}
