//! `explain` and `refusals`.

use std::net::Ipv4Addr;

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores, json};
use edge_limiter_testbed::{eventually, http::Client, instance::Setup};
use serde_json::Value;

use crate::{PLANS, assert_has, caller, check_complaints};

in_both_stores!(a_refusal_is_explained_by_the_numbers_of_its_time_even_after_a_restart);

/// The id of the first request that is refused.
fn refused(client: &Client) -> Result<String> {
    for _ in 0..100 {
        let reply = client.get("/orders?token=hush")?;
        if reply.status != 200 {
            assert_eq!(reply.header("x-request-id"), Some(&*reply.error("request_id")));
            return Ok(reply.error("request_id"));
        }
    }
    panic!("nothing was refused");
}

/// How many refusals a listing stands for.
fn count(setup: &Setup, options: &str) -> Result<u64> {
    let listing = setup.json(&format!("refusals {options}"))?;
    Ok(listing["refusals"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|entry| entry["count"].as_u64())
        .sum())
}

fn a_refusal_is_explained_by_the_numbers_of_its_time_even_after_a_restart(
    store: Store,
) -> Result<()> {
    let mut gateway = Gateway::on(store, PLANS)?;
    let client = caller(&gateway, "--org acme --user ada --plan pro")?;
    let by_file = refused(&caller(&gateway, "--org other")?)?;
    let by_plan = refused(&client)?;
    gateway.run("set org-rate --burst 52 --plan pro")?;
    gateway.run("set org-rate --rate 60/d --org acme --for 48h --reason launch")?;
    let by_override = refused(&client)?;
    gateway.run("unset org-rate --org acme")?;
    gateway.restart()?;

    let sources = |id: &str| {
        let sources = gateway.json(&format!("explain {id}")).unwrap()["sources"].take();
        sources
            .as_array()
            .unwrap()
            .iter()
            .map(|layer| json!([layer["from"], layer["numbers"]]))
            .collect::<Value>()
    };
    assert_eq!(sources(&by_file), json!([["file", {"rate": "10/d"}]]));
    assert_eq!(sources(&by_plan), json!([["plan", {"rate": "50/d"}]]));
    assert_eq!(
        sources(&by_override),
        json!([["override", {"rate": "60/d"}], ["plan_change", {"burst": 52}]])
    );
    let text = gateway.run(&format!("explain {by_override}"))?;
    for part in [
        "by org-rate (rate_limit_exceeded)",
        "user ada, org acme, plan pro",
        "GET /orders ",
        ": launch",
        "52 of 52 used",
        "Resets",
    ] {
        assert_has(&text, part);
    }
    assert!(!text.contains("hush"));
    assert_eq!(
        [
            count(&gateway, "")?,
            count(&gateway, "--org acme --since 1h")?,
            count(&gateway, "--limit monthly")?
        ],
        [3, 2, 0]
    );

    let served = caller(&gateway, "--org third")?.get("/")?;
    check_complaints(
        &gateway,
        &[
            (
                &format!("explain {}", served.header("x-request-id").unwrap()),
                "kept for up to 7 days",
            ),
            ("explain nonsense", "neither an IP address nor a request id"),
        ],
    )
}

#[test]
fn any_node_explains_a_refusal_also_one_from_an_outage() -> Result<()> {
    let config = "limits: {closed: {per: ip, rate: 0}}";
    let mut gateway = Gateway::on(Store::Redis, config)?;
    let other = gateway.second_node(config)?;
    let before = refused(&gateway.client())?;
    eventually("the other node to know", || Ok(other.run(&format!("explain {before}")).is_ok()))?;

    gateway.redis.as_mut().unwrap().kill();
    let during = refused(&gateway.client().from(Ipv4Addr::new(127, 0, 9, 1)))?;
    assert_has(&gateway.run(&format!("explain {during}"))?, "by closed (not_in_plan)");
    check_complaints(&other, &[(&format!("explain {during}"), "ask the node that served it")])?;
    gateway.redis.as_mut().unwrap().restart()?;
    eventually("the other node to learn", || Ok(other.run(&format!("explain {during}")).is_ok()))
}

#[test]
fn a_flood_is_a_few_entries_and_each_of_its_ids_is_explained() -> Result<()> {
    let gateway = Gateway::start("limits: {once: {per: ip, rate: 1/d}}\nescalation: off")?;
    gateway.client().statuses("/", 3001)?;
    let last = refused(&gateway.client())?;
    assert_has(&gateway.run(&format!("explain {last}"))?, "by once");
    assert_eq!(count(&gateway, "--most 3")?, 3001);
    Ok(())
}

#[test]
fn storage_is_bounded_and_anonymous_callers_displace_no_customer() -> Result<()> {
    let mut gateway = Gateway::start(
        "
        auth: {api_keys: {}}
        routes: {all: {upstream: api, auth: optional}}
        limits: {closed: {per: user, rate: 0}}
        telemetry: {refusals: {max_entries: 5}}",
    )?;
    let customers = refused(&caller(&gateway, "--org acme")?)?;
    for host in 1..=20 {
        refused(&gateway.client().from(Ipv4Addr::new(127, 0, 9, host)))?;
    }
    gateway.restart()?;
    assert_eq!(count(&gateway, "")?, 1 + 5);
    assert_has(&gateway.run(&format!("explain {customers}"))?, "org acme");
    assert_has(&gateway.run("refusals --most 2")?, "There are more");
    Ok(())
}

#[test]
fn what_would_be_refused_is_listed_apart_and_a_secret_key_is_not_kept() -> Result<()> {
    let gateway = Gateway::start(
        "limits: {wide: {per: ip, rate: 99/d}, trial: {per: 'header:x-token', rate: 1/d}}",
    )?;
    let client = gateway.client().header("x-token", "sk-0123456789");
    refused(&client)?;
    gateway.run("set all --mode report")?;
    gateway.run("set wide --mode enforce")?;
    let served = client.get("/")?;
    client.get("/")?;
    assert_eq!([count(&gateway, "")?, count(&gateway, "--would")?], [1, 2]);

    let id = served.header("x-request-id").unwrap();
    assert_eq!(served.echo()?.header("x-request-id").as_deref(), Some(id));
    let text = gateway.run(&format!("explain {id}"))?;
    ["would have been refused by trial", "mode report from `set`", "x-token sk-0…"]
        .iter()
        .for_each(|part| assert_has(&text, part));
    assert!(!gateway.run("refusals --json")?.contains("sk-01"));
    Ok(())
}

#[test]
fn an_address_is_explained_by_its_lists_its_ban_and_its_refusals() -> Result<()> {
    let gateway = Gateway::start(
        "
        limits: {once: {per: ip, rate: 1/d}}
        escalation: {after: 20/s, bans: 1h, networks: 127.0.9.0/24}",
    )?;
    assert_has(&gateway.run("explain 127.0.9.1")?, "is on no list, and is not banned");
    gateway.run("block 127.0.8.0/24 --reason scraper")?;
    assert_has(
        &gateway.run("explain 127.0.8.1")?,
        "is blocked as 127.0.8.0/24 by a command: scraper",
    );

    let client = gateway.client().from(Ipv4Addr::new(127, 0, 9, 1));
    eventually("a ban", || {
        drop(client.statuses("/", 10));
        Ok(gateway.log().contains("banned 127.0.9.1"))
    })?;
    let text = gateway.run("explain 127.0.9.1")?;
    ["is banned from", "(strike 1): it kept pressing past once (1/d)", "GET /"]
        .iter()
        .for_each(|part| assert_has(&text, part));
    Ok(())
}
