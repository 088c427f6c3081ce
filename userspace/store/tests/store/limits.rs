//! What limits must do in either store.

use std::{collections::HashSet, thread, time::SystemTime};

use edge_limiter_limits::{Algorithm, Every, Key, Micros, Moment, Rule, Subject};
use edge_limiter_store::{Clock, Whose};
use edge_limiter_testbed::redis::Redis;

use crate::rig::*;

#[tokio::test]
async fn a_burst_across_a_minute_passes_a_fixed_window_but_not_a_log() {
    in_both_stores(async |node| {
        for (algorithm, expected) in [
            (Algorithm::FixedWindow, 200),
            (Algorithm::SlidingWindow, 102),
            (Algorithm::SlidingLog, 100),
        ] {
            let meter = node.meter(&format!("{algorithm:?}"), rate(algorithm, "100/min"));
            node.clock.set(at("2027-01-17T14:00:59Z"));
            let before = meter.admitted(100).await;
            node.clock.set(at("2027-01-17T14:01:01Z"));
            assert_eq!(before + meter.admitted(100).await, expected, "{algorithm:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_client_that_sends_twice_its_rate_gets_its_rate() {
    in_both_stores(async |node| {
        for algorithm in ALGORITHMS {
            let (meter, mut admitted) =
                (node.meter(&format!("{algorithm:?}"), rate(algorithm, "10/s")), Vec::new());
            for _ in 0..20 * 12 {
                admitted.push(meter.admitted(1).await);
                node.advance(Micros::from_millis(50));
            }
            assert_eq!(
                admitted[40..].iter().sum::<u64>(),
                100,
                "{algorithm:?}, once its burst is spent"
            );
        }
    })
    .await;
}

#[tokio::test]
async fn a_refused_user_does_not_drain_the_org() {
    in_both_stores(async |node| {
        let (month, org) =
            (node.meter("monthly", quota(100, Every::Month)), node.meter("org", bucket("100/min")));
        let user = node.meter("user", bucket("5/min")).of(Subject::user("id", Some("acme"), "ada"));
        assert_eq!(admitted(&[&month, &org, &user], 200).await, 5);
        assert_eq!((month.used().await, org.used().await), (5, 5));
    })
    .await;
}

#[tokio::test]
async fn spent_units_stay_spent_under_new_numbers() {
    in_both_stores(async |node| {
        let rates = ALGORITHMS.map(|algorithm| {
            [rate(algorithm, "100/min"), rate(algorithm, "1000/min"), rate(algorithm, "1000/h")]
        });
        let quotas = [quota(100, Every::Day), quota(1000, Every::Day), quota(1000, Every::Month)];
        for (index, [before, raised, longer]) in rates.into_iter().chain([quotas]).enumerate() {
            let meter = node.meter(&index.to_string(), before);
            assert!(meter.spend(100).await.admitted);
            assert_eq!(meter.under(raised).used().await, 100, "{raised:?}");
            assert_eq!(meter.under(longer).used().await, 100, "{longer:?}");
            assert_eq!(meter.admitted(5).await, before.capacity() - 100, "{before:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_leaky_bucket_spaces_its_queue_evenly() {
    in_both_stores(async |node| {
        let (meter, mut turns) =
            (node.meter("queue", rate(Algorithm::LeakyBucket, "4/s")), Vec::new());
        for _ in 0..7 {
            let decision = meter.spend(1).await;
            turns.extend(
                decision
                    .admitted
                    .then(|| (decision.outcomes[0].unwrap().ready_at - node.clock.now()).0 / 1000),
            );
        }
        assert_eq!(turns, [0, 250, 500, 750, 1000]);
    })
    .await;
}

#[tokio::test]
async fn hostile_names_neither_collide_nor_choose_a_hash_slot() {
    let redis = Redis::start().unwrap();
    for node in
        [Node::open(None, virtual_clock()), Node::open(Some(single(&redis)), virtual_clock())]
    {
        let (meter, long) = (node.meter("monthly", quota(1, Every::Month)), "x".repeat(100_000));
        let names = [
            "a",
            "a:b",
            "{a}",
            "{a}b",
            "}{",
            "*",
            "",
            "a\r\nDEL a",
            "\0",
            "é\"'",
            "latest",
            &long,
            &long[1..],
        ];
        for name in names {
            assert_eq!(meter.of(Subject::org(name)).admitted(2).await, 1, "{name:?}");
        }
        let rows = node.store.usage("monthly", Whose::All, None).await.unwrap();
        assert_eq!(rows.len(), names.len());
        for name in names {
            assert!(
                rows.iter().any(|row| row.account.label == Subject::org(name).label),
                "{name:?}"
            );
        }
    }
    let keys: Vec<String> = redis.query("KEYS *").unwrap();
    let tags: HashSet<_> = keys.iter().map(|key| key.split(['{', '}']).nth(1).unwrap()).collect();
    assert_eq!(tags.len(), 13);
    assert!(keys.iter().all(|key| key.len() == keys[0].len() && key.is_ascii()));
}

#[tokio::test]
async fn every_key_expires_when_its_count_stops_mattering() {
    let redis = Redis::start().unwrap();
    let node = Node::join(single(&redis));
    let thirteen_months = Micros(13 * 31 * Micros::DAY.0);
    let rates = ALGORITHMS.map(|algorithm| (rate(algorithm, "10/3650d"), Micros::ZERO));
    for (rule, after_reset) in rates
        .into_iter()
        .chain([(monthly(10), thirteen_months), (Rule::Concurrency(1), Micros::from_seconds(9))])
    {
        redis.query::<()>("FLUSHALL").unwrap();
        let decision = node.meter("limit", rule).spend(3).await;
        let key: String = redis.query("RANDOMKEY").unwrap();
        let expires = Moment(redis.query::<u64>(&format!("PEXPIRETIME {key}")).unwrap() * 1000);
        let needed_until = decision.outcomes[0].unwrap().reset_at + after_reset;
        assert!(
            (needed_until..needed_until + Micros::SECOND).contains(&expires),
            "{rule:?} expires at {expires}"
        );
    }
}

#[tokio::test]
async fn a_node_with_a_wrong_clock_mints_nothing() {
    let redis = Redis::start().unwrap();
    let (now, year) = (Moment::from(SystemTime::now()), Micros(365 * Micros::DAY.0));
    for (index, rule) in ALGORITHMS
        .map(|algorithm| rate(algorithm, "9/3650d"))
        .into_iter()
        .chain([monthly(9)])
        .enumerate()
    {
        let node = Node::join(single(&redis));
        let (meter, mut admitted) = (node.meter(&index.to_string(), rule), 0);
        for wrong in [now + year, now - year, now + Micros(3 * year.0), now - Micros::MINUTE] {
            node.clock.set(wrong);
            admitted += meter.admitted(4).await;
        }
        assert_eq!(admitted, rule.capacity(), "{rule:?}");
        assert_eq!(node.store.redis_health().unwrap().failures, 0);
    }
}

#[tokio::test]
async fn a_slot_is_held_until_it_is_dropped() {
    in_both_stores(async |node| {
        let meter = node.meter("exports", Rule::Concurrency(2));
        let (first, _second) = (meter.spend(10).await, meter.spend(10).await);
        for _ in 0..30 {
            node.advance(Micros::from_seconds(2));
            node.turn().await;
            assert_eq!(meter.admitted(1).await, 0);
        }
        drop(first);
        assert!(meter.spend(1).await.admitted);
    })
    .await;
}

#[tokio::test]
async fn the_slots_of_a_crashed_node_come_back() {
    let (redis, clock) = (Redis::start().unwrap(), virtual_clock());
    let [crashed, alive] = [(); 2].map(|()| Node::open(Some(single(&redis)), clock.clone()));
    std::mem::forget(crashed.meter("exports", Rule::Concurrency(1)).spend(1).await);
    let meter = alive.meter("exports", Rule::Concurrency(1));
    alive.advance(Micros::from_seconds(9));
    assert_eq!(meter.admitted(1).await, 0);
    alive.advance(Micros::SECOND);
    assert_eq!(meter.admitted(1).await, 1);
}

#[tokio::test]
async fn a_client_that_hangs_up_while_redis_decides_leaks_no_slot() {
    let redis = Redis::start().unwrap();
    let meter =
        Node::open(Some(single(&redis)), virtual_clock()).meter("exports", Rule::Concurrency(1));
    for polls in 1..20 {
        let mut deciding = Box::pin(meter.spend(1));
        for _ in 0..polls {
            if futures_util::poll!(&mut deciding).is_ready() {
                break;
            }
            tokio::task::yield_now().await;
        }
        drop(deciding);
        assert_eq!(meter.used().await, 0, "after {polls} polls");
    }
}

#[tokio::test]
async fn a_full_table_forgets_no_debt_and_keeps_room_for_verified_callers() {
    for rule in [bucket("2/h"), rate(Algorithm::SlidingLog, "2/h"), quota(2, Every::Day)] {
        let node = Node::in_folder(tempfile::tempdir().unwrap(), None, virtual_clock(), 6400);
        let meter = node.meter("login", rule);
        let minted =
            |index: u32| meter.of(Subject::new(&Key::Body("email".into()), &index.to_string()));
        assert_eq!(minted(0).admitted(3).await, 2);
        let mut admitted = 0;
        for index in 1..20_000 {
            admitted += minted(index).admitted(1).await;
        }
        // Half of the table, and two from each of the 64 counts that the rest share.
        assert_eq!((admitted, node.store.tracked_keys()), (3199 + 2 * 64, 3200 + 64), "{rule:?}");
        assert_eq!(minted(0).admitted(1).await, 0);
        for org in 0..1000 {
            assert_eq!(meter.of(Subject::org(&org.to_string())).admitted(3).await, 2);
        }
    }
}

#[tokio::test]
async fn the_count_that_minted_keys_share_is_corrected() {
    let node = Node::in_folder(tempfile::tempdir().unwrap(), None, virtual_clock(), 128);
    let meter = node.meter("tokens", quota(1000, Every::Day));
    for minted in (0..1000).map(|index| meter.of(Subject::new(&Key::Ip, &index.to_string()))) {
        minted.adjust(&minted.spend(10).await, -7).await;
    }
    let rows = node.store.usage("tokens", Whose::All, None).await.unwrap();
    assert_eq!((rows.len(), rows.iter().map(|row| row.usage.used).sum::<u64>()), (128, 3000));
}

#[tokio::test]
async fn minted_keys_cannot_fill_redis_and_gain_nothing_at_a_full_node() {
    let redis = Redis::start().unwrap();
    let [roomy, full] = [1_000_000, 128].map(|max_keys| {
        Node::in_folder(
            tempfile::tempdir().unwrap(),
            Some(single(&redis)),
            virtual_clock(),
            max_keys,
        )
    });
    let minted = |node: &Node, index: u32| {
        node.meter("daily", quota(2, Every::Day)).of(Subject::new(&Key::Ip, &index.to_string()))
    };
    for index in 0..1000 {
        assert_eq!(minted(&roomy, index).admitted(2).await, 2);
        assert_eq!(minted(&full, index).admitted(1).await, 0);
    }
    let mut admitted = 0;
    for index in 1000..3000 {
        admitted += minted(&full, index).admitted(1).await;
    }
    // Two through each of the 64 shared counts.
    let rows = full.store.usage("daily", Whose::All, None).await.unwrap();
    assert_eq!((admitted, rows.len()), (128, 1000 + 128 + 64));
}

#[tokio::test]
async fn idle_keys_are_freed_and_others_are_not() {
    in_both_stores(async |node| {
        for (index, rule) in ALGORITHMS
            .map(|algorithm| rate(algorithm, "1/h"))
            .into_iter()
            .chain([quota(1, Every::Day)])
            .enumerate()
        {
            for org in 0..100 {
                node.meter(&index.to_string(), rule)
                    .of(Subject::org(&org.to_string()))
                    .spend(1)
                    .await;
            }
        }
        for (wait, tracked) in
            [(Micros::MINUTE, 600), (Micros::from_seconds(7200), 100), (Micros::DAY, 0)]
        {
            node.advance(wait);
            for turn in 100..116 {
                node.store.take_turn(turn).await.unwrap();
            }
            assert_eq!(node.store.tracked_keys(), tracked);
        }
    })
    .await;
}

#[test]
fn threads_together_admit_exactly_the_allowance() {
    let redis = Redis::start().unwrap();
    for options in [None, Some(single(&redis))] {
        let node = Node::open(options, Clock::system());
        let (month, org, user) = (
            node.meter("monthly", monthly(5000)),
            node.meter("org", bucket("3000/3650d")),
            node.meter("user", bucket("1000/3650d")),
        );
        let work = |name: &str| {
            let (store, user) =
                (node.store.for_another_thread(), user.of(Subject::user("id", Some("acme"), name)));
            let charges = [month.charge(1), org.charge(1), user.charge(1)];
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
                async {
                    let mut admitted = 0;
                    for _ in 0..1500 {
                        admitted += u64::from(store.decide(&charges, store.now()).await.admitted);
                    }
                    // Its runtime keeps some of the node's leases.
                    store.peek(&charges[0]).await.unwrap();
                    admitted
                },
            )
        };
        let admitted = thread::scope(|scope| {
            ["a", "b", "c", "d"]
                .map(|name| scope.spawn(move || work(name)))
                .map(|thread| thread.join().unwrap())
        });
        assert!(
            admitted.iter().sum::<u64>() == 3000
                && admitted.iter().all(|admitted| *admitted <= 1000),
            "{admitted:?}"
        );
    }
}

#[tokio::test]
async fn what_a_runtime_is_given_can_move_between_threads() {
    let mut node = Node::open(None, virtual_clock());
    let meter = node.meter("monthly", quota(1, Every::Month));
    let chores = tokio::spawn(node.store.clone().maintain());
    let work = tokio::spawn(async move {
        let decision = meter.spend(1).await;
        meter.adjust(&decision, -1).await;
        node.store.grant(&meter.charge(1)).await.unwrap();
        node.store.reset(&meter.charge(1)).await.unwrap();
        node.store
            .restore(node.store.usage("monthly", Whose::All, None).await.unwrap())
            .await
            .unwrap();
        node.records.sync().await.unwrap();
        node.store.close().await.unwrap();
        (
            node.store.eviction_warning().await,
            node.store.nodes().await.unwrap(),
            meter.peek().await.limit,
        )
    });
    assert_eq!(work.await.unwrap(), (None, Vec::new(), 2));
    chores.abort();
}
