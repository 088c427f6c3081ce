//! Pools, balancing, health checks and retries.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use edge_limiter_e2e::{Gateway, Result};
use edge_limiter_testbed::{eventually, http::Api};

fn two_endpoints(settings: &str) -> Result<(Gateway, Api)> {
    let second = Api::start()?;
    let config =
        format!("upstreams: {{api: {{endpoints: [$API, '{}'], {settings}}}}}", second.url());
    Ok((Gateway::start(&config)?, second))
}

#[test]
fn connections_are_reused() -> Result<()> {
    let gateway = Gateway::start("upstreams: {api: {endpoints: $API, keep_alive: 10min}}")?;
    for _ in 0..100 {
        gateway.client().get("/")?.echo()?;
    }
    assert!(gateway.api.connections() <= 10, "{}", gateway.api.connections());
    Ok(())
}

#[test]
fn endpoints_share_the_load_and_one_that_is_gone_costs_no_request() -> Result<()> {
    let (gateway, mut second) = two_endpoints("")?;
    gateway.client().statuses("/", 200)?;
    assert!((40..=160).contains(&second.requests()), "{}", second.requests());

    second.stop();
    assert_eq!(gateway.client().statuses("/", 50)?, [200; 50]);
    // A connection that was refused carried nothing, so even a POST can go elsewhere.
    gateway.run("reload")?;
    for _ in 0..20 {
        assert_eq!(gateway.client().call("POST", "/").body("order").send()?.echo()?.body, "order");
    }
    Ok(())
}

#[test]
fn a_health_check_takes_an_endpoint_out_and_puts_it_back() -> Result<()> {
    let (gateway, second) =
        two_endpoints("health: {path: /healthz, interval: 100ms, timeout: 30s}")?;
    let checks = || second.received().iter().filter(|echo| echo.target == "/healthz").count();
    let work = || second.received().iter().filter(|echo| echo.target == "/work").count();
    second.fail_with(Some(503));
    let before = checks();
    eventually("several failed checks", || Ok(checks() >= before + 6))?;
    assert_eq!((gateway.client().statuses("/work", 20)?, work()), (vec![200; 20], 0));

    second.fail_with(None);
    eventually("it to be used again", || gateway.client().get("/work").map(|_| work() > 0))
}

#[test]
fn an_endpoint_that_keeps_failing_is_ejected_but_never_the_last() -> Result<()> {
    let (gateway, second) = two_endpoints("breaker: off")?;
    second.fail_with(Some(503));
    eventually("its ejection", || {
        let before = second.requests();
        Ok(gateway.client().statuses("/", 30)? == [200; 30] && second.requests() == before)
    })?;

    gateway.api.fail_with(Some(502));
    gateway.client().statuses("/", 50)?;
    gateway.api.fail_with(None);
    second.fail_with(None);
    assert_eq!(gateway.client().get("/")?.status, 200);
    Ok(())
}

#[test]
fn listed_statuses_are_retried_within_a_budget_and_never_for_a_post() -> Result<()> {
    let gateway = Gateway::start(
        "upstreams: {api: {endpoints: $API, breaker: off, retries: {statuses: 503, budget: 10%}}}",
    )?;
    let attempts = |method, target| {
        let before = gateway.api.requests();
        gateway.client().call(method, target).send().map(|_| gateway.api.requests() - before)
    };
    assert_eq!(attempts("GET", "/?status=503")?, 3);
    assert_eq!(attempts("GET", "/?status=500")?, 1);
    assert_eq!(attempts("POST", "/?status=503")?, 1);
    assert_eq!(attempts("POST", "/?drop=head")?, 1);

    let before = gateway.api.requests();
    assert_eq!(gateway.client().statuses("/?status=503", 1000)?, [503; 1000]);
    let retries = gateway.api.requests() - before - 1000;
    assert!((50..=400).contains(&retries), "{retries} retries");
    Ok(())
}

/// Answers the first request on each connection, then reads the second and closes, which is what
/// the gateway sees when an idle timeout fires just as it reuses the connection.
fn closing_on_reuse(requests: usize) -> Result<(String, Arc<Mutex<Vec<String>>>)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (url, seen) =
        (format!("http://{}", listener.local_addr()?), Arc::<Mutex<Vec<_>>>::default());
    let log = Arc::clone(&seen);
    thread::spawn(move || {
        for stream in listener.incoming().take(2 * requests).flatten() {
            let log = Arc::clone(&log);
            thread::spawn(move || {
                let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
                for reply in ["HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", ""] {
                    let head: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
                    log.lock().expect("no panic").extend(head.into_iter().next());
                    let _ = (&stream).write_all(reply.as_bytes());
                }
            });
        }
    });
    Ok((url, seen))
}

#[test]
fn a_connection_closed_on_reuse_causes_no_502_and_no_second_post() -> Result<()> {
    let (url, seen) = closing_on_reuse(400)?;
    let gateway = Gateway::start(&format!("upstreams: {{api: {{endpoints: '{url}'}}}}"))?;
    // Far more than a retry budget would cover.
    assert_eq!(gateway.client().statuses("/", 300)?, [200; 300]);
    let client = gateway.client();
    let mut connection = client.connect()?;
    for order in 0..6 {
        connection.send(client.call("POST", &format!("/{order}")))?;
        let line = format!("POST /{order} HTTP/1.1");
        assert_eq!(seen.lock().expect("no panic").iter().filter(|seen| **seen == line).count(), 1);
    }
    Ok(())
}

#[test]
fn an_upstream_can_be_spoken_to_in_http2() -> Result<()> {
    let gateway = Gateway::start("upstreams: {api: {endpoints: $API, protocol: http2}}")?;
    let client = gateway.client().header("host", "api.example.com");
    let call = |client: &edge_limiter_testbed::http::Client| {
        client.call("PUT", "/?hold=head").body("x").start()
    };
    let calls: Vec<_> = (0..20).flat_map(|_| [call(&client), call(&client.http2())]).collect();
    gateway.api.wait_until_holding(40)?;
    gateway.api.release();
    for call in calls {
        let echo = call?.finish()?.echo()?;
        assert_eq!(
            [echo.version, echo.host.unwrap_or_default(), echo.body],
            ["HTTP/2.0", "api.example.com", "x"]
        );
    }
    assert!(gateway.api.connections() <= 8, "{}", gateway.api.connections());
    Ok(())
}

#[test]
fn requests_past_an_upstreams_capacity_are_turned_away_at_once() -> Result<()> {
    let gateway = Gateway::start("upstreams: {api: {endpoints: $API, capacity: 4}}")?;
    let held: Vec<_> =
        (0..4).map(|_| gateway.client().call("GET", "/?hold=head").start()).collect();
    gateway.api.wait_until_holding(4)?;
    let refusal = gateway.client().get("/")?;
    assert!(refusal.status == 503 && refusal.number("retry-after")? >= 1, "{refusal:?}");
    drop(held);
    eventually("room again", || Ok(gateway.client().get("/")?.status == 200))
}

#[test]
fn a_write_that_was_sent_before_a_crash_is_not_called_unreachable() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let gateway =
        Gateway::start(&format!("upstreams: {{api: {{endpoints: 'http://{address}'}}}}"))?;
    let call = gateway.client().call("DELETE", "/").start()?;
    let (connection, _) = listener.accept()?;
    BufReader::new(&connection).read_line(&mut String::new())?;
    drop((listener, connection));
    assert_eq!(call.finish()?.error("code"), "upstream_failed");
    assert_eq!(gateway.client().get("/")?.error("code"), "upstream_unreachable");
    Ok(())
}
