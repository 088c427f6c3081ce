//! The counters of all CPUs, added up and named.

use std::{cmp::Reverse, collections::BTreeMap};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use xdp_limiter_common::{
    Nanos,
    counters::{Counters, Reason, TOP_SOURCE_LIFETIME},
    packet::Class,
};

use crate::penalties::network_of;

const TOP_SOURCES: usize = 10;

/// Packets since the instance's state was made. Each is in exactly one of the four totals.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    pub passed: u64,
    pub dropped: u64,
    /// SYNs answered with a cookie.
    pub answered: u64,
    /// Passed only because the mode was `report`.
    pub would_drop: u64,
    /// Largest first, without zeroes.
    pub counts: Vec<Count>,
    /// Sources refused within the last minute, most refused first.
    pub top_sources: Vec<TopSource>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub outcome: Outcome,
    pub reason: String,
    pub class: String,
    pub packets: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Dropped,
    Answered,
    WouldDrop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopSource {
    pub source: IpNet,
    /// Estimated from samples.
    pub packets: u64,
}

impl Stats {
    /// Packets of any class and outcome that had this reason.
    pub fn packets(&self, reason: &str) -> u64 {
        self.counts.iter().filter(|count| count.reason == reason).map(|count| count.packets).sum()
    }

    pub(crate) fn sum<'a>(per_cpu: impl Iterator<Item = &'a Counters> + Clone, now: Nanos) -> Self {
        let mut stats = Self { top_sources: top_sources(per_cpu.clone(), now), ..Self::default() };
        for report_only in [false, true] {
            for (reason, reason_name) in Reason::NAMED {
                for (class, class_name) in Class::NAMED {
                    let on_cpu = |counters: &Counters| {
                        counters.packets[usize::from(report_only)][reason as usize][class as usize]
                    };
                    let packets = per_cpu.clone().map(on_cpu).sum();
                    stats.add(Outcome::of(reason, report_only), reason_name, class_name, packets);
                }
            }
        }
        stats.counts.sort_by_key(|count| Reverse(count.packets));
        stats
    }

    fn add(&mut self, outcome: Outcome, reason: &str, class: &str, packets: u64) {
        if packets == 0 {
            return;
        }
        *match outcome {
            Outcome::Passed => &mut self.passed,
            Outcome::Dropped => &mut self.dropped,
            Outcome::Answered => &mut self.answered,
            Outcome::WouldDrop => &mut self.would_drop,
        } += packets;
        self.counts.push(Count { outcome, reason: reason.into(), class: class.into(), packets });
    }
}

impl Outcome {
    fn of(reason: Reason, report_only: bool) -> Self {
        match reason {
            _ if reason.passes() => Self::Passed,
            _ if report_only => Self::WouldDrop,
            Reason::SynCookie => Self::Answered,
            _ => Self::Dropped,
        }
    }
}

fn top_sources<'a>(per_cpu: impl Iterator<Item = &'a Counters>, now: Nanos) -> Vec<TopSource> {
    let mut totals = BTreeMap::new();
    for slot in per_cpu.flat_map(|counters| &counters.top_sources) {
        if slot.seen_at + TOP_SOURCE_LIFETIME > now {
            *totals.entry(slot.source).or_default() += slot.packets;
        }
    }
    let mut top: Vec<_> = totals
        .into_iter()
        .map(|(source, packets)| TopSource { source: network_of(source), packets })
        .collect();
    top.sort_by_key(|source| Reverse(source.packets));
    top.truncate(TOP_SOURCES);
    top
}
