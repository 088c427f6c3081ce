//! The keyed hash behind every table.

/// Scrambles `word` under `key`. For one key, no two words collide.
///
/// Keys are random, so a sender cannot aim at another's set. BPF has no wide multiply, hence two
/// narrow ones around a fold; the top bits, which choose the set, depend on every input bit.
#[inline(always)]
pub fn mix(key: u64, word: u64) -> u64 {
    let product = (key ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ (product >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93)
}
