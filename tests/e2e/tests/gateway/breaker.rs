//! The circuit breaker and fallbacks.

use std::{thread, time::Duration};

use edge_limiter_e2e::{Gateway, Result, json};
use edge_limiter_testbed::eventually;

fn with_breaker(settings: &str) -> Result<Gateway> {
    Gateway::start(&format!(
        "
        upstreams:
          api:
            endpoints: $API
            breaker: {{failure_ratio: 50%, min_requests: 10, window: 10min, {settings}}}
        routes:
          plain: {{match: {{path: /plain}}, upstream: api}}
          orders: {{upstream: api, fallback: {{status: 203, json: {{orders: []}}}}}}"
    ))
}

fn open(gateway: &Gateway) -> Result<()> {
    gateway.api.fail_with(Some(500));
    // Connections of their own, so that every worker takes part.
    for _ in 0..10 {
        gateway.client().get("/plain")?;
    }
    assert_eq!(gateway.api.requests(), 10, "it opened below the minimum volume");
    Ok(())
}

#[test]
fn a_failing_upstream_opens_the_breaker_and_callers_get_the_fallback_at_once() -> Result<()> {
    let gateway = with_breaker("open_for: 10min")?;
    open(&gateway)?;
    for _ in 0..10 {
        // A request that reached the API would be held there.
        let reply = gateway.client().get("/orders?hold=head")?;
        assert_eq!((reply.status, reply.json()?), (203, json!({"orders": []})));
    }
    let plain = gateway.client().get("/plain")?;
    assert_eq!(plain.status, 503);
    assert!((1..=600).contains(&plain.number("retry-after")?) && !plain.error("code").is_empty());
    assert_eq!(gateway.api.requests(), 10);
    Ok(())
}

#[test]
fn a_bounded_number_of_probes_closes_it_again() -> Result<()> {
    let gateway = with_breaker("open_for: 500ms, probes: 2")?;
    open(&gateway)?;
    gateway.api.fail_with(None);
    thread::sleep(Duration::from_millis(600));
    let probe = || gateway.client().call("GET", "/orders?hold=head").start();
    let probes = [probe()?, probe()?];
    gateway.api.wait_until_holding(2)?;
    assert_eq!(gateway.client().statuses("/orders", 5)?, [203; 5]);

    gateway.api.release();
    for probe in probes {
        assert_eq!(probe.finish()?.status, 200);
    }
    assert_eq!(gateway.client().statuses("/orders", 20)?, [200; 20]);
    Ok(())
}

#[test]
fn a_failed_probe_opens_it_again() -> Result<()> {
    let gateway = with_breaker("open_for: 500ms, probes: 1")?;
    let start = std::time::Instant::now();
    open(&gateway)?;
    eventually("three probes", || {
        gateway.client().get("/plain")?;
        Ok(gateway.api.requests() >= 13)
    })?;
    assert!(start.elapsed() >= Duration::from_millis(1500));
    Ok(())
}

#[test]
fn client_errors_and_clients_that_hang_up_do_not_count() -> Result<()> {
    let gateway = with_breaker("open_for: 10min")?;
    for status in [400, 401, 404, 429] {
        assert_eq!(gateway.client().statuses(&format!("/?status={status}"), 10)?, [status; 10]);
    }
    for _ in 0..50 {
        let impatient = gateway.client().call("GET", "/?hold=head").start()?;
        gateway.api.wait_until_holding(1)?;
        drop(impatient);
        gateway.api.wait_until_holding(0)?;
    }
    assert_eq!(gateway.client().get("/")?.status, 200);
    Ok(())
}

#[test]
fn an_upstream_that_is_gone_gets_the_fallback_and_is_found_again() -> Result<()> {
    let mut gateway = with_breaker("open_for: 200ms, probes: 1")?;
    gateway.api.stop();
    assert_eq!(gateway.client().statuses("/orders", 20)?, [203; 20]);
    gateway.api.resume()?;
    eventually("the API to serve", || Ok(gateway.client().get("/orders")?.status == 200))
}

#[test]
fn a_last_good_reply_goes_only_to_the_caller_who_got_it() -> Result<()> {
    let mut gateway = Gateway::start(
        "
        auth: $JWT
        routes:
          all: {upstream: api, auth: optional, fallback: {last_good: 1h, status: 503, text: later}}",
    )?;
    let (ada, visitor) = (gateway.user("ada", "acme"), gateway.client().header("cookie", "id=1"));
    let (adas, visitors) = (ada.get("/me")?, visitor.get("/me")?);
    ada.call("POST", "/pay").send()?.echo()?;
    gateway.api.stop();

    assert_eq!(ada.get("/me")?.body, adas.body);
    let again = visitor.get("/me")?.body;
    assert!(again == visitors.body || again == "later");
    for (who, call) in [
        ("a colleague", gateway.user("bob", "acme").call("GET", "/me")),
        ("a namesake", gateway.user("ada", "globex").call("GET", "/me")),
        ("another cookie", gateway.client().header("cookie", "id=2").call("GET", "/me")),
        ("no cookie", gateway.client().call("GET", "/me")),
        ("another query", ada.call("GET", "/me?page=2")),
        ("a POST", ada.call("POST", "/pay")),
    ] {
        assert_eq!(call.send()?.body, "later", "{who}");
    }
    Ok(())
}

#[test]
fn one_orgs_bad_request_does_not_take_the_service_from_another() -> Result<()> {
    let gateway = Gateway::start("auth: $JWT")?;
    let (acme, beta) = (gateway.user("ada", "acme"), gateway.user("bo", "beta"));
    assert_eq!(acme.statuses("/?status=500", 20)?, [500; 20]);
    assert_eq!((acme.get("/")?.status, beta.get("/")?.status), (503, 200));
    Ok(())
}
