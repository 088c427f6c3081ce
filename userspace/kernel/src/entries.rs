//! Networks that are allowed, blocked or trusted one by one.

use std::{collections::BTreeMap, time::Duration};

use aya::maps::{
    Map, MapData,
    lpm_trie::{Key, LpmTrie},
};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use xdp_limiter_common::{
    Nanos,
    lists::{EntryValue, Expiries, ListKey, MAX_ENTRIES},
    presence::Trie,
};

use crate::{
    Error,
    clock::{self, FOREVER},
    error::Attempt,
    shared::{Plain, SharedState},
};

/// In order of precedence, whatever the lengths of the prefixes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum List {
    Allow,
    Block,
    /// Skips budgets, penalties and block files.
    TrustedProxy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub list: List,
    pub network: IpNet,
    /// How long the entry lasts from now. `None` is for ever.
    pub ttl: Option<Duration>,
}

/// The trie, and a copy of it in which a network sorts directly before those inside it.
pub(crate) struct Entries {
    trie: LpmTrie<MapData, Plain<ListKey>, Plain<EntryValue>>,
    written: BTreeMap<IpNet, EntryValue>,
}

impl Entries {
    pub(crate) fn open(map: Map) -> Result<Self, Error> {
        let trie: LpmTrie<_, _, Plain<EntryValue>> = map.try_into().to("open the entries")?;
        let mut written = BTreeMap::new();
        for item in trie.iter() {
            let (key, value) = item.to("read the entries")?;
            written.insert(network_of(&key)?, value.0);
        }
        Ok(Self { trie, written })
    }

    /// Makes entries that came from another layout visible through a new state's filter.
    pub(crate) fn announce(&self, state: &SharedState) {
        self.written.keys().for_each(|&network| state.mark(Trie::Entries, network));
    }

    pub(crate) fn add(
        &mut self,
        entry: Entry,
        state: &SharedState,
        now: Nanos,
    ) -> Result<(), Error> {
        let network = normalise(entry.network);
        if self.written.len() >= MAX_ENTRIES && !self.written.contains_key(&network) {
            self.replace(&self.live(now), state, now)?;
            if self.written.len() >= MAX_ENTRIES {
                return Err(Error::TooManyEntries);
            }
        }
        state.mark(Trie::Entries, network);
        self.set(network, entry.list, entry.expiry(now), now).map(drop)
    }

    pub(crate) fn remove(&mut self, list: List, network: IpNet, now: Nanos) -> Result<bool, Error> {
        Ok(self.set(normalise(network), list, 0, now)? > now)
    }

    pub(crate) fn replace(
        &mut self,
        entries: &[Entry],
        state: &SharedState,
        now: Nanos,
    ) -> Result<(), Error> {
        let mut wanted = BTreeMap::<IpNet, Expiries>::new();
        for entry in entries {
            let own = wanted.entry(normalise(entry.network)).or_default();
            *own = entry.list.with(*own, entry.list.of(*own).max(entry.expiry(now)));
        }
        if wanted.len() > MAX_ENTRIES {
            return Err(Error::TooManyEntries);
        }
        let mut stale: Vec<IpNet> =
            self.written.keys().filter(|network| !wanted.contains_key(network)).copied().collect();
        state.replace_presence(Trie::Entries, wanted.keys().copied(), || {
            // Old entries go last, since they may cover new ones, unless their room is needed.
            let excess = (wanted.len() + stale.len()).saturating_sub(MAX_ENTRIES);
            stale.drain(..excess).try_for_each(|network| self.delete(network))?;
            self.write_nested(Expiries::default(), &wanted, now)?;
            stale.into_iter().try_for_each(|network| self.delete(network))
        })
    }

