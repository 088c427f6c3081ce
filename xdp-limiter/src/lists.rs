//! Allow and block entries, block lists and penalties.

use aya_ebpf::btf_maps::lpm_trie::Key;
use xdp_limiter_common::{
    Nanos,
    address::{Address, Source},
    counters::Reason,
    lists::{BLOCKED, ListKey, PenaltyValue},
    presence::Trie,
    state::State,
};

use crate::maps::{BLOCK_LIST_A, BLOCK_LIST_B, ENTRIES_1, PENALTIES_1};

/// The verdict of the lists, if they have one.
#[inline(always)]
pub fn verdict(state: &State, source: Address, now: Nanos) -> Option<Reason> {
    let candidates = state.presence.candidates(source.source());
    if !candidates.any() {
        return None;
    }
    let key = Key::new(ListKey::BITS, ListKey::new(source));
    if candidates.includes(Trie::Entries)
        && let Some(entry) = ENTRIES_1.get(&key)
    {
        if entry.effective.allow > now {
            return Some(Reason::Allowed);
        }
        if entry.effective.block > now {
            return Some(Reason::Blocked);
        }
        if entry.effective.trusted_proxy > now {
            return Some(Reason::TrustedProxy);
        }
    }
    if !candidates.includes(Trie::BlockList) {
        return None;
    }
    let list = if state.settings.block_list == 0 { &BLOCK_LIST_A } else { &BLOCK_LIST_B };
    (*list.get(&key)? == BLOCKED).then_some(Reason::BlockList)
}

#[inline(always)]
pub fn penalty(state: &State, source: Source, now: Nanos) -> Option<&'static PenaltyValue> {
    if state.settings.penalties_until <= now {
        return None;
    }
    // SAFETY: the value stays allocated while this program runs. If the loader replaces it
    // meanwhile, one packet is judged by a mix of two penalties.
    unsafe { PENALTIES_1.get(source) }.filter(|penalty| penalty.until > now)
}
