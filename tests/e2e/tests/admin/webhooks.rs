//! `telemetry.webhooks`.

use std::{net::Ipv4Addr, process::Command};

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores, json};
use edge_limiter_testbed::{eventually, http::Api, instance::Setup};
use serde_json::Value;

/// The Base64 of `a secret that only this test has`.
const SECRET: &str = "whsec_YSBzZWNyZXQgdGhhdCBvbmx5IHRoaXMgdGVzdCBoYXM=";

/// The check that the manual gives to receivers.
const VERIFY: &str = "
import base64, hmac, sys
id, timestamp, body, signature = sys.argv[1:]
mac = hmac.digest(b'a secret that only this test has', f'{id}.{timestamp}.{body}'.encode(), 'sha256')
sys.exit(signature != 'v1,' + base64.b64encode(mac).decode())
";

in_both_stores!(a_quota_is_announced_once_for_each_threshold_and_allowance);

fn config(receiver: &Api, events: &str, rest: &str) -> String {
    format!(
        "telemetry: {{webhooks: [{{url: '{}/hook', secret: '{SECRET}', events: [{events}]}}]}}\n{rest}",
        receiver.url()
    )
}

/// The bodies of the first `count` calls, whose signatures must be right.
fn received(receiver: &Api, count: usize) -> Result<Vec<Value>> {
    eventually("the webhook", || Ok(receiver.received().len() >= count))?;
    let calls = receiver.received().into_iter().map(|call| {
        let [id, time, signature] = ["id", "timestamp", "signature"]
            .map(|name| call.header(&format!("webhook-{name}")).unwrap());
        assert!(
            Command::new("/usr/bin/python3")
                .args(["-c", VERIFY, &id, &time, &call.body, &signature])
                .status()?
                .success()
        );
        Ok(serde_json::from_str(&call.body)?)
    });
    calls.collect()
}

fn a_quota_is_announced_once_for_each_threshold_and_allowance(store: Store) -> Result<()> {
    let receiver = Api::start()?;
    let config = config(
        &receiver,
        "quota.warning, quota.exceeded",
        "auth: $JWT\nlimits: {monthly: {per: org, quota: 4/month, warn_at: 50%}}",
    );
    let mut gateway = Gateway::on(store, &config)?;
    gateway.user("ada", "acme").statuses("/", 8)?;
    received(&receiver, 2)?;
    // Calls are made in order, so one that follows shows that the earlier ones are remembered.
    gateway.user("bob", "globex").statuses("/", 2)?;
    received(&receiver, 3)?;
    gateway.restart()?;
    let client = gateway.user("ada", "acme");
    client.statuses("/", 3)?;
    gateway.run("grant monthly 6 --org acme")?;
    client.get("/")?;

    let summary = |call: &Value| {
        json!([call["type"], call["data"]["org"], call["data"]["used"], call["data"]["limit"]])
    };
    assert_eq!(
        received(&receiver, 4)?.iter().map(summary).collect::<Value>(),
        json!([
            ["quota.warning", "acme", 2, 4],
            ["quota.exceeded", "acme", 4, 4],
            ["quota.warning", "globex", 2, 4],
            ["quota.warning", "acme", 5, 10]
        ])
    );
    Ok(())
}

#[test]
fn a_ban_is_sent_again_until_the_receiver_takes_it() -> Result<()> {
    let receiver = Api::start()?;
    receiver.fail_with(Some(503));
    let rest = "limits: {once: {per: ip, quota: 1/day}, fast: {per: ip, rate: 1/400d}}\nescalation: {after: 20/s, bans: 1h, networks: 127.0.9.0/24}";
    let gateway = Gateway::start(&config(&receiver, "ban", rest))?;
    let client = gateway.client().from(Ipv4Addr::new(127, 0, 9, 1));
    eventually("a first attempt", || {
        drop(client.statuses("/", 10));
        Ok(gateway.log().contains("answered 503"))
    })?;
    receiver.fail_with(None);
    let calls = received(&receiver, 2)?;
    assert_eq!(calls[0], calls[1]);
    assert_eq!(
        [&calls[0]["type"], &calls[0]["data"]["source"], &calls[0]["data"]["cause"]["name"]],
        ["ban", "127.0.9.1", "fast"]
    );
    Ok(())
}

#[test]
fn an_outage_and_its_end_are_announced() -> Result<()> {
    let receiver = Api::start()?;
    let mut gateway = Gateway::on(Store::Redis, &config(&receiver, "", ""))?;
    gateway.redis.as_mut().unwrap().kill();
    received(&receiver, 1)?;
    gateway.redis.as_mut().unwrap().restart()?;
    let calls = received(&receiver, 2)?;
    assert_eq!([&calls[0]["type"], &calls[1]["type"]], ["store.down", "store.up"]);
    Ok(())
}

#[test]
fn a_wrong_hook_is_named_by_its_line_and_not_by_its_secret() -> Result<()> {
    for (hook, command, cause) in [
        ("{url: 'hooks.example/hush', secret: x}", "check", "must be a URL"),
        (
            "{url: 'http://127.0.0.1:1', secret: x, events: quota.warnng}",
            "check",
            "did you mean `quota.warning`?",
        ),
        (
            "{url: 'http://127.0.0.1:1', secret: 'whsec_hush!'}",
            "run --upstream http://127.0.0.1:1 --listen 127.0.0.1:0",
            "must be Base64",
        ),
    ] {
        let complaint =
            Setup::new(&format!("telemetry:\n  webhooks: [{hook}]"))?.complaint(command)?;
        assert!(
            complaint.contains("edge-limiter.yaml:2: ")
                && complaint.contains(cause)
                && !complaint.contains("hush"),
            "{complaint}"
        );
    }
    Ok(())
}
