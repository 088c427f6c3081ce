//! Floods, the commands that limit them, and what `status` says of them.

use std::{
    net::UdpSocket,
    thread,
    time::{Duration, Instant},
};

use edge_limiter_e2e::{Result, json, token};
use edge_limiter_testbed::{
    PATIENCE, eventually,
    net::{FloodKind, SERVER, source},
};

use crate::host::{GATEWAY_PORT, Host};

/// The count of arrivals at a moment when the flood is under way, not waiting for a CPU.
fn reading(host: &Host) -> Result<(Instant, u64)> {
    let mut reading = (Instant::now(), 0);
    eventually("an undisturbed reading", || {
        let (start, before) = (Instant::now(), host.arrived()?);
        thread::sleep(Duration::from_millis(10));
        reading = (Instant::now(), host.arrived()?);
        Ok((1..40).contains(&(reading.1 - before)) && start.elapsed() < Duration::from_millis(40))
    })?;
    Ok(reading)
}

#[test]
fn a_flood_is_cut_to_a_threshold_set_while_it_runs_and_a_neighbour_loses_nothing() -> Result<()> {
    let host = Host::start("")?;
    let flood = host.udp_flood(&[source(1)])?;
    flood.wait_for(5_000);
    assert_eq!(host.total("dropped")?, 0);

    host.instance.run("set kernel.udp --rate 1000/s --burst 2000")?;
    host.wait_for("source_rate")?;
    let neighbour = host.network.udp_from(source(2))?;
    let service = host.network.server.enter(|| UdpSocket::bind((SERVER, 53)))?;
    service.set_read_timeout(Some(PATIENCE))?;
    let (start, before) = reading(&host)?;
    for _ in 0..1000 {
        neighbour.send_to(b"?", (SERVER, 53))?;
        service.recv(&mut [0])?;
        thread::sleep(Duration::from_millis(3));
    }
    let (end, after) = reading(&host)?;
    let rate = (after - before) as f64 / (end - start).as_secs_f64();
    println!("{rate:.1} packets a second arrived");
    assert!((950.0..=1050.0).contains(&rate));

    host.instance.run("unset kernel.udp")?;
    let dropped = host.total("dropped")?;
    flood.wait_for(flood.sent() + 5_000);
    assert_eq!(host.total("dropped")?, dropped);
    Ok(())
}

#[test]
fn status_gives_the_mode_the_reasons_and_the_top_sources() -> Result<()> {
    let host = Host::start("per_source: {udp: 100/h}, block: [198.18.1.0/24]")?;
    let _flood = host.udp_flood(&[1, 1, 1, 1, 1, 1, 257].map(source))?;
    eventually("enough refusals to sample", || Ok(host.packets("blocked")? > 1_500))?;

    let status = host.status()?;
    assert_eq!(status["interfaces"][0]["mode"], "native");
    let largest = &status["counts"][0];
    assert_eq!(
        ["outcome", "reason", "class"].map(|key| &largest[key]),
        ["dropped", "source_rate", "udp"]
    );
    assert_eq!(status["top_sources"][0]["source"], "198.18.0.1/32");
    let printed = host.instance.run("status")?;
    for part in ["edge0", "native", "source rate", "blocked", "198.18.0.1"] {
        assert!(printed.contains(part), "no {part} in:\n{printed}");
    }
    Ok(())
}

#[test]
fn report_mode_counts_and_passes_until_it_is_told_to_enforce() -> Result<()> {
    let host = Host::start("mode: report, per_source: {udp: 100/h}, block: [198.18.0.2]")?;
    let flood = host.udp_flood(&[source(1), source(2)])?;
    eventually("the flood to arrive", || Ok(host.arrived()? > 2_000))?;
    flood.stop()?;
    eventually("each to be counted", || Ok(host.total("would_drop")? == host.arrived()? - 100))?;
    assert_eq!(host.total("dropped")?, 0);

    host.instance.run("set kernel --mode enforce")?;
    assert_eq!(
        [1, 2, 3].map(|index| host.hears(source(index)).ok()),
        [false, false, true].map(Some)
    );
    Ok(())
}

#[test]
fn the_gateway_serves_new_clients_through_a_forged_syn_flood() -> Result<()> {
    let host = Host::with_gateway("")?;
    host.network.stateful_firewall(GATEWAY_PORT)?;
    host.network.server.nft("add rule inet firewall input iifname lo accept")?;
    let forged: Vec<_> = (0..1 << 16).map(source).collect();
    let _flood = host.flood(FloodKind::Syn(GATEWAY_PORT), &forged, 40_000)?;
    host.wait_for("syn_cookie")?;
    for from in forged.into_iter().step_by(512) {
        assert_eq!(host.client(from).get("/")?.status, 200);
    }
    assert!(host.network.server.counter("TcpExt", "SyncookiesRecv")? > 0);
    // A machine that stalls can lose a SYN or two of its own accord.
    assert!(host.network.client.counter("TcpExt", "TCPSynRetrans")? <= 2);
    Ok(())
}

#[test]
fn a_signed_in_caller_is_vouched_for_and_a_stranger_is_not() -> Result<()> {
    let host = Host::with_gateway("auth: $JWT")?;
    let token = token(json!({"sub": "ada"}));
    assert_eq!(host.client(source(1)).bearer(&token).get("/")?.status, 200);
    assert_eq!(host.client(source(2)).get("/")?.status, 401);
    host.instance.run("allow 192.0.2.2")?;
    host.instance.run("set kernel.unverified.udp --rate 1/h")?;
    assert!(host.hears(source(3))?);

    eventually("the voucher to reach the kernel", || host.hears(source(1)))?;
    assert!(!host.hears(source(2))?);
    Ok(())
}
