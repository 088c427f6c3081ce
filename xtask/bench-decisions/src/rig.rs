//! A store, limits that never refuse, callers, and a CPU clock.

use std::{
    sync::{Arc, LazyLock},
    thread,
    time::Duration,
};

use anyhow::Result;
use edge_limiter_limits::{
    Algorithm, Calendar, Every, Kind, Micros, OnFailure, Pace, Rate, Rule, Subject, Zone,
};
use edge_limiter_store::{Charge, Clock, Counter, Options, RedisOptions, Store};
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub(crate) const MILLION: usize = 1_000_000;
const ROUNDS: usize = 5;
const PLENTY: u64 = 1_000_000_000;
static UTC: LazyLock<Zone> = LazyLock::new(Zone::default);

pub(crate) struct Rig {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    /// An org's monthly quota, an org's sliding window and a user's token bucket.
    limits: [(Arc<Counter>, Rule<'static>); 3],
    plan: Arc<str>,
    _folder: TempDir,
}

/// Each is the only user of its org.
pub(crate) struct Caller {
    org: Subject,
    user: Subject,
}

impl Rig {
    pub(crate) fn new(redis: Option<RedisOptions>) -> Result<Self> {
        let (folder, clock) = (tempfile::tempdir()?, Clock::system());
        let options = Options {
            state_dir: folder.path().into(),
            redis,
            max_keys: 3 * MILLION,
            clock: clock.clone(),
        };
        let (store, _) = Store::open(options)?;
        // Slow enough that no key goes idle while it is measured.
        let rate =
            |algorithm| Rule::Rate(Pace::new(algorithm, Rate::new(PLENTY, Micros::DAY), None));
        let bucket =
            Rule::Rate(Pace::new(Algorithm::TokenBucket, Rate::new(1, Micros::HOUR), Some(PLENTY)));
        let quota = Rule::Quota {
            size: PLENTY,
            calendar: Calendar { zone: &UTC, every: Every::Month, billing_day: 1 },
        };
        let limits = [
            (store.counter("monthly", Kind::Quota(Every::Month))?, quota),
            (
                store.counter("org-rate", Kind::Rate(Algorithm::SlidingWindow))?,
                rate(Algorithm::SlidingWindow),
            ),
            (store.counter("user-burst", Kind::Rate(Algorithm::TokenBucket))?, bucket),
        ];
        Ok(Self { store, clock, limits, plan: "pro".into(), _folder: folder })
    }

    #[inline]
    pub(crate) fn charges<'a>(&'a self, caller: &'a Caller) -> [Charge<'a>; 3] {
        [self.charge(0, caller), self.charge(1, caller), self.charge(2, caller)]
    }

    #[inline]
    pub(crate) fn charge<'a>(&'a self, limit: usize, caller: &'a Caller) -> Charge<'a> {
        let ((counter, rule), subject) =
            (&self.limits[limit], if limit == 2 { &caller.user } else { &caller.org });
        Charge {
            counter,
            subject,
            rule: *rule,
            cost: 1,
            blocks: true,
            on_failure: OnFailure::Closed,
            plan: Some(&self.plan),
        }
    }
}

/// Reads the clock and decides, as the gateway does for a request.
#[inline]
pub(crate) async fn admit(store: &Store, charges: &[Charge<'_>]) {
    let decision = store.decide(charges, store.now()).await;
    assert!(std::hint::black_box(&decision).admitted);
}

pub(crate) fn callers(count: usize) -> Vec<Caller> {
    let caller = |name: String| Caller {
        org: Subject::org(&name),
        user: Subject::user("issuer", Some(&name), "ada"),
    };
    (0..count).map(|index| caller(format!("customer-{index}"))).collect()
}

pub(crate) fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("a runtime can be made")
}

/// `count` of `keys`, round and round, with each of two threads starting at its own place.
pub(crate) fn walk<T>(keys: &[T], thread: usize, count: usize) -> impl Iterator<Item = &T> {
    keys[thread * keys.len() / 2..].iter().chain(keys.iter().cycle()).take(count)
}

/// The CPU time that this process spends on `work`, which is given the number of its thread.
pub(crate) fn cpu_of(threads: usize, work: impl Fn(usize) + Sync) -> Duration {
    let cpu = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    let (before, work) = (cpu(), &work);
    thread::scope(|scope| (0..threads).for_each(|thread| drop(scope.spawn(move || work(thread)))));
    cpu() - before
}

/// Repeats `round`, and gives the median of each of its figures.
pub(crate) fn medians<const N: usize>(
    mut round: impl FnMut() -> Result<[f64; N]>,
) -> Result<[f64; N]> {
    let mut rounds = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|figure| {
        rounds.select_nth_unstable_by(ROUNDS / 2, |a, b| a[figure].total_cmp(&b[figure])).1[figure]
    }))
}

pub(crate) fn nanos_each(total: Duration, count: usize) -> f64 {
    total.as_nanos() as f64 / count as f64
}
