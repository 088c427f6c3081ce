//! Programs that the benchmarks measure the filter against. None of them ships in the product.

#![no_std]
#![no_main]

#[path = "../runtime.rs"]
mod runtime;

use aya_ebpf::{
    bindings::xdp_action::{XDP_ABORTED, XDP_DROP, XDP_PASS},
    btf_maps::{LpmTrie, LruHashMap, PerCpuArray, ProgramArray, lpm_trie::Key},
    helpers::bpf_ktime_get_ns,
    macros::{btf_map, xdp},
    programs::XdpContext,
};
use xdp_limiter_common::{SECOND, lists::BLOCK_LIST_CAPACITY};

/// The filter's default for UDP, so that both refuse the same share of a flood.
const RATE: u64 = 25_000;
const BURST: u64 = 50_000;
const IPV4_SOURCE: usize = 26;

struct TokenBucket {
    /// In billionths of a packet.
    tokens: u64,
    filled_at: u64,
}

#[btf_map]
static BLOCKED: LpmTrie<u32, u8, BLOCK_LIST_CAPACITY> = LpmTrie::new();

/// As many buckets as the filter's table has.
#[btf_map]
static BUCKETS: LruHashMap<u32, TokenBucket, 262_144> = LruHashMap::new();

#[btf_map]
static VERDICTS: PerCpuArray<u64, 3> = PerCpuArray::new();

#[btf_map]
static GENERATOR: PerCpuArray<u64, 1> = PerCpuArray::new();

#[btf_map]
static MEASURED: ProgramArray<1> = ProgramArray::new();

#[xdp(frags)]
fn pass_all(_: XdpContext) -> u32 {
    XDP_PASS
}

#[xdp(frags)]
fn drop_all(_: XdpContext) -> u32 {
    XDP_DROP
}

/// The common way to write an XDP limiter, at its cheapest: untagged IPv4 only, one prefix trie,
/// the precise clock, and a token bucket in an LRU hash, updated without atomics.
#[xdp(frags)]
fn usual_design(context: XdpContext) -> u32 {
    // SAFETY: `source_field` has checked the bounds.
    let source = source_field(&context).map(|field| unsafe { field.read_unaligned() });
    let verdict = if source.is_none_or(admits) { XDP_PASS } else { XDP_DROP };
    if let Some(count) = VERDICTS.get_ptr_mut(verdict) {
        // SAFETY: the value is this CPU's own.
        unsafe { *count += 1 };
    }
    verdict
}

/// Gives the frame a random source, then runs the measured program on it.
#[xdp(frags)]
fn random_source(context: XdpContext) -> u32 {
    if let (Some(field), Some(generator)) = (source_field(&context), GENERATOR.get_ptr_mut(0)) {
        // SAFETY: the value is this CPU's own, and `source_field` has checked the bounds.
        unsafe {
            *generator = (*generator).wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            field.write_unaligned((*generator >> 32) as u32);
            MEASURED.tail_call(&context, 0);
        }
    }
    XDP_ABORTED
}

#[inline(always)]
fn admits(source: u32) -> bool {
    if BLOCKED.get(&Key::new(32, source)).is_some() {
        return false;
    }
    // SAFETY: the helper takes no arguments.
    let now = unsafe { bpf_ktime_get_ns() };
    let Some(bucket) = BUCKETS.get_ptr_mut(source) else {
        let bucket = TokenBucket { tokens: (BURST - 1) * SECOND, filled_at: now };
        let _ = BUCKETS.insert(source, bucket, 0);
        return true;
    };
    // SAFETY: the benchmarks run on one CPU.
    let bucket = unsafe { &mut *bucket };
    bucket.tokens = (bucket.tokens + (now - bucket.filled_at) * RATE).min(BURST * SECOND);
    bucket.filled_at = now;
    let admitted = bucket.tokens >= SECOND;
    if admitted {
        bucket.tokens -= SECOND;
    }
    admitted
}

#[inline(always)]
fn source_field(context: &XdpContext) -> Option<*mut u32> {
    let start = context.data();
    if start + IPV4_SOURCE + 4 > context.data_end() {
        return None;
    }
    // SAFETY: the EtherType lies before the source address.
    let ether_type = unsafe { ((start + 12) as *const u16).read_unaligned() };
    (ether_type == 0x0800u16.to_be()).then_some((start + IPV4_SOURCE) as *mut u32)
}
