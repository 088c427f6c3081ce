//! Latency at a fixed rate.

use std::{thread, time::Duration};

use anyhow::{Result, anyhow};
use edge_limiter_limits::text::grouped;
use edge_limiter_testbed::http::Client;

use super::policy::{contenders, credentials, haproxy_rules};
use crate::{
    bench::Bench,
    load::{Pace, Tally, Wrk, exchange, from_threads, request},
    peers::{Contender, Nginx},
};

const POLITE_RATE: f64 = 500.0;

fn paced(contender: &Contender, headers: &[String], rate: f64, length: Duration) -> Result<Tally> {
    let sockets =
        (0..16).map(|_| Client::new(contender.address).socket()).collect::<Result<_>>()?;
    let request = request(headers);
    from_threads(sockets, Pace::Fixed(rate), length, |socket| exchange(socket, &request))
}

pub(super) fn fixed_rate(bench: &Bench) -> Result<()> {
    let (contenders, headers) = (contenders(bench)?, credentials(bench, "ada", "acme"));
    let mut slowest = f64::MAX;
    for contender in &contenders {
        let tally =
            Wrk { headers: &headers, ..Wrk::default() }.run(bench, contender, bench.turn())?;
        slowest = slowest.min(tally.per_second());
    }
    let rate = slowest / 2.0;
    let title = format!(
        "The real job at {} a second, half of what the slowest can do",
        grouped(rate as u64)
    );
    bench
        .compare(&title, &contenders, |contender, length| paced(contender, &headers, rate, length))
        .map(drop)
}

pub(super) fn neighbour(bench: &Bench) -> Result<()> {
    let by_user = Nginx {
        http: "limit_req_zone $http_x_user zone=users:10m rate=1000r/s; limit_req_status 429;",
        location: "limit_req zone=users burst=1000 nodelay;",
        ..Nginx::default()
    };
    let contenders = [
        bench.edge(
            "edge-limiter",
            bench.door(),
            "auth: $AUTH\nlimits: {user: {per: user, rate: 1000/s}}",
        )?,
        bench.haproxy("HAProxy", bench.door(), &haproxy_rules(1000))?,
        bench.nginx("nginx, no token", bench.door(), by_user)?,
    ];
    let (polite, flooder) =
        (credentials(bench, "ada", "acme"), credentials(bench, "eve", "globex"));
    let quiet = |contender: &Contender, length| paced(contender, &polite, POLITE_RATE, length);
    bench.compare("A tenant that sends 500 a second, alone", &contenders, quiet)?;

    let flood = Wrk { headers: &flooder, refused_percent: (10, 100), ..Wrk::default() };
    let beside_flood = |contender: &Contender, length: Duration| {
        thread::scope(|scope| {
            let flooding =
                scope.spawn(|| flood.run(bench, contender, length + Duration::from_secs(1)));
            // Past the flooder's burst.
            thread::sleep(Duration::from_millis(700));
            let tally = quiet(contender, length);
            flooding.join().map_err(|_| anyhow!("a panic"))?.and(tally)
        })
    };
    let title = "The same while another floods, whose CPU is counted too";
    bench.compare(title, &contenders, beside_flood).map(drop)
}
