//! The handle through which a process governs its gateway.

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroUsize,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Release},
    },
};

use arc_swap::ArcSwapOption;
use edge_limiter_limits::{Digest, Limit, Moment, Source};
use edge_limiter_store::Store;
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::{
    ApiKey, Error, Event, Lists, Org, Setup, Stats, Workers,
    abuse::{Access, Escalation},
    directory::Directory,
    listen::Doors,
    observe::{Episode, Episodes, Sheet},
    reply::LastGood,
    site::Site,
    stats::{Count, WorkerTally},
    terms::Terms,
    worker::Phase,
};

#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

/// What every worker reads.
pub(crate) struct Shared {
    pub(crate) store: Store,
    pub(crate) terms: ArcSwapOption<Terms>,
    /// Rises with each change of `terms`, so that a worker can keep its own copy.
    pub(crate) generation: AtomicU64,
    /// Also announces changes to `terms` and `doors`.
    pub(crate) phase: watch::Sender<Phase>,
    pub(crate) doors: Doors,
    pub(crate) directory: Directory,
    pub(crate) access: Access,
    pub(crate) escalation: Escalation,
    pub(crate) episodes: Episodes,
    pub(crate) last_good: LastGood,
    /// Writes with an idempotency key, whose clients may have hung up.
    pub(crate) unfinished_writes: Count,
    pub(crate) is_short_of_memory: AtomicBool,
    pub(crate) tallies: OnceLock<Vec<Arc<WorkerTally>>>,
    pub(crate) applying: Mutex<()>,
}

impl Gateway {
    /// Takes any sockets that systemd passed, and raises the limit on open files.
    pub fn new(store: Store) -> (Self, mpsc::Receiver<Event>) {
        let (escalation, events) = Escalation::new();
        let shared = Shared {
            store,
            terms: ArcSwapOption::empty(),
            generation: AtomicU64::new(0),
            phase: watch::Sender::new(Phase::Serving),
            doors: Doors::new(),
            directory: Directory::default(),
            access: Access::default(),
            escalation,
            episodes: Episodes::default(),
            last_good: LastGood::new(),
            unfinished_writes: Count::default(),
            is_short_of_memory: AtomicBool::new(false),
            tallies: OnceLock::new(),
            applying: Mutex::new(()),
        };
        (Self(Arc::new(shared)), events)
    }

    /// Puts a configuration in force in one step, or changes nothing. `limits` are those of the
    /// setup's configuration, in the same order, with any saved changes laid over them.
    pub fn apply(&self, setup: &Arc<Setup>, limits: Vec<Limit>) -> Result<(), Error> {
        let shared = &self.0;
        let _one_at_a_time = shared.applying.lock();
        let earlier = shared.terms.load_full();
        let site = match earlier.as_ref().map(|terms| &terms.site) {
            Some(site) if Arc::ptr_eq(&site.setup, setup) => site.clone(),
            site => Arc::new(Site::new(setup, site.map(Arc::as_ref))),
        };
        let terms = Terms::new(site, limits, &shared.store, earlier.as_deref())?;
        if *shared.phase.borrow() < Phase::Draining {
            shared.doors.replace(&setup.entrances)?;
        }
        shared.terms.store(Some(terms.into()));
        shared.generation.fetch_add(1, Release);
        shared.phase.send_modify(|_| {});
        Ok(())
    }

    /// As bound, in the order of the configuration's listeners.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.0.doors.all().iter().map(|socket| socket.door.address).collect()
    }

    pub fn start(&self, workers: NonZeroUsize) -> Result<Workers, Error> {
        Workers::start(&self.0, workers)
    }

    pub fn set_org(&self, name: &str, org: Option<Org>) {
        self.0.directory.set_org(name, org);
    }

    pub fn set_key(&self, digest: Digest, key: Option<ApiKey>) {
        self.0.directory.set_key(digest, key);
    }

    pub fn set_lists(&self, lists: Lists) {
        self.0.access.set_lists(lists);
    }

    /// The host's own networks must already be cut out of them.
    pub fn set_block_files(&self, networks: Vec<IpNet>) {
        self.0.access.set_block_files(networks);
    }

    pub fn set_ban(&self, source: Source, until: Option<Moment>) {
        self.0.access.set_ban(source, until);
    }

    pub fn is_in_block_files(&self, address: IpAddr) -> bool {
        self.0.access.is_in_block_files(address)
    }

    /// The episodes of refusals that have begun or grown since the last call.
    pub fn take_episodes(&self) -> Vec<Episode> {
        self.0.episodes.take(self.0.store.now())
    }

    pub(crate) fn visit_sheets(&self, mut visit: impl FnMut(&mut Sheet)) {
        self.0.tallies.get().into_iter().flatten().for_each(|tally| visit(&mut tally.sheet.lock()));
    }

    pub fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        self.0.tallies.get().into_iter().flatten().for_each(|tally| stats.add(tally));
        if let Some(terms) = self.0.terms.load_full() {
            let now = self.0.store.now();
            stats.limits =
                terms.limits.iter().map(|active| active.tally.stats(&active.limit.name)).collect();
            stats.upstreams =
                terms.site.upstreams.iter().map(|upstream| upstream.stats(now)).collect();
        }
        stats
    }
}
