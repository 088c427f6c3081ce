//! A caller that waits `Retry-After` gets in.

use std::{process::Command, thread, time::Duration};

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores, output};
use edge_limiter_testbed::http::{Client, Reply};

in_both_stores!(waiting_gets_past_every_combination_of_limits);

const LIMITS: [&str; 6] = [
    "per: user, rate: 3/2s",
    "per: org, rate: 4/2500ms, algorithm: sliding_window",
    "per: ip, rate: 3/1700ms, algorithm: sliding_log",
    "per: route, rate: 5/2s, algorithm: fixed_window",
    "per: org, rate: 7/3s, burst: 2",
    "per: org, quota: 100000/day",
];

/// Sends until it is refused.
fn refusal(client: &Client, target: &str) -> Result<Reply> {
    loop {
        let reply = client.get(target)?;
        if reply.status != 200 {
            return Ok(reply);
        }
    }
}

fn waiting_gets_past_every_combination_of_limits(store: Store) -> Result<()> {
    // Each subset that has a rate, on a route of its own, with a cost of 1 or 2.
    let subsets = (1..1_usize << LIMITS.len()).filter(|subset| subset & 0b11111 != 0);
    let (mut routes, mut limits) = (String::new(), String::new());
    for subset in subsets.clone() {
        let cost = 1 + subset % 3 % 2;
        routes += &format!(
            "  r{subset}: {{match: {{path: /{subset}}}, upstream: api, group: g{subset}, cost: {cost}}}\n"
        );
        for (index, limit) in
            LIMITS.iter().enumerate().filter(|(index, _)| subset >> index & 1 == 1)
        {
            limits += &format!("  l{subset}-{index}: {{{limit}, groups: g{subset}}}\n");
        }
    }
    let gateway = Gateway::on(store, &format!("auth: $JWT\nroutes:\n{routes}limits:\n{limits}"))?;
    let ada = &gateway.user("ada", "acme");
    thread::scope(|scope| {
        let waits_twice = |subset| {
            scope.spawn(move || {
                let target = format!("/{subset}");
                for _ in 0..2 {
                    let refusal = refusal(ada, &target)?;
                    thread::sleep(Duration::from_secs(refusal.number("retry-after")?));
                    let retry = ada.get(&target)?;
                    assert_eq!(retry.status, 200, "after {} came {}", refusal.body, retry.body);
                }
                Ok(())
            })
        };
        let callers: Vec<_> = subsets.map(waits_twice).collect();
        callers.into_iter().try_for_each(|caller| caller.join().expect("it got in"))
    })
}

#[test]
fn a_wait_below_a_second_is_one_second() -> Result<()> {
    let gateway = Gateway::start("limits: {address: {per: ip, rate: 1/900ms}}")?;
    let refusal = refusal(&gateway.client(), "/")?;
    assert_eq!(refusal.header("retry-after"), Some("1"));
    assert!(refusal.error("message").ends_with("Try again in 1 second."), "{refusal:?}");
    Ok(())
}

/// Their own back-off is a second or less, so only `Retry-After` gets one retry past the limit.
#[test]
fn curl_and_urllib3_get_in_with_one_retry() -> Result<()> {
    let gateway = Gateway::start("limits: {address: {per: ip, rate: 1/3s}}")?;
    let url = format!("http://{}/?part=served", gateway.address());
    let urllib3 = "import sys, urllib3; \
                   print(urllib3.PoolManager().request('GET', sys.argv[1], retries=1).data.decode())";
    for (program, arguments) in [
        ("curl", &["--silent", "--fail", "--noproxy", "*", "--retry", "1", &url][..]),
        ("/usr/bin/python3", &["-c", urllib3, &url]),
    ] {
        refusal(&gateway.client(), "/")?;
        assert_eq!(output(Command::new(program).args(arguments))?.trim(), "served", "{program}");
    }
    Ok(())
}
