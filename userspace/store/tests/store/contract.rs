//! Random histories on virtual time, played to the embedded store, to Redis and to the model.

use std::{cell::Cell, sync::LazyLock};

use edge_limiter_limits::{
    Algorithm, Calendar, Every, MAX_COUNT, Micros, Moment, Outcome, Pace, Rate, Rule, Subject, Zone,
};
use edge_limiter_store::Decision;
use edge_limiter_testbed::redis::Redis;
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::{
    model::Model,
    rig::{ALGORITHMS, Meter, Node, at, single, virtual_clock},
};

static NEW_YORK: LazyLock<Zone> = LazyLock::new(|| "America/New_York".parse().unwrap());
/// Its clocks go forward in the night that follows.
const START: &str = "2027-03-14T04:59:58Z";

#[derive(Clone, Copy, Debug)]
enum Shape {
    Rate(Algorithm, Micros),
    Quota(Every, u8),
    Concurrency,
}

#[derive(Clone, Copy, Debug)]
struct Limit {
    shape: Shape,
    count: u64,
    burst: Option<u64>,
    blocks: bool,
}

#[derive(Clone, Debug)]
enum Step {
    Request(u64),
    /// A request, and if it is refused, the same again after the longest wait that it was told.
    Insist(u64),
    Wait(Micros),
    /// Ends an admitted request, whose true cost turns out to be this many halves of its estimate.
    Settle {
        which: usize,
        halves: u64,
    },
    Renumber {
        which: usize,
        to: Limit,
    },
    Grant(u64),
}

/// One history in progress. Every pair is the embedded store's and Redis's.
struct Play<'a> {
    nodes: &'a [Node; 2],
    subject: Subject,
    limits: Vec<Limit>,
    /// `None` where the model does not go: other periods, and numbers too large for it.
    models: Option<Vec<Model>>,
    unsettled: Vec<(u64, [Decision; 2])>,
}

#[test]
fn both_stores_decide_as_the_model_does() {
    let periods = select(vec![
        Micros(1000),
        Micros::from_millis(70),
        Micros::SECOND,
        Micros::MINUTE,
        Micros::DAY,
    ]);
    check(limit(periods.boxed(), (1..12_u64).boxed()), (1..5_u64).boxed(), true);
}

#[test]
fn both_stores_agree_under_any_numbers_and_any_change_of_them() {
    let periods = prop_oneof![1..5_u64, 1..100_000_u64, 1..=Micros::MAX.0 / 1000]
        .prop_map(Micros::from_millis);
    let numbers = || prop_oneof![0..8_u64, 0..100_000_u64, 0..=MAX_COUNT, Just(MAX_COUNT)].boxed();
    check(limit(periods.boxed(), numbers()), numbers(), false);
}

fn limit(periods: BoxedStrategy<Micros>, counts: BoxedStrategy<u64>) -> BoxedStrategy<Limit> {
    let shape = prop_oneof![
        6 => (select(&ALGORITHMS[..]), periods).prop_map(|(algorithm, period)| Shape::Rate(algorithm, period)),
        2 => (select(vec![Every::Day, Every::Month]), 1..=31_u8).prop_map(|(every, day)| Shape::Quota(every, day)),
        1 => Just(Shape::Concurrency),
    ];
    let burst = proptest::option::of(counts.clone().prop_map(|burst| burst.max(1)));
    let limit = (shape, counts, burst, proptest::bool::weighted(0.8));
    limit.prop_map(|(shape, count, burst, blocks)| Limit { shape, count, burst, blocks }).boxed()
}

