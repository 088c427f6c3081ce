//! Quota usage: its history, its export, and its move from the embedded store to Redis.

use edge_limiter_limits::{Every, Micros, Moment, Period, Subject};
use edge_limiter_store::{UsageRow, Whose};
use edge_limiter_testbed::redis::Redis;

use crate::{
    records::{contents, put},
    rig::*,
};

const EVER: Period = Period { start: Moment(0), end: Moment(u64::MAX) };

pub(crate) async fn history(node: &Node, limit: &str) -> Vec<UsageRow> {
    let mut rows = node.store.usage(limit, Whose::All, Some(EVER)).await.unwrap();
    rows.sort_by_key(|row| (row.account.label.clone(), row.usage.start));
    rows
}

fn used(rows: &[UsageRow]) -> Vec<u64> {
    rows.iter().map(|row| row.usage.used).collect()
}

/// Spends 1 in January 2027, 2 in February, and so on.
async fn spend_monthly(node: &Node, months: u64) {
    let mut meter = node.meter("monthly", quota(10, Every::Month));
    (meter.blocks, meter.plan) = (false, Some("pro".into()));
    for month in 0..months {
        node.clock.set(at(&format!("{}-{:02}-17T14:00:00Z", 2027 + month / 12, month % 12 + 1)));
        meter.spend(month + 1).await;
        node.store.save_usage().await.unwrap();
    }
}

#[tokio::test]
async fn thirteen_months_are_kept_and_no_more() {
    in_both_stores(async |node| {
        spend_monthly(&node, 18).await;
        for turn in 0..64 {
            node.store.take_turn(turn).await.unwrap();
        }
        let rows = history(&node, "monthly").await;
        assert_eq!(used(&rows), Vec::from_iter(5..=18));
        assert!(rows.iter().all(|row| row.usage.overage == row.usage.used.saturating_sub(10)));
        assert!(
            rows.iter().all(|row| (&*row.account.label, row.account.plan.as_deref())
                == ("org acme", Some("pro")))
        );

        let december =
            Period { start: at("2027-12-01T00:00:00Z"), end: at("2028-01-01T00:00:00Z") };
        for (org, starts, expected) in [
            ("acme", None, vec![18]),
            ("acme", Some(december), vec![12, 18]),
            ("other", Some(EVER), vec![]),
        ] {
            let mut found = used(
                &node.store.usage("monthly", Whose::One(&Subject::org(org)), starts).await.unwrap(),
            );
            found.sort();
            assert_eq!(found, expected);
        }
    })
    .await;
}

#[tokio::test]
async fn an_orgs_usage_has_its_users_and_no_others() {
    in_both_stores(async |node| {
        for (units, org, user) in [(1, "acme", "ada"), (2, "acme", "bob"), (4, "globex", "ada")] {
            let meter = node.meter("monthly", quota(10, Every::Month));
            meter.of(Subject::user("", Some(org), user)).spend(units).await;
        }
        let rows = node.store.usage("monthly", Whose::Within(&Subject::org("acme")), None).await;
        assert_eq!(used(&rows.unwrap()).iter().sum::<u64>(), 3);
    })
    .await;
}

#[tokio::test]
async fn a_request_settles_in_the_period_that_it_began_in() {
    in_both_stores(async |node| {
        let meter = node.meter("tokens", quota(5000, Every::Day));
        node.clock.set(at("2027-01-17T23:59:59Z"));
        let reserved = meter.spend(1000).await;
        node.advance(Micros::MINUTE);
        meter.spend(7).await;
        node.turn().await;
        meter.adjust(&reserved, -900).await;
        assert_eq!(used(&history(&node, "tokens").await), [100, 7]);
    })
    .await;
}

#[tokio::test]
async fn a_grant_lasts_one_period_and_a_reset_keeps_it() {
    in_both_stores(async |node| {
        let (meter, rate) =
            (node.meter("daily", quota(2, Every::Day)), node.meter("rate", bucket("5/d")));
        node.store.grant(&meter.charge(3)).await.unwrap();
        for _ in 0..2 {
            assert_eq!(admitted(&[&meter, &rate], 9).await, 5);
            node.store.reset(&meter.charge(0)).await.unwrap();
            node.store.reset(&rate.charge(0)).await.unwrap();
        }
        node.advance(Micros::DAY);
        assert_eq!(meter.admitted(9).await, 2);
    })
    .await;
}

#[tokio::test]
async fn an_export_restores_into_either_store_any_number_of_times() {
    let source = Node::open(None, virtual_clock());
    spend_monthly(&source, 3).await;
    let exported = history(&source, "monthly").await;
    let json = serde_json::to_string(&exported).unwrap();
    in_both_stores(async |node| {
        node.clock.set(source.clock.now());
        let meter = node.meter("monthly", quota(10, Every::Month));
        meter.spend(1).await;
        node.store.restore(serde_json::from_str(&json).unwrap()).await.unwrap();
        assert_eq!(history(&node, "monthly").await, exported);
        assert_eq!(meter.admitted(20).await, 7);
        node.store.restore(exported.clone()).await.unwrap();
        assert_eq!(
            (used(&history(&node, "monthly").await), meter.used().await),
            (vec![1, 2, 10], 10)
        );
    })
    .await;
}

#[tokio::test]
async fn joining_a_fleet_brings_records_and_usage_along_once() {
    let (redis, clock) = (Redis::start().unwrap(), virtual_clock());
    for (name, joined) in [("one", 1), ("other", 2)] {
        let mut node = Node::open(None, clock.clone());
        spend_monthly(&node, 3).await;
        node.store.grant(&node.meter("monthly", quota(10, Every::Month)).charge(5)).await.unwrap();
        put(&mut node, name, "kept").await;
        for _ in 0..2 {
            node = node.reopen(Some(single(&redis)));
            node.records.sync().await.unwrap();
            node.turn().await;
        }

        let mut new = Node::open(Some(single(&redis)), clock.clone());
        new.records.sync().await.unwrap();
        assert_eq!(contents(&new.records), ["one=kept", "other=kept"][..joined as usize]);
        assert_eq!(used(&history(&new, "monthly").await), [joined, 2 * joined, 3 * joined]);
        assert_eq!(
            new.meter("monthly", quota(10, Every::Month)).peek().await.limit,
            10 + 5 * joined
        );
    }
}
