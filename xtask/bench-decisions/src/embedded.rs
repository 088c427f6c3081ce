//! An embedded decision over three limits, from two threads, and what saving its usage adds.

use anyhow::Result;

use crate::rig::*;

/// What each of two workers serves between two saves, at 40,000 requests a second.
const BETWEEN_SAVES: usize = 16_000;
const SAVES: usize = 16;

pub(crate) fn run() -> Result<()> {
    println!("\nThree limits from two threads, CPU ns a decision");
    println!("{:>10} {:>10} {:>10} {:>10}", "keys", "deciding", "saving", "both");
    for keys in [1, MILLION] {
        let (rig, callers, chores) = (Rig::new(None)?, callers(keys), runtime());
        chores.block_on(async {
            for caller in &callers {
                admit(&rig.store, &rig.charges(caller)).await;
            }
            rig.store.save_usage().await
        })?;
        let mut done = 0;
        let [deciding, saving] = medians(|| {
            let (mut deciding, mut saving) = Default::default();
            for _ in 0..SAVES {
                let decide = |thread| {
                    runtime().block_on(async {
                        for caller in walk(&callers, thread, done + BETWEEN_SAVES).skip(done) {
                            admit(&rig.store, &rig.charges(caller)).await;
                        }
                    });
                };
                deciding = cpu_of(2, decide).saturating_add(deciding);
                saving =
                    cpu_of(1, |_| chores.block_on(rig.store.save_usage()).expect("usage is saved"))
                        .saturating_add(saving);
                done = (done + BETWEEN_SAVES) % keys;
            }
            Ok([deciding, saving].map(|cpu| nanos_each(cpu, SAVES * 2 * BETWEEN_SAVES)))
        })?;
        println!("{keys:>10} {deciding:>10.0} {saving:>10.0} {:>10.0}", deciding + saving);
    }
    Ok(())
}