fn check(limit: BoxedStrategy<Limit>, cost: BoxedStrategy<u64>, is_modelled: bool) {
    let wait = prop_oneof![4 => 0..2000_u64, 4 => 0..2_000_000_u64, 2 => 0..100_000_000_u64, 1 => 0..20 * Micros::DAY.0];
    let step = prop_oneof![
        8 => cost.clone().prop_map(Step::Request),
        2 => cost.clone().prop_map(Step::Insist),
        4 => wait.prop_map(|micros| Step::Wait(Micros(micros))),
        3 => (0..8_usize, 0..5_u64).prop_map(|(which, halves)| Step::Settle { which, halves }),
        1 => (0..4_usize, limit.clone()).prop_map(|(which, to)| Step::Renumber { which, to }),
        1 => cost.prop_map(Step::Grant),
    ];
    let redis = Redis::start().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let clock = virtual_clock();
    let nodes = [Node::open(None, clock.clone()), Node::open(Some(single(&redis)), clock.clone())];
    let config =
        Config { rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Config::default() };
    let histories = Cell::new(0);
    let result =
        TestRunner::new(config).run(&(vec(limit, 1..=4), vec(step, 1..80)), |(limits, steps)| {
            clock.set(at(START));
            let subject = Subject::org(&histories.replace(histories.get() + 1).to_string());
            let models = is_modelled.then(|| vec![Model::default(); limits.len()]);
            let mut play = Play { nodes: &nodes, subject, limits, models, unsettled: Vec::new() };
            runtime.block_on(async {
                for step in steps {
                    play.take(step).await;
                }
            });
            Ok(())
        });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

impl Limit {
    fn rule(self) -> Rule<'static> {
        match self.shape {
            Shape::Rate(algorithm, period) => {
                Rule::Rate(Pace::new(algorithm, Rate::new(self.count, period), self.burst))
            }
            Shape::Quota(every, billing_day) => Rule::Quota {
                size: self.count,
                calendar: Calendar { zone: &NEW_YORK, every, billing_day },
            },
            Shape::Concurrency => Rule::Concurrency(self.count),
        }
    }
}

