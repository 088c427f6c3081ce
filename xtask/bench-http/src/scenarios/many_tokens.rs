//! The real job with 100,000 callers, a few of them busy and most of them rare.

use std::thread;

use anyhow::{Result, anyhow};
use edge_limiter_testbed::http::Client;

use super::policy::{contenders, credentials};
use crate::{
    bench::Bench,
    load::{CONNECTIONS, Wrk, exchange, request},
    peers::Contender,
    report::print_table,
};

const TOKENS: usize = 100_000;
const USERS_AN_ORG: usize = 10;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (requests, contenders) = (sign(bench)?, contenders(bench)?);
    let first_sight = |contender: &Contender| {
        let before = contender.usage()?.cpu;
        send_each(contender, &requests)?;
        let each = (contender.usage()?.cpu - before).as_secs_f64() * 1e6 / TOKENS as f64;
        Ok([contender.name.clone(), format!("{each:.1}")])
    };
    let rows: Vec<_> =
        bench.chosen(&contenders).into_iter().map(first_sight).collect::<Result<_>>()?;
    print_table("The first request of each of 100,000 tokens in 10,000 orgs", ["", "CPU µs"], rows);

    // The chance of the nth is close to 1/n, as in Zipf's law.
    let file = bench.write("requests", requests.join("|") + "|")?;
    let load = |contender: &Contender, length| {
        let script = &format!(
            "local requests = {{}}
             for text in io.open('{}'):read('*a'):gmatch('[^|]+') do requests[#requests + 1] = text end
             math.randomseed({})
             function request() return requests[math.floor((#requests + 1) ^ math.random())] end",
            file.display(),
            fastrand::u32(..),
        );
        Wrk { script, ..Wrk::default() }.run(bench, contender, length)
    };
    bench.compare("Later requests of those tokens, Zipf-distributed", &contenders, load).map(drop)
}

/// This takes a while, so the proxies' cores do half.
fn sign(bench: &Bench) -> Result<Vec<String>> {
    let half = |first: usize| {
        let caller = |n| {
            credentials(
                bench,
                &format!("user-{n}"),
                &format!("org-{}", n % (TOKENS / USERS_AN_ORG)),
            )
        };
        (first..first + TOKENS / 2).map(|n| request(&caller(n))).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let first = bench.on_proxy_cores(|| Ok(scope.spawn(|| half(0))))?;
        let second = half(TOKENS / 2);
        Ok([first.join().map_err(|_| anyhow!("a panic"))?, second].concat())
    })
}

fn send_each(contender: &Contender, requests: &[String]) -> Result<()> {
    let send = |requests: &[String]| {
        let mut socket = Client::new(contender.address).socket()?;
        requests.iter().try_for_each(|request| exchange(&mut socket, request))
    };
    thread::scope(|scope| {
        let shares = requests.chunks(TOKENS.div_ceil(CONNECTIONS));
        let senders: Vec<_> = shares.map(|share| scope.spawn(|| send(share))).collect();
        senders.into_iter().try_for_each(|sender| sender.join().map_err(|_| anyhow!("a panic"))?)
    })
}
