//! Crashes, restarts, and ways out when no instance runs.

use std::{
    fs,
    io::{self, Write},
    time::Duration,
};

use edge_limiter_e2e::Result;
use edge_limiter_testbed::{eventually, net::source};

use crate::{host::Host, privileges::keeper};

#[test]
fn kill_9_in_a_flood_lets_nothing_extra_through_and_the_next_run_adopts_the_state() -> Result<()> {
    let mut host =
        Host::prepared("block_files: [drop.txt]", |setup| setup.file("drop.txt", "198.18.0.3"))?;
    host.instance.run("set kernel.udp --rate 1/day --burst 100")?;
    host.instance.run("block 198.18.0.2 --for 1h")?;
    let flood = host.udp_flood(&[1, 2, 3].map(source))?;
    host.wait_for("source_rate")?;
    let (dropped, keeper) = (host.total("dropped")?, keeper(&host)?);

    host.instance.kill();
    eventually("the keeper to end with its parent", || {
        Ok(fs::read(keeper.join("cmdline")).unwrap_or_default().is_empty())
    })?;
    flood.wait_for(flood.sent() + 5_000);
    host.instance.restart()?;
    assert!(host.total("dropped")? > dropped + 4_000);
    flood.wait_for(flood.sent() + 2_000);
    assert_eq!(host.arrived()?, 100);
    assert!(host.instance.log().contains("adopted"));
    Ok(())
}

#[test]
fn an_automatic_ban_outlasts_a_crash() -> Result<()> {
    let mut host = Host::with_gateway(
        "
        limits: {address: {per: ip, rate: 1/h}}
        escalation: {after: 100/1s, bans: [1h]}
        ",
    )?;
    let abuser = host.client(source(1)).connect_timeout(Duration::from_millis(200));
    let is_banned = |host: &Host| Ok(host.instance.json("list")?["banned"][0].is_object());
    // It presses on one connection, without waiting for answers that a ban would cut off.
    let mut connection = host.client(source(1)).socket()?;
    eventually("a ban", || {
        // The gateway may close the connection of a banned source.
        let _ = connection.write_all("GET / HTTP/1.1\r\nHost: api\r\n\r\n".repeat(50).as_bytes());
        is_banned(&host)
    })?;
    eventually("the ban to reach the kernel", || {
        Ok(abuser.socket().is_err() && host.packets("banned")? > 0)
    })?;

    host.instance.kill();
    // With no listener, a SYN that passed would be refused at once.
    let silence = abuser.socket().err().and_then(|error| error.downcast::<io::Error>().ok());
    assert_eq!(silence.map(|error| error.kind()), Some(io::ErrorKind::TimedOut));
    host.instance.restart()?;
    assert!(is_banned(&host)? && abuser.socket().is_err());
    assert_eq!(host.client(source(2)).get("/")?.status, 200);
    Ok(())
}

#[test]
fn a_stop_detaches_unless_told_to_keep_attached() -> Result<()> {
    let mut host = Host::start("block: [198.18.0.1]")?;
    assert!(host.instance.stop()?.success());
    assert!(!host.is_filtered()?);

    host.instance.arguments.push("--keep-attached".into());
    host.instance.restart()?;
    let flood = host.udp_flood(&[source(1)])?;
    host.wait_for("blocked")?;
    host.instance.restart()?;
    assert!(host.instance.stop()?.success());
    flood.wait_for(flood.sent() + 1_000);
    assert_eq!(host.arrived()?, 0);
    Ok(())
}

#[test]
fn unblock_and_detach_work_with_no_instance() -> Result<()> {
    let mut host = Host::start("block: [198.18.0.2]")?;
    host.instance.run("block 198.18.0.1")?;
    assert!(host.instance.complaint("detach --iface edge0")?.contains("a running instance"));
    assert!(host.instance.complaint("set kernel.established --rate 1/min")?.contains("--force"));
    host.instance.kill();
    assert!(!host.hears(source(1))?);

    host.instance.run("unblock 198.18.0.1")?;
    assert_eq!((host.hears(source(1))?, host.hears(source(2))?), (true, false));
    host.instance.restart()?;
    assert!(host.hears(source(1))?, "the block came back");

    host.instance.kill();
    host.instance.run("detach --iface edge0")?;
    assert!(!host.is_filtered()? && host.hears(source(2))?);
    Ok(())
}
