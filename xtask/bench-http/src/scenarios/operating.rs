//! What it costs to watch an instance, and to replay a log.

use std::{fmt::Write, process::Command, time::Instant};

use anyhow::{Result, ensure};
use edge_limiter_testbed::instance::Setup;

use super::policy::{RATES, credentials};
use crate::{bench::Bench, load::Wrk, peers::Nginx};

const LINES: u32 = 1_000_000;
const CALLERS: u32 = 20_000;
const LIMITS: &str = "
    listeners: [{address: '127.0.0.1:0'}]
    upstreams: {api: {endpoints: 'http://127.0.0.1:1'}}
    routes:
      login: {match: {path: /login}, upstream: api, group: auth}
      rest: {upstream: api}
    auth: {api_keys: {}}
    limits:
      burst: {per: ip, rate: 10/s}
      login: {per: ip, rate: 5/15min, count: 401, algorithm: sliding_log, groups: auth}
      monthly: {per: org, quota: 100000/month}";

pub(super) fn telemetry(bench: &Bench) -> Result<()> {
    let watched = format!(
        "{RATES}\n    admin: {{address: '127.0.0.1:0', read_token: only-for-this-benchmark}}"
    );
    let logged = format!("{watched}\n    telemetry: {{access_log: access.log}}");
    let log =
        format!("access_log {} combined buffer=64k;", bench.path("nginx-access.log").display());
    let contenders = [
        bench.edge("edge-limiter", bench.door(), RATES)?,
        bench.edge("edge-limiter, metrics", bench.door(), &watched)?,
        bench.edge("edge-limiter, metrics and log", bench.door(), &logged)?,
        bench.nginx("nginx", bench.door(), Nginx::default())?,
        bench.nginx(
            "nginx, buffered log",
            bench.door(),
            Nginx { location: &log, ..Nginx::default() },
        )?,
    ];
    let wrk = Wrk { headers: &credentials(bench, "ada", "acme")[..1], ..Wrk::default() };
    let title = "Metrics and an access log in a file; edge-limiter also has a token and two limits";
    bench
        .compare(title, &contenders, |contender, length| wrk.run(bench, contender, length))
        .map(drop)
}

pub(super) fn replay(bench: &Bench) -> Result<()> {
    let setup = Setup::of(&bench.options.binary, LIMITS)?.file("access.log", day_of_traffic()?)?;
    ensure!(Command::new("gzip").arg("--keep").arg(setup.path("access.log")).status()?.success());
    println!("\nA million lines in the combined format, from {CALLERS} addresses");
    for file in ["access.log", "access.log.gz"] {
        time(bench, &format!("edge-limiter replay {file}"), || {
            ensure!(setup.json(&format!("replay {file}"))?["requests"] == LINES);
            Ok(())
        })?;
    }
    // One round, since it takes so much longer.
    let started = Instant::now();
    let options = ["access.log", "--log-format=COMBINED", "--no-progress", "--output=report.json"];
    ensure!(
        Command::new("goaccess")
            .args(options)
            .current_dir(setup.path(""))
            .output()?
            .status
            .success()
    );
    println!("{:>8.2} s  goaccess access.log", started.elapsed().as_secs_f64());
    Ok(())
}

/// Prints the median.
pub(super) fn time(bench: &Bench, name: &str, mut work: impl FnMut() -> Result<()>) -> Result<()> {
    let mut spans = Vec::new();
    for _ in 0..bench.options.rounds {
        let started = Instant::now();
        work()?;
        spans.push(started.elapsed());
    }
    spans.sort();
    println!("{:>8.2} s  {name}", spans[spans.len() / 2].as_secs_f64());
    Ok(())
}

/// A few callers make most of the requests.
fn day_of_traffic() -> Result<String> {
    let (mut log, mut random) = (String::new(), fastrand::Rng::with_seed(1));
    for line in 0..LINES {
        let second = u64::from(line) * 86_400 / u64::from(LINES);
        let caller = (random.f64().powi(4) * f64::from(CALLERS)) as u32;
        let (request, status) = match random.u8(..50) {
            0 => ("POST /login".to_owned(), 401),
            _ => (format!("GET /orders/{}?expand=items", random.u16(..5000)), 200),
        };
        writeln!(
            log,
            r#"198.18.{}.{} - - [17/Jan/2027:{:02}:{:02}:{:02} +0000] "{request} HTTP/1.1" {status} 1042 "https://app.example.com/orders" "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0""#,
            caller / 256,
            caller % 256,
            second / 3600,
            second / 60 % 60,
            second % 60,
        )?;
    }
    Ok(log)
}
