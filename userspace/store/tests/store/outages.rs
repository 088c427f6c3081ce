//! Redis down, hung, emptied, full or read-only.

use std::time::Duration;

use edge_limiter_limits::{Algorithm, OnFailure, Rule, Subject};
use edge_limiter_store::{RedisOptions, Topology};
use edge_limiter_testbed::redis::{Redis, Relay};
use futures_util::{FutureExt, future::join_all};

use crate::{leases::warm_up, rig::*};

/// Redis keeps its writes when it is killed.
const DURABLE: &str = "appendonly yes\nappendfsync no";

fn unleased(redis: &Redis) -> RedisOptions {
    RedisOptions { leases: false, ..single(redis) }
}

pub(crate) async fn recovered(node: &Node) {
    eventually("Redis is back", async || {
        node.store.nodes().await.is_ok() && node.store.redis_health().unwrap().error.is_none()
    })
    .await;
    node.turn().await;
}

#[tokio::test]
async fn each_limit_follows_its_on_failure() {
    let mut redis = Redis::start().unwrap();
    redis.kill();
    let node = Node::join(single(&redis));
    let [local, open, closed] =
        [("a", OnFailure::Local), ("b", OnFailure::Open), ("c", OnFailure::Closed)]
            .map(|(name, on_failure)| node.meter(name, bucket("3/d")).failing(on_failure));
    let decision = decide(&[&local, &open, &closed]).await;
    assert_eq!(
        (decision.admitted, decision.outcomes[1], decision.outcomes[2]),
        (false, None, None)
    );
    assert_eq!((open.admitted(10).await, admitted(&[&local, &open], 10).await), (10, 3));
    assert!(node.store.redis_health().unwrap().error.unwrap().contains("refused"));

    redis.restart().unwrap();
    recovered(&node).await;
    assert_eq!((local.admitted(10).await, closed.admitted(10).await), (0, 3));
}

#[tokio::test]
async fn nodes_share_what_was_left_and_add_their_usage_back() {
    let rates = [
        Algorithm::TokenBucket,
        Algorithm::FixedWindow,
        Algorithm::SlidingWindow,
        Algorithm::SlidingLog,
    ];
    let rules: Vec<_> = rates
        .map(|algorithm| rate(algorithm, "90/3650d"))
        .into_iter()
        .chain([monthly(90)])
        .collect();
    let mut redis = Redis::with(DURABLE).unwrap();
    let nodes = [(); 3].map(|()| Node::join(unleased(&redis)));
    for node in nodes.iter().chain(&nodes) {
        node.turn().await;
    }
    let meters: Vec<_> = rules
        .iter()
        .enumerate()
        .map(|(index, rule)| nodes.each_ref().map(|node| node.meter(&index.to_string(), *rule)))
        .collect();
    for meters in &meters {
        meters[0].spend(30).await;
        join_all(meters.iter().map(|meter| meter.spend(0))).await;
    }

    redis.kill();
    for [busy, quiet, _] in &meters {
        assert_eq!((busy.admitted(100).await, quiet.admitted(5).await), (20, 5), "{:?}", busy.rule);
    }
    let slots = nodes[0].meter("slots", Rule::Concurrency(6));
    assert_eq!(
        join_all((0..6).map(|_| slots.spend(1)))
            .await
            .iter()
            .filter(|decision| decision.admitted)
            .count(),
        2
    );

    redis.restart().unwrap();
    for node in nodes.iter().chain(&nodes) {
        recovered(node).await;
    }
    for [.., idle] in &meters {
        assert_eq!(idle.admitted(100).await, 90 - 30 - 25, "{:?}", idle.rule);
    }
}

#[tokio::test]
async fn a_node_that_restarts_in_an_outage_keeps_its_share_and_its_debt() {
    let mut redis = Redis::start().unwrap();
    let [node, other] = [(); 2].map(|()| Node::join(single(&redis)));
    other.turn().await;
    node.turn().await;
    redis.kill();
    assert_eq!(node.meter("monthly", monthly(100)).admitted(30).await, 30);
    node.store.close().await.unwrap();

    let node = node.reopen(Some(single(&redis)));
    assert_eq!(node.meter("monthly", monthly(100)).admitted(100).await, 20);
    redis.restart().unwrap();
    recovered(&node).await;
    assert_eq!(other.meter("monthly", monthly(100)).used().await, 50);
}

