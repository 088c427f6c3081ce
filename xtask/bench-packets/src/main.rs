//! Measures the kernel tier beside what it is compared with. Needs root.

mod clients;
mod filter;
mod lists;
mod per_packet;
mod throughput;
mod wire;
mod yardsticks;

use anyhow::{Result, bail};

type Benchmark = fn() -> Result<()>;

const BENCHMARKS: [(&str, Benchmark); 5] = [
    ("per-packet", per_packet::run),
    ("lists", lists::run),
    ("wire", wire::run),
    ("clients", clients::run),
    ("throughput", throughput::run),
];
const ROUNDS: usize = 5;

fn main() -> Result<()> {
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    let names = BENCHMARKS.map(|(name, _)| name);
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(&name.as_str())) {
        bail!("there is no packet benchmark `{unknown}`; choose from {}", names.join(", "));
    }
    for (name, benchmark) in BENCHMARKS {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            benchmark()?;
        }
    }
    Ok(())
}

/// Measures each contender once a round, so that a drift affects all alike, and gives the medians.
fn interleaved<C: Copy, const N: usize>(
    rounds: usize,
    contenders: [C; N],
    mut measure: impl FnMut(C) -> Result<f64>,
) -> Result<[f64; N]> {
    let mut samples = contenders.map(|_| vec![0.0; rounds]);
    for round in 0..rounds {
        for (samples, contender) in samples.iter_mut().zip(contenders) {
            samples[round] = measure(contender)?;
        }
    }
    Ok(samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[rounds / 2]
    }))
}
