//! The maps. The loader finds them by these names.

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC},
    btf_maps::{Array, HashMap, LpmTrie, PerCpuArray},
    helpers::bpf_jiffies64,
    macros::btf_map,
};
use xdp_limiter_common::{
    Nanos,
    address::Source,
    counters::Counters,
    lists::{BLOCK_LIST_CAPACITY, EntryValue, ListKey, MAX_ENTRIES, MAX_PENALTIES, PenaltyValue},
    packet::Packet,
    state::State,
};

use crate::cookie::Headers;

#[btf_map]
pub static EDGE_STATE: Array<State, 1, { BPF_F_MMAPABLE as usize }> = Array::new();

#[btf_map]
pub static COUNTERS: PerCpuArray<Counters, 1> = PerCpuArray::new();

/// The packet in hand.
#[btf_map]
pub static PARSED: PerCpuArray<Packet, 1> = PerCpuArray::new();

#[btf_map]
pub static HEADERS: PerCpuArray<Headers, 1> = PerCpuArray::new();

#[btf_map]
pub static ENTRIES_1: LpmTrie<ListKey, EntryValue, MAX_ENTRIES> = LpmTrie::new();

#[btf_map]
pub static PENALTIES_1: HashMap<
    Source,
    PenaltyValue,
    MAX_PENALTIES,
    { BPF_F_NO_PREALLOC as usize },
> = HashMap::new();

/// One is in force while the other is filled: the loader has no right to create maps by then.
#[btf_map]
pub static BLOCK_LIST_A: LpmTrie<ListKey, u8, BLOCK_LIST_CAPACITY> = LpmTrie::new();

#[btf_map]
pub static BLOCK_LIST_B: LpmTrie<ListKey, u8, BLOCK_LIST_CAPACITY> = LpmTrie::new();

#[inline(always)]
pub fn now(state: &State) -> Nanos {
    // SAFETY: the helper takes no arguments and only reads a counter.
    state.settings.clock.at(unsafe { bpf_jiffies64() })
}
