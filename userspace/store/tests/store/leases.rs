//! Leases and merged calls, on the real clock. The simulation in the crate covers their timing.

use edge_limiter_limits::{Algorithm, Rule, Subject};
use edge_limiter_store::RedisOptions;
use edge_limiter_testbed::redis::Redis;
use futures_util::future::join_all;

use crate::{rig::*, usage::history};

fn fleet<const N: usize>(redis: &Redis) -> [Node; N] {
    [(); N].map(|()| Node::join(single(redis)))
}

/// Sends requests until one is decided without a wait, which only a lease can do.
pub(crate) async fn warm_up(meters: &[&Meter]) -> u64 {
    for sent in 1..100_000 {
        let mut deciding = std::pin::pin!(decide(meters));
        if futures_util::poll!(&mut deciding).is_ready() {
            return sent;
        }
        assert!(deciding.await.admitted);
    }
    panic!("no lease was taken");
}

#[tokio::test]
async fn five_nodes_admit_exactly_the_allowance() {
    let redis = Redis::start().unwrap();
    let nodes = fleet::<5>(&redis);
    let rates = ALGORITHMS.map(|algorithm| rate(algorithm, "2000/3650d"));
    for (index, rule) in rates.into_iter().chain([monthly(2000), monthly(10)]).enumerate() {
        let meters = nodes.each_ref().map(|node| node.meter(&index.to_string(), rule));
        let clients = meters.iter().flat_map(|meter| [meter; 4]).map(|meter| meter.admitted(150));
        assert_eq!(join_all(clients).await.iter().sum::<u64>(), rule.capacity(), "{rule:?}");
    }
}

#[tokio::test]
async fn a_limit_of_three_a_second_is_exact_on_five_nodes() {
    let (redis, clock) = (Redis::start().unwrap(), virtual_clock());
    let nodes = [(); 5].map(|()| Node::open(Some(single(&redis)), clock.clone()));
    let meters = nodes.each_ref().map(|node| node.meter("rate", bucket("3/s")));
    for _ in 0..5 {
        assert_eq!(
            join_all(meters.iter().map(|meter| meter.admitted(4))).await.iter().sum::<u64>(),
            3
        );
        nodes[0].advance(edge_limiter_limits::Micros::SECOND);
    }
}

#[tokio::test]
async fn concurrent_decisions_share_a_script_call() {
    let redis = Redis::start().unwrap();
    let meter = Node::join(single(&redis)).meter("rate", bucket("1/h"));
    meter.spend(1).await;
    let before = redis.script_calls().unwrap();
    let meters: Vec<_> =
        (0..200).map(|org| meter.of(Subject::org(&(org / 2).to_string()))).collect();
    let requests =
        meters.into_iter().map(|meter| tokio::spawn(async move { meter.admitted(1).await }));
    assert_eq!(join_all(requests).await.into_iter().flatten().sum::<u64>(), 100);
    assert!(redis.script_calls().unwrap() - before <= 4);
}

#[tokio::test]
async fn one_node_counts_down_one_by_one_and_reports_are_exact() {
    let redis = Redis::start().unwrap();
    let [node, other] = fleet(&redis);
    let meter = node.meter("monthly", monthly(1_000_000));
    let mut sent = warm_up(&[&meter]).await;
    for _ in 0..3000 {
        sent += 1;
        assert_eq!(meter.spend(1).await.outcomes[0].unwrap().used, sent);
    }
    assert_eq!(history(&other, "monthly").await[0].usage.used, sent);
    sent += warm_up(&[&meter]).await;
    assert_eq!(other.meter("monthly", meter.rule).used().await, sent);
}

#[tokio::test]
async fn a_refused_user_spends_nothing_of_the_orgs_lease() {
    let redis = Redis::start().unwrap();
    let [node] = fleet(&redis);
    let (org, user) =
        (node.meter("monthly", monthly(1_000_000)), node.meter("user", bucket("2/d")));
    let sent = warm_up(&[&org]).await;
    for name in 0..200 {
        assert_eq!(
            admitted(&[&org, &user.of(Subject::user("id", Some("acme"), &name.to_string()))], 5)
                .await,
            2
        );
    }
    assert_eq!(org.used().await, sent + 400);
}

