//! Why each packet got its verdict, and who is refused most. Every CPU has its own copy.

use crate::{Nanos, SECOND, address::Source, hash::mix};

/// A source that has not been refused for this long is no longer a top source.
pub const TOP_SOURCE_LIFETIME: Nanos = 60 * SECOND;
const TOP_SOURCE_BITS: u32 = 8;
/// Prime, so that sampling does not fall in step with a flood that cycles through its sources.
const SAMPLE_EVERY: u64 = 127;
const CLASS_COLUMNS: usize = 16;
const REASON_ROWS: usize = 32;

/// Passes come first, then the cookie, then drops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Reason {
    NotIp,
    Allowed,
    TrustedProxy,
    Established,
    Handshake,
    WithinBudget,
    PortSpare,
    SynCookie,
    Malformed,
    Blocked,
    BlockList,
    Banned,
    Slowed,
    SourceRate,
    PrefixRate,
    UnverifiedRate,
    ConnectionRate,
    HalfOpen,
}

impl Reason {
    pub const NAMED: [(Self, &str); 18] = [
        (Self::NotIp, "not_ip"),
        (Self::Allowed, "allowed"),
        (Self::TrustedProxy, "trusted_proxy"),
        (Self::Established, "established"),
        (Self::Handshake, "handshake"),
        (Self::WithinBudget, "within_budget"),
        (Self::PortSpare, "port_spare"),
        (Self::SynCookie, "syn_cookie"),
        (Self::Malformed, "malformed"),
        (Self::Blocked, "blocked"),
        (Self::BlockList, "block_list"),
        (Self::Banned, "banned"),
        (Self::Slowed, "slowed"),
        (Self::SourceRate, "source_rate"),
        (Self::PrefixRate, "prefix_rate"),
        (Self::UnverifiedRate, "unverified_rate"),
        (Self::ConnectionRate, "connection_rate"),
        (Self::HalfOpen, "half_open"),
    ];

    #[inline(always)]
    pub fn passes(self) -> bool {
        (self as u8) < Self::SynCookie as u8
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Counters {
    /// Refusals since the last sample.
    unsampled: u64,
    sampled_at: Nanos,
    pub logged_at: Nanos,
    /// Packets by mode (enforced, then only reported), reason and class.
    pub packets: [[[u64; CLASS_COLUMNS]; REASON_ROWS]; 2],
    pub top_sources: [TopSource; 1 << TOP_SOURCE_BITS],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct TopSource {
    pub source: Source,
    pub packets: u64,
    pub seen_at: Nanos,
}

impl Counters {
    #[inline(always)]
    pub fn count(&mut self, report_only: bool, reason: usize, class: usize) {
        let by_reason = &mut self.packets[usize::from(report_only)];
        by_reason[reason % REASON_ROWS][class % CLASS_COLUMNS] += 1;
    }

    /// Notes a refusal. The first of each clock tick is sampled too, so a trickle is seen whole.
    #[inline(always)]
    pub fn is_sample_due(&mut self, now: Nanos) -> bool {
        self.unsampled += 1;
        self.unsampled >= SAMPLE_EVERY || self.sampled_at != now
    }

    /// A majority vote in each slot: a heavy source outlasts any number of light ones.
    #[inline(always)]
    pub fn sample(&mut self, source: Source, seed: u64, now: Nanos) {
        // Refusals left over from an earlier burst may have been another source's.
        let is_recent = now.wrapping_sub(self.sampled_at) < SECOND / 10;
        let packets = if is_recent { self.unsampled } else { 1 };
        (self.unsampled, self.sampled_at) = (0, now);

        let slot = &mut self.top_sources[(mix(seed, source.0) >> (64 - TOP_SOURCE_BITS)) as usize];
        let is_live = slot.seen_at + TOP_SOURCE_LIFETIME > now;
        if is_live && slot.source == source {
            *slot = TopSource { source, packets: slot.packets + packets, seen_at: now };
        } else if is_live && slot.packets > packets {
            slot.packets -= packets;
        } else {
            *slot = TopSource { source, packets, seen_at: now };
        }
    }
}
