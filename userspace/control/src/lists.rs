//! Allowed, blocked and trusted networks, from the file and from commands, for both tiers.

use edge_limiter_config::Network;
use edge_limiter_gateway::Lists;
use edge_limiter_kernel::{self as kernel, Entry, List, ListSummary, MAX_ENTRIES};
use edge_limiter_limits::Moment;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Control, Error,
    control::State,
    saved::{Listing, RecordKey},
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub network: Network,
    pub from: Origin,
    pub reason: Option<String>,
    pub until: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    File,
    Command,
}

/// The two lists that commands change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Allow,
    Block,
}

impl Side {
    pub(crate) fn key(self, network: IpNet) -> RecordKey {
        match self {
            Self::Allow => RecordKey::Allow(Network(network)),
            Self::Block => RecordKey::Block(Network(network)),
        }
    }
}

impl State {
    pub(crate) fn listed(&self, side: Side, now: Moment) -> Vec<Listed> {
        let Self { config, saved, .. } = self;
        let (in_file, prefix) = match side {
            Side::Allow => (&config.kernel.allow, "allow/"),
            Side::Block => (&config.kernel.block, "block/"),
        };
        let in_file = in_file.iter().map(|network| Listed {
            network: network.value,
            from: Origin::File,
            reason: None,
            until: None,
        });
        let by_command = saved.under(prefix).filter_map(|(key, Listing { at, until, reason })| {
            let (RecordKey::Allow(network) | RecordKey::Block(network)) = key else { return None };
            saved.holds(at, until, now).then_some(Listed {
                network,
                from: Origin::Command,
                reason,
                until,
            })
        });
        in_file.chain(by_command).collect()
    }

    /// Checks that the kernel's table would hold these lists and `more` networks besides.
    pub(crate) fn check_room(&self, more: usize, now: Moment) -> Result<(), Error> {
        let [allowed, blocked] =
            [Side::Allow, Side::Block].map(|side| self.listed(side, now).len());
        if self.trusted_proxies.len() + allowed + blocked + more > MAX_ENTRIES {
            return Err(kernel::Error::TooManyEntries.into());
        }
        Ok(())
    }
}

impl Control {
    pub(crate) fn apply_lists(&self, state: &State, now: Moment) -> Result<(), Error> {
        let [allowed, blocked] = [Side::Allow, Side::Block].map(|side| state.listed(side, now));
        let networks =
            |listed: &[Listed]| listed.iter().map(|entry| entry.network.prefix()).collect();
        let trusted_proxies = state.trusted_proxies.clone();
        self.gateway.set_lists(Lists {
            allow: networks(&allowed),
            block: networks(&blocked),
            trusted_proxies,
        });

        let Some(kernel) = &self.kernel else { return Ok(()) };
        let trusted = state.trusted_proxies.iter();
        let mut entries: Vec<_> = trusted
            .map(|&network| Entry { list: List::TrustedProxy, network, ttl: None })
            .collect();
        for (list, listed) in [(List::Allow, allowed), (List::Block, blocked)] {
            entries.extend(listed.into_iter().map(|Listed { network, until, .. }| Entry {
                list,
                network: network.prefix(),
                ttl: until.map(|until| (until - now).into()),
            }));
        }
        Ok(kernel.replace_entries(&entries)?)
    }

    /// After an error the old list stays in both tiers.
    pub(crate) fn replace_block_list(
        &self,
        networks: Vec<IpNet>,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<ListSummary, Error> {
        let own = if networks.is_empty() { Vec::new() } else { kernel::own_networks()? };
        let (for_gateway, spared) = sparing(&networks, &own);
        let summary = match &self.kernel {
            Some(kernel) => kernel.replace_block_list(networks, progress)?,
            None => ListSummary { entries: networks.len(), spared },
        };
        self.gateway.set_block_files(for_gateway);
        Ok(summary)
    }
}

/// The `sorted` networks with holes for the host's `own`, and those of `own` that needed one.
/// As in the kernel, a listed network inside one of the host's own stays: it is meant.
fn sparing(sorted: &[IpNet], own: &[IpNet]) -> (Vec<IpNet>, Vec<IpNet>) {
    let around = |&network: &IpNet| std::iter::successors(Some(network), IpNet::supernet);
    let is_listed = |network: &IpNet| sorted.binary_search(network).is_ok();
    let spared: Vec<_> =
        own.iter().filter(|own| around(own).any(|wider| is_listed(&wider))).copied().collect();
    let mut covering: Vec<_> = spared.iter().flat_map(around).filter(is_listed).collect();
    covering.sort_unstable();
    covering.dedup();

    let mut kept: Vec<_> =
        sorted.iter().filter(|network| covering.binary_search(network).is_err()).copied().collect();
    while let Some(network) = covering.pop() {
        if !spared.iter().any(|own| network.contains(own)) {
            kept.push(network);
        } else if !spared.contains(&network) {
            covering.extend(network.subnets(network.prefix_len() + 1).into_iter().flatten());
        }
    }
    (kept, spared)
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    #[test]
    fn a_block_list_spares_the_hosts_own_networks() {
        let networks = |text: &str| {
            text.split(' ').map(|network| network.parse().unwrap()).collect::<Vec<_>>()
        };
        let listed = networks("10.0.0.0/8 10.1.2.3/32 192.0.2.0/24 198.51.100.0/24");
        let (kept, spared) = sparing(&listed, &networks("10.0.0.0/8 127.0.0.0/8 192.0.2.64/28"));
        assert_eq!(spared, networks("10.0.0.0/8 192.0.2.64/28"));
        for (address, blocked) in [
            ("10.0.0.1", false),
            ("10.1.2.3", true),
            ("192.0.2.63", true),
            ("192.0.2.64", false),
            ("192.0.2.79", false),
            ("192.0.2.80", true),
            ("198.51.100.9", true),
        ] {
            let address: IpAddr = address.parse().unwrap();
            assert_eq!(kept.iter().any(|network| network.contains(&address)), blocked, "{address}");
        }
    }
}
