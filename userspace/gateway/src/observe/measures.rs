//! Counts whose labels come from the configuration, so that no caller can add one, and the
//! busiest orgs and sources.

use std::{collections::BTreeMap, hash::BuildHasher, sync::Arc};

use edge_limiter_limits::{Digest, Micros, Moment, Source};
use foldhash::HashMap;

use crate::request::Exchange;

/// The orgs, and the sources, that a worker follows between two readings. Whoever is busy enough
/// to matter shows up before the places run out.
const MAX_FOLLOWED: usize = 1024;

#[derive(Default)]
pub struct Measures {
    /// By route and status. Either is empty for a request that had none.
    pub requests: BTreeMap<[String; 2], u64>,
    /// By limit and the route's group.
    pub refusals: BTreeMap<[String; 2], u64>,
    /// From a request's head to the limits' decision: routing, identity, the store, any throttle.
    pub added_delay: Histogram,
    /// From a request's head to the end of its reply.
    pub duration: Histogram,
    pub log_lines_dropped: u64,
    pub spans_dropped: u64,
}

#[derive(Clone, Default)]
pub struct Histogram {
    /// For each of [`Histogram::BOUNDS`], what was above the one before it; then what was above all.
    pub counts: [u64; Histogram::BOUNDS.len() + 1],
    pub sum: Micros,
}

#[derive(Default)]
pub struct Busiest {
    pub orgs: BTreeMap<Arc<str>, Volume>,
    pub sources: BTreeMap<Source, Volume>,
}

#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Volume {
    pub requests: u64,
    pub refused: u64,
}

#[derive(Default)]
pub(super) struct Counts {
    requests: Labelled,
    refusals: Labelled,
    added_delay: Histogram,
    duration: Histogram,
    orgs: HashMap<Digest, (Arc<str>, Volume)>,
    sources: HashMap<Source, Volume>,
}

/// Found by the labels' hash, so that counting allocates nothing.
#[derive(Default)]
struct Labelled(HashMap<u64, ([String; 2], u64)>);

impl Counts {
    pub(super) fn add(&mut self, exchange: &Exchange, now: Moment) {
        let route = exchange.resolved_route();
        let status = exchange.status.as_ref().map_or("", |status| status.as_str());
        self.requests.raise([route.map_or("", |route| &route.name), status]);
        if let Some(line) = exchange.bill.blamed_line() {
            let group = route.and_then(|route| route.settings.group.as_deref());
            self.refusals.raise([&line.active(exchange).limit.name, group.unwrap_or_default()]);
        }
        if let Some((decided, _)) = exchange.notes.decided {
            self.added_delay.add(decided - exchange.started);
        }
        self.duration.add(now - exchange.started);

        let is_refused =
            exchange.refusal.as_ref().is_some_and(|refusal| refusal.code().is_by_policy());
        let volume = Volume { requests: 1, refused: is_refused.into() };
        let source = exchange.client.source;
        if self.sources.len() < MAX_FOLLOWED || self.sources.contains_key(&source) {
            self.sources.entry(source).or_default().add(volume);
        }
        if let Some(caller) = &exchange.caller
            && let Some(org) = &caller.org
            && (self.orgs.len() < MAX_FOLLOWED || self.orgs.contains_key(&org.digest))
        {
            let new = || (caller.org_name().unwrap_or_default().into(), Volume::default());
            self.orgs.entry(org.digest).or_insert_with(new).1.add(volume);
        }
    }

    pub(super) fn add_to(&self, measures: &mut Measures) {
        for (own, all) in
            [(&self.requests, &mut measures.requests), (&self.refusals, &mut measures.refusals)]
        {
            own.0
                .values()
                .for_each(|(labels, count)| *all.entry(labels.clone()).or_default() += count);
        }
        for (own, all) in [
            (&self.added_delay, &mut measures.added_delay),
            (&self.duration, &mut measures.duration),
        ] {
            all.counts.iter_mut().zip(own.counts).for_each(|(all, own)| *all += own);
            all.sum.0 += own.sum.0;
        }
    }

    pub(super) fn move_busiest_to(&mut self, busiest: &mut Busiest) {
        self.orgs
            .drain()
            .for_each(|(_, (name, volume))| busiest.orgs.entry(name).or_default().add(volume));
        self.sources
            .drain()
            .for_each(|(source, volume)| busiest.sources.entry(source).or_default().add(volume));
    }
}

impl Labelled {
    fn raise(&mut self, labels: [&str; 2]) {
        let hash = self.0.hasher().hash_one(labels);
        self.0.entry(hash).or_insert_with(|| (labels.map(str::to_owned), 0)).1 += 1;
    }
}

impl Histogram {
    /// In microseconds.
    pub const BOUNDS: [u64; 14] = [
        10, 25, 100, 250, 1_000, 2_500, 10_000, 25_000, 100_000, 250_000, 1_000_000, 2_500_000,
        10_000_000, 60_000_000,
    ];

    fn add(&mut self, span: Micros) {
        self.counts[Self::BOUNDS.iter().take_while(|&&bound| bound < span.0).count()] += 1;
        self.sum.0 += span.0;
    }
}

impl Volume {
    pub fn add(&mut self, more: Self) {
        self.requests += more.requests;
        self.refused += more.refused;
    }
}
