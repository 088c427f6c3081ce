//! An upstream's addresses, and the choice among them.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use edge_limiter_config::Endpoint;
use edge_limiter_limits::{Micros, Moment};
use smallvec::SmallVec;
use tokio::sync::watch;

use crate::stats::Count;

const FAILURES_TO_EJECT: u32 = 5;
const EJECTED_FOR: Micros = Micros::from_seconds(10);

pub(super) struct Targets {
    list: ArcSwap<Vec<Arc<Target>>>,
    /// Whether every name has been looked up once, for better or worse.
    pub(super) is_resolved: watch::Sender<bool>,
}

pub(super) struct Target {
    /// Names its connections in each worker's pool.
    pub(super) id: u64,
    pub(super) endpoint: Endpoint,
    pub(super) address: SocketAddr,
    pub(super) in_flight: Count,
    pub(super) passes_checks: AtomicBool,
    failures_in_a_row: AtomicU32,
    ejected_until: AtomicU64,
}

impl Targets {
    pub(super) fn new(endpoints: &[Endpoint]) -> Self {
        let fixed = endpoints
            .iter()
            .filter_map(|endpoint| Some(Target::new(endpoint, endpoint.host().parse().ok()?)));
        let list: Vec<_> = fixed.collect();
        Self {
            is_resolved: watch::Sender::new(list.len() == endpoints.len()),
            list: ArcSwap::from_pointee(list),
        }
    }

    pub(super) fn all(&self) -> Arc<Vec<Arc<Target>>> {
        self.list.load_full()
    }

    /// Addresses that stay keep their connections and their health.
    pub(super) fn set_addresses(&self, endpoint: &Endpoint, addresses: &[IpAddr]) {
        let mut list = self.all().to_vec();
        list.retain(|target| {
            target.endpoint != *endpoint || addresses.contains(&target.address.ip())
        });
        for &address in addresses {
            if !list
                .iter()
                .any(|target| target.endpoint == *endpoint && target.address.ip() == address)
            {
                list.push(Target::new(endpoint, address));
            }
        }
        self.list.store(list.into());
    }

    /// The less busy of two at random, among those not in `shunned`. If none of them is usable,
    /// any is better than a certain failure.
    pub(super) fn choose(&self, shunned: &[u64], now: Moment) -> Option<Arc<Target>> {
        let list = self.list.load();
        if let ([only], []) = (&list[..], shunned) {
            return Some(only.clone());
        }
        let mut choices: SmallVec<[_; 16]> =
            list.iter().filter(|target| !shunned.contains(&target.id)).collect();
        if choices.iter().any(|target| target.is_usable(now)) {
            choices.retain(|target| target.is_usable(now));
        }
        let first = choices.swap_remove(fastrand::choice(0..choices.len())?);
        let second = fastrand::choice(choices)
            .filter(|second| second.in_flight.get() < first.in_flight.get());
        Some(second.unwrap_or(first).clone())
    }
}

impl Target {
    fn new(endpoint: &Endpoint, address: IpAddr) -> Arc<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: MADE.fetch_add(1, Relaxed),
            endpoint: endpoint.clone(),
            address: (address, endpoint.port()).into(),
            in_flight: Count::default(),
            passes_checks: true.into(),
            failures_in_a_row: 0.into(),
            ejected_until: 0.into(),
        })
    }

    pub(super) fn is_usable(&self, now: Moment) -> bool {
        self.passes_checks.load(Relaxed) && self.ejected_until.load(Relaxed) <= now.0
    }

    pub(super) fn succeed(&self) {
        // Reading first keeps the cache line shared among the workers.
        if self.failures_in_a_row.load(Relaxed) > 0 {
            self.failures_in_a_row.store(0, Relaxed);
            self.ejected_until.store(0, Relaxed);
        }
    }

    /// Once it has been ejected, one more failure is enough until it next succeeds.
    pub(super) fn fail(&self, now: Moment) {
        if self.failures_in_a_row.load(Relaxed) + 1 < FAILURES_TO_EJECT {
            self.failures_in_a_row.fetch_add(1, Relaxed);
        } else {
            self.eject(now);
        }
    }

    /// Returns whether it had been doing well.
    pub(super) fn eject(&self, now: Moment) -> bool {
        self.ejected_until.store((now + EJECTED_FOR).0, Relaxed);
        self.failures_in_a_row.swap(FAILURES_TO_EJECT, Relaxed) < FAILURES_TO_EJECT
    }
}
