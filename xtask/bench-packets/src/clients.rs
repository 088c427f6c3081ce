//! New clients during a forged SYN flood, under default settings and a stateful firewall.

use std::{
    io::{Read, Write},
    net::IpAddr,
    thread,
    time::Duration,
};

use anyhow::Result;
use edge_limiter_testbed::net::{EchoServer, Network, SERVER, source};

use crate::filter::{Filter, PORT, forged_syn_flood};

const CLIENTS: u32 = 10_000;
/// TCP sends its second SYN after a second.
const FIRST_SYN: Duration = Duration::from_millis(900);

pub(crate) fn run() -> Result<()> {
    let (network, filter) = (Network::new()?, Filter::load()?);
    network.stateful_firewall(PORT)?;
    let _service = EchoServer::start(&network.server, PORT)?;
    filter.protect(&network)?;

    let flood = forged_syn_flood(Duration::from_secs(100)).start(&network)?;
    // The flood forges the lower half of the client's addresses; every other client is in it.
    let mut served = 0;
    for client in 0..CLIENTS {
        thread::sleep(Duration::from_micros(500));
        served += u64::from(visit(&network, source(((client % 2) << 16) + client * 6)).is_ok());
    }
    let sent = flood.stop()?;
    // Each served client's acknowledgement and request arrived. The rest is put down to the flood.
    let segments = network.server.counter("Tcp", "InSegs")? - 2 * served;

    let rate = sent.packets as f64 / sent.elapsed.as_secs_f64();
    println!("\nNew clients during {} forged SYNs at {rate:.0} a second", sent.packets);
    println!("served on their first SYN      {served} of {CLIENTS}");
    println!(
        "connected through a cookie     {}",
        network.server.counter("TcpExt", "SyncookiesRecv")?
    );
    println!(
        "flood that reached TCP         {:.1}% at most",
        100.0 * segments as f64 / sent.packets as f64
    );
    Ok(())
}

fn visit(network: &Network, from: IpAddr) -> Result<()> {
    let mut stream = network.connect(from, (SERVER, PORT).into(), FIRST_SYN)?;
    stream.write_all(b"ping")?;
    Ok(stream.read_exact(&mut [0; 4])?)
}
