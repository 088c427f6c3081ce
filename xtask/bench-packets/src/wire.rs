//! The whole machine's CPU for each packet of a forged SYN flood over a veth pair.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use edge_limiter_testbed::net::{
    CLIENT, CLIENT_DEVICE, EchoServer, Network, SERVER, SERVER_DEVICE,
};

use crate::{
    ROUNDS,
    filter::{Filter, PORT, forged_syn_flood},
    interleaved,
    yardsticks::Yardsticks,
};

/// The filter's default for a source, before conntrack, where a drop is cheapest.
const METER: &str = "table ip guard {
    set sources { type ipv4_addr; size 262144; flags dynamic,timeout; timeout 10s; }
    chain early {
        type filter hook prerouting priority raw
        tcp flags syn update @sources { ip saddr limit rate over 1000/second burst 2000 packets } drop
    }
}";
const DROP: &str =
    "table ip everything { chain early { type filter hook prerouting priority raw; drop; }; }";

#[derive(Clone, Copy)]
enum Defence {
    XdpDropAll,
    Filter,
    NftablesDropAll,
    NftablesMeter,
}

pub(crate) fn run() -> Result<()> {
    use Defence::{Filter, NftablesDropAll, NftablesMeter, XdpDropAll};
    let [xdp_floor, ours, nftables_floor, meter] =
        interleaved(ROUNDS, [XdpDropAll, Filter, NftablesDropAll, NftablesMeter], cost)?;
    println!(
        "\nCPU nanoseconds a packet, sender included: 100,000 forged SYNs a second, stateful firewall"
    );
    println!("{:<16}{:>8}{:>20}{:>8}", "", "total", "dropping everything", "above");
    for (name, total, floor) in
        [("edge-limiter", ours, xdp_floor), ("nftables meter", meter, nftables_floor)]
    {
        println!("{name:<16}{total:>8.0}{floor:>20.0}{:>8.0}", total - floor);
    }
    println!("ratio {:.2}", (ours - xdp_floor) / (meter - nftables_floor));
    Ok(())
}

fn cost(defence: Defence) -> Result<f64> {
    let network = Network::new()?;
    network.stateful_firewall(PORT)?;
    let _service = EchoServer::start(&network.server, PORT)?;
    // What the server sends back would be other machines' work, so it dies on arrival. The two
    // ends must know each other's link addresses before that.
    network.connect(CLIENT, (SERVER, PORT).into(), Duration::from_secs(5))?;
    network.client.ip(&format!("neighbour change {SERVER} dev {CLIENT_DEVICE} nud permanent"))?;
    network.server.ip(&format!("neighbour change {CLIENT} dev {SERVER_DEVICE} nud permanent"))?;
    let mut yardsticks = Yardsticks::load()?;
    let mut links = vec![yardsticks.attach("drop_all", &network.client, CLIENT_DEVICE)?];

    match defence {
        Defence::XdpDropAll => {
            links.push(yardsticks.attach("drop_all", &network.server, SERVER_DEVICE)?)
        }
        Defence::Filter => drop(Filter::load()?.protect(&network)?),
        Defence::NftablesDropAll => drop(network.server.nft(DROP)?),
        Defence::NftablesMeter => drop(network.server.nft(METER)?),
    }
    let flood = forged_syn_flood(Duration::from_secs(10)).start(&network)?;
    flood.wait_for(100_000);
    let (start, idle, sent) = (Instant::now(), idle_seconds()?, flood.sent());
    thread::sleep(Duration::from_secs(3));
    let available = start.elapsed().as_secs_f64() * cpus()?;
    let cost = (available - (idle_seconds()? - idle)) * 1e9 / (flood.sent() - sent) as f64;
    flood.stop()?;
    Ok(cost)
}

/// Idle time is measured exactly, while busy time is only sampled on each tick.
fn idle_seconds() -> Result<f64> {
    let report = fs::read_to_string("/proc/stat")?;
    let idle_and_waiting = report.split_whitespace().skip(4).take(2).map(str::parse::<f64>);
    Ok(idle_and_waiting.sum::<Result<f64, _>>()? / rustix::param::clock_ticks_per_second() as f64)
}

fn cpus() -> Result<f64> {
    let report = fs::read_to_string("/proc/stat")?;
    let with_total = report.lines().filter(|line| line.starts_with("cpu")).count();
    Ok(with_total.checked_sub(1).context("cannot read /proc/stat")? as f64)
}
