//! Keys and values of the maps that hold lists and penalties.
//!
//! The entries and the penalties are kept across upgrades even when [`crate::state::LAYOUT`]
//! changes. If their meaning changes, the number in their map's name must change too.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::{Nanos, address::Address, bucket::Rule};

pub const MAX_ENTRIES: usize = 65_536;
pub const MAX_PENALTIES: usize = 65_536;
pub const MAX_BLOCK_LIST: usize = 2_000_000;
/// Leaves room for the host's own networks, which are exempt from the block list.
pub const BLOCK_LIST_CAPACITY: usize = MAX_BLOCK_LIST + 65_536;

/// A trie key. The family comes first, so that `::/0` does not cover IPv4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct ListKey {
    /// The IP version, then the address in network byte order.
    words: [u32; 5],
}

impl ListKey {
    /// The bits before the address, which every prefix length includes.
    pub const FAMILY_BITS: u32 = 32;
    pub const BITS: u32 = Self::FAMILY_BITS + 128;

    #[inline(always)]
    pub fn new(address: Address) -> Self {
        if address.is_ipv4() {
            return Self::ipv4(address.high as u32);
        }
        Self::ipv6(address.high, address.low)
    }

    pub fn address(&self) -> IpAddr {
        let [version, words @ ..] = self.words;
        let bits = words.iter().fold(0, |bits, &word| bits << 32 | u128::from(u32::from_be(word)));
        match version {
            4 => Ipv4Addr::from_bits((bits >> 96) as u32).into(),
            _ => Ipv6Addr::from_bits(bits).into(),
        }
    }

    #[inline(always)]
    fn ipv4(bits: u32) -> Self {
        Self { words: [4, bits.to_be(), 0, 0, 0] }
    }

    #[inline(always)]
    fn ipv6(high: u64, low: u64) -> Self {
        let word = |bits: u64| (bits as u32).to_be();
        Self { words: [6, word(high >> 32), word(high), word(low >> 32), word(low)] }
    }
}

impl From<IpAddr> for ListKey {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::ipv4(address.to_bits()),
            IpAddr::V6(address) => {
                Self::ipv6((address.to_bits() >> 64) as u64, address.to_bits() as u64)
            }
        }
    }
}

/// When a network leaves each list. Zero means that it is not on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, packed(4))]
pub struct Expiries {
    pub allow: Nanos,
    pub block: Nanos,
    pub trusted_proxy: Nanos,
}

/// A trie finds only the longest match, so each entry also carries what wider ones say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct EntryValue {
    /// What was asked for this very network.
    pub own: Expiries,
    /// The latest of `own` and of every network around this one.
    pub effective: Expiries,
}

/// Values of the block list's trie.
pub const BLOCKED: u8 = 1;
pub const EXEMPT: u8 = 0;

/// What the gateway has asked for one source. It applies to the gateway's ports only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct PenaltyValue {
    pub until: Nanos,
    /// Not zero for a ban; otherwise the two rules apply.
    pub banned: u64,
    pub connections: Rule,
    pub packets: Rule,
}
