//! Seeded runs of whole fleets on virtual time: the real node code and the real script in a real
//! Redis, with a simulated network between them.
//!
//! The admitted requests are then played, at the true instants of their admission, to one exact
//! limiter, which must admit every one.

use std::{
    ops::{ControlFlow, Range},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use edge_limiter_limits::{
    Algorithm, Calendar, Every, Kind, Micros, Moment, OnFailure, Pace, Rate, Rule, Subject, Zone,
};
use edge_limiter_testbed::redis::Redis;
use futures_util::FutureExt;
use parking_lot::Mutex;
use redis::{Arg, Cmd, ConnectionLike, Pipeline, RedisResult, Value};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::Fleet;
use crate::{
    Charge, Clock, Counter, RedisOptions, Topology,
    charge::{Family, Place},
    memory,
};

/// A day, and so a quota's period, ends two seconds later.
const START: Moment = Moment::from_seconds(1_800_057_600 - 2);
const SECONDS: u64 = 4;
/// Units a second, for each node.
const SHARE: u64 = 150;
static UTC: LazyLock<Zone> = LazyLock::new(Zone::default);

#[derive(Clone, Copy, Debug)]
struct Scenario {
    seed: u64,
    nodes: u64,
    rule: Rule<'static>,
    /// Requests a second, for the whole fleet.
    load: u64,
    /// Delays, losses, crashes, wrong clocks, bursts, and a second limit that refuses some users.
    is_stormy: bool,
}

struct World {
    scenario: Scenario,
    started: Instant,
    redis: Mutex<redis::Connection>,
}

#[derive(Clone)]
struct Node {
    fleet: Fleet,
    counters: [Arc<Counter>; 2],
    has_crashed: Arc<AtomicBool>,
}

#[derive(Clone, Copy)]
struct Request {
    user: u64,
    cost: u64,
    arrived: Moment,
    admitted: Option<(Moment, Place)>,
}

#[test]
fn no_storm_makes_a_fleet_admit_more_than_its_limit() {
    let redis = Redis::start().unwrap();
    // The largest fleet takes as long as all the rest, so it only runs the token bucket.
    for (seed, nodes, kinds) in [(1, 2, 4), (2, 3, 4), (3, 5, 4), (4, 12, 4), (5, 100, 1)] {
        for rule in rules(nodes * SHARE).into_iter().take(kinds) {
            let scenario = Scenario { seed, nodes, rule, load: nodes * SHARE, is_stormy: true };
            let requests = simulate(scenario, &redis);
            let admitted = check_admissions(scenario, &requests);
            let leased = requests
                .iter()
                .filter(|request| matches!(request.admitted, Some((_, Place::Node))))
                .count();
            let exact = admitted_exactly(
                scenario,
                requests.iter().map(|request| (request.arrived, request)),
            );
            println!(
                "{scenario:?}: {} sent, {admitted} admitted, {leased} from leases; exactly {exact}",
                requests.len()
            );
            assert!(
                leased > admitted / 20 && admitted > exact / 2 && exact < requests.len(),
                "it proves nothing"
            );
        }
    }
}

#[test]
fn a_calm_fleet_refuses_hardly_more_than_one_exact_limiter() {
    let redis = Redis::start().unwrap();
    for (percent, rule) in
        [80, 200].into_iter().flat_map(|percent| rules(1000).map(|rule| (percent, rule)))
    {
        let scenario = Scenario { seed: 7, nodes: 3, rule, load: 10 * percent, is_stormy: false };
        let requests = simulate(scenario, &redis);
        let admitted = check_admissions(scenario, &requests);
        let exact =
            admitted_exactly(scenario, requests.iter().map(|request| (request.arrived, request)));
        println!("{scenario:?}: {} sent, {admitted} admitted; exactly {exact}", requests.len());
        let spare = if percent < 100 { requests.len() / 1000 } else { exact / 50 };
        assert!(admitted + spare >= exact);
    }
}

/// Every kind of limit that is leased.
fn rules(a_second: u64) -> [Rule<'static>; 4] {
    let rate =
        |algorithm| Rule::Rate(Pace::new(algorithm, Rate::new(a_second, Micros::SECOND), None));
    let quota = Rule::Quota {
        size: 2 * a_second,
        calendar: Calendar { zone: &UTC, every: Every::Day, billing_day: 1 },
    };
    [
        rate(Algorithm::TokenBucket),
        rate(Algorithm::FixedWindow),
        rate(Algorithm::SlidingWindow),
        quota,
    ]
}

fn check_admissions(scenario: Scenario, requests: &[Request]) -> usize {
    let admissions: Vec<_> =
        requests.iter().filter_map(|request| Some((request.admitted?.0, request))).collect();
    assert_eq!(
        admitted_exactly(scenario, admissions.iter().copied()),
        admissions.len(),
        "{scenario:?} over-admits"
    );
    admissions.len()
}

fn admitted_exactly<'a>(
    scenario: Scenario,
    requests: impl Iterator<Item = (Moment, &'a Request)>,
) -> usize {
    let (counters, mut requests) = (scenario.counters(), Vec::from_iter(requests));
    requests.sort_by_key(|(at, _)| *at);
    let admits = |(at, request): &&(Moment, &Request)| {
        memory::decide(&scenario.charges(&counters, &subjects(request), request), true, *at)
            .admitted
    };
    requests.iter().filter(admits).count()
}

fn simulate(scenario: Scenario, redis: &Redis) -> Vec<Request> {
    redis.query::<()>("FLUSHALL").unwrap();
    fastrand::seed(scenario.seed);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(async {
        let world = Arc::new(World {
            scenario,
            started: Instant::now(),
            redis: redis.connection().unwrap().into(),
        });
        let mut nodes: Vec<_> = (0..scenario.nodes).map(|_| world.start_node()).collect();
        let (mut requests, mut percent) = (JoinSet::new(), 100);
        for millisecond in 0..SECONDS * 1000 {
            if scenario.is_stormy {
                world.disturb(&mut nodes);
                // Lulls let leases pile up, for a burst to spend them all at once.
                if millisecond % 100 == 0 {
                    percent = [30, 30, 40, 40, 60, 400][millisecond as usize / 100 % 6];
                }
            }
            for _ in 0..(scenario.load * percent + fastrand::u64(..100_000)) / 100_000 {
                requests.spawn(world.clone().send(nodes[fastrand::usize(..nodes.len())].clone()));
            }
            sleep(Duration::from_millis(1)).await;
        }
        requests.join_all().await
    })
}

fn subjects(request: &Request) -> [Subject; 2] {
    [Subject::org("acme"), Subject::user("", Some("acme"), &request.user.to_string())]
}

impl Scenario {
    fn counters(self) -> [Arc<Counter>; 2] {
        let kind = if let Rule::Rate(pace) = self.rule {
            Kind::Rate(pace.algorithm)
        } else {
            Kind::Quota(Every::Day)
        };
        [Counter::new("org", Family::of(kind), 6400), Counter::new("user", Family::Bucket, 6400)]
    }

    /// User 0 has no limit of its own. The others' is too small to lease, so their requests are
    /// charged partly to a lease and partly in Redis.
    fn charges<'a>(
        self,
        counters: &'a [Arc<Counter>; 2],
        subjects: &'a [Subject; 2],
        request: &Request,
    ) -> Vec<Charge<'a>> {
        let user =
            Rule::Rate(Pace::new(Algorithm::TokenBucket, Rate::new(10, Micros::SECOND), None));
        let limits = counters
            .iter()
            .zip(subjects)
            .zip([self.rule, user])
            .take(1 + usize::from(request.user > 0));
        let (cost, on_failure) = (request.cost, OnFailure::Closed);
        limits
            .map(|((counter, subject), rule)| Charge {
                counter,
                subject,
                rule,
                cost,
                blocks: true,
                on_failure,
                plan: None,
            })
            .collect()
    }
}

