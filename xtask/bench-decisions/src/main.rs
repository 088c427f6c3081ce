//! Measures the stores by themselves, without HTTP.

mod embedded;
mod peer;
mod redis;
mod rig;
mod size;

use anyhow::{Result, bail};

/// The product's allocator, counted.
#[global_allocator]
static ALLOCATOR: cap::Cap<mimalloc::MiMalloc> = cap::Cap::new(mimalloc::MiMalloc, usize::MAX);

type Benchmark = fn() -> Result<()>;

const BENCHMARKS: [(&str, Benchmark); 5] = [
    ("three-limits", embedded::run),
    ("governor", peer::run),
    ("memory", size::memory),
    ("usage", size::usage),
    ("redis", redis::run),
];

fn main() -> Result<()> {
    let mut chosen: Vec<_> = std::env::args().skip(1).collect();
    let names = BENCHMARKS.map(|(name, _)| name.to_owned());
    if chosen.is_empty() {
        chosen = names.to_vec();
    }
    for name in chosen {
        match BENCHMARKS.iter().find(|(known, _)| *known == name) {
            Some((_, benchmark)) => benchmark()?,
            None => {
                bail!("there is no decision benchmark `{name}`; choose from {}", names.join(", "))
            }
        }
    }
    Ok(())
}
