//! Each algorithm, through the gateway. The stores' contract suite has their arithmetic.

use std::{
    thread,
    time::{Duration, Instant},
};

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores};

use crate::served;

const COUNTING: [&str; 4] = ["token_bucket", "fixed_window", "sliding_log", "sliding_window"];

in_both_stores!(
    concurrent_callers_get_exactly_the_allowance,
    spent_units_stay_spent_under_a_new_number,
    a_client_that_sends_too_fast_still_gets_its_rate,
    a_leaky_bucket_queues_and_spaces_its_requests,
);

/// A route, a group and a limit named after each algorithm.
fn each_algorithm(rate: &str) -> String {
    let lines = |line: &dyn Fn(&str) -> String| COUNTING.map(line).concat();
    format!(
        "auth: $JWT\nescalation: off\nroutes:\n{}limits:\n{}",
        lines(&|name| format!(
            "  {name}: {{match: {{path: /{name}}}, upstream: api, group: {name}}}\n"
        )),
        lines(&|name| format!(
            "  {name}: {{per: org, rate: {rate}, algorithm: {name}, groups: {name}}}\n"
        )),
    )
}

fn concurrent_callers_get_exactly_the_allowance(store: Store) -> Result<()> {
    let gateway = Gateway::on(store, &each_algorithm("100/day"))?;
    for algorithm in COUNTING {
        let total = thread::scope(|scope| {
            let callers = [1, 2, 3, 4, 5, 6, 7, 8].map(|user| {
                let client = gateway.user(&format!("user-{user}"), "acme");
                scope.spawn(move || served(&client, &format!("/{algorithm}"), 25))
            });
            callers
                .into_iter()
                .map(|caller| caller.join().expect("no panic"))
                .sum::<Result<usize>>()
        })?;
        assert_eq!(total, 100, "{algorithm}");
    }
    assert_eq!(gateway.api.requests(), 400);
    Ok(())
}

fn spent_units_stay_spent_under_a_new_number(store: Store) -> Result<()> {
    let gateway = Gateway::on(store, &each_algorithm("10/day"))?;
    let ada = gateway.user("ada", "acme");
    let each_serves = |expected, step| {
        for algorithm in COUNTING {
            assert_eq!(
                served(&ada, &format!("/{algorithm}"), 25)?,
                expected,
                "{algorithm}, {step}"
            );
        }
        anyhow::Ok(())
    };
    each_serves(10, "at first")?;
    gateway.run("reload")?;
    each_serves(0, "after a reload")?;
    gateway.reload(&each_algorithm("30/day"))?;
    each_serves(20, "raised in the file")?;
    for algorithm in COUNTING {
        gateway.run(&format!("set {algorithm} --rate 35/day --org acme"))?;
    }
    each_serves(5, "raised for the org")
}

/// Refusals spend nothing, so each refill is there to be taken however hard the client presses.
fn a_client_that_sends_too_fast_still_gets_its_rate(store: Store) -> Result<()> {
    let gateway = Gateway::on(store, &each_algorithm("5/200ms"))?;
    let ada = gateway.user("ada", "acme");
    for algorithm in COUNTING {
        let (start, mut admitted) = (Instant::now(), 0);
        edge_limiter_testbed::eventually("20 requests to be served", || {
            admitted += served(&ada, &format!("/{algorithm}"), 10)?;
            Ok(admitted >= 20)
        })?;
        let windows = 2 + start.elapsed().as_millis() as usize / 200;
        assert!(admitted <= 5 * windows, "{algorithm} admitted {admitted} in {windows} windows");
    }
    Ok(())
}

fn a_leaky_bucket_queues_and_spaces_its_requests(store: Store) -> Result<()> {
    let config = |rate| {
        format!("limits: {{even: {{per: ip, rate: {rate}, burst: 5, algorithm: leaky_bucket}}}}")
    };
    let gateway = Gateway::on(store, &config("10/s"))?;
    let send = |count| {
        (0..count).map(|_| gateway.client().call("GET", "/").start()).collect::<Result<Vec<_>>>()
    };
    let start = Instant::now();
    let queued = send(5)?;
    for arrived in 1..=5 {
        edge_limiter_testbed::eventually("the next request", || {
            Ok(gateway.api.requests() >= arrived)
        })?;
        assert!(start.elapsed() >= Duration::from_millis(100 * (arrived - 1)), "request {arrived}");
    }
    for reply in queued {
        assert_eq!(reply.finish()?.status, 200);
    }

    // One request goes at once, `burst` wait for an hour each, and the other four are refused.
    let gateway = Gateway::on(store, &config("1/h"))?;
    let calls: Vec<_> =
        (0..10).map(|_| gateway.client().call("GET", "/").start()).collect::<Result<_>>()?;
    let answered = || calls.iter().filter(|call| call.is_answered()).count();
    edge_limiter_testbed::eventually("the overflow to be refused", || Ok(answered() >= 5))?;
    thread::sleep(Duration::from_millis(100));
    assert_eq!((answered(), gateway.api.requests()), (5, 1));
    Ok(())
}
