//! The bulk block list, which is replaced whole.

use aya::maps::{Map, MapData, lpm_trie::LpmTrie};
use ipnet::IpNet;
use rustix::thread::{MembarrierCommand, membarrier};
use serde::{Deserialize, Serialize};
use xdp_limiter_common::{
    lists::{BLOCKED, EXEMPT, ListKey, MAX_BLOCK_LIST},
    presence::Trie,
};

use crate::{
    Error,
    entries::{key_of, normalise},
    error::Attempt,
    host,
    shared::{Plain, SharedState},
};

const PROGRESS_STEP: usize = 16_384;

type ListTrie = LpmTrie<MapData, Plain<ListKey>, u8>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListSummary {
    /// Different networks on the list.
    pub entries: usize,
    /// Networks of this host that the list covers, and that are not blocked.
    pub spared: Vec<IpNet>,
}

pub(crate) struct BlockList {
    tries: [ListTrie; 2],
}

impl BlockList {
    pub(crate) fn open(maps: [Map; 2]) -> Result<Self, Error> {
        let [first, second] = maps.map(|map| map.try_into().to("open the block list"));
        Ok(Self { tries: [first?, second?] })
    }

    pub(crate) fn replace(
        &mut self,
        mut networks: Vec<IpNet>,
        state: &SharedState,
        progress: impl FnMut(usize, usize),
    ) -> Result<ListSummary, Error> {
        networks.iter_mut().for_each(|network| *network = normalise(*network));
        // In order, each insertion walks the nodes that the last one left in the cache.
        networks.sort_unstable();
        networks.dedup();
        if networks.len() > MAX_BLOCK_LIST {
            return Err(Error::BlockListTooLong(networks.len()));
        }
        let spared =
            if networks.is_empty() { Vec::new() } else { covered_own_networks(&networks)? };

        let old = state.settings(|settings| usize::from(settings.block_list != 0));
        let new = 1 - old;
        // A crash may have left it half filled.
        clear(&mut self.tries[new])?;
        if let Err(error) = fill(&mut self.tries[new], &networks, &spared, progress) {
            return clear(&mut self.tries[new]).and(Err(error));
        }
        state.replace_presence(Trie::BlockList, networks.iter().copied(), || {
            state.settings(|settings| settings.block_list = new as u32);
            Ok::<_, Error>(())
        })?;
        // Waits for packets that had chosen the old trie. Kernels with `nohz_full` refuse; there,
        // rewriting the filter above has taken far longer than a packet does.
        let _ = membarrier(MembarrierCommand::Global);
        clear(&mut self.tries[old])?;
        Ok(ListSummary { entries: networks.len(), spared })
    }
}

/// A listed network inside one of the host's own stays blocked: it names a neighbour on purpose.
fn covered_own_networks(sorted: &[IpNet]) -> Result<Vec<IpNet>, Error> {
    let mut own = host::own_networks()?;
    own.retain(|&network| {
        let mut around = std::iter::successors(Some(network), IpNet::supernet);
        around.any(|wider| sorted.binary_search(&wider).is_ok())
    });
    Ok(own)
}

fn fill(
    trie: &mut ListTrie,
    blocked: &[IpNet],
    spared: &[IpNet],
    mut progress: impl FnMut(usize, usize),
) -> Result<(), Error> {
    let mut write = |networks: &[IpNet], value: u8| {
        let written =
            networks.iter().try_for_each(|&network| trie.insert(&key_of(network), value, 0));
        written.to("write the block list")
    };
    for (step, networks) in blocked.chunks(PROGRESS_STEP).enumerate() {
        write(networks, BLOCKED)?;
        progress(step * PROGRESS_STEP + networks.len(), blocked.len());
    }
    write(spared, EXEMPT)
}

fn clear(trie: &mut ListTrie) -> Result<(), Error> {
    loop {
        let Some(first) = trie.keys().next() else { return Ok(()) };
        first.and_then(|key| trie.remove(&key)).to("clear the old block list")?;
    }
}
