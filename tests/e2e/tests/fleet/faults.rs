//! Redis fails under load. `cargo xtask bench http faults` measures the delays and the units.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use anyhow::Context;
use edge_limiter_e2e::{Gateway, Result};
use edge_limiter_testbed::{
    eventually,
    redis::{Fault, Redis},
};

use crate::rig::{CLIENTS, Fleet, Replies, signed_in};

const LIMITS: &str = "limits:
  user: {per: user, rate: 100000/s}
  org: {per: org, rate: 10000000/min, algorithm: sliding_window}
  monthly: {per: org, quota: 100000000/month}";

fn survives(fault: Fault) -> Result<()> {
    let mut stage = fault.stage()?;
    let fleet = Fleet::start(2, &format!("store: {{{}, timeout: 2s}}\n{LIMITS}", stage.setting()))?;
    fleet.wait_until_whole()?;
    let (clients, replies, is_over) =
        (fleet.clients("ada"), Replies::default(), AtomicBool::new(false));
    let serves_more = || {
        let before = replies.admitted();
        eventually("more requests to be served", || Ok(replies.admitted() > before + 1500))
    };
    thread::scope(|scope| {
        let load = scope.spawn(|| replies.press(&clients, &[0, 1], |_| !is_over.load(Relaxed)));
        let struck = serves_more().and_then(|()| fault.strike(&mut stage, serves_more));
        is_over.store(true, Relaxed);
        load.join().ok().context("the load panicked")?.and(struck)
    })?;
    assert_eq!(replies.refused(), 0);

    for node in fleet.nodes() {
        eventually("the node to have handed its usage over", || {
            Ok(node.json("status")?["redis"]["error"].is_null()
                && node.json("usage --org acme").is_ok())
        })?;
    }
    // A replica may lack the last writes, and a request whose reply was lost counts twice.
    let (served, mut used) = (replies.admitted(), 0);
    let is_lossless = !matches!(fault, Fault::SentinelMasterKilled | Fault::ClusterMasterKilled);
    let expected = if is_lossless { served } else { served / 2 }..=served + CLIENTS;
    eventually("the count to settle", || {
        used = fleet.used("monthly")?;
        Ok(expected.contains(&used))
    })
    .with_context(|| format!("{served} were served and {used} counted"))?;
    let more = Replies::to(&clients, 10)?.admitted();
    assert!(fleet.used("monthly")? >= used + more, "Redis counts again");
    Ok(())
}

#[test]
fn a_sentinels_master_is_killed() -> Result<()> {
    survives(Fault::SentinelMasterKilled)
}

#[test]
fn a_clusters_master_is_killed() -> Result<()> {
    survives(Fault::ClusterMasterKilled)
}

#[test]
fn a_slot_is_moved() -> Result<()> {
    survives(Fault::SlotMoved)
}

#[test]
fn scripts_are_flushed() -> Result<()> {
    survives(Fault::ScriptsFlushed)
}

#[test]
fn redis_is_frozen() -> Result<()> {
    survives(Fault::Frozen)
}

#[test]
fn a_node_starts_while_redis_is_down_and_each_limit_fails_its_own_way() -> Result<()> {
    let mut redis = Redis::start()?;
    redis.kill();
    let gateway = Gateway::start(&format!(
        "
        store: {{redis: '{}', timeout: 30s}}
        routes:
          local: {{match: {{path: /local}}, upstream: api, group: local}}
          open: {{match: {{path: /open}}, upstream: api, group: open}}
          closed: {{match: {{path: /closed}}, upstream: api, group: closed}}
        limits:
          local: {{per: ip, quota: 2/month, groups: local}}
          open: {{per: ip, rate: 2/day, groups: open, on_failure: open}}
          closed: {{per: ip, rate: 2/day, groups: closed, on_failure: closed}}",
        redis.url()
    ))?;
    let statuses = |path| gateway.client().statuses(path, 3);
    assert_eq!(
        [statuses("/local")?, statuses("/open")?, statuses("/closed")?],
        [[200, 200, 429], [200; 3], [503; 3]]
    );
    assert!(gateway.run("status")?.contains("refused"));

    redis.restart()?;
    eventually("Redis to be in use", || Ok(gateway.json("usage --all").is_ok()))?;
    assert_eq!(
        [statuses("/local")?, statuses("/open")?, statuses("/closed")?],
        [[429; 3], [200, 200, 429], [200, 200, 429]]
    );
    Ok(())
}

#[test]
fn an_eviction_policy_is_named_at_the_start() -> Result<()> {
    let redis = Redis::with("maxmemory 100mb\nmaxmemory-policy allkeys-lru")?;
    Gateway::start(&format!("store: {{redis: '{}', timeout: 30s}}", redis.url()))?
        .wait_for_log("allkeys-lru")
}

#[test]
fn a_node_that_stops_returns_its_leases_and_one_that_crashes_creates_no_units() -> Result<()> {
    let fleet = Fleet::start(1, LIMITS)?;
    let mut served = 0;
    for crashes in [false, true] {
        let mut node = fleet.first.second_node(&format!("auth: $JWT\n{LIMITS}"))?;
        let more = Replies::to(&[signed_in(&node, "ada")], 200)?.admitted();
        served += more;
        // A lease holds at most twice what has been asked for.
        let most = if crashes {
            node.kill();
            served + 2 * more
        } else {
            node.stop().map(|_| served)?
        };
        let used = fleet.used("monthly")?;
        assert!((served..=most).contains(&used), "{served} were served and {used} counted");
    }
    Ok(())
}
