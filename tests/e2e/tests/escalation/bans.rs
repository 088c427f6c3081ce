//! How a ban comes and goes.

use std::{
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use edge_limiter_e2e::{Result, json, token};
use edge_limiter_testbed::{
    PATIENCE, eventually,
    net::{EchoServer, SERVER, source, source_v6},
};

use crate::rig::{Abuser, QUICK, Rig};

fn dropped_packets(rig: &Rig) -> Result<u64> {
    Ok(rig.gateway.json("status")?["kernel"]["dropped"].as_u64().unwrap_or(0))
}

fn gets_in(rig: &Rig, from: IpAddr) -> Result<()> {
    eventually("the address to get in", || Ok(!rig.is_dropped(from)))?;
    assert_eq!(rig.client(from).get("/free")?.status, 200);
    Ok(())
}

#[test]
fn a_client_that_ignores_refusals_is_dropped_in_xdp_on_the_gateways_port_only() -> Result<()> {
    let rig = Rig::new("bans: 10min")?;
    let _other_service = EchoServer::start(&rig.network.server, 22)?;
    let (abuser, neighbour) = (source(1), source(2));
    rig.earn_ban(&rig.client(abuser), abuser)?;
    eventually("its packets to be dropped", || Ok(rig.is_dropped(abuser)))?;

    let before = dropped_packets(&rig)?;
    assert!(rig.is_dropped(abuser) && dropped_packets(&rig)? > before);
    rig.network.connect(abuser, SocketAddr::new(SERVER, 22), PATIENCE)?;
    assert_eq!(rig.client(neighbour).get("/")?.status, 200);

    rig.gateway.run(&format!("unblock {abuser}"))?;
    gets_in(&rig, abuser)
}

#[test]
fn a_ban_ends_by_itself_and_the_next_is_longer() -> Result<()> {
    let rig = Rig::new("bans: [3s, 1h]")?;
    let abuser = source(1);
    rig.earn_ban(&rig.client(abuser), abuser)?;
    eventually("the ban to end", || Ok(!rig.is_banned(abuser)?))?;
    gets_in(&rig, abuser)?;

    rig.earn_ban(&rig.client(abuser), abuser)?;
    let ban = &rig.gateway.json("list")?["banned"][0];
    let until: jiff::Timestamp = ban["until"].as_str().unwrap_or_default().parse()?;
    assert!(jiff::Timestamp::now().duration_until(until).as_mins() >= 55, "{ban}");
    Ok(())
}

#[test]
fn a_ban_outlives_a_crash_and_ends_with_no_process_running() -> Result<()> {
    let mut rig = Rig::new("bans: [8s, 1h]")?;
    let (abuser, start) = (source(1), Instant::now());
    rig.earn_ban(&rig.client(abuser), abuser)?;
    eventually("its packets to be dropped", || Ok(rig.is_dropped(abuser)))?;
    rig.gateway.kill();
    // With nothing listening, a SYN that passes is answered with a reset.
    eventually("the ban to end", || Ok(!rig.is_dropped(abuser)))?;
    assert!(start.elapsed() >= Duration::from_secs(8));

    rig.gateway.restart()?;
    rig.earn_ban(&rig.client(abuser), abuser)?;
    rig.gateway.restart()?;
    assert!(rig.is_banned(abuser)? && rig.is_dropped(abuser));
    Ok(())
}

#[test]
fn failed_credentials_earn_a_ban_on_a_whole_ipv6_network() -> Result<()> {
    let rig = Rig::new("bans: 10min")?;
    rig.earn_ban(&rig.client(source_v6(1)).bearer("a.b.c"), "2001:db8:8000:1::/64")?;
    let sibling = "2001:db8:8000:1::beef".parse()?;
    eventually("its packets to be dropped", || Ok(rig.is_dropped(sibling)))?;
    assert_eq!(rig.client(source_v6(2)).get("/")?.status, 200);
    Ok(())
}

#[test]
fn raising_a_limit_lifts_only_the_bans_that_it_caused() -> Result<()> {
    let rig = Rig::new("bans: 10min")?;
    let (eager, guesser) = (source(1), source(2));
    rig.earn_ban(&rig.client(eager), eager)?;
    rig.earn_ban(&rig.client(guesser).bearer("a.b.c"), guesser)?;
    rig.gateway.run("set quota --quota 100/month")?;
    assert!(rig.is_banned(eager)?);

    rig.gateway.run("set rate --rate 1000/s")?;
    gets_in(&rig, eager)?;
    assert_eq!(rig.listed("banned")?, [guesser.to_string()]);
    Ok(())
}

#[test]
fn a_signed_in_caller_is_slowed_and_gets_a_tighter_threshold() -> Result<()> {
    let rig = Rig::new("bans: 10min")?;
    let ada = rig.client(source(1)).bearer(&token(json!({"sub": "ada"})));
    let _abuser = Abuser::start(&ada, "/");
    eventually("it to be slowed", || Ok(rig.listed("slowed")? == [source(1).to_string()]))?;
    eventually("the kernel to drop some of its connections", || Ok(dropped_packets(&rig)? > 0))
}

#[test]
fn the_file_can_widen_who_is_banned() -> Result<()> {
    let rig = Rig::new("bans: 10min, signed_in: ban, networks: 10.8.0.0/16")?;
    rig.earn_ban(&rig.client(source(1)).bearer(&token(json!({"sub": "ada"}))), source(1))?;
    rig.network.client.ip("route add local 10.8.0.0/16 dev lo")?;
    rig.earn_ban(&rig.client([10, 8, 0, 1].into()), "10.8.0.1")
}

#[test]
fn raising_the_limit_of_a_user_with_no_org_lifts_its_ban() -> Result<()> {
    let rig = Rig::new("bans: 10min, signed_in: ban")?;
    rig.earn_ban(&rig.client(source(1)).bearer(&token(json!({"sub": "ada"}))), source(1))?;
    rig.gateway.run("set rate --rate 1000/s --user ada")?;
    gets_in(&rig, source(1))
}

#[test]
fn without_the_kernel_tier_a_ban_is_kept_by_the_gateway() -> Result<()> {
    let rig = Rig::with(&format!("escalation: {{{QUICK}}}"))?;
    rig.earn_ban(&rig.client(source(1)), source(1))?;
    eventually("it to be turned away", || {
        Ok(!rig.client(source(1)).get("/free").is_ok_and(|reply| reply.status == 200))
    })?;
    assert_eq!(rig.client(source(2)).get("/free")?.status, 200);
    Ok(())
}
