//! What befalls the fleet, and what docs/stores.md lets each cost.

use std::{fmt, mem, ops::RangeInclusive, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use edge_limiter_testbed::{
    eventually,
    instance::Instance,
    net::{Flood, FloodKind, source},
    redis::Sentinel,
};

use crate::{
    callers::Org,
    fleet::{Fleet, NODES, STEADY, plain_port},
};

const FLOOD_SOURCES: u32 = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Event {
    Reload,
    Flood,
    Failover,
    Kill,
    Restart,
}

impl Event {
    pub(crate) const ALL: [Self; 5] =
        [Self::Reload, Self::Flood, Self::Failover, Self::Kill, Self::Restart];

    /// Returns when the fleet is whole again.
    pub(crate) fn strike(self, fleet: &mut Fleet, round: u32) -> Result<()> {
        match self {
            Self::Reload => reload(fleet, round),
            Self::Flood => flood(fleet, round),
            Self::Failover => fail_over(&mut fleet.redis),
            Self::Kill => replace(fleet, round, |node| {
                node.kill();
                Ok(())
            }),
            Self::Restart => replace(fleet, round, |node| {
                ensure!(node.stop()?.success(), "the node did not stop cleanly:\n{}", node.log());
                Ok(())
            }),
        }?;
        fleet.wait_until_whole()
    }

    /// How far `usage` may move from the requests that were served.
    pub(crate) fn tolerance(self, org: Org) -> RangeInclusive<i64> {
        match self {
            Self::Reload | Self::Flood | Self::Restart => 0..=0,
            Self::Kill => 0..=org.leased() as i64,
            // A replica on the same host lacks at most each node's last call.
            Self::Failover => {
                let last_calls = NODES as i64 * (org.leased() + org.in_flight()) as i64;
                -last_calls..=last_calls
            }
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Reload => "reload",
            Self::Flood => "flood",
            Self::Failover => "failover",
            Self::Kill => "kill",
            Self::Restart => "restart",
        })
    }
}

fn reload(fleet: &Fleet, round: u32) -> Result<()> {
    for edition in round..round + 5 {
        for (index, node) in fleet.nodes.iter().enumerate() {
            fleet.configure(node, index, edition)?;
            node.run("reload")?;
        }
        thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}

/// Forged SYNs, UDP from one source, and bad tokens from another until it is banned.
fn flood(fleet: &Fleet, round: u32) -> Result<()> {
    let dropped = || {
        let status = fleet.steady().json("status")?;
        status["kernel"]["dropped"].as_u64().context("status has no count of drops")
    };
    let start = |kind, sources| {
        let duration = Duration::from_secs(6);
        Flood { kind, sources, packets_per_second: 3000, duration }.start(fleet.network)
    };
    let before = dropped()?;
    let forged = (0..FLOOD_SOURCES).map(|index| source(round * FLOOD_SOURCES + index)).collect();
    let syns = start(FloodKind::Syn(plain_port(STEADY)), forged)?;
    let datagrams = start(FloodKind::Udp(9), vec![source(round)])?;

    let intruder = fleet.client(STEADY).from([203, 0, 113, round as u8]).bearer("guessed");
    let intruder = intruder.connect_timeout(Duration::from_secs(2));
    eventually("the intruder to be banned", || {
        thread::scope(|scope| {
            for _ in 0..8 {
                // A ban shows as a connection that never opens.
                scope.spawn(|| intruder.statuses("/api", 20));
            }
        });
        Ok(fleet.steady().run("list")?.contains(&format!("203.0.113.{}", round as u8)))
    })?;

    syns.wait()?;
    let sent = datagrams.wait()?.packets;
    ensure!(dropped()? - before > sent / 2, "the filter let the flood through");
    Ok(())
}

/// Kills the master, and brings it back empty once the replica has taken its place.
fn fail_over(redis: &mut Sentinel) -> Result<()> {
    eventually("the replica to follow", || {
        Ok(redis.master.info("slave0")?.contains("state=online"))
    })?;
    redis.master.kill();
    mem::swap(&mut redis.master, &mut redis.replica);
    eventually("the replica to take over", || {
        let question = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {}", Sentinel::NAME);
        let (_, port): (String, u16) = redis.sentinel.query(&question)?;
        Ok(port == redis.master.address().port())
    })?;
    redis.replica.restart()
}

/// Ends one of the nodes other than the steady one, and starts it again.
fn replace(fleet: &mut Fleet, round: u32, end: fn(&mut Instance) -> Result<()>) -> Result<()> {
    let index = STEADY + 1 + round as usize % (NODES - 1);
    fleet.lives[index].advance();
    end(&mut fleet.nodes[index])?;
    thread::sleep(Duration::from_secs(1));
    fleet.nodes[index].restart()?;
    fleet.lives[index].advance();
    Ok(())
}
