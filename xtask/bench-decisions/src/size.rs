//! What many keys cost: memory, and the time to list their usage.

use std::time::Instant;

use anyhow::{Result, ensure};
use edge_limiter_limits::Micros;
use edge_limiter_store::{RedisOptions, Topology, Whose};
use edge_limiter_testbed::redis::Redis;

use crate::{ALLOCATOR, rig::*};

const ORGS: usize = 100_000;
/// Tables double as they grow, so they are weighed at every size on the way.
const STEP: usize = 10_000;

pub(crate) fn memory() -> Result<()> {
    println!("\nBytes a tracked key, from 100,000 to 1,000,000 keys");
    println!("{:>15} {:>8} {:>8} {:>22}", "limit", "least", "most", "kB left when all idle");
    let callers = callers(MILLION);
    for (limit, name) in ["quota", "sliding window", "token bucket"].into_iter().enumerate() {
        let rig = Rig::new(None)?;
        let (mut tracked, mut weights) = (0, Vec::new());
        runtime().block_on(async {
            let empty = ALLOCATOR.allocated();
            for callers in callers.chunks(STEP) {
                for caller in callers {
                    admit(&rig.store, &[rig.charge(limit, caller)]).await;
                }
                // The second save finds nothing changed, and frees the room that changes wait in.
                rig.store.save_usage().await?;
                rig.store.save_usage().await?;
                tracked += STEP;
                weights
                    .extend((tracked >= ORGS).then(|| (ALLOCATOR.allocated() - empty) / tracked));
            }
            rig.clock.set(rig.clock.now() + Micros(40 * Micros::DAY.0));
            for turn in 0..16 {
                rig.store.take_turn(turn).await?;
            }
            ensure!(rig.store.tracked_keys() == 0, "idle keys are still tracked");
            weights.sort_unstable();
            let left = ALLOCATOR.allocated().saturating_sub(empty) / 1000;
            println!("{name:>15} {:>8} {:>8} {left:>22}", weights[0], weights[weights.len() - 1]);
            Ok(())
        })?;
    }
    Ok(())
}

pub(crate) fn usage() -> Result<()> {
    println!("\nReading the usage of 100,000 orgs, ms");
    let (callers, redis) = (callers(ORGS), Redis::start()?);
    for (name, options) in
        [("embedded", None), ("Redis", Some(RedisOptions::new(Topology::Single(redis.url()))))]
    {
        let (rig, runtime) = (Rig::new(options)?, runtime());
        runtime.block_on(async {
            for caller in &callers {
                admit(&rig.store, &rig.charges(caller)).await;
            }
        });
        let [millis] = medians(|| {
            let started = Instant::now();
            ensure!(runtime.block_on(rig.store.usage("monthly", Whose::All, None))?.len() == ORGS);
            Ok([started.elapsed().as_secs_f64() * 1000.0])
        })?;
        println!("{name:>10} {millis:>8.0}");
    }
    Ok(())
}