impl World {
    fn now(&self) -> Moment {
        START + self.started.elapsed().into()
    }

    fn start_node(self: &Arc<Self>) -> Node {
        let clock = Clock::of_runtime();
        clock.set(if self.scenario.is_stormy { self.wrong_time() } else { self.now() });
        let options = RedisOptions::new(Topology::Single("redis://simulated".into()));
        let (fleet, has_crashed) =
            (Fleet::new(&options, clock, 1).unwrap(), Arc::<AtomicBool>::default());
        let (world, is_cut) = (self.clone(), has_crashed.clone());
        fleet.link.simulate(Arc::new(move |commands| {
            // A task of its own, since a message travels on when its sender has stopped waiting.
            tokio::spawn(world.clone().carry(commands, is_cut.load(Relaxed)))
                .map(Result::unwrap)
                .boxed()
        }));
        Node { fleet, counters: self.scenario.counters(), has_crashed }
    }

    fn wrong_time(&self) -> Moment {
        let error = Micros(fastrand::u64(..[1000, 300_000, Micros::DAY.0][fastrand::usize(..3)]));
        if fastrand::bool() { self.now() + error } else { self.now() - error }
    }

    /// Each node's clock jumps about once a second, and it crashes about once in five.
    fn disturb(self: &Arc<Self>, nodes: &mut [Node]) {
        for node in nodes {
            match fastrand::u32(..5000) {
                0 => std::mem::replace(node, self.start_node()).has_crashed.store(true, Relaxed),
                1..6 => node.fleet.link.clock().set(self.wrong_time()),
                _ => {}
            }
        }
    }

