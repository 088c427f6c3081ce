//! One token bucket, beside the governor crate's keyed limiter. Both read their clock each time.

use std::{hash::Hash, num::NonZeroU32, time::Duration};

use anyhow::Result;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};

use crate::rig::*;

const DECISIONS: usize = MILLION;

pub(crate) fn run() -> Result<()> {
    println!("\nOne limit, CPU ns a decision");
    println!(
        "{:>10} {:>8} {:>13} {:>16} {:>16}",
        "keys", "threads", "edge-limiter", "governor, names", "governor, u64"
    );
    for keys in [1, MILLION] {
        let (rig, callers) = (Rig::new(None)?, callers(keys));
        let names: Vec<_> = (0..keys).map(|index| format!("customer-{index}")).collect();
        let numbers: Vec<_> = (0..keys as u64).collect();
        let quota = Quota::per_second(NonZeroU32::MIN).allow_burst(NonZeroU32::MAX);
        let (by_name, by_number) = (RateLimiter::keyed(quota), RateLimiter::keyed(quota));
        let ours = |thread| {
            runtime().block_on(async {
                for caller in walk(&callers, thread, DECISIONS) {
                    admit(&rig.store, &[rig.charge(2, caller)]).await;
                }
            });
        };
        for threads in [1, 2] {
            let [ours, names, numbers] = medians(|| {
                let times = [
                    cpu_of(threads, ours),
                    theirs(&by_name, &names, threads),
                    theirs(&by_number, &numbers, threads),
                ];
                Ok(times.map(|cpu| nanos_each(cpu, threads * DECISIONS)))
            })?;
            println!("{keys:>10} {threads:>8} {ours:>13.1} {names:>16.1} {numbers:>16.1}");
        }
    }
    Ok(())
}

fn theirs<K: Hash + Eq + Clone + Send + Sync>(
    limiter: &DefaultKeyedRateLimiter<K>,
    keys: &[K],
    threads: usize,
) -> Duration {
    cpu_of(threads, |thread| {
        walk(keys, thread, DECISIONS)
            .for_each(|key| assert!(std::hint::black_box(limiter.check_key(key)).is_ok()));
    })
}
