//! What one node is told, every node does.

use std::{fs, io::ErrorKind, net::SocketAddr, os::unix::fs::PermissionsExt, time::Duration};

use anyhow::Context;
use edge_limiter_e2e::{Gateway, Result, Store, complete};
use edge_limiter_testbed::{
    eventually,
    http::Client,
    instance::Instance,
    net::{Network, SERVER, source},
    redis::Redis,
};

use crate::rig::Fleet;

const KEYED: &str =
    "auth: {api_keys: {header: x-api-key}}\nlimits: {monthly: {per: org, quota: 1000000/month}}";

fn new_key(node: &Instance) -> Result<String> {
    Ok(node.json("keys create --org acme")?["key"].as_str().context("no key")?.to_owned())
}

/// The status of a request with this key, and the limit that it is shown.
fn answer(node: &Instance, key: &str) -> Result<(u16, Option<u64>)> {
    let reply = node.client().header("x-api-key", key).get("/")?;
    Ok((reply.status, reply.number("ratelimit-limit").ok()))
}

#[test]
fn keys_overrides_and_revocations_reach_every_node_also_one_that_was_away() -> Result<()> {
    let first = Gateway::on(Store::Redis, KEYED)?;
    let (second, mut away) = (first.second_node(KEYED)?, first.second_node(KEYED)?);
    let revoked = new_key(&first)?;
    eventually("the key to work", || Ok(answer(&away, &revoked)?.0 == 200))?;
    away.kill();

    let kept = new_key(&second)?;
    first.run(&format!("keys revoke {revoked}"))?;
    first.run("set monthly --quota 2000000/month --org acme")?;
    eventually("the changes to arrive", || Ok(answer(&second, &kept)? == (200, Some(2_000_000))))?;
    assert_eq!(answer(&second, &revoked)?.0, 401);

    away.restart()?;
    assert_eq!(answer(&away, &revoked)?.0, 401, "it catches up before it serves");
    assert_eq!(answer(&away, &kept)?, (200, Some(2_000_000)));
    Ok(())
}

#[test]
fn status_lists_the_nodes_until_they_stop() -> Result<()> {
    let mut fleet = Fleet::start(3, "")?;
    fleet.wait_until_whole()?;
    assert!(fleet.first.run("status")?.contains("this node"));
    fleet.first.stop()?;
    let status = fleet.nodes().nth(1).context("no node")?.json("status")?;
    assert_eq!(status["nodes"].as_array().map(Vec::len), Some(2));
    Ok(())
}

#[test]
fn moving_from_the_embedded_store_keeps_keys_overrides_and_usage() -> Result<()> {
    let mut gateway = Gateway::start(KEYED)?;
    let key = new_key(&gateway)?;
    gateway.run("set monthly --quota 10/month --org acme")?;
    assert_eq!(gateway.client().header("x-api-key", &key).statuses("/", 7)?, [200; 7]);
    gateway.stop()?;

    gateway.redis = Some(Redis::start()?);
    gateway.configure(&complete(KEYED, &gateway.api, gateway.redis.as_ref()))?;
    gateway.restart()?;
    let new = gateway.second_node(KEYED)?;
    assert_eq!(new.client().header("x-api-key", &key).statuses("/", 4)?, [200, 200, 200, 429]);
    Ok(())
}

#[test]
fn a_ban_earned_on_one_node_drops_packets_on_another() -> Result<()> {
    // Each node has a network of its own, so they reach Redis through a file.
    let folder =
        tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o755)).tempdir()?;
    let socket = folder.path().join("redis").display().to_string();
    let _redis = Redis::with(&format!("unixsocket {socket}\nunixsocketperm 777"))?;
    let config = format!(
        "
        listeners: [address: '0.0.0.0:8080']
        kernel: {{interfaces: edge0}}
        store: {{redis: 'unix://{socket}', timeout: 30s}}
        limits: {{rate: {{per: ip, rate: 2/day}}}}
        escalation: {{after: 20/1s, bans: 10min}}"
    );
    let networks = [Network::new()?, Network::new()?];
    let (abused, other) = (
        Gateway::inside(&networks[0].server, &config)?,
        Gateway::inside(&networks[1].server, &config)?,
    );
    let client = |network: usize, from| {
        let client = Client::new(SocketAddr::new(SERVER, 8080)).inside(&networks[network].client);
        client.from(source(from)).connect_timeout(Duration::from_millis(300))
    };
    let is_dropped = |from| {
        let error = client(1, from)
            .socket()
            .err()
            .and_then(|error| error.downcast::<std::io::Error>().ok());
        error.is_some_and(|error| error.kind() == ErrorKind::TimedOut)
    };

    // A ban leaves the requests that are under way unanswered, so none is waited for.
    let mut calls = Vec::new();
    eventually("the other node to drop the address", || {
        calls.extend((0..20).map_while(|_| client(0, 1).call("GET", "/").start().ok()));
        calls.retain(|call| !call.is_answered());
        Ok(other.json("list")?["banned"][0]["source"] == source(1).to_string() && is_dropped(1))
    })?;
    assert!(other.json("status")?["kernel"]["dropped"].as_u64() > Some(0));
    assert_eq!(client(1, 2).connect_timeout(Duration::from_secs(30)).get("/")?.status, 200);

    abused.run(&format!("unblock {}", source(1)))?;
    eventually("the ban to be lifted there too", || Ok(!is_dropped(1)))?;
    abused.run("set kernel.udp --rate 123/s")?;
    eventually("the threshold to arrive", || Ok(other.run("status")?.contains("123/s")))
}
