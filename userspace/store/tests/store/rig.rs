//! Stores to test, and short ways to put questions to them.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use edge_limiter_limits::{
    Algorithm, Calendar, Every, Kind, Micros, Moment, OnFailure, Outcome, Pace, Rule, Subject, Zone,
};
use edge_limiter_store::{
    Charge, Clock, Counter, Decision, Options, Records, RedisOptions, Store, Topology,
};
use edge_limiter_testbed::redis::Redis;
use tempfile::TempDir;
use tokio::time::Instant;

pub(crate) const ALGORITHMS: [Algorithm; 5] = [
    Algorithm::TokenBucket,
    Algorithm::LeakyBucket,
    Algorithm::FixedWindow,
    Algorithm::SlidingLog,
    Algorithm::SlidingWindow,
];
pub(crate) static UTC: LazyLock<Zone> = LazyLock::new(Zone::default);

pub(crate) struct Node {
    pub(crate) store: Store,
    pub(crate) records: Records,
    pub(crate) clock: Clock,
    pub(crate) folder: TempDir,
}

/// One limit, for one subject.
#[derive(Clone)]
pub(crate) struct Meter {
    store: Store,
    counter: Arc<Counter>,
    pub(crate) subject: Subject,
    pub(crate) rule: Rule<'static>,
    pub(crate) blocks: bool,
    pub(crate) on_failure: OnFailure,
    pub(crate) plan: Option<Arc<str>>,
}

pub(crate) fn at(text: &str) -> Moment {
    text.parse().unwrap()
}

pub(crate) fn virtual_clock() -> Clock {
    Clock::stopped_at(at("2027-01-17T14:00:00Z"))
}

pub(crate) fn rate(algorithm: Algorithm, rate: &str) -> Rule<'static> {
    Rule::Rate(Pace::new(algorithm, rate.parse().unwrap(), None))
}

pub(crate) fn bucket(text: &str) -> Rule<'static> {
    rate(Algorithm::TokenBucket, text)
}

pub(crate) fn quota(size: u64, every: Every) -> Rule<'static> {
    Rule::Quota { size, calendar: Calendar { zone: &UTC, every, billing_day: 1 } }
}

/// A monthly quota whose period does not turn while a test on the real clock runs.
pub(crate) fn monthly(size: u64) -> Rule<'static> {
    let today = UTC.date(std::time::SystemTime::now().into()).day();
    let billing_day = if (10..20).contains(&today) { 1 } else { 15 };
    Rule::Quota { size, calendar: Calendar { zone: &UTC, every: Every::Month, billing_day } }
}

/// The deadline is long, so that a busy machine is not taken for an outage.
pub(crate) fn patient(topology: Topology) -> RedisOptions {
    RedisOptions { timeout: Duration::from_secs(20), ..RedisOptions::new(topology) }
}

pub(crate) fn single(redis: &Redis) -> RedisOptions {
    patient(Topology::Single(redis.url()))
}

/// Runs `test` on virtual time, with the embedded store and then with Redis.
pub(crate) async fn in_both_stores(test: impl AsyncFn(Node)) {
    println!("with the embedded store");
    test(Node::open(None, virtual_clock())).await;
    println!("with Redis");
    let redis = Redis::start().unwrap();
    test(Node::open(Some(single(&redis)), virtual_clock())).await;
}

pub(crate) async fn eventually(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so().await {
        assert!(Instant::now() < deadline, "waited a minute until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// One request that costs 1 under each of `meters`, which are in name order.
pub(crate) async fn decide(meters: &[&Meter]) -> Decision {
    let charges: Vec<_> = meters.iter().map(|meter| meter.charge(1)).collect();
    meters[0].store.decide(&charges, meters[0].store.now()).await
}

/// How many of `requests`, one after another, are admitted.
pub(crate) async fn admitted(meters: &[&Meter], requests: u64) -> u64 {
    let mut admitted = 0;
    for _ in 0..requests {
        admitted += u64::from(decide(meters).await.admitted);
    }
    admitted
}

impl Node {
    pub(crate) fn open(redis: Option<RedisOptions>, clock: Clock) -> Self {
        Self::in_folder(tempfile::tempdir().unwrap(), redis, clock, 1_000_000)
    }

    /// A node on the real clock.
    pub(crate) fn join(redis: RedisOptions) -> Self {
        Self::open(Some(redis), Clock::system())
    }

    pub(crate) fn in_folder(
        folder: TempDir,
        redis: Option<RedisOptions>,
        clock: Clock,
        max_keys: usize,
    ) -> Self {
        let options =
            Options { state_dir: folder.path().into(), redis, max_keys, clock: clock.clone() };
        let (store, records) = Store::open(options).unwrap();
        Self { store, records, clock, folder }
    }

    /// Opens the same folder again, having saved nothing more. Its meters must be gone.
    pub(crate) fn reopen(self, redis: Option<RedisOptions>) -> Self {
        let Self { store, records, clock, folder } = self;
        drop((store, records));
        Self::in_folder(folder, redis, clock, 1_000_000)
    }

    pub(crate) fn advance(&self, span: Micros) {
        self.clock.set(self.clock.now() + span);
    }

    pub(crate) async fn turn(&self) {
        self.store.take_turn(0).await.unwrap();
    }

    /// The limit `name`, for the org `acme`.
    pub(crate) fn meter(&self, name: &str, rule: Rule<'static>) -> Meter {
        let kind = match rule {
            Rule::Rate(pace) => Kind::Rate(pace.algorithm),
            Rule::Quota { calendar, .. } => Kind::Quota(calendar.every),
            Rule::Concurrency(_) => Kind::Concurrency,
        };
        let (store, counter) = (self.store.clone(), self.store.counter(name, kind).unwrap());
        let (subject, on_failure) = (Subject::org("acme"), OnFailure::Local);
        Meter { store, counter, subject, rule, blocks: true, on_failure, plan: None }
    }
}

impl Meter {
    pub(crate) fn of(&self, subject: Subject) -> Self {
        Self { subject, ..self.clone() }
    }

    pub(crate) fn under(&self, rule: Rule<'static>) -> Self {
        Self { rule, ..self.clone() }
    }

    pub(crate) fn failing(mut self, on_failure: OnFailure) -> Self {
        self.on_failure = on_failure;
        self
    }

    pub(crate) fn charge(&self, cost: u64) -> Charge<'_> {
        let &Self { rule, blocks, on_failure, .. } = self;
        Charge {
            counter: &self.counter,
            subject: &self.subject,
            rule,
            cost,
            blocks,
            on_failure,
            plan: self.plan.as_ref(),
        }
    }

    pub(crate) async fn spend(&self, cost: u64) -> Decision {
        self.store.decide(&[self.charge(cost)], self.store.now()).await
    }

    pub(crate) async fn admitted(&self, requests: u64) -> u64 {
        admitted(&[self], requests).await
    }

    pub(crate) async fn adjust(&self, decision: &Decision, change: i64) {
        self.store.adjust(&[self.charge(0)], &[change], decision.receipt).await;
    }

    pub(crate) async fn peek(&self) -> Outcome {
        self.store.peek(&self.charge(1)).await.unwrap()
    }

    pub(crate) async fn used(&self) -> u64 {
        self.peek().await.used
    }
}
