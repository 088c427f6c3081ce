//! What `over` does in place of a plain refusal, and the cap on what each holds.

use std::time::{Duration, Instant};

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores};
use edge_limiter_testbed::{eventually, http::Stream};

in_both_stores!(a_delayed_request_is_served_in_its_turn);

fn limited(store: Store, settings: &str) -> Result<Gateway> {
    let gateway = Gateway::on(store, &format!("limits: {{address: {{per: ip, {settings}}}}}"))?;
    assert_eq!(gateway.client().get("/")?.status, 200);
    Ok(gateway)
}

fn start(gateway: &Gateway, target: &str, count: usize) -> Result<Vec<Stream>> {
    (0..count).map(|_| gateway.client().call("GET", target).start()).collect()
}

fn a_delayed_request_is_served_in_its_turn(store: Store) -> Result<()> {
    let begun = Instant::now();
    let gateway = limited(store, "rate: 5/s, burst: 1, over: delay, hold: 1min")?;
    for call in start(&gateway, "/", 5)? {
        assert_eq!(call.finish()?.status, 200);
    }
    assert!(begun.elapsed() >= Duration::from_secs(1));
    Ok(())
}

#[test]
fn a_wait_longer_than_the_hold_is_refused_at_once() -> Result<()> {
    let gateway = limited(Store::Embedded, "rate: 1/h, over: delay, hold: 10min")?;
    assert!(gateway.client().get("/")?.number("retry-after")? > 3000);
    Ok(())
}

#[test]
fn a_tarpit_refuses_only_after_its_hold() -> Result<()> {
    let gateway = limited(Store::Embedded, "rate: 1/h, over: tarpit, hold: 700ms")?;
    let begun = Instant::now();
    assert_eq!(gateway.client().get("/")?.error("code"), "rate_limit_exceeded");
    assert!(begun.elapsed() >= Duration::from_millis(700));
    assert_eq!(gateway.api.requests(), 1);
    Ok(())
}

#[test]
fn a_trickle_is_served_whole_at_its_bandwidth() -> Result<()> {
    let gateway = limited(Store::Embedded, "rate: 1/h, over: trickle, bandwidth: 20KB/s")?;
    let begun = Instant::now();
    let reply = gateway.client().get("/?bytes=40000")?;
    assert_eq!((reply.status, reply.body.len()), (200, 40_000));
    assert!(begun.elapsed() >= Duration::from_secs(1));
    // At that bandwidth, this would take minutes.
    assert_eq!(gateway.client().from([127, 0, 0, 2]).get("/?bytes=5000000")?.body.len(), 5_000_000);
    Ok(())
}

#[test]
fn past_its_cap_each_manner_refuses_at_once_and_a_hang_up_makes_room() -> Result<()> {
    for manner in [
        "rate: 1/10min, over: delay, hold: 1h",
        "rate: 1/10min, over: tarpit, hold: 1h",
        "rate: 1/10min, over: deprioritise",
        "rate: 1/10min, over: trickle, bandwidth: 1KB/s",
        "rate: 1/10min, algorithm: leaky_bucket, burst: 100",
    ] {
        let gateway = limited(Store::Embedded, &format!("{manner}, max_held: 3"))?;
        for round in 0..2 {
            // The gateway may not have seen the last round's hang-ups yet.
            eventually(&format!("{manner} to hold three, round {round}"), || {
                let calls = start(&gateway, "/?hold=head", 8)?;
                let answered = || calls.iter().filter(|call| call.is_answered()).count();
                eventually(manner, || Ok(answered() >= 5))?;
                std::thread::sleep(Duration::from_millis(50));
                let held = 8 - answered();
                for call in calls.into_iter().filter(Stream::is_answered) {
                    assert_eq!(call.finish()?.status, 429, "{manner}");
                }
                Ok(held == 3)
            })?;
        }
    }
    Ok(())
}

#[test]
fn a_deprioritised_request_is_served_while_there_is_room_and_shed_first() -> Result<()> {
    let gateway = Gateway::start(
        "
        upstreams: {api: {endpoints: $API, capacity: 10}}
        limits: {address: {per: ip, rate: 1/day, over: deprioritise}}",
    )?;
    assert_eq!(gateway.client().statuses("/", 3)?, [200; 3]);
    let within_limit = |address| gateway.client().from([127, 0, 1, address]);
    let busy: Vec<_> = (1..=9)
        .map(|address| within_limit(address).call("GET", "/?hold=head").start())
        .collect::<Result<_>>()?;
    gateway.api.wait_until_holding(9)?;
    assert_eq!(gateway.client().get("/")?.status, 429);
    assert_eq!(within_limit(10).get("/")?.status, 200);

    gateway.api.release();
    busy.into_iter().try_for_each(|call| call.finish().map(drop))?;
    eventually("room again", || Ok(gateway.client().get("/")?.status == 200))
}