#[tokio::test]
async fn a_hung_redis_holds_nobody_twice_and_charges_nothing_when_it_wakes() {
    let redis = Redis::start().unwrap();
    let node = Node::join(RedisOptions { timeout: Duration::from_secs(1), ..single(&redis) });
    let meter = node.meter("monthly", monthly(1_000_000));
    let leased = warm_up(&[&meter]).await;
    let quiet = meter.of(Subject::org("quiet"));

    redis.freeze().unwrap();
    assert!(
        join_all((0..100).map(|_| quiet.spend(1))).await.iter().all(|decision| decision.admitted)
    );
    eventually("the breaker opens", async || node.store.redis_health().unwrap().error.is_some())
        .await;
    for _ in 0..1000 {
        assert!(meter.spend(1).now_or_never().expect("it does not wait").admitted);
    }

    redis.thaw().unwrap();
    recovered(&node).await;
    assert_eq!((quiet.used().await, meter.used().await), (100, leased + 1000));
}

#[tokio::test]
async fn a_lost_reply_repeats_no_refund_and_no_hand_over() {
    let redis = Redis::start().unwrap();
    let relay = Relay::to(&redis, Duration::ZERO).unwrap();
    let node = Node::join(RedisOptions { leases: false, ..patient(Topology::Single(relay.url())) });
    let (meter, direct) = (
        node.meter("monthly", monthly(1000)),
        Node::join(single(&redis)).meter("monthly", monthly(1000)),
    );
    let decision = meter.spend(100).await;
    relay.lose_replies(true);
    meter.adjust(&decision, -10).await;
    assert_eq!((meter.admitted(7).await, direct.used().await), (7, 90));

    relay.lose_replies(false);
    eventually("Redis is back", async || node.store.nodes().await.is_ok()).await;
    relay.lose_replies(true);
    assert!(node.store.peek(&meter.charge(1)).await.is_err());
    assert_eq!(direct.used().await, 97);
    relay.lose_replies(false);
    recovered(&node).await;
    assert_eq!(direct.used().await, 97);
}

#[tokio::test]
async fn flushed_scripts_and_closed_connections_are_invisible() {
    let redis = Redis::start().unwrap();
    let node = Node::join(unleased(&redis));
    let meter = node.meter("monthly", monthly(1000)).failing(OnFailure::Closed);
    for disturbance in ["SCRIPT FLUSH", "CLIENT KILL TYPE normal"].repeat(3) {
        assert!(
            join_all((0..10).map(|_| meter.spend(1)))
                .await
                .iter()
                .all(|decision| decision.admitted)
        );
        redis.query::<()>(disturbance).unwrap();
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert_eq!((meter.used().await, node.store.redis_health().unwrap().failures), (60, 0));
}

#[tokio::test]
async fn a_redis_that_cannot_write_is_an_outage_with_a_named_cause() {
    let (redis, master) = (Redis::start().unwrap(), Redis::start().unwrap());
    master.freeze().unwrap();
    let node = Node::join(unleased(&redis));
    let demote = format!("REPLICAOF 127.0.0.1 {}", master.address().port());
    for (cause, harm, repair) in [
        ("maxmemory", "CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        ("read", &demote, "REPLICAOF NO ONE"),
    ] {
        let meter = node.meter(cause, monthly(10));
        assert_eq!(meter.admitted(4).await, 4);
        redis.query::<()>(harm).unwrap();
        assert_eq!(meter.admitted(10).await, 6);
        let error = node.store.redis_health().unwrap().error.unwrap();
        assert!(error.contains(cause), "{error}");
        redis.query::<()>(repair).unwrap();
        recovered(&node).await;
        assert_eq!(meter.used().await, 10);
    }
}

#[tokio::test]
async fn a_damaged_key_fails_only_its_own_requests_and_charges_nothing() {
    let redis = Redis::start().unwrap();
    let node = Node::join(unleased(&redis));
    let [first, damaged] =
        ["a", "b"].map(|name| node.meter(name, bucket("10/d")).failing(OnFailure::Closed));
    damaged.spend(1).await;
    redis
        .query::<()>(&format!("SET {} nonsense", redis.query::<String>("RANDOMKEY").unwrap()))
        .unwrap();
    let both = [&first, &damaged];
    let (failed, beside) = tokio::join!(decide(&both), first.spend(1));
    assert_eq!((failed.admitted, beside.admitted, first.used().await), (false, true, 1));
}

#[tokio::test]
async fn an_eviction_policy_is_warned_of() {
    for (settings, is_unsafe) in [
        ("", false),
        ("maxmemory 1gb", false),
        ("maxmemory 1gb\nmaxmemory-policy volatile-lru", true),
    ] {
        let redis = Redis::with(settings).unwrap();
        let warning = Node::join(single(&redis)).store.eviction_warning().await;
        assert_eq!(warning.is_some_and(|warning| warning.contains("volatile-lru")), is_unsafe);
    }
}
