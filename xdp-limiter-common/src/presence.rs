//! A filter that answers "on no list" without a search, so most packets never walk a trie.

use core::{net::IpAddr, ops::RangeInclusive};

use crate::{address::Source, hash::mix};

const CELL_BITS: u32 = 24;
const CELLS_PER_WORD: u64 = 32;
const CELLS: u64 = 2 << CELL_BITS;
/// A summary cell stands for one cache line of cells: in IPv4, a /16.
const CELLS_PER_SUMMARY: u64 = 256;
pub const WORDS: usize = ((CELLS + CELLS / CELLS_PER_SUMMARY) / CELLS_PER_WORD) as usize;

/// The trie that a bit stands for. A cell has one bit for each.
#[derive(Clone, Copy)]
pub enum Trie {
    Entries = 1,
    BlockList = 2,
}

impl Trie {
    /// This trie's bits in a word.
    pub fn mask(self) -> u64 {
        0x5555_5555_5555_5555 * self as u64
    }
}

/// IPv4 has a cell for every /24. So has IPv6, where hashed /32s and /48s share them.
/// Their summaries follow, and are few enough to stay in the cache.
#[repr(C)]
pub struct Presence {
    pub words: [u64; WORDS],
}

/// The tries that may hold a source.
#[derive(Clone, Copy)]
pub struct Candidates(u64);

impl Candidates {
    #[inline(always)]
    pub fn any(self) -> bool {
        self.0 != 0
    }

    #[inline(always)]
    pub fn includes(self, trie: Trie) -> bool {
        self.0 & trie as u64 != 0
    }
}

impl Presence {
    #[inline(always)]
    pub fn candidates(&self, source: Source) -> Candidates {
        if source.is_ipv4() {
            return Candidates(self.cell(u64::from(source.0 as u32 >> 8)));
        }
        Candidates(self.around(source, 24) | self.around(source, 32) | self.around(source, 48))
    }

    #[inline(always)]
    fn around(&self, ipv6: Source, width: u8) -> u64 {
        self.cell(ipv6_cell(ipv6.0 >> (64 - width), width))
    }

    #[inline(always)]
    fn cell(&self, cell: u64) -> u64 {
        if self.read(summary(cell)) == 0 { 0 } else { self.read(cell) }
    }

    #[inline(always)]
    fn read(&self, cell: u64) -> u64 {
        self.words[(cell / CELLS_PER_WORD) as usize] >> (cell % CELLS_PER_WORD * 2) & 3
    }
}

/// Sets the bits in `words` that make every address of a network a candidate for `trie`.
pub fn mark(words: &mut [u64], trie: Trie, network: IpAddr, length: u8) {
    let mut set = |cell: u64| {
        for cell in [cell, summary(cell)] {
            words[(cell / CELLS_PER_WORD) as usize] |= (trie as u64) << (cell % CELLS_PER_WORD * 2);
        }
    };
    match network {
        IpAddr::V4(network) => blocks(u64::from(network.to_bits()) << 32, length, 24).for_each(set),
        IpAddr::V6(network) => {
            let width = match length {
                ..=24 => 24,
                25..=43 => 32,
                _ => 48,
            };
            blocks((network.to_bits() >> 64) as u64, length, width)
                .for_each(|block| set(ipv6_cell(block, width)));
        }
    }
}

/// The prefixes of `width` bits that a left-aligned network touches.
fn blocks(network: u64, length: u8, width: u8) -> RangeInclusive<u64> {
    let first = network >> (64 - width);
    first..=first | ((1 << width.saturating_sub(length)) - 1)
}

#[inline(always)]
fn summary(cell: u64) -> u64 {
    CELLS + cell / CELLS_PER_SUMMARY
}

#[inline(always)]
fn ipv6_cell(block: u64, width: u8) -> u64 {
    let fits = u32::from(width) <= CELL_BITS;
    1 << CELL_BITS | if fits { block } else { mix(0, block) >> (64 - CELL_BITS) }
}
