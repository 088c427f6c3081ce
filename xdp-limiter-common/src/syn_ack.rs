//! Builds the SYN-ACK that carries a cookie.
//!
//! Headers are arrays of 32-bit words, written here as numbers and sent in network byte order.

use crate::packet::{ACK, Packet, SYN, TCP};

/// A TCP header and one option, the MSS.
const TCP_WORDS: usize = 6;
const TCP_BYTES: u32 = TCP_WORDS as u32 * 4;
const HOP_LIMIT: u32 = 64;
const WINDOW: u32 = 64_240;

/// What the kernel chose for a SYN.
#[derive(Clone, Copy)]
pub struct Cookie {
    pub sequence: u32,
    pub mss: u16,
}

#[inline(always)]
pub fn ipv4_header(syn: &Packet) -> [u32; 5] {
    const DONT_FRAGMENT: u32 = 0x4000;
    let mut header = [
        0x4500_0000 | (20 + TCP_BYTES),
        DONT_FRAGMENT,
        HOP_LIMIT << 24 | u32::from(TCP) << 16,
        syn.destination.high as u32,
        syn.source.high as u32,
    ];
    header[2] |= checksum(sum(&header));
    to_wire(header)
}

#[inline(always)]
pub fn ipv6_header(syn: &Packet) -> [u32; 10] {
    let (from, to) = (syn.destination, syn.source);
    to_wire([
        0x6000_0000,
        TCP_BYTES << 16 | u32::from(TCP) << 8 | HOP_LIMIT,
        (from.high >> 32) as u32,
        from.high as u32,
        (from.low >> 32) as u32,
        from.low as u32,
        (to.high >> 32) as u32,
        to.high as u32,
        (to.low >> 32) as u32,
        to.low as u32,
    ])
}

#[inline(always)]
pub fn tcp_header(syn: &Packet, cookie: Cookie) -> [u32; TCP_WORDS] {
    const MSS_OPTION: u32 = 0x0204_0000;
    let mut header = [
        u32::from(syn.destination_port) << 16 | u32::from(syn.source_port),
        cookie.sequence,
        syn.sequence.wrapping_add(1),
        (TCP_WORDS as u32) << 28 | u32::from(SYN | ACK) << 16 | WINDOW,
        0,
        MSS_OPTION | u32::from(cookie.mss),
    ];
    // The all-ones word in front of an IPv4 address is a zero in one's complement.
    let addresses = halves(syn.source.high)
        + halves(syn.source.low)
        + halves(syn.destination.high)
        + halves(syn.destination.low);
    header[4] = checksum(addresses + u64::from(u32::from(TCP) + TCP_BYTES) + sum(&header)) << 16;
    to_wire(header)
}

#[inline(always)]
fn halves(word: u64) -> u64 {
    (word >> 32) + (word & 0xffff_ffff)
}

#[inline(always)]
fn sum(words: &[u32]) -> u64 {
    words.iter().map(|&word| u64::from(word)).sum()
}

/// The Internet checksum (RFC 1071) of words that add up to `sum`.
#[inline(always)]
fn checksum(mut sum: u64) -> u32 {
    for _ in 0..4 {
        sum = (sum >> 16) + (sum & 0xffff);
    }
    u32::from(!(sum as u16))
}

#[inline(always)]
fn to_wire<const N: usize>(mut words: [u32; N]) -> [u32; N] {
    words.iter_mut().for_each(|word| *word = word.to_be());
    words
}