    pub(crate) fn live(&self, now: Nanos) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (&network, value) in &self.written {
            for list in [List::Allow, List::Block, List::TrustedProxy] {
                let until = list.of(value.own);
                if until > now {
                    let ttl = (until != FOREVER).then(|| Duration::from_nanos(until - now));
                    entries.push(Entry { list, network, ttl });
                }
            }
        }
        entries
    }

    /// Changes one expiry, passes the change on to the networks inside, and returns the old one.
    fn set(
        &mut self,
        network: IpNet,
        list: List,
        until: Nanos,
        now: Nanos,
    ) -> Result<Nanos, Error> {
        let inside =
            self.written.range(network..).take_while(|(inner, _)| network.contains(*inner));
        let mut affected: BTreeMap<_, _> =
            inside.map(|(&inner, value)| (inner, value.own)).collect();
        let own = affected.entry(network).or_default();
        let old = list.of(*own);
        *own = list.with(*own, until);

        let mut wider = std::iter::successors(network.supernet(), IpNet::supernet);
        let around = wider.find_map(|wider| self.written.get(&wider)).copied().unwrap_or_default();
        self.write_nested(around.effective, &affected, now)?;
        Ok(old)
    }

    /// Writes each network with the expiries that it inherits, and deletes those that have ended.
    fn write_nested(
        &mut self,
        around: Expiries,
        networks: &BTreeMap<IpNet, Expiries>,
        now: Nanos,
    ) -> Result<(), Error> {
        let mut enclosing: Vec<(IpNet, Expiries)> = Vec::new();
        for (&network, &own) in networks {
            if own.allow.max(own.block).max(own.trusted_proxy) <= now {
                self.delete(network)?;
                continue;
            }
            while enclosing.pop_if(|(wider, _)| !wider.contains(&network)).is_some() {}
            let inherited = enclosing.last().map_or(around, |&(_, effective)| effective);
            let effective = Expiries {
                allow: own.allow.max(inherited.allow),
                block: own.block.max(inherited.block),
                trusted_proxy: own.trusted_proxy.max(inherited.trusted_proxy),
            };
            enclosing.push((network, effective));
            let value = EntryValue { own, effective };
            if self.written.get(&network) != Some(&value) {
                self.trie.insert(&key_of(network), Plain(value), 0).to("write an entry")?;
                self.written.insert(network, value);
            }
        }
        Ok(())
    }

    fn delete(&mut self, network: IpNet) -> Result<(), Error> {
        if self.written.contains_key(&network) {
            self.trie.remove(&key_of(network)).to("remove an entry")?;
            self.written.remove(&network);
        }
        Ok(())
    }
}

impl Entry {
    fn expiry(&self, now: Nanos) -> Nanos {
        self.ttl.map_or(FOREVER, |ttl| clock::after(now, ttl))
    }
}

impl List {
    fn of(self, expiries: Expiries) -> Nanos {
        match self {
            Self::Allow => expiries.allow,
            Self::Block => expiries.block,
            Self::TrustedProxy => expiries.trusted_proxy,
        }
    }

    fn with(self, expiries: Expiries, until: Nanos) -> Expiries {
        match self {
            Self::Allow => Expiries { allow: until, ..expiries },
            Self::Block => Expiries { block: until, ..expiries },
            Self::TrustedProxy => Expiries { trusted_proxy: until, ..expiries },
        }
    }
}

/// Clears host bits, and reads `::ffff:192.0.2.1` as the IPv4 address that packets will carry.
pub(crate) fn normalise(network: IpNet) -> IpNet {
    let address = network.addr().to_canonical();
    match network.prefix_len().checked_sub(96) {
        Some(length) if address.is_ipv4() => IpNet::new_assert(address, length).trunc(),
        _ => network.trunc(),
    }
}

pub(crate) fn key_of(network: IpNet) -> Key<Plain<ListKey>> {
    Key::new(ListKey::FAMILY_BITS + u32::from(network.prefix_len()), Plain(network.addr().into()))
}

fn network_of(key: &Key<Plain<ListKey>>) -> Result<IpNet, Error> {
    let length = key.prefix_len().saturating_sub(ListKey::FAMILY_BITS) as u8;
    IpNet::new(key.data().0.address(), length).to("read an entry")
}
