//! What a decision costs a node and Redis, with 64 in flight: the figures that capacity follows from.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use edge_limiter_store::{RedisOptions, Topology};
use edge_limiter_testbed::{
    process::Usage,
    redis::{Cluster, Redis},
};

use crate::rig::*;

const CLIENTS: usize = 64;
const QUIET_KEYS: usize = 100_000;

pub(crate) fn run() -> Result<()> {
    println!("\nDecisions in Redis, 64 in flight on one node");
    println!(
        "{:>8} {:>8} {:>7} {:>9} {:>9} {:>17} {:>12}",
        "Redis", "keys", "limits", "node µs", "Redis µs", "decisions a call", "bytes a key"
    );
    let (single, cluster) = (Redis::start()?, Cluster::start()?);
    let topologies = [
        ("single", Topology::Single(single.url()), std::slice::from_ref(&single)),
        ("cluster", Topology::Cluster(cluster.urls()), &cluster.nodes[..]),
    ];
    for (name, topology, servers) in topologies {
        for (keys, limits, decisions) in
            [(QUIET_KEYS, 1, QUIET_KEYS), (QUIET_KEYS, 3, QUIET_KEYS), (1, 3, 2 * MILLION)]
        {
            servers.iter().try_for_each(|server| server.query::<()>("FLUSHALL"))?;
            let empty = total(servers, |server| Ok(server.info("used_memory")?.parse()?))?;
            let options = RedisOptions {
                timeout: Duration::from_secs(2),
                ..RedisOptions::new(topology.clone())
            };
            let (work, runtime) = (Arc::new((Rig::new(Some(options))?, callers(keys))), runtime());
            let counters = || {
                anyhow::Ok((
                    total(servers, |server| Ok(Usage::of(server.pid())?.cpu.as_nanos() as u64))?,
                    total(servers, Redis::script_calls)?,
                ))
            };
            let [node, redis, merged] = medians(|| {
                let before = counters()?;
                let node = cpu_of(1, |_| runtime.block_on(drive(&work, limits, decisions)));
                let after = counters()?;
                let (node, decisions) = (nanos_each(node, decisions) / 1000.0, decisions as f64);
                Ok([
                    node,
                    (after.0 - before.0) / decisions / 1000.0,
                    decisions / (after.1 - before.1),
                ])
            })?;
            let bytes = (total(servers, |server| Ok(server.info("used_memory")?.parse()?))?
                - empty)
                / (keys * limits) as f64;
            let bytes = if keys > 1 { format!("{bytes:.0}") } else { String::new() };
            println!(
                "{name:>8} {keys:>8} {limits:>7} {node:>9.2} {redis:>9.2} {merged:>17.0} {bytes:>12}"
            );
        }
    }
    println!("Three bare counters, merged alike: {:.2} Redis µs", bare_counters(&single)?);
    Ok(())
}

/// The least that three limits can cost: no check, no reply, and every key there already.
fn bare_counters(server: &Redis) -> Result<f64> {
    let script = ::redis::Script::new(
        "for _, key in ipairs(KEYS) do
           if redis.call('INCR', key) == 1 then redis.call('EXPIRE', key, 600) end
         end",
    );
    server.query::<()>("FLUSHALL")?;
    let mut connection = ::redis::Client::open(server.url())?.get_connection()?;
    let keys: Vec<_> = (0..3 * QUIET_KEYS).map(|index| format!("counter:{index}")).collect();
    let [micros] = medians(|| {
        let before = Usage::of(server.pid())?.cpu;
        for keys in keys.chunks(3 * CLIENTS) {
            script.key(keys).invoke::<()>(&mut connection)?;
        }
        Ok([nanos_each(Usage::of(server.pid())?.cpu - before, QUIET_KEYS) / 1000.0])
    })?;
    Ok(micros)
}

async fn drive(work: &Arc<(Rig, Vec<Caller>)>, limits: usize, decisions: usize) {
    let client = |(first, work): (usize, Arc<(Rig, Vec<Caller>)>)| async move {
        let (rig, callers) = &*work;
        for index in (first..decisions).step_by(CLIENTS) {
            admit(&rig.store, &rig.charges(&callers[index % callers.len()])[3 - limits..]).await;
            // A gateway's tasks wait for the network, which lets leases be renewed meanwhile.
            tokio::task::yield_now().await;
        }
    };
    let clients: tokio::task::JoinSet<()> =
        (0..CLIENTS).map(|first| (first, work.clone())).map(client).collect();
    clients.join_all().await;
}

fn total(servers: &[Redis], figure: impl Fn(&Redis) -> Result<u64>) -> Result<f64> {
    Ok(servers.iter().map(figure).sum::<Result<u64>>()? as f64)
}
