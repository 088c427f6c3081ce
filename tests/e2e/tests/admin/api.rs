//! Tokens, the audit log, the description, and the customers' own route.

use std::process::Command;

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores, json};
use edge_limiter_testbed::{eventually, instance::Setup, process::Signal};
use serde_json::Value;

use crate::{ADMIN, READ_TOKEN, TOKEN, post, start, stranger, text};

const LIMITS: &str = "
    auth: {api_keys: {}}
    limits:
      org-rate: {per: org, rate: 3/d}
      monthly: {per: org, quota: 50/month}
";

in_both_stores!(
    every_change_is_audited_without_its_secrets,
    a_customer_reads_its_own_usage_even_when_it_is_spent
);

fn operations(gateway: &Gateway) -> Result<Vec<(String, bool)>> {
    let description = stranger(gateway)?.get("/openapi.json")?.json()?;
    let paths = description["paths"].as_object().into_iter().flatten();
    Ok(paths
        .map(|(path, item)| (path["/v1/".len()..].to_owned(), item["post"]["tags"][0] == "read"))
        .collect())
}

#[test]
fn each_command_needs_a_token_and_the_read_token_changes_nothing() -> Result<()> {
    let gateway = start(Store::Embedded, LIMITS)?;
    let (nobody, operations) = (stranger(&gateway)?, operations(&gateway)?);
    let reads: Vec<_> =
        operations.iter().filter(|(_, reads)| *reads).map(|(name, _)| name.as_str()).collect();
    assert_eq!(
        reads,
        [
            "audit",
            "explain",
            "keys/list",
            "list",
            "orgs/list",
            "orgs/show",
            "refusals",
            "status",
            "usage"
        ]
    );
    for (name, reads) in &operations {
        for client in [
            &nobody,
            &nobody.bearer("wrong"),
            &nobody.bearer(""),
            &nobody.header("cookie", &format!("token={TOKEN}")),
        ] {
            let reply = post(client, &format!("{name}?token={TOKEN}"), json!({}))?;
            assert_eq!(
                (reply.status, reply.header("www-authenticate")),
                (401, Some("Bearer")),
                "{name}"
            );
        }
        assert_eq!(
            post(&nobody.bearer(READ_TOKEN), name, json!({}))?.status == 403,
            !reads,
            "{name}"
        );
    }
    assert_eq!(nobody.get("/metrics")?.status, 401);
    assert_eq!(gateway.json("audit")?["entries"], json!([]));
    Ok(())
}

#[test]
fn no_other_sites_page_can_drive_it() -> Result<()> {
    let gateway = start(Store::Embedded, LIMITS)?;
    let page = stranger(&gateway)?
        .header("origin", "https://other.example")
        .header("sec-fetch-site", "cross-site");
    let preflight =
        page.call("OPTIONS", "/v1/block").header("access-control-request-method", "POST").send()?;
    assert_eq!((preflight.status, preflight.header("access-control-allow-origin")), (405, None));
    assert_eq!(
        post(&page.bearer(TOKEN), "block", json!({"networks": ["198.51.100.1"]}))?.error("code"),
        "cross_site"
    );
    assert_eq!(gateway.json("status")?["blocked"], 0);
    Ok(())
}

#[test]
fn a_mistake_gets_its_status_and_cause() -> Result<()> {
    let gateway = start(Store::Embedded, LIMITS)?;
    let admin = stranger(&gateway)?.bearer(TOKEN);
    for (command, arguments, status, cause) in [
        ("set", json!({"limit": "org-rate", "rat": "5/s"}), 400, "unknown field `rat`"),
        ("set", json!({"limit": "org-rate", "rate": "fast"}), 400, "is not a rate"),
        ("set", json!({"limit": "org-rat", "rate": "5/s"}), 422, "did you mean `org-rate`?"),
        (
            "grant",
            json!({"limit": "monthly", "units": 5, "org": "acme", "for": "1h"}),
            400,
            "unknown field `for`",
        ),
        ("block", json!({"networks": []}), 422, "name at least one"),
        ("explain", json!({"subject": "x".repeat(100_000)}), 400, "over 65536 bytes"),
        ("nothing", json!({}), 404, "/openapi.json"),
    ] {
        let reply = post(&admin, command, arguments)?;
        assert!(
            reply.status == status && reply.error("message").contains(cause),
            "{command}: {}",
            text(&reply)
        );
    }
    Ok(())
}

#[test]
fn a_reload_replaces_a_token_and_an_address_needs_one() -> Result<()> {
    let gateway = start(Store::Embedded, "")?;
    let statuses = || {
        [TOKEN, READ_TOKEN, "the-next-token"]
            .map(|token| stranger(&gateway).unwrap().bearer(token).get("/metrics").unwrap().status)
    };
    assert!(gateway.reload(&ADMIN.replace("ADMIN_TOKEN", "UNSET")).is_err());
    assert_eq!(statuses(), [200, 200, 401]);
    gateway.reload(&ADMIN.replace(READ_TOKEN, "the-next-token"))?;
    assert_eq!(statuses(), [200, 401, 200]);
    assert!(
        Setup::new("admin: {address: '127.0.0.1:0'}")?
            .complaint("check")?
            .contains("needs a `token`")
    );
    Ok(())
}

