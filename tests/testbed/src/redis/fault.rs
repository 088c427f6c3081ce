//! What can befall the Redis of a fleet.

use std::{thread, time::Duration};

use anyhow::Result;

use super::{Cluster, Redis, Sentinel};
use crate::eventually;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    SentinelMasterKilled,
    ClusterMasterKilled,
    SlotMoved,
    ScriptsFlushed,
    Frozen,
}

/// The servers that a fault needs.
pub enum Stage {
    Sentinel(Box<Sentinel>),
    Cluster(Cluster),
    Single(Redis),
}

impl Fault {
    pub const ALL: [Self; 5] = [
        Self::SentinelMasterKilled,
        Self::ClusterMasterKilled,
        Self::SlotMoved,
        Self::ScriptsFlushed,
        Self::Frozen,
    ];

    pub fn stage(self) -> Result<Stage> {
        Ok(match self {
            Self::SentinelMasterKilled => Stage::Sentinel(Sentinel::start()?.into()),
            Self::ClusterMasterKilled | Self::SlotMoved => Stage::Cluster(Cluster::start()?),
            Self::ScriptsFlushed | Self::Frozen => Stage::Single(Redis::start()?),
        })
    }

    /// Strikes where a quota is kept, calls `meanwhile`, and returns when Redis is whole again.
    pub fn strike(self, stage: &mut Stage, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
        let is_master = |server: &Redis| Ok(server.info("role")? == "master");
        match (self, stage) {
            (_, Stage::Sentinel(group)) => {
                group.master.kill();
                meanwhile()?;
                eventually("the replica to take over", || is_master(&group.replica))
            }
            (Self::ClusterMasterKilled, Stage::Cluster(cluster)) => {
                let (master, _) = cluster.find("*:quota:*")?;
                cluster.replicate(master)?;
                // A replica that has had nothing but its first copy does not stand for election.
                let offset = || cluster.nodes[3].info("slave_repl_offset");
                let copied = offset()?;
                eventually("the replica to follow", || Ok(offset()? != copied))?;
                cluster.nodes[master].kill();
                meanwhile()?;
                eventually("the replica to take over", || is_master(&cluster.nodes[3]))
            }
            (_, Stage::Cluster(cluster)) => {
                cluster.move_slot("*:quota:*", || thread::sleep(Duration::from_millis(50)))?;
                meanwhile()
            }
            (Self::Frozen, Stage::Single(redis)) => {
                redis.freeze()?;
                meanwhile().and(redis.thaw())
            }
            (_, Stage::Single(redis)) => redis.query("SCRIPT FLUSH").and_then(|()| meanwhile()),
        }
    }
}

impl Stage {
    /// What names these servers in the `store` section.
    pub fn setting(&self) -> String {
        match self {
            Self::Sentinel(group) => {
                format!(
                    "sentinel: {{master: {}, nodes: ['{}']}}",
                    Sentinel::NAME,
                    group.sentinel.url()
                )
            }
            Self::Cluster(cluster) => format!("cluster: {:?}", cluster.urls()),
            Self::Single(redis) => format!("redis: '{}'", redis.url()),
        }
    }
}