#[tokio::test]
async fn corrections_to_leased_units_are_exact() {
    let redis = Redis::start().unwrap();
    let [node] = fleet(&redis);
    let windows = [Algorithm::FixedWindow, Algorithm::SlidingWindow]
        .map(|algorithm| rate(algorithm, "10000000/3650d"));
    for (index, rule) in windows.into_iter().chain([monthly(10_000_000)]).enumerate() {
        let meter = node.meter(&index.to_string(), rule);
        let (mut expected, mut unsettled) =
            (warm_up(&[&meter]).await, std::collections::VecDeque::new());
        for request in 0..1000 {
            unsettled.push_back(meter.spend(100).await);
            expected += 100;
            if request >= 30 {
                let change = [-100, -60, 250][request % 3];
                meter.adjust(&unsettled.pop_front().unwrap(), change).await;
                expected = expected.strict_add_signed(change);
            }
        }
        assert_eq!(meter.used().await, expected, "{rule:?}");
    }
}

#[tokio::test]
async fn a_request_waits_for_another_nodes_lease_instead_of_being_refused() {
    let redis = Redis::start().unwrap();
    let [idle, other] = fleet(&redis);
    let left = 100_000 - warm_up(&[&idle.meter("monthly", monthly(100_000))]).await;
    let meter = other.meter("monthly", monthly(100_000));
    assert!(meter.spend(left).await.admitted);
    assert_eq!(meter.admitted(1).await, 0);
}

#[tokio::test]
async fn closing_gives_leases_back_and_doing_it_twice_changes_nothing() {
    let redis = Redis::start().unwrap();
    let [node, other] = fleet(&redis);
    let sent = warm_up(&[&node.meter("monthly", monthly(100_000))]).await;
    node.store.close().await.unwrap();
    node.store.close().await.unwrap();
    let outcome = other.meter("monthly", monthly(100_000)).spend(1).await.outcomes[0].unwrap();
    assert_eq!(outcome.used, sent + 1);
}

#[tokio::test]
async fn the_lease_of_a_crashed_node_counts_as_spent_in_reports() {
    let redis = Redis::start().unwrap();
    let [crashing, other] = fleet(&redis);
    let meter = crashing.meter("monthly", monthly(100_000));
    // Its runtime ends, and with it the task that would report on the lease.
    let crash = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(warm_up(&[&meter]))
    };
    let sent = std::thread::scope(|scope| scope.spawn(crash).join().unwrap());
    let used = history(&other, "monthly").await[0].usage.used;
    assert!((sent..=3 * sent).contains(&used), "{sent} were sent and {used} counted");
}

#[tokio::test]
async fn new_numbers_apply_at_once_despite_a_lease() {
    let redis = Redis::start().unwrap();
    let [node] = fleet(&redis);
    let meter = node.meter("rate", bucket("100000/3650d"));
    warm_up(&[&meter]).await;
    assert_eq!(meter.under(bucket("5/3650d")).admitted(10).await, 0);
}

#[tokio::test]
async fn a_remembered_refusal_never_understates_the_wait() {
    let redis = Redis::start().unwrap();
    let [node] = fleet(&redis);
    let (short, long) = (node.meter("a", bucket("1/min")), node.meter("b", bucket("1/d")));
    assert_eq!((admitted(&[&short, &long], 1).await, short.admitted(2).await), (1, 0));
    for _ in 0..3 {
        let decision = decide(&[&short, &long]).await;
        let wait = decision.outcomes[1].unwrap().ready_at - decision.receipt.at;
        assert!(!decision.admitted && wait.seconds_rounded_up() > 86_000);
    }
}

#[tokio::test]
async fn a_refund_a_grant_or_a_free_slot_ends_a_remembered_refusal() {
    let redis = Redis::start().unwrap();
    let [node] = fleet(&redis);
    let (meter, slots) =
        (node.meter("monthly", monthly(1)), node.meter("slots", Rule::Concurrency(1)));
    let first = meter.spend(1).await;
    assert_eq!(meter.admitted(2).await, 0);
    meter.adjust(&first, -1).await;
    assert_eq!(meter.admitted(3).await, 1);
    node.store.grant(&meter.charge(2)).await.unwrap();
    assert_eq!(meter.admitted(3).await, 2);

    let held = slots.spend(1).await;
    assert_eq!(slots.admitted(2).await, 0);
    drop(held);
    assert_eq!(slots.admitted(1).await, 1);
}

#[tokio::test]
async fn without_leases_every_decision_is_made_in_redis() {
    let redis = Redis::start().unwrap();
    let meter =
        Node::join(RedisOptions { leases: false, ..single(&redis) }).meter("monthly", monthly(300));
    assert_eq!((meter.admitted(400).await, redis.script_calls().unwrap()), (300, 400));
}