fn every_change_is_audited_without_its_secrets(store: Store) -> Result<()> {
    let mut gateway = start(store, LIMITS)?;
    let admin = stranger(&gateway)?.bearer(TOKEN).header("x-actor", "ada");
    let created = post(&admin, "keys/create", json!({"org": "acme"}))?.json()?;
    post(&admin, "keys/revoke", json!({"id": created["key"]}))?;
    gateway.run("set org-rate --rate 9/d --org acme --for 1h")?;
    gateway.complaint("unset monthly")?;
    gateway.run("reset monthly --key sk-0123456789abcdef")?;
    gateway.signal(Signal::HUP)?;
    eventually("the reload", || Ok(gateway.run("audit")?.contains("SIGHUP")))?;
    gateway.run("orgs set acme --billing-day 2")?;
    gateway.kill();
    gateway.restart()?;

    let log = gateway.json("audit")?;
    let entries: Vec<_> = log["entries"].as_array().unwrap().iter().rev().collect();
    let summaries = entries.iter().map(|entry| {
        json!([
            entry["command"],
            entry["actor"]["via"],
            entry["arguments"],
            entry["error"].is_null()
        ])
    });
    assert_eq!(
        summaries.collect::<Value>(),
        json!([
            ["keys/create", "token from 127.0.0.1", {"org": "acme"}, true],
            ["keys/revoke", "token from 127.0.0.1", {"id": created["id"]}, true],
            ["set", "uid 0", {"limit": "org-rate", "rate": "9/d", "org": "acme", "for": "1h"}, true],
            ["unset", "uid 0", {"limit": "monthly"}, false],
            ["reset", "uid 0", {"limit": "monthly", "keys": ["sk-01234…"]}, true],
            ["reload", "SIGHUP", {}, true],
            ["orgs/set", "uid 0", {"org": "acme", "billing_day": 2}, true],
        ])
    );
    assert_eq!(
        [&entries[0]["actor"]["name"], &entries[0]["created"]],
        [&json!("ada"), &created["id"]]
    );
    if store == Store::Redis {
        assert_eq!(gateway.second_node(LIMITS)?.json("audit")?, log);
    }
    Ok(())
}

/// Python's `jsonschema` judges each request and reply by the description.
const VALIDATE: &str = "
import json, jsonschema, sys
description, calls = json.load(open(sys.argv[1]))
for name, request, reply in calls:
    operation = description['paths']['/v1/' + name]['post']
    for part, value in ((operation['requestBody'], request), (operation['responses']['200'], reply)):
        schema = part['content']['application/json']['schema']
        jsonschema.Draft202012Validator({**schema, 'components': description['components']}).validate(value)
";

#[test]
fn every_command_works_as_the_description_says() -> Result<()> {
    let gateway = start(Store::Embedded, LIMITS)?;
    let (admin, mut calls) = (stranger(&gateway)?.bearer(TOKEN), Vec::new());
    let mut call = |name: &str, arguments: Value| {
        let reply = post(&admin, name, arguments.clone()).unwrap();
        assert_eq!(reply.status, 200, "{name}: {}", text(&reply));
        calls.push(json!([name, arguments, reply.json().unwrap()]));
        reply.json().unwrap()
    };
    let key = call("keys/create", json!({"org": "acme", "scopes": ["read"], "for": "90d"}));
    call("set", json!({"limit": "org-rate", "rate": "1/d", "org": "acme", "reason": "trial"}));
    let customer = gateway.client().header("x-api-key", key["key"].as_str().unwrap());
    let refusal = customer.get("/").and_then(|_| customer.get("/"))?;
    let networks = json!({"networks": ["198.51.100.0/24"]});
    for (names, arguments) in [
        ("block allow", networks.clone()),
        ("orgs/set", json!({"org": "acme", "billing_day": 17, "time_zone": "Asia/Tokyo"})),
        ("grant", json!({"limit": "monthly", "units": 5, "org": "acme"})),
        ("explain", json!({"subject": refusal.error("request_id")})),
        ("explain", json!({"subject": "127.0.0.1"})),
        ("status list orgs/list keys/list refusals audit reload", json!({})),
        ("usage orgs/show", json!({"org": "acme"})),
        ("reset unset", json!({"limit": "org-rate", "org": "acme"})),
        ("unblock disallow", networks),
        ("keys/revoke", json!({"id": key["id"]})),
    ] {
        names.split(' ').for_each(|name| drop(call(name, arguments.clone())));
    }
    let export = call("state/export", json!({}));
    call("state/import", export);

    for (name, _) in operations(&gateway)? {
        assert!(calls.iter().any(|call| call[0] == name), "{name} was not tried");
    }
    gateway.write("calls.json", json!([admin.get("/openapi.json")?.json()?, calls]).to_string())?;
    let verdict = Command::new("/usr/bin/python3")
        .args(["-c", VALIDATE])
        .arg(gateway.path("calls.json"))
        .output()?;
    assert!(verdict.status.success(), "{}", String::from_utf8_lossy(&verdict.stderr));
    Ok(())
}

fn a_customer_reads_its_own_usage_even_when_it_is_spent(store: Store) -> Result<()> {
    let gateway = Gateway::on(
        store,
        "
        auth: $JWT
        routes: {usage: {match: {path: /usage}, show_usage: true}, rest: {upstream: api}}
        limits:
          monthly: {per: org, quota: 2/month}
          shared: {per: global, rate: 999/d}
          trial: {per: user, rate: 1/d, mode: report}",
    )?;
    assert_eq!(gateway.user("ada", "acme").statuses("/", 3)?, [200, 200, 429]);
    for (org, used) in [("acme", 2), ("other", 0)] {
        let usage = gateway.user("bob", org).get("/usage?org=acme")?.json()?;
        let line = &usage["limits"][0];
        assert_eq!(
            json!([
                usage["org"],
                line["name"],
                line["used"],
                line["remaining"],
                usage["limits"][1]
            ]),
            json!([org, "monthly", used, 2 - used, null])
        );
    }
    assert_eq!(gateway.client().get("/usage")?.status, 401);
    Ok(())
}
