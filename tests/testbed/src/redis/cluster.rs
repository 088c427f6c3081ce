//! A cluster of three masters.

use anyhow::{Context, Result};

use super::Redis;
use crate::eventually;

const MASTERS: usize = 3;
const SLOTS: usize = 16384;

pub struct Cluster {
    /// The masters, then any replica.
    pub nodes: Vec<Redis>,
}

impl Cluster {
    /// A node is taken for dead after three seconds of silence.
    pub fn start() -> Result<Self> {
        let mut cluster = Self { nodes: Vec::new() };
        for master in 0..MASTERS {
            let (first, next) = (master * SLOTS / MASTERS, (master + 1) * SLOTS / MASTERS);
            cluster.add_node(&[
                format!("ADDSLOTSRANGE {first} {}", next - 1),
                format!("SET-CONFIG-EPOCH {}", master + 1),
            ])?;
        }
        cluster.wait_until_whole()?;
        Ok(cluster)
    }

    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Redis::url).collect()
    }

    /// The first master that has a key that matches `pattern`, and that key.
    pub fn find(&self, pattern: &str) -> Result<(usize, String)> {
        for (index, node) in self.nodes[..MASTERS].iter().enumerate() {
            if let Some(key) = node.query::<Vec<String>>(&format!("KEYS {pattern}"))?.pop() {
                return Ok((index, key));
            }
        }
        anyhow::bail!("no key matches {pattern}")
    }

    /// Gives one master a replica, which takes over when it is killed.
    pub fn replicate(&mut self, master: usize) -> Result<()> {
        self.add_node(&[])?;
        self.wait_until_whole()?;
        let (master, replica) = (&self.nodes[master], self.nodes.last().context("no nodes")?);
        replica.query::<()>(&format!("CLUSTER REPLICATE {}", id(master)?))?;
        eventually("the replica", || Ok(master.info("slave0")?.contains("state=online")))?;
        let replicas = format!("CLUSTER REPLICAS {}", id(master)?);
        let knows = |node: &Redis| Ok(!node.query::<Vec<String>>(&replicas)?.is_empty());
        self.nodes.iter().try_for_each(|node| eventually("news of the replica", || knows(node)))
    }

    /// Moves the slot of a key that matches `pattern` to the next master, calling `between` before
    /// each key and after the last.
    pub fn move_slot(&self, pattern: &str, mut between: impl FnMut()) -> Result<()> {
        let (from, key) = self.find(pattern)?;
        let (source, target) = (&self.nodes[from], &self.nodes[(from + 1) % MASTERS]);
        let slot: u16 = source.query(&format!("CLUSTER KEYSLOT {key}"))?;
        target.query::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(source)?))?;
        source.query::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(target)?))?;
        loop {
            between();
            let Some(key) =
                source.query::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1"))?.pop()
            else {
                break;
            };
            source.query::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 10000", target.port))?;
        }
        let moved = format!("CLUSTER SETSLOT {slot} NODE {}", id(target)?);
        [target, source].iter().try_for_each(|node| node.query(&moved))
    }

    fn add_node(&mut self, commands: &[String]) -> Result<()> {
        let node = Redis::with(
            "cluster-enabled yes\ncluster-node-timeout 3000\nrepl-diskless-sync-delay 0",
        )?;
        let meetings = self.nodes.iter().map(|other| format!("MEET 127.0.0.1 {}", other.port));
        for command in commands.iter().cloned().chain(meetings) {
            node.query::<()>(&format!("CLUSTER {command}"))?;
        }
        self.nodes.push(node);
        Ok(())
    }

    fn wait_until_whole(&self) -> Result<()> {
        let is_whole = |node: &Redis| {
            let (info, nodes): (String, String) =
                (node.query("CLUSTER INFO")?, node.query("CLUSTER NODES")?);
            Ok(info.contains("cluster_state:ok")
                && nodes.lines().count() == self.nodes.len()
                && !nodes.contains("handshake"))
        };
        self.nodes.iter().try_for_each(|node| eventually("the cluster to form", || is_whole(node)))
    }
}

fn id(node: &Redis) -> Result<String> {
    node.query("CLUSTER MYID")
}
