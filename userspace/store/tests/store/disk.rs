//! The state file: crashes, a second opener, damage and a full disk.

use std::{fs, path::Path, process::Command};

use edge_limiter_limits::{Every, Micros, Subject};
use edge_limiter_store::{Error, Record, Records};

use crate::{
    records::{contents, put},
    rig::*,
    usage::history,
};

fn complaint(folder: &Path) -> String {
    Records::open(folder).err().unwrap().to_string()
}

#[tokio::test]
async fn a_crash_keeps_every_count_that_a_turn_has_saved() {
    let node = Node::open(None, virtual_clock());
    let meter = node.meter("daily", quota(1_000_000, Every::Day));
    let (mut random, mut expected) =
        (fastrand::Rng::with_seed(7), std::collections::BTreeMap::new());
    // Enough saves, over three days, for every part's log to be folded several times.
    for turn in 0..120 {
        node.advance(Micros::from_seconds(1440));
        for _ in 0..100 {
            let (org, cost) = (Subject::org(&random.u32(..500).to_string()), random.u64(1..10));
            *expected
                .entry((org.label.clone(), node.clock.now().0 / Micros::DAY.0))
                .or_insert(0) += cost;
            meter.of(org).spend(cost).await;
        }
        node.store.take_turn(turn).await.unwrap();
    }
    let copy = tempfile::tempdir().unwrap();
    fs::copy(node.folder.path().join("state.redb"), copy.path().join("state.redb")).unwrap();

    let after = Node::in_folder(copy, None, node.clock.clone(), 100_000);
    let saved = history(&after, "daily").await.into_iter();
    let saved = saved.map(|row| {
        ((row.account.label, row.usage.period().start.0 / Micros::DAY.0), row.usage.used)
    });
    assert_eq!(Vec::from_iter(saved), Vec::from_iter(expected));
    for org in (0..500).map(|org| Subject::org(&org.to_string())) {
        assert_eq!(
            after.meter("daily", meter.rule).of(org.clone()).peek().await,
            meter.of(org).peek().await
        );
    }
}

#[tokio::test]
async fn a_second_opener_is_told_that_the_state_is_in_use() {
    let mut node = Node::open(None, virtual_clock());
    assert!(complaint(node.folder.path()).contains("state.redb is in use by another edge-limiter"));
    put(&mut node, "still", "works").await;
    assert_eq!(contents(&node.reopen(None).records), ["still=works"]);
}

#[test]
fn a_file_of_another_kind_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (path, text) = (folder.path().join("state.redb"), "not a database\n".repeat(100));
    fs::write(&path, &text).unwrap();
    assert!(
        complaint(folder.path()).contains("state.redb is damaged"),
        "{}",
        complaint(folder.path())
    );
    assert_eq!(fs::read_to_string(&path).unwrap(), text);
}

/// A small file system of its own. Mounting it needs root, as `cargo xtask test` arranges.
struct SmallDisk(tempfile::TempDir);

impl SmallDisk {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mounted = Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=8m", "tmpfs"])
            .arg(folder.path())
            .status();
        assert!(mounted.unwrap().success(), "mounting a tmpfs needs root; run `cargo xtask test`");
        Self(folder)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.0.path()).status();
    }
}

#[tokio::test]
async fn a_full_disk_is_a_clear_error_and_loses_nothing() {
    let disk = SmallDisk::new();
    let mut node = Node::in_folder(
        tempfile::tempdir_in(disk.0.path()).unwrap(),
        None,
        virtual_clock(),
        100_000,
    );
    let meter = node.meter("monthly", quota(10, Every::Month));
    put(&mut node, "before", "kept").await;
    let filler = disk.0.path().join("filler");
    fs::write(&filler, vec![0; 9 << 20]).unwrap_err();

    let large = vec![Record::new("large".into(), &"x".repeat(1 << 20), None).unwrap()];
    let error = node.records.write(large).await.unwrap_err();
    assert!(error.to_string().contains("check the disk's free space"), "{error}");
    assert!(complaint(node.folder.path()).contains("in use"));
    for org in 0..10_000 {
        assert!(meter.of(Subject::org(&org.to_string())).spend(3).await.admitted);
    }
    assert!(matches!(node.store.take_turn(100).await, Err(Error::Disk { .. })));
    assert!(node.store.grant(&meter.charge(5)).await.is_err());
    assert_eq!(meter.admitted(20).await, 10, "limits hold, and the grant was not made");

    fs::remove_file(filler).unwrap();
    node.store.take_turn(101).await.unwrap();
    put(&mut node, "after", "kept").await;
    drop(meter);
    let node = node.reopen(None);
    assert_eq!(contents(&node.records), ["after=kept", "before=kept"]);
    assert_eq!(
        history(&node, "monthly").await.iter().map(|row| row.usage.used).sum::<u64>(),
        30_010
    );
}
