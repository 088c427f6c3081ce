//! The one block of memory that the programs and the loader share.
//!
//! It is a single map value, so a packet pays for one lookup and the loader can map it whole.

use crate::{
    Nanos,
    bucket::{Buckets, Rule},
    packet::Class,
    presence::Presence,
    sightings::Sightings,
    word::Word,
};

/// Raise this when the meaning of anything in [`State`], the counters or the block list changes.
pub const LAYOUT: u64 = 1;

/// Rows of [`Settings::budgets`]: one for each class, then one for each port that has its own.
pub const BUDGET_ROWS: usize = 256;
pub const FIRST_PORT_ROW: usize = Class::COUNT;
const PORTS: usize = 1 << 16;
const PROBE_BUCKETS: usize = 64;

#[repr(C)]
pub struct State {
    pub identity: Identity,
    /// Written by the loader only.
    pub settings: Settings,
    /// Written by the loader only.
    pub presence: Presence,
    pub traffic: Traffic,
}

/// Starts the state in every layout, so that any version can tell whose it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Identity {
    /// A hash of the instance's state folder.
    pub owner: [u8; 32],
    pub layout: u64,
}

#[repr(C)]
pub struct Settings {
    pub clock: Clock,
    /// The random key of every hash.
    pub seed: u64,
    /// Not zero when refusals are only counted.
    pub report_only: u32,
    /// Which of the two block-list tries is in force.
    pub block_list: u32,
    /// When the last penalty ends. After that no packet looks for one.
    pub penalties_until: Nanos,
    /// Lets SYNs through to a listener until its queue is full and it gives out cookies.
    pub queue_fill: Rule,
    /// Lets a few SYNs through to ports that have never answered one.
    pub probe: Rule,
    pub budgets: [Budgets; BUDGET_ROWS],
    pub tcp_ports: [PortSettings; PORTS],
    pub udp_ports: [PortSettings; PORTS],
}

/// Turns jiffies, the cheapest clock in BPF, into monotonic time. A zero tick stops it at `base`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Clock {
    pub tick: Nanos,
    pub base: Nanos,
}

impl Clock {
    #[inline(always)]
    pub fn at(&self, jiffies: u64) -> Nanos {
        jiffies.wrapping_mul(self.tick).wrapping_add(self.base)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Budgets {
    pub source: Rule,
    pub prefix: Rule,
    pub unverified: Rule,
}

impl Budgets {
    #[inline(always)]
    pub fn is_unlimited(&self) -> bool {
        self.source.interval | self.prefix.interval | self.unverified.interval == 0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct PortSettings {
    /// The port's row of budgets, or zero to use the class's.
    pub row: u8,
    pub flags: u8,
}

impl PortSettings {
    pub const GATEWAY: u8 = 1;
    pub const NO_COOKIES: u8 = 2;

    #[inline(always)]
    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    #[inline(always)]
    pub fn row_or(self, class: Class) -> u8 {
        if self.row == 0 { class as u8 } else { self.row }
    }
}

/// What the programs learn from packets. Nothing here grows.
#[repr(C)]
pub struct Traffic {
    /// For each row of budgets, the bucket that all unverified sources share.
    pub unverified: [SharedBucket; BUDGET_ROWS],
    probes: [Word; PROBE_BUCKETS],
    pub tcp_ports: [PortTraffic; PORTS],
    pub buckets: Buckets,
    /// Flows that this host opened, or whose handshake completed.
    pub flows: Sightings,
    /// SYN-ACKs sent, by flow and by the acknowledgement that only their receiver knows.
    pub handshakes: Sightings,
    /// Flows of UDP and its like in which the peer spoke first.
    pub unsolicited: Sightings,
    /// Fragmented datagrams whose first part belonged to a flow, or to a port with no limit.
    pub datagrams: Sightings,
    /// Sources that the gateway vouches for, recorded at the time when that ends.
    pub vouched: Sightings,
}

impl Traffic {
    /// Closed ports share a few buckets, or a flood could spend a budget on each of them.
    #[inline(always)]
    pub fn probe_bucket(&self, port: u16) -> &Word {
        &self.probes[usize::from(port) % PROBE_BUCKETS]
    }
}

/// Every CPU writes it, so it has a cache line to itself.
#[repr(C, align(64))]
pub struct SharedBucket(pub Word);

#[repr(C)]
pub struct PortTraffic {
    /// The bucket of [`Settings::queue_fill`].
    pub queue_fill: Word,
    /// A second unverified bucket, which a flood on another port cannot spend.
    pub spare: Word,
    /// When the listener last had a SYN over budget.
    pub pressed_at: Word,
    /// Not zero once a SYN-ACK has left from this port.
    pub answers: Word,
}
