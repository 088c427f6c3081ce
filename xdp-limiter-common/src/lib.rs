//! Map layouts, packet parsing and bucket arithmetic.
//!
//! This crate is compiled into the BPF programs and into their loader, so both agree on every
//! byte that they share. Functions on the packet path are `inline(always)`: a BPF call takes at
//! most five registers and cannot return a structure.

#![no_std]
#![cfg_attr(
    target_arch = "bpf",
    feature(core_intrinsics),
    expect(internal_features, reason = "the BPF target has no stable read-modify-write atomics")
)]

pub mod address;
pub mod bucket;
pub mod counters;
pub mod hash;
pub mod lists;
pub mod packet;
pub mod presence;
pub mod sightings;
pub mod state;
pub mod syn_ack;
pub mod table;
pub mod word;

/// Nanoseconds on the monotonic clock.
pub type Nanos = u64;

pub const SECOND: Nanos = 1_000_000_000;
