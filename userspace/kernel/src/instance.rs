//! Finds an instance's maps through its attached program.
//!
//! An interface holds the program and the program holds its maps. So the state outlives any
//! process without a BPF file system, and is found from any mount namespace.

use std::{collections::BTreeMap, os::unix::ffi::OsStrExt, path::Path};

use aya::{
    maps::{MapData, MapInfo},
    programs::{ProgramInfo, loaded_programs},
};
use sha2::{Digest, Sha256};
use xdp_limiter_common::{
    counters::Counters,
    lists::{EntryValue, PenaltyValue},
    state::{Identity, LAYOUT, State},
};

use crate::shared;

pub(crate) const STATE: &str = "EDGE_STATE";
pub(crate) const COUNTERS: &str = "COUNTERS";
pub(crate) const ENTRIES: &str = "ENTRIES_1";
pub(crate) const PENALTIES: &str = "PENALTIES_1";
pub(crate) const BLOCK_LISTS: [&str; 2] = ["BLOCK_LIST_A", "BLOCK_LIST_B"];

/// The filters' names start with this.
const FILTER: &[u8] = b"edge_limiter";

/// Maps by the size of their values. These mean the same in every layout.
const LASTING: [(&str, usize); 2] =
    [(ENTRIES, size_of::<EntryValue>()), (PENALTIES, size_of::<PenaltyValue>())];
/// These are of use only together, and only in the layout that filled them.
const BOUND_TO_LAYOUT: [(&str, usize); 4] = [
    (STATE, size_of::<State>()),
    (COUNTERS, size_of::<Counters>()),
    (BLOCK_LISTS[0], 1),
    (BLOCK_LISTS[1], 1),
];

pub(crate) type Owner = [u8; 32];

pub(crate) fn owner(state_dir: &Path) -> Owner {
    let path = state_dir.canonicalize().or_else(|_| std::path::absolute(state_dir));
    Sha256::digest(path.as_deref().unwrap_or(state_dir).as_os_str().as_bytes()).into()
}

/// A loaded filter, of this or another version.
pub(crate) struct Instance {
    pub(crate) identity: Identity,
    maps: BTreeMap<String, MapData>,
}

impl Instance {
    /// Programs come and go during the search, so one that cannot be read is passed over.
    pub(crate) fn find(owner: Owner) -> Option<Self> {
        let instances = loaded_programs().flatten().filter_map(|program| Self::of(&program));
        instances.filter(|instance| instance.identity.owner == owner).last()
    }

    pub(crate) fn of(program: &ProgramInfo) -> Option<Self> {
        if !program.name().starts_with(FILTER) {
            return None;
        }
        let mut maps = BTreeMap::new();
        for id in program.map_ids().ok()?? {
            let name = MapInfo::from_id(id).ok()?.name_as_str()?.to_owned();
            maps.insert(name, MapData::from_id(id).ok()?);
        }
        Some(Self { identity: shared::identity(maps.get(STATE)?).ok()?, maps })
    }

    /// The maps that this version can use as they are.
    pub(crate) fn into_usable_maps(mut self) -> BTreeMap<&'static str, MapData> {
        let mut take = |(name, size): (&'static str, usize)| {
            let map = self.maps.remove(name)?;
            (map.info().ok()?.value_size() as usize == size).then_some((name, map))
        };
        let mut usable: BTreeMap<_, _> = LASTING.into_iter().filter_map(&mut take).collect();
        if self.identity.layout == LAYOUT {
            let all: Option<Vec<_>> = BOUND_TO_LAYOUT.into_iter().map(take).collect();
            usable.extend(all.into_iter().flatten());
        }
        usable
    }
}

pub(crate) fn program(id: u32) -> Option<ProgramInfo> {
    loaded_programs().flatten().find(|program| program.id() == id)
}
