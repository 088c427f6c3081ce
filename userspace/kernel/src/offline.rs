//! Ways out of a lock-out when the program is attached but no process runs. They need root.

use std::path::Path;

use aya::maps::Map;
use ipnet::IpNet;

use crate::{
    Error, List,
    attach::{Occupant, detach_from, occupant},
    clock,
    entries::{Entries, normalise},
    error::Attempt,
    host,
    instance::{self, Instance},
    netlink::Netlink,
    penalties::Penalties,
};

/// Removes the block on exactly `network`, and the penalties of sources in or around it, from
/// the program that was left attached for `state_dir`. Returns whether there was any.
pub fn unblock(state_dir: &Path, network: IpNet) -> Result<bool, Error> {
    host::require_privileges()?;
    let Some(instance) = Instance::find(instance::owner(state_dir)) else { return Ok(false) };
    let (mut maps, network, now) = (instance.into_usable_maps(), normalise(network), clock::now());
    let mut take = |name| maps.remove(name).to("read the maps of another version; use `detach`");

    let mut entries = Entries::open(Map::LpmTrie(take(instance::ENTRIES)?))?;
    let mut removed = entries.remove(List::Block, network, now)?;
    let mut penalties = Penalties::open(Map::HashMap(take(instance::PENALTIES)?))?;
    for penalty in penalties.active(now)? {
        if network.contains(&penalty.source) || penalty.source.contains(&network) {
            removed |= penalties.lift(penalty.source.addr().into(), now)?;
        }
    }
    Ok(removed)
}

/// Takes any instance's programs off an interface, and returns whether it had them.
pub fn detach(interface: &str) -> Result<bool, Error> {
    host::require_privileges()?;
    let mut netlink = Netlink::open().to("open netlink")?;
    let links = netlink.links().to("list the interfaces")?;
    let link = links.iter().find(|link| link.name == interface);
    let link = link.ok_or_else(|| Error::NoSuchInterface(interface.to_owned()))?;
    if let Occupant::Stranger(cause) = occupant(link) {
        return Err(Error::Detach { interface: interface.to_owned(), cause });
    }
    detach_from(&mut netlink, link)?;
    Ok(link.xdp.is_some())
}
