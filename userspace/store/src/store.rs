//! The store's contract, and the choice between memory and Redis behind it.

mod hand_over;
mod reports;
mod upkeep;

use std::{collections::BTreeMap, ops::ControlFlow, path::PathBuf, sync::Arc};

use edge_limiter_limits::{Kind, Moment};
use hand_over::Outbox;
use parking_lot::Mutex;

use crate::{
    Charge, Clock, Counter, Decision, Error, Health, Journal, Node, Receipt, Records, RedisOptions,
    Swap, Swapped,
    charge::Family,
    disk::{Disk, Fact},
    fleet::Fleet,
    idempotency, memory,
};

pub struct Options {
    pub state_dir: PathBuf,
    pub redis: Option<RedisOptions>,
    /// The most subjects that one limit tracks in memory.
    pub max_keys: usize,
    pub clock: Clock,
}

/// A handle to the store. Each thread with a runtime takes its own: [`Store::for_another_thread`].
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    fleet: Option<Fleet>,
    clock: Clock,
}

struct Shared {
    counters: Mutex<BTreeMap<(String, Family), Arc<Counter>>>,
    max_keys: usize,
    disk: Arc<Disk>,
    /// Held from taking unsaved usage until it is on disk, so that no older count lands later.
    saving: Mutex<()>,
    membership: Option<Membership>,
    swaps: idempotency::Queue,
}

/// What a node of a fleet has that an embedded store has not.
struct Membership {
    node: Node,
    outbox: Outbox,
    /// How many roll calls in a row have been answered.
    answered: Mutex<usize>,
}

impl Store {
    /// Opens the state file and reads its records. Redis is not called until it is needed.
    pub fn open(options: Options) -> Result<(Self, Records), Error> {
        let Options { state_dir, redis, max_keys, clock } = options;
        let disk = Arc::new(Disk::open(&state_dir)?);
        let (mut fleet, mut membership) = (None, None);
        if let Some(redis) = redis {
            fleet = Some(Fleet::new(&redis, clock.clone(), disk.fact(Fact::Peers)?.unwrap_or(1))?);
            let node = Node::new(redis.node_name, clock.now());
            membership =
                Some(Membership { node, outbox: Outbox::open(&disk)?, answered: Mutex::new(0) });
        }
        let records = Records::load(
            disk.clone(),
            fleet.as_ref().map(|fleet| fleet.link.clone()),
            clock.clone(),
        )?;
        let (counters, saving, swaps) = Default::default();
        let shared = Arc::new(Shared { counters, max_keys, disk, saving, membership, swaps });
        Ok((Self { shared, fleet, clock }, records))
    }

    pub fn for_another_thread(&self) -> Self {
        Self { fleet: self.fleet.as_ref().map(Fleet::for_another_thread), ..self.clone() }
    }

    #[inline]
    pub fn now(&self) -> Moment {
        self.clock.now()
    }

    /// `None` for the embedded store.
    pub fn redis_health(&self) -> Option<Health> {
        self.fleet.as_ref().map(|fleet| fleet.link.health())
    }

    /// Take each journal once. Its name must differ from those of the store's own tables.
    pub fn journal(&self, name: &'static str) -> Journal {
        let link = self.fleet.as_ref().map(|fleet| fleet.link.clone());
        Journal::new(name, self.shared.disk.clone(), link)
    }

    /// The counters of the limit `name`. The first call for a quota reads its usage from disk.
    pub fn counter(&self, name: &str, kind: Kind) -> Result<Arc<Counter>, Error> {
        let family = Family::of(kind);
        let mut counters = self.shared.counters.lock();
        if let Some(counter) = counters.get(&(name.to_owned(), family)) {
            return Ok(counter.clone());
        }
        let counter = Counter::new(name, family, self.shared.max_keys);
        if let Some(ledgers) = counter.table.ledgers() {
            let now = self.now();
            let rows = self.shared.disk.usage(name, None, None)?;
            for row in rows.iter().filter(|row| now < row.usage.period().end) {
                ledgers.lock(row.account.digest).load(row.account.digest, row.usage);
            }
        }
        counters.insert((name.to_owned(), family), counter.clone());
        Ok(counter)
    }

    /// Charges all of `charges` or none. They must be in the order of their limits' names.
    #[inline]
    pub async fn decide(&self, charges: &[Charge<'_>], now: Moment) -> Decision {
        let Some(fleet) = self.fleet.as_ref().filter(|_| !charges.is_empty()) else {
            return memory::decide(charges, true, now);
        };
        // Boxed, so that a decision that needs no waiting has a small future.
        let asking = match fleet.try_decide(charges) {
            ControlFlow::Break(decision) => return decision,
            ControlFlow::Continue(claim) => Box::pin(fleet.decide(claim)),
        };
        asking.await
    }

    /// Changes what a decision charged, by one number of units for each charge.
    pub async fn adjust(&self, charges: &[Charge<'_>], changes: &[i64], receipt: Receipt) {
        if let Some(fleet) = &self.fleet {
            return Box::pin(fleet.adjust(charges, changes, receipt)).await;
        }
        for (charge, &change) in charges.iter().zip(changes).filter(|(_, change)| **change != 0) {
            memory::adjust(charge, change, receipt.at, self.now());
        }
    }

    /// Changes an idempotency key. It is on disk, or in Redis, before this returns. In an outage
    /// nothing stands in for Redis, since two nodes could then take one key.
    pub async fn swap(&self, swap: &Swap) -> Result<Swapped, Arc<Error>> {
        match &self.fleet {
            Some(fleet) => Ok(fleet.link.swap_key(swap).await?),
            None => self.shared.swaps.swap(&self.shared.disk, swap.clone(), self.now()).await,
        }
    }

    fn as_member(&self) -> Option<(&Fleet, &Membership)> {
        self.fleet.as_ref().zip(self.shared.membership.as_ref())
    }
}

/// Runs disk work where it cannot stall the runtime.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
