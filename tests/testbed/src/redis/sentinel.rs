//! A master and its replica, watched by a sentinel.

use anyhow::Result;

use super::Redis;
use crate::eventually;

pub struct Sentinel {
    pub master: Redis,
    pub replica: Redis,
    pub sentinel: Redis,
}

impl Sentinel {
    /// What the sentinel calls the master.
    pub const NAME: &str = "limits";

    /// The sentinel takes a master for dead after two seconds of silence.
    pub fn start() -> Result<Self> {
        let master = Redis::with("repl-diskless-sync-delay 0")?;
        let (name, port) = (Self::NAME, master.port);
        let replica = Redis::with(&format!("replicaof 127.0.0.1 {port}"))?;
        eventually("the replica", || Ok(master.info("slave0")?.contains("state=online")))?;
        let sentinel = Redis::with(&format!(
            "sentinel monitor {name} 127.0.0.1 {port} 1\n\
             sentinel down-after-milliseconds {name} 2000\n\
             sentinel failover-timeout {name} 3000"
        ))?;
        eventually("the sentinel to know the replica", || {
            let replicas: Vec<Vec<String>> =
                sentinel.query(&format!("SENTINEL REPLICAS {name}"))?;
            Ok(replicas.concat().windows(2).any(|pair| pair == ["master-link-status", "ok"]))
        })?;
        Ok(Self { master, replica, sentinel })
    }
}
