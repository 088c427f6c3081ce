//! Records: durable on each node, and the same on all of them.

use edge_limiter_limits::Micros;
use edge_limiter_store::{Reach, Record, Records};
use edge_limiter_testbed::redis::Redis;

use crate::rig::*;

pub(crate) async fn put(node: &mut Node, key: &str, value: &str) -> Reach {
    node.records.write(vec![Record::new(key.into(), &value, None).unwrap()]).await.unwrap()
}

/// `key=value` for each record.
pub(crate) fn contents(records: &Records) -> Vec<String> {
    let value = |record: &Record| {
        serde_json::from_str::<String>(record.value.as_ref().unwrap().get()).unwrap()
    };
    records.under("").map(|record| format!("{}={}", record.key, value(record))).collect()
}

pub(crate) async fn sync(nodes: &mut [&mut Node]) {
    for _ in 0..2 {
        for node in &mut *nodes {
            eventually("it syncs", async || node.records.sync().await.is_ok()).await;
        }
    }
}

#[tokio::test]
async fn a_write_is_on_disk_when_it_returns() {
    let mut node = Node::open(None, virtual_clock());
    for (key, value) in
        [("key/a", "1"), ("key/b", "two\n\"é\""), ("keys", "3"), ("key/a", "4"), ("key/c", "5")]
    {
        assert_eq!(put(&mut node, key, value).await, Reach::Everyone);
    }
    node.records.write(vec![Record::removal("key/c".into())]).await.unwrap();

    // A copy is what a crash would leave, since nothing has been closed.
    let copy = tempfile::tempdir().unwrap();
    std::fs::copy(node.folder.path().join("state.redb"), copy.path().join("state.redb")).unwrap();
    let records = Records::open(copy.path()).unwrap();
    assert_eq!(contents(&records), ["key/a=4", "key/b=two\n\"é\"", "keys=3"]);
    assert_eq!(records.under("key/").count(), 2);
}

#[tokio::test]
async fn a_record_is_forgotten_when_its_time_comes() {
    in_both_stores(async |mut node| {
        let ban = Record::new("ban".into(), &"x", Some(node.clock.now() + Micros::MINUTE)).unwrap();
        node.records.write(vec![ban]).await.unwrap();
        node.records.take_changes();
        for (seconds, changes, kept) in [(59, 0, 1), (2, 1, 0)] {
            node.advance(Micros::from_seconds(seconds));
            node.records.sync().await.unwrap();
            assert_eq!(
                (node.records.take_changes().len(), contents(&node.records).len()),
                (changes, kept)
            );
        }
        assert!(contents(&node.reopen(None).records).is_empty());
    })
    .await;
}

#[tokio::test]
async fn one_sync_brings_every_change_even_to_a_node_that_was_away() {
    let redis = Redis::start().unwrap();
    let [mut here, mut there] = [(); 2].map(|()| Node::join(single(&redis)));
    put(&mut here, "revoked", "soon").await;
    there.records.sync().await.unwrap();
    assert_eq!(there.records.take_changes(), ["revoked".to_owned()].into());

    let mut there = there.reopen(Some(single(&redis)));
    let many = (0..1300).map(|index| Record::new(format!("ban/{index}"), &"x", None).unwrap());
    here.records.write(many.chain([Record::removal("revoked".into())]).collect()).await.unwrap();
    there.records.sync().await.unwrap();
    here.records.sync().await.unwrap();
    assert_eq!(
        (contents(&there.records).len(), there.records.get("revoked").is_some()),
        (1300, false)
    );
    assert_eq!(contents(&here.records), contents(&there.records));
}

#[tokio::test]
async fn the_later_change_wins_whatever_the_nodes_clocks_show() {
    let redis = Redis::start().unwrap();
    let [mut fast, mut slow] = [(); 2].map(|()| Node::join(single(&redis)));
    fast.advance(Micros::DAY);
    put(&mut fast, "plan", "first").await;
    slow.clock.set(slow.clock.now() - Micros::DAY);
    put(&mut slow, "plan", "second").await;
    sync(&mut [&mut fast, &mut slow]).await;
    assert_eq!([contents(&fast.records), contents(&slow.records)].concat(), ["plan=second"; 2]);
}

#[tokio::test]
async fn what_redis_missed_or_lost_comes_back_from_the_nodes() {
    let mut redis = Redis::start().unwrap();
    let [mut one, mut other] = [(); 2].map(|()| Node::join(single(&redis)));
    put(&mut one, "saved", "1").await;
    redis.query::<()>("SAVE").unwrap();
    put(&mut one, "lost", "2").await;
    sync(&mut [&mut one, &mut other]).await;

    // It comes back from the older snapshot, and neither node sees a call fail.
    redis.restart().unwrap();
    tokio::task::yield_now().await;
    put(&mut other, "after", "3").await;
    sync(&mut [&mut one, &mut other]).await;
    assert_eq!(contents(&one.records), ["after=3", "lost=2", "saved=1"]);

    redis.kill();
    assert_eq!(put(&mut one, "missed", "4").await, Reach::ThisNode);
    redis.restart().unwrap();
    sync(&mut [&mut one, &mut other]).await;
    redis.query::<()>("FLUSHALL").unwrap();
    let mut new = Node::join(single(&redis));
    sync(&mut [&mut other, &mut new]).await;
    assert_eq!(contents(&new.records), ["after=3", "lost=2", "missed=4", "saved=1"]);
}

#[tokio::test]
async fn nodes_are_listed_until_they_leave() {
    let redis = Redis::start().unwrap();
    let [one, other] = ["one", "other"].map(|name| {
        Node::join(edge_limiter_store::RedisOptions { node_name: name.into(), ..single(&redis) })
    });
    let listed = async || {
        Vec::from_iter(
            one.store.nodes().await.unwrap().into_iter().map(|node| (node.name, node.is_this_one)),
        )
    };
    other.store.nodes().await.unwrap();
    assert_eq!(listed().await, [("one".into(), true), ("other".into(), false)]);
    other.store.close().await.unwrap();
    assert_eq!(listed().await, [("one".into(), true)]);
}