    async fn send(self: Arc<Self>, Node { fleet, counters, .. }: Node) -> Request {
        let mut request = Request { user: 0, cost: 1, arrived: self.now(), admitted: None };
        if self.scenario.is_stormy {
            request.user =
                if fastrand::u8(..10) == 0 { fastrand::u64(1..=self.scenario.nodes) } else { 0 };
            request.cost = [1, 1, 1, 3][fastrand::usize(..4)];
        }
        let subjects = subjects(&request);
        let charges = self.scenario.charges(&counters, &subjects, &request);
        let decision = match fleet.try_decide(&charges) {
            ControlFlow::Break(decision) => decision,
            ControlFlow::Continue(claim) => fleet.decide(claim).await,
        };
        assert!(
            self.now() - request.arrived <= fleet.node.timeout.into(),
            "a request waited past the deadline"
        );
        let (at, place) = (decision.receipt.at, decision.receipt.place);
        request.admitted =
            decision.admitted.then(|| (if place == Place::Redis { at } else { self.now() }, place));
        request
    }

    async fn carry(self: Arc<Self>, commands: Pipeline, is_cut: bool) -> RedisResult<Vec<Value>> {
        let lost = || Err(std::io::Error::from(std::io::ErrorKind::ConnectionReset).into());
        if !self.travel().await || is_cut {
            return lost();
        }
        let mut timed = redis::pipe();
        for command in commands.cmd_iter() {
            timed.add_command(self.at_true_time(command));
        }
        let replies =
            self.redis.lock().req_packed_commands(&timed.get_packed_pipeline(), 0, timed.len());
        if self.travel().await { replies } else { lost() }
    }

    /// Whether a message arrives.
    async fn travel(&self) -> bool {
        let pause = |millis: Range<u64>| sleep(Duration::from_millis(fastrand::u64(millis)));
        match if self.scenario.is_stormy { fastrand::u32(..200) } else { u32::MAX } {
            0 => return false,
            1 => pause(100..500).await,
            2..12 => pause(10..100).await,
            _ => pause(0..3).await,
        }
        true
    }

    /// The counter script takes a time, as its last argument but one, in place of Redis's.
    fn at_true_time(&self, command: &Cmd) -> Cmd {
        let (mut timed, count) = (Cmd::new(), command.args_iter().len());
        for (index, argument) in command.args_iter().enumerate() {
            match argument {
                Arg::Simple(b"0") if index + 2 == count => timed.arg(self.now().0),
                Arg::Simple(bytes) => timed.arg(bytes),
                _ => unreachable!("no command here has a cursor"),
            };
        }
        timed
    }
}
