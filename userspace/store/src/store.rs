//! The store's contract, and the choice between memory and Redis behind it.

mod reports;
mod upkeep;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use edge_limiter_limits::{Kind, Moment, OnFailure};
use parking_lot::Mutex;

use crate::{
    Charge, Clock, Counter, Decision, Error, Health, HeldSlots, Outcomes, Receipt, Records,
    RedisOptions,
    charge::Family,
    disk::Disk,
    memory::{self, Round, Table},
    redis::{Link, Operation},
    slots::Leases,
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
    link: Option<Link>,
    clock: Clock,
}

struct Shared {
    counters: Mutex<BTreeMap<(String, Family), Arc<Counter>>>,
    max_keys: usize,
    disk: Arc<Disk>,
    leases: Arc<Leases>,
    /// Held from taking unsaved usage until it is on disk, so that no older count lands later.
    saving: Mutex<()>,
}

impl Store {
    /// Opens the state file and reads its records. Redis is not called until it is needed.
    pub fn open(options: Options) -> Result<(Self, Records), Error> {
        let Options { state_dir, redis, max_keys, clock } = options;
        let disk = Arc::new(Disk::open(&state_dir)?);
        let link = redis.map(|redis| Link::new(&redis, clock.clone())).transpose()?;
        let records = Records::load(disk.clone(), link.clone(), clock.clone())?;
        let (counters, leases, saving) = Default::default();
        let shared = Arc::new(Shared { counters, max_keys, disk, leases, saving });
        Ok((Self { shared, link, clock }, records))
    }

    pub fn for_another_thread(&self) -> Self {
        Self { link: self.link.as_ref().map(Link::for_another_thread), ..self.clone() }
    }

    #[inline]
    pub fn now(&self) -> Moment {
        self.clock.now()
    }

    /// `None` for the embedded store.
    pub fn redis_health(&self) -> Option<Health> {
        self.link.as_ref().map(Link::health)
    }

    /// The counters of the limit `name`. The first call for a quota reads its usage from disk.
    pub fn counter(&self, name: &str, kind: Kind) -> Result<Arc<Counter>, Error> {
        let family = Family::of(kind);
        let mut counters = self.shared.counters.lock();
        if let Some(counter) = counters.get(&(name.to_owned(), family)) {
            return Ok(counter.clone());
        }
        let table = Table::new(family, self.shared.max_keys);
        if let Some(ledgers) = table.ledgers() {
            let now = self.now();
            let rows = self.shared.disk.usage(name, None, None)?;
            for row in rows.iter().filter(|row| now < row.usage.period().end) {
                ledgers.lock(row.account.digest).load(row.account.digest, row.usage);
            }
        }
        let counter = Arc::new(Counter { name: name.to_owned(), family, table });
        counters.insert((name.to_owned(), family), counter.clone());
        Ok(counter)
    }

    /// Charges all of `charges` or none. They must be in the order of their limits' names.
    #[inline]
    pub async fn decide(&self, charges: &[Charge<'_>], now: Moment) -> Decision {
        match &self.link {
            Some(link) if !charges.is_empty() => {
                Box::pin(self.decide_in_redis(link, charges)).await
            }
            _ => decide_in_memory(charges, true, now),
        }
    }

    /// Changes what a decision charged, by one number of units for each charge.
    pub async fn adjust(&self, charges: &[Charge<'_>], changes: &[i64], receipt: Receipt) {
        match &self.link {
            Some(link) if receipt.in_redis => {
                // The first charge stands if this fails; the link reports the failure.
                let _ = link.run(Operation::Adjust(receipt.at, changes), charges).await;
            }
            _ => {
                for (charge, &change) in charges.iter().zip(changes) {
                    memory::adjust(charge, change, receipt.at, self.now());
                }
            }
        }
    }

    async fn decide_in_redis(&self, link: &Link, charges: &[Charge<'_>]) -> Decision {
        // The slots are owned before they are asked for, so a client that hangs up leaks none.
        let id = fastrand::u128(..);
        let wanted = charges.iter().filter(|charge| charge.counter.family == Family::Slots);
        let seats: Vec<_> = wanted.map(|charge| (link.key_of(charge), id)).collect();
        let mut slots =
            (!seats.is_empty()).then(|| HeldSlots::in_redis(link, &self.shared.leases, id, seats));
        match link.run(Operation::Decide(id), charges).await {
            Ok(reply) if reply.outcomes.len() == charges.len() => {
                slots.take_if(|_| !reply.admitted).map(HeldSlots::disown);
                let receipt = Receipt { at: reply.at, in_redis: true };
                Decision { admitted: reply.admitted, outcomes: reply.outcomes, receipt, slots }
            }
            _ => decide_without_redis(charges, self.now()),
        }
    }
}

#[inline]
fn decide_in_memory(charges: &[Charge], admissible: bool, now: Moment) -> Decision {
    let mut round = Round::new(charges, now);
    let admitted = round.run(0, admissible);
    let slots = (!round.seats.is_empty()).then(|| {
        let seats = round.seats.iter().map(|&(index, seat)| (charges[index].counter.clone(), seat));
        HeldSlots::in_memory(seats.collect())
    });
    Decision {
        admitted,
        outcomes: round.outcomes,
        receipt: Receipt { at: now, in_redis: false },
        slots,
    }
}

/// Applies each limit's `on_failure`.
fn decide_without_redis(charges: &[Charge], now: Moment) -> Decision {
    let is_local = |charge: &Charge| charge.on_failure == OnFailure::Local;
    let closed =
        charges.iter().any(|charge| charge.blocks && charge.on_failure == OnFailure::Closed);
    let local: Vec<_> = charges.iter().copied().filter(is_local).collect();
    let decision = decide_in_memory(&local, !closed, now);
    let mut checked = decision.outcomes.iter().copied();
    let outcomes: Outcomes = charges
        .iter()
        .map(|charge| if is_local(charge) { checked.next().flatten() } else { None })
        .collect();
    Decision { outcomes, ..decision }
}

/// Runs disk work where it cannot stall the runtime.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}
