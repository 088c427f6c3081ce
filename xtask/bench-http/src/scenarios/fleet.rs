//! What sharing limits through Redis costs, and how exact it is.

use std::{
    net::SocketAddr,
    sync::Mutex,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use edge_limiter_limits::{
    Algorithm, Micros, Moment, Pace as Numbers, Rate, meter::Tally, text::grouped,
};
use edge_limiter_testbed::{
    http::Client,
    instance::Instance,
    redis::{Redis, Relay},
};

use super::policy::{QUOTA, RATES, credentials, nginx_with_lua};
use crate::{
    bench::Bench,
    load::{Pace, Wrk, from_threads},
    peers::Contender,
    report::print_table,
};

const QUIET_KEYS: usize = 100_000;
const LIMIT: u64 = 2000;

/// One request of a paced load.
#[derive(Clone, Copy)]
pub(super) struct Exchange {
    pub(super) sent: Moment,
    pub(super) took: Micros,
    pub(super) status: u16,
}

/// A node with the real job's limits. `store` is the inside of its `store` section.
pub(super) fn node(bench: &Bench, name: &str, store: &str) -> Result<Contender> {
    bench.edge(name, bench.door(), &format!("{RATES}{QUOTA}\n    store: {{{store}}}"))
}

/// Sends `rate` requests a second as one user, to each of `turns` in turn. In the order sent.
pub(super) fn paced(
    bench: &Bench,
    turns: &[SocketAddr],
    rate: u64,
    length: Duration,
) -> Result<Vec<Exchange>> {
    let (token, exchanges) = (bench.token("ada", "acme"), Mutex::new(Vec::new()));
    let mut nodes = turns.to_vec();
    nodes.sort();
    nodes.dedup();
    let connect = |thread: usize| {
        let clients = nodes.iter().map(|&node| Client::new(node).bearer(&token));
        Ok((
            thread,
            clients.map(|client| Ok((client.connect()?, client))).collect::<Result<Vec<_>>>()?,
        ))
    };
    let clients = (0..32).map(connect).collect::<Result<_>>()?;
    from_threads(clients, Pace::Fixed(rate as f64), length, |(turn, connections)| {
        *turn += 1;
        let (connection, client) =
            &mut connections[nodes.partition_point(|node| *node < turns[*turn % turns.len()])];
        let sent = Moment::from(SystemTime::now());
        let status = connection.send(client.call("GET", "/"))?.status;
        let took = Moment::from(SystemTime::now()) - sent;
        exchanges.lock().expect("nothing panics with it").push(Exchange { sent, took, status });
        Ok(())
    })?;
    let mut exchanges = exchanges.into_inner()?;
    exchanges.sort_by_key(|exchange| exchange.sent);
    Ok(exchanges)
}

pub(super) fn busy_key(bench: &Bench) -> Result<()> {
    let (headers, mut rows) = (credentials(bench, "ada", "acme"), Vec::new());
    let overloaded = |algorithm| {
        format!(
            "{RATES}{QUOTA}\n      tight: {{per: org, rate: 1000/s, algorithm: {algorithm}}}\n    escalation: off"
        )
    };
    for (name, sections, leases, refused_percent) in [
        ("Within its limits", format!("{RATES}{QUOTA}"), true, (0, 0)),
        ("The same without leases", format!("{RATES}{QUOTA}"), false, (0, 0)),
        ("Far over a token bucket of 1,000/s", overloaded("token_bucket"), true, (50, 100)),
        ("Far over a fixed window of 1,000/s", overloaded("fixed_window"), true, (50, 100)),
    ] {
        let redis = bench.redis()?;
        let store = format!("\n    store: {{redis: '{}', leases: {leases}}}", redis.url());
        let edge = bench.edge(name, bench.door(), &(sections + &store))?;
        let before = all_script_calls(&redis)?;
        let tally = Wrk { headers: &headers, refused_percent, ..Wrk::default() }.run(
            bench,
            &edge,
            bench.turn(),
        )?;
        let calls = all_script_calls(&redis)? - before;
        let a_second = |count: u64| grouped((count as f64 / tally.elapsed.as_secs_f64()) as u64);
        rows.push([
            name.to_owned(),
            a_second(tally.requests),
            a_second(calls),
            grouped(tally.requests / calls),
        ]);
    }
    let headings = ["", "Requests a second", "Script calls a second", "Requests a call"];
    print_table("One user with user, org and quota limits, from a cold start", headings, rows);
    Ok(())
}

/// With the calls that keep records and the list of nodes in step.
fn all_script_calls(redis: &Redis) -> Result<u64> {
    Ok(redis.calls("evalsha")? + redis.calls("eval")?)
}

pub(super) fn quiet_keys(bench: &Bench) -> Result<()> {
    // Like the peer, it reads who is calling from headers. Keys that callers choose need a wider limit.
    let redis = bench.redis()?;
    let sections = format!(
        "limits:
           everyone: {{per: global, rate: 1000000/s}}
           user-rate: {{per: 'header:x-user', rate: 1000000/s}}
           org-rate: {{per: 'header:x-org', rate: 60000000/min}}
           monthly: {{per: 'header:x-org', quota: 10000000000/month}}\nstore: {{redis: '{}'}}",
        redis.url()
    );
    let contenders = [
        bench.edge("edge-limiter, Redis", bench.door(), &sections)?.with(redis),
        nginx_with_lua(bench)?,
    ];
    let load = |contender: &Contender, length| {
        let script = &format!(
            "math.randomseed({})
             function request()
               local key = math.random({QUIET_KEYS})
               return 'GET /orders/1042 HTTP/1.1\\r\\nHost: a\\r\\nX-User: user-' .. key .. '\\r\\nX-Org: org-' .. key .. '\\r\\n\\r\\n'
             end",
            fastrand::u32(..),
        );
        Wrk { script, ..Wrk::default() }.run(bench, contender, length)
    };
    bench
        .compare("100,000 equally quiet users, each with two rates and a quota", &contenders, load)
        .map(drop)
}

pub(super) fn distant_redis(bench: &Bench) -> Result<()> {
    let redis = bench.redis()?;
    let relays = [Relay::to(&redis, Duration::ZERO)?, Relay::to(&redis, Duration::from_millis(1))?];
    let mut rows = Vec::new();
    for (name, leases) in [("With leases", true), ("Without", false)] {
        let start = |relay: &Relay| {
            node(bench, name, &format!("redis: '{}', leases: {leases}", relay.url()))
        };
        let (nodes, mut latencies) =
            ([start(&relays[0])?, start(&relays[1])?], [Vec::new(), Vec::new()]);
        for _ in 0..bench.options.rounds {
            for (node, latencies) in nodes.iter().zip(&mut latencies) {
                let exchanges = paced(bench, &[node.address], LIMIT, bench.turn())?;
                ensure!(
                    exchanges.iter().all(|exchange| exchange.status == 200),
                    "a request failed"
                );
                latencies.extend(exchanges.iter().map(|exchange| exchange.took.0));
            }
        }
        latencies.iter_mut().for_each(|latencies| latencies.sort_unstable());
        let percentile = |which: usize, percent: usize| {
            grouped(latencies[which][latencies[which].len() * percent / 100])
        };
        rows.push([
            name.to_owned(),
            percentile(0, 50),
            percentile(1, 50),
            percentile(0, 99),
            percentile(1, 99),
        ]);
    }
    let headings = ["", "Median", "Median, +1 ms", "p99", "p99, +1 ms"];
    print_table(
        "Latency in µs at 2,000 a second, with 1 ms added to Redis's replies",
        headings,
        rows,
    );
    Ok(())
}

pub(super) fn accuracy(bench: &Bench) -> Result<()> {
    let mut rows = Vec::new();
    for algorithm in [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingWindow] {
        let (redis, name) = (bench.redis()?, serde_json::to_value(algorithm)?);
        let sections = format!(
            "auth: $AUTH\nescalation: off\nstore: {{redis: '{}'}}\nlimits: {{org: {{per: org, rate: {LIMIT}/s, algorithm: {name}}}}}",
            redis.url()
        );
        let nodes =
            (0..3).map(|_| bench.edge("", bench.door(), &sections)).collect::<Result<Vec<_>>>()?;
        let even: Vec<_> = nodes.iter().map(|node| node.address).collect();
        let lopsided = [&[even[0]; 9][..], &[even[1]], &[even[0]; 9], &[even[2]]].concat();
        for (percent, (spread, turns)) in [80, 200]
            .into_iter()
            .flat_map(|percent| [(percent, ("even", &even)), (percent, ("90/10", &lopsided))])
        {
            // Long enough for the nodes to have dropped every lease and remembered refusal.
            std::thread::sleep(Duration::from_millis(1100));
            redis.query::<()>("FLUSHALL")?;
            let exchanges = paced(bench, turns, LIMIT * percent / 100, 2 * bench.turn())?;
            let (numbers, mut tally) =
                (Numbers::new(algorithm, Rate::new(LIMIT, Micros::SECOND), None), Tally::default());
            let exact = exchanges
                .iter()
                .filter(|exchange| tally.decide(numbers, 1, exchange.sent, |_| true).fits)
                .count();
            let admitted = exchanges.iter().filter(|exchange| exchange.status == 200).count();
            let [sent, share] = [
                grouped(exchanges.len() as u64),
                format!("{:.2}%", 100.0 * admitted as f64 / exact as f64),
            ];
            let what = format!("{}, {percent}%, {spread}", name.as_str().unwrap_or_default());
            rows.push([what, sent, grouped(admitted as u64), grouped(exact as u64), share]);
        }
    }
    let headings = ["Algorithm, load, spread", "Sent", "Admitted", "One exact limiter", "Of that"];
    print_table("Three nodes and a limit of 2,000/s", headings, rows);
    Ok(())
}

pub(super) fn spreading(bench: &Bench) -> Result<()> {
    let redis = bench.redis()?;
    let start = || node(bench, "", &format!("redis: '{}'", redis.url()));
    let (told, other) = (start()?, start()?);
    let told = told.part::<Instance>().context("it is not edge-limiter")?;
    let (client, mut waits) =
        (Client::new(other.address).bearer(&bench.token("ada", "acme")), Vec::new());
    for rate in 1000..1020 {
        std::thread::sleep(Duration::from_millis(fastrand::u64(..250)));
        told.run(&format!("set user-rate --rate {rate}/s --org acme"))?;
        let started = Instant::now();
        while client.get("/")?.number("ratelimit-limit")? != rate {
            ensure!(started.elapsed().as_secs() < 10, "the change did not arrive");
            std::thread::sleep(Duration::from_millis(5));
        }
        waits.push(started.elapsed().as_millis());
    }
    waits.sort_unstable();
    let row = ["20 overrides".to_owned(), waits[10].to_string(), waits[19].to_string()];
    print_table(
        "From a command on one node to its effect on another",
        ["", "Median ms", "Slowest ms"],
        [row],
    );
    Ok(())
}
