//! The lists of addresses, as the gateway applies them. It may run with no kernel tier, and a
//! client behind a proxy is hidden from that tier in any case.

use std::{
    net::IpAddr,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Release},
    },
};

use arc_swap::ArcSwap;
use edge_limiter_limits::{Moment, Source};
use ipnet::IpNet;

use crate::Map;

#[derive(Clone, Debug, Default)]
pub struct Lists {
    pub allow: Vec<IpNet>,
    pub block: Vec<IpNet>,
    pub trusted_proxies: Vec<IpNet>,
}

#[derive(Default)]
pub(crate) struct Access {
    lists: ArcSwap<SortedLists>,
    block_files: ArcSwap<Networks>,
    changes: AtomicU64,
    bans: Map<Source, Moment>,
}

/// Where an address stood after a number of changes to the lists.
#[derive(Clone, Copy, Default)]
pub(crate) struct Standing {
    as_of: u64,
    is_allowed: bool,
    pub(crate) is_blocked: bool,
    pub(crate) is_proxy: bool,
}

#[derive(Default)]
struct SortedLists {
    allow: Networks,
    block: Networks,
    trusted_proxies: Networks,
}

/// Sorted, with none inside another.
#[derive(Default)]
struct Networks(Vec<IpNet>);

impl Access {
    pub(crate) fn set_lists(&self, Lists { allow, block, trusted_proxies }: Lists) {
        let [allow, block, trusted_proxies] = [allow, block, trusted_proxies].map(Networks::new);
        self.lists.store(SortedLists { allow, block, trusted_proxies }.into());
        self.changes.fetch_add(1, Release);
    }

    pub(crate) fn set_block_files(&self, networks: Vec<IpNet>) {
        self.block_files.store(Networks::new(networks).into());
        self.changes.fetch_add(1, Release);
    }

    pub(crate) fn set_ban(&self, source: Source, until: Option<Moment>) {
        match until {
            Some(until) => drop(self.bans.insert(source, until)),
            None => drop(self.bans.remove(&source)),
        }
    }

    /// Looks the address up only if the lists have changed since `known`.
    pub(crate) fn standing(&self, address: IpAddr, known: Standing) -> Standing {
        let as_of = self.changes.load(Acquire);
        if known.as_of == as_of {
            return known;
        }
        let lists = self.lists.load();
        let is_allowed = lists.allow.contains(address);
        let is_proxy = lists.trusted_proxies.contains(address);
        let is_blocked = !is_allowed
            && (lists.block.contains(address) || !is_proxy && self.is_in_block_files(address));
        Standing { as_of, is_allowed, is_blocked, is_proxy }
    }

    pub(crate) fn is_in_block_files(&self, address: IpAddr) -> bool {
        self.block_files.load().contains(address)
    }

    pub(super) fn ban(&self, source: Source, now: Moment) -> Option<Moment> {
        self.bans.get(&source).map(|until| *until).filter(|&until| now < until)
    }

    pub(crate) fn prune(&self, now: Moment) {
        self.bans.retain(|_, until| now < *until);
    }
}

impl Standing {
    /// Whether it is never slowed or banned.
    pub(super) fn is_exempt(self) -> bool {
        self.is_allowed || self.is_proxy
    }
}

impl Networks {
    fn new(mut networks: Vec<IpNet>) -> Self {
        networks.iter_mut().for_each(|network| *network = network.trunc());
        networks.sort_unstable();
        networks.dedup_by(|next, kept| kept.contains(&*next));
        networks.shrink_to_fit();
        Self(networks)
    }

    fn contains(&self, address: IpAddr) -> bool {
        let before = &self.0[..self.0.partition_point(|network| network.addr() <= address)];
        before.last().is_some_and(|network| network.contains(&address))
    }
}
