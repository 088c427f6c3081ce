//! Idempotency keys: compare-and-swap, with an expiry and a budget.

use edge_limiter_limits::{Digest, Micros};
use edge_limiter_store::{Swap, Swapped, Topology};
use edge_limiter_testbed::redis::Cluster;

use crate::rig::*;

/// With a budget that two keys use up.
async fn swap(node: &Node, owner: u64, key: u64, expected: &str, new: &str) -> Swapped {
    let [expected, new] = [expected, new].map(|text| (!text.is_empty()).then(|| text.into()));
    let (owner, key) = (Digest([owner, 0]), Digest([owner, key]));
    let swap = Swap { owner, key, expected, new, keep_for: Micros::HOUR, budget: 400 };
    node.store.swap(&swap).await.unwrap()
}

async fn check_swaps(node: &Node, owner: u64) {
    assert_eq!(swap(node, owner, 1, "", "running").await, Swapped::Done);
    assert_eq!(swap(node, owner, 1, "", "again").await, Swapped::Found("running".into()));
    assert_eq!(swap(node, owner, 1, "other", "").await, Swapped::Found("running".into()));
    assert_eq!(swap(node, owner, 2, "", "running").await, Swapped::Done);
    assert!(matches!(swap(node, owner, 3, "", "running").await, Swapped::Full(_)));
    // A key that was taken can always be concluded, and one that is freed makes room.
    assert_eq!(swap(node, owner, 1, "running", "done").await, Swapped::Done);
    assert_eq!(swap(node, owner, 2, "running", "").await, Swapped::Done);
    assert_eq!(swap(node, owner, 2, "", "running").await, Swapped::Done);
}

#[tokio::test]
async fn only_what_is_expected_is_replaced() {
    in_both_stores(async |node| check_swaps(&node, 1).await).await;
    let cluster = Cluster::start().unwrap();
    let node = Node::join(patient(Topology::Cluster(cluster.urls())));
    for owner in 1..20 {
        check_swaps(&node, owner).await;
    }
}

#[tokio::test]
async fn the_sweep_removes_expired_keys_and_no_others() {
    let node = Node::open(None, virtual_clock());
    let start = node.clock.now();
    swap(&node, 1, 1, "", "old").await;
    swap(&node, 1, 2, "", "running").await;
    node.clock.set(start + Micros::MINUTE);
    swap(&node, 1, 2, "running", "renewed").await;
    node.clock.set(start + Micros::HOUR + Micros::SECOND);
    node.store.take_turn(0).await.unwrap();

    // Back at the start, whatever is still on disk would count again.
    node.clock.set(start);
    assert_eq!(swap(&node, 1, 1, "", "new").await, Swapped::Done);
    assert_eq!(swap(&node, 1, 2, "", "new").await, Swapped::Found("renewed".into()));
}
