//! The dashboard, in Chromium.

use std::{path::Path, time::Duration};

use edge_limiter_e2e::{Result, Store, json};
use edge_limiter_testbed::{
    eventually,
    instance::Setup,
    net::{self, Flood, FloodKind, Network, SERVER_DEVICE},
};

use crate::{ADMIN, READ_TOKEN, TOKEN, browser::Browser, start, url};

const HOSTILE: &str = "<img src=x onerror=alert(1)>";

#[test]
fn it_shows_the_instance_live_and_hostile_text_as_text() -> Result<()> {
    let mut gateway = start(
        Store::Redis,
        "
        auth: $JWT
        upstreams: {api: {endpoints: $API, breaker: {min_requests: 2, open_for: 1h}}}
        limits:
          org-rate: {per: org, rate: 9/h}
          monthly: {per: org, quota: 10/month}",
    )?;
    gateway.attempt([
        "set",
        "org-rate",
        "--rate",
        "8/h",
        "--org",
        HOSTILE,
        "--reason",
        "<b>trial</b>",
    ])?;
    let mut page = Browser::open(&gateway, &url(&gateway)?)?;
    page.wait_for("#sign-in", "Admin token")?;
    page.submit("#sign-in", "wrong")?;
    page.wait_for("#trouble", "not accepted")?;
    page.submit("#sign-in", READ_TOKEN)?;
    page.wait_for("#health", "up, 1 in the fleet")?;

    let client = gateway.user("ada", HOSTILE);
    client.statuses("/'onload='alert(1)", 20)?;
    page.wait_for("#orgs", &format!("{HOSTILE}\t20\t12"))?;
    page.wait_for("#sources", "127.0.0.1\t20\t12")?;
    page.wait_for("#refusals", "GET /'onload='alert(1)")?;
    let rises = "[...document.querySelectorAll('#requests polyline')].map(line => line.getBBox().height > 0)";
    // In an instance's first second each line is one point, which has no height.
    let points = "document.querySelector('#requests polyline').points.length";
    eventually("a second point", || Ok(page.evaluate(points)?.as_u64() > Some(1)))?;
    assert_eq!(page.evaluate(rises)?, json!([false, false, true, true]));

    page.submit("#explain", "127.0.0.1")?;
    page.wait_for("#explanation", "on no list")?;
    page.submit("#explain", &client.get("/")?.error("request_id"))?;
    page.wait_for("#explanation", "8/h from an override for the org: <b>trial</b>")?;
    page.evaluate("document.querySelector('#orgs button').click()")?;
    page.wait_for("#used", &format!("monthly\torg {HOSTILE}\t8\t10"))?;
    assert_eq!(page.evaluate("document.querySelectorAll('img, b').length")?, 0);

    gateway.api.fail_with(Some(503));
    gateway.user("bob", "acme").statuses("/", 9)?;
    gateway.user("bob", "globex").statuses("/", 9)?;
    page.wait_for("#upstreams .bad", "open")?;
    gateway.redis.as_mut().unwrap().kill();
    page.wait_for("#health .bad", "Redis at")?;
    page.photograph(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("dashboard.png"))?;

    gateway.stop()?;
    page.wait_for("#trouble", "out of date")?;
    assert_eq!(json!(page.complaints), json!([]));
    Ok(())
}

#[test]
fn another_page_can_neither_call_the_api_nor_frame_the_dashboard() -> Result<()> {
    let gateway = start(Store::Embedded, "")?;
    let admin = url(&gateway)?;
    let mut page = Browser::open(
        &gateway,
        &format!("{}/?header=content-type:text/html&part=other", gateway.api.url()),
    )?;
    page.wait_for("body", "other")?;
    for mode in ["cors", "no-cors"] {
        let request = json!({"mode": mode, "method": "POST", "headers": {"authorization": format!("Bearer {TOKEN}")}, "body": r#"{"networks": ["198.51.100.1"]}"#});
        assert_eq!(
            page.evaluate(&format!(
                "fetch('{admin}/v1/block', {request}).then(reply => reply.status, () => 0)"
            ))?,
            0
        );
    }
    assert_eq!(gateway.json("audit")?["entries"], json!([]));

    page.evaluate(&format!(
        "document.body.append(Object.assign(document.createElement('iframe'), {{src: '{admin}'}}))"
    ))?;
    eventually("the frame to be refused", || {
        page.evaluate("0")?;
        Ok(json!(page.complaints).to_string().contains("frame-ancestors"))
    })
}

#[test]
fn a_flood_is_plotted_and_its_source_explained() -> Result<()> {
    let network = Network::new()?;
    let config =
        format!("{ADMIN}kernel: {{interfaces: {SERVER_DEVICE}, per_source: {{udp: 500/s}}}}");
    let instance =
        Setup::new(&config)?.inside(&network.server).env("ADMIN_TOKEN", TOKEN).start()?;
    let address = url(&instance)?;
    let mut page = network.server.enter(|| Browser::open(&instance, &address))?;
    page.call(
        "Emulation.setEmulatedMedia",
        json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}),
    )?;
    page.wait_for("#sign-in", "Admin token")?;
    page.submit("#sign-in", TOKEN)?;
    page.wait_for("#health", "edge0: native XDP, enforce")?;

    let (kind, duration) = (FloodKind::Udp(9), Duration::from_secs(3));
    Flood { kind, sources: vec![net::source(7)], packets_per_second: 5000, duration }
        .run(&network)?;
    page.wait_for("#floods", "198.18.0.7")?;
    page.evaluate("document.querySelector('#floods button').click()")?;
    page.wait_for("#explanation", "refused lately")?;
    assert_eq!(
        page.evaluate("document.querySelector('#packets polyline.bad').getBBox().height > 0")?,
        true
    );
    page.photograph(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("dashboard-flood.png"))?;
    assert_eq!(json!(page.complaints), json!([]));
    Ok(())
}
