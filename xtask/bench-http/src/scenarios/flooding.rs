//! A client that ignores its 429s and keeps reconnecting, across a veth pair. Needs root.

use std::{
    fs,
    io::{Read, Write},
    net::IpAddr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Result, bail};
use edge_limiter_limits::text::grouped;
use edge_limiter_testbed::net::{Network, SERVER, SERVER_DEVICE, source};

use super::refusals::{LIMIT, LIMIT_REQ};
use crate::{
    bench::Bench,
    load::{CONNECTIONS, Pace, from_threads, request},
    peers::{Contender, Door},
    report::print_table,
};

const LENGTH: Duration = Duration::from_secs(60);
/// Far less than a real client waits, so that dropping its packets does not end the flood.
const PATIENCE: Duration = Duration::from_millis(50);

pub(super) fn run(bench: &Bench) -> Result<()> {
    let IpAddr::V4(ip) = SERVER else { bail!("the server has no IPv4 address") };
    let mut rows = Vec::new();
    for name in ["edge-limiter", "nginx, limit_req"] {
        if !name.contains(&bench.options.only) {
            continue;
        }
        let network = Network::new()?;
        let (contender, _upstream) = network.server.enter(|| {
            let upstream = bench.start_upstream()?;
            let door = Door { ip, upstream: upstream.address, ..bench.door() };
            let contender = match name {
                "edge-limiter" => bench.edge(
                    name,
                    door,
                    &format!("{LIMIT}\nkernel: {{interfaces: {SERVER_DEVICE}}}"),
                ),
                _ => bench.nginx(name, door, LIMIT_REQ),
            };
            contender.map(|contender| (contender, upstream))
        })?;
        rows.push(measure(bench, &network, &contender)?);
    }
    let headings = ["", "Attempts", "Answered", "Process s", "Softirq s", "CPU s"];
    print_table("A minute of a client that never stops, on 64 threads", headings, rows);
    Ok(())
}

fn measure(bench: &Bench, network: &Network, contender: &Contender) -> Result<[String; 6]> {
    let (request, answered) = (request(&["Connection: close".to_owned()]), AtomicU64::new(0));
    let attempt = || {
        let mut socket = network.connect(source(1), contender.address, PATIENCE)?;
        socket.write_all(request.as_bytes())?;
        anyhow::Ok(socket.read_to_end(&mut Vec::new())?)
    };
    let before = (contender.usage()?.cpu, softirq(&bench.load_cores)?);
    let tally = from_threads(vec![(); CONNECTIONS], Pace::Flat, LENGTH, |()| {
        answered.fetch_add(attempt().is_ok_and(|bytes| bytes > 0).into(), Relaxed);
        Ok(())
    })?;
    let (process, softirq) =
        (contender.usage()?.cpu - before.0, softirq(&bench.load_cores)? - before.1);
    let [process, softirq, sum] =
        [process, softirq, process + softirq].map(|time| format!("{:.2}", time.as_secs_f64()));
    Ok([
        contender.name.clone(),
        grouped(tally.requests),
        grouped(answered.into_inner()),
        process,
        softirq,
        sum,
    ])
}

/// A veth's receiving side, XDP included, runs on the core of whoever sends to it.
fn softirq(cores: &[usize]) -> Result<Duration> {
    let times = fs::read_to_string("/proc/stat")?;
    let ticks = times.lines().filter_map(|line| {
        let mut fields = line.split(' ');
        let core = fields.next()?.strip_prefix("cpu")?.parse().ok()?;
        fields.nth(6)?.parse::<u64>().ok().filter(|_| cores.contains(&core))
    });
    Ok(Duration::from_millis(ticks.sum::<u64>() * 1000 / rustix::param::clock_ticks_per_second()))
}
