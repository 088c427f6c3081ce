//! Stored data of this format version must stay readable. `tests/stored/N/` has a state file and a
//! Redis snapshot for each version, written once by the test below.

use std::{
    fs,
    path::{Path, PathBuf},
};

use edge_limiter_limits::{Every, Micros, Subject};
use edge_limiter_store::{FORMAT, Record, Records};
use edge_limiter_testbed::redis::Redis;
use tempfile::TempDir;

use crate::{
    records::{contents, put},
    rig::*,
    usage::history,
};

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/stored/{FORMAT}/{name}"))
}

fn copy_of(name: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(stored(name), folder.path().join(name)).unwrap();
    folder
}

fn rates(node: &Node) -> [Meter; 5] {
    let user = Subject::user("https://id.example.com/", Some("acme"), "ada");
    ALGORITHMS.map(|algorithm| {
        node.meter(&format!("{algorithm:?}"), rate(algorithm, "100/d")).of(user.clone())
    })
}

async fn fill(node: &mut Node) {
    let mut meter = node.meter("monthly", quota(1000, Every::Month));
    (meter.blocks, meter.plan) = (false, Some("pro".into()));
    let now = node.clock.now();
    node.clock.set(now - Micros(31 * Micros::DAY.0));
    meter.spend(1200).await;
    node.clock.set(now);
    meter.spend(300).await;
    node.store.grant(&meter.charge(50)).await.unwrap();
    for meter in rates(node) {
        meter.spend(42).await;
    }
    put(node, "key/kept", "é").await;
    node.records.write(vec![Record::removal("key/revoked".into())]).await.unwrap();
    for turn in 0..64 {
        node.store.take_turn(turn).await.unwrap();
    }
    node.store.close().await.unwrap();
}

async fn check(node: &mut Node) {
    node.records.sync().await.unwrap();
    assert_eq!(contents(&node.records), ["key/kept=é"]);
    let rows = history(node, "monthly").await;
    let counts = rows
        .iter()
        .map(|row| (row.usage.period().end, row.usage.used, row.usage.granted, row.usage.overage));
    assert_eq!(
        Vec::from_iter(counts),
        [(at("2027-01-01T00:00:00Z"), 1200, 0, 200), (at("2027-02-01T00:00:00Z"), 300, 50, 0)]
    );
    assert_eq!(
        (&*rows[1].account.label, rows[1].account.plan.as_deref()),
        ("org acme", Some("pro"))
    );
    assert_eq!(node.meter("monthly", quota(1000, Every::Month)).peek().await.remaining(), 750);
}

#[tokio::test]
async fn a_state_file_of_this_version_opens() {
    let mut node = Node::open(None, virtual_clock());
    fill(&mut node).await;
    if !stored("state.redb").exists() {
        let Node { folder, store, records, .. } = node;
        drop((store, records));
        redb::Database::open(folder.path().join("state.redb"))
            .unwrap()
            .compact(redb::CompactionMode::Maximum)
            .unwrap();
        return keep(&folder.path().join("state.redb"), "state.redb");
    }
    check(&mut node).await;
    check(&mut Node::in_folder(copy_of("state.redb"), None, virtual_clock(), 1000)).await;
}

#[tokio::test]
async fn redis_keys_of_this_version_are_read() {
    if !stored("dump.rdb").exists() {
        let redis = Redis::start().unwrap();
        fill(&mut Node::open(Some(single(&redis)), virtual_clock())).await;
        for key in redis.query::<Vec<String>>("KEYS *").unwrap() {
            redis.query::<()>(&format!("PERSIST {key}")).unwrap();
        }
        redis.query::<()>("SAVE").unwrap();
        let (_, folder): (String, String) = redis.query("CONFIG GET dir").unwrap();
        return keep(&Path::new(&folder).join("dump.rdb"), "dump.rdb");
    }
    let folder = copy_of("dump.rdb");
    let redis = Redis::with(&format!("dir {}", folder.path().display())).unwrap();
    let mut node = Node::open(Some(single(&redis)), virtual_clock());
    check(&mut node).await;
    for meter in rates(&node) {
        assert_eq!(meter.used().await, 42, "{:?}", meter.rule);
    }
}

#[test]
fn a_state_file_of_a_later_version_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let database = redb::Database::create(folder.path().join("state.redb")).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction
        .open_table(redb::TableDefinition::<&str, u64>::new("meta"))
        .unwrap()
        .insert("format", FORMAT + 1)
        .unwrap();
    transaction.commit().unwrap();
    drop(database);
    let complaint = Records::open(folder.path()).err().unwrap().to_string();
    assert!(
        complaint.contains(&format!("has format {}", FORMAT + 1)) && complaint.contains("upgrade"),
        "{complaint}"
    );
}

fn keep(file: &Path, name: &str) {
    fs::create_dir_all(stored("")).unwrap();
    fs::copy(file, stored(name)).unwrap();
    panic!("format {FORMAT} had no stored data; commit {}", stored(name).display());
}