impl Play<'_> {
    async fn take(&mut self, step: Step) {
        match step {
            Step::Request(cost) => drop(self.request(cost).await),
            Step::Insist(cost) => self.insist(cost).await,
            Step::Wait(span) => self.wait_until(self.now() + span).await,
            Step::Settle { which, halves } if which < self.unsettled.len() => {
                self.settle(which, Some(halves)).await
            }
            Step::Renumber { which, to } if which < self.limits.len() => {
                let limit = &mut self.limits[which];
                let is_alike =
                    std::mem::discriminant(&limit.shape) == std::mem::discriminant(&to.shape);
                let shape = if is_alike && self.models.is_none() { to.shape } else { limit.shape };
                *limit = Limit { shape, ..to };
            }
            Step::Grant(units) => self.grant(units).await,
            Step::Settle { .. } | Step::Renumber { .. } => {}
        }
    }

    async fn request(&mut self, cost: u64) -> (bool, Vec<Outcome>) {
        let (now, mut decisions) = (self.now(), Vec::new());
        for node in self.nodes {
            let meters = self.meters(node);
            let charges: Vec<_> = meters.iter().map(|meter| meter.charge(cost)).collect();
            decisions.push(node.store.decide(&charges, now).await);
        }
        let Ok([embedded, redis]) = <[_; 2]>::try_from(decisions) else { unreachable!() };
        assert_eq!(
            (embedded.admitted, &embedded.outcomes),
            (redis.admitted, &redis.outcomes),
            "at {now}"
        );
        assert_eq!(self.nodes[1].store.redis_health().unwrap().failures, 0, "Redis did not decide");
        let (admitted, outcomes) = (
            redis.admitted,
            redis.outcomes.iter().map(|outcome| outcome.unwrap()).collect::<Vec<_>>(),
        );
        self.compare_with_models(cost, admitted, &outcomes);
        if admitted {
            self.unsettled.push((cost, [embedded, redis]));
        }
        (admitted, outcomes)
    }

    fn compare_with_models(&mut self, cost: u64, admitted: bool, outcomes: &[Outcome]) {
        let now = self.now();
        let Some(models) = &mut self.models else { return };
        let mut all_fit = true;
        for ((model, limit), outcome) in models.iter_mut().zip(&self.limits).zip(outcomes) {
            let rule = limit.rule();
            model.ask(rule, now);
            let fits = model.fits(rule, cost, now);
            all_fit &= fits || !limit.blocks;
            let is_first = |then: Moment, is_so: &dyn Fn(Moment) -> bool| {
                is_so(then) && (then == now || !is_so(then - Micros(1)))
            };
            match limit.shape {
                Shape::Concurrency => {}
                Shape::Rate(Algorithm::LeakyBucket, _) if fits => {
                    assert!(
                        is_first(outcome.ready_at, &|then| model.used(rule, then) == 0),
                        "its turn in the queue"
                    );
                }
                _ if cost > rule.capacity() => {}
                _ => assert!(
                    is_first(outcome.ready_at, &|then| model.fits(rule, cost, then)),
                    "the wait"
                ),
            }
            match limit.shape {
                Shape::Concurrency => model.slots += u64::from(admitted && fits),
                Shape::Rate(..) if !fits => {}
                _ if admitted => model.change(rule, cost.cast_signed(), now, now),
                _ => {}
            }
            let expected = (fits, model.limit(rule, now), model.used(rule, now));
            assert_eq!((outcome.fits, outcome.limit, outcome.used), expected, "{limit:?} at {now}");
            assert!(
                matches!(rule, Rule::Concurrency(_)) || model.used(rule, outcome.reset_at) == 0,
                "the reset"
            );
        }
        assert_eq!(admitted, all_fit);
    }

    async fn insist(&mut self, cost: u64) {
        let (admitted, outcomes) = self.request(cost).await;
        let blocking = || self.limits.iter().zip(&outcomes).filter(|(limit, _)| limit.blocks);
        let is_hopeless = |limit: &Limit| {
            matches!(limit.shape, Shape::Concurrency) || limit.rule().capacity() < cost.max(1)
        };
        let refusals = blocking().filter(|(_, outcome)| !outcome.fits);
        let Some(ready_at) = refusals.map(|(_, outcome)| outcome.ready_at).max() else { return };
        // Ten years is the longest wait that is told.
        if admitted
            || blocking().any(|(limit, _)| is_hopeless(limit))
            || ready_at - self.now() > Micros(40 * Micros::DAY.0)
        {
            return;
        }
        self.wait_until(
            self.now() + Micros::from_seconds((ready_at - self.now()).seconds_rounded_up()),
        )
        .await;
        assert!(self.request(cost).await.0, "refused after waiting until {ready_at}");
    }

    /// `None` only frees its slots.
    async fn settle(&mut self, which: usize, halves: Option<u64>) {
        let now = self.now();
        let (cost, mut decisions) = self.unsettled.remove(which);
        let change =
            halves.map_or(0, |halves| (cost * halves / 2).cast_signed() - cost.cast_signed());
        let mut changes = Vec::new();
        for (node, decision) in self.nodes.iter().zip(&mut decisions) {
            let meters = self.meters(node);
            let charges: Vec<_> = meters.iter().map(|meter| meter.charge(cost)).collect();
            let taken = charges
                .iter()
                .zip(&decision.outcomes)
                .map(|(charge, outcome)| charge.was_taken(*outcome));
            changes = taken.map(|was_taken| was_taken.then_some(change)).collect();
            let numbers: Vec<_> = changes.iter().map(|change| change.unwrap_or(0)).collect();
            node.store.adjust(&charges, &numbers, decision.receipt).await;
            if let Some(slots) = decision.slots.take() {
                slots.release().await;
            }
        }
        for ((model, limit), change) in
            self.models.iter_mut().flatten().zip(&self.limits).zip(changes)
        {
            match (limit.shape, change) {
                (Shape::Concurrency, Some(_)) => model.slots -= 1,
                (_, None | Some(0)) => {}
                (_, Some(change)) => {
                    model.change(limit.rule(), change, decisions[0].receipt.at, now)
                }
            }
        }
    }

    async fn grant(&mut self, units: u64) {
        let now = self.now();
        let Some(which) =
            self.limits.iter().position(|limit| matches!(limit.shape, Shape::Quota(..)))
        else {
            return;
        };
        for node in self.nodes {
            node.store.grant(&self.meters(node)[which].charge(units)).await.unwrap();
        }
        self.models.iter_mut().for_each(|models| models[which].grant(units, now));
    }

    /// Nothing renews slots here, so requests that hold any end before time moves.
    async fn wait_until(&mut self, then: Moment) {
        while let Some(which) =
            self.unsettled.iter().position(|(_, [decision, _])| decision.slots.is_some())
        {
            self.settle(which, None).await;
        }
        self.nodes[0].clock.set(then);
    }

    fn meters(&self, node: &Node) -> Vec<Meter> {
        let meters = self.limits.iter().enumerate().map(|(index, limit)| {
            let mut meter =
                node.meter(&format!("limit-{index}"), limit.rule()).of(self.subject.clone());
            meter.blocks = limit.blocks;
            meter
        });
        meters.collect()
    }

    fn now(&self) -> Moment {
        self.nodes[0].clock.now()
    }
}
