//! Measures the gateway beside nginx, HAProxy and Traefik.

mod bench;
mod chart;
mod load;
mod peers;
mod report;
mod scenarios;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, builder::PossibleValuesParser};

use crate::{bench::Bench, scenarios::SCENARIOS};

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench http")]
struct Options {
    /// All of them, if none is named.
    #[arg(value_parser = PossibleValuesParser::new(SCENARIOS.iter().map(|&(name, _)| name)))]
    scenarios: Vec<String>,
    #[arg(long, hide = true)]
    binary: PathBuf,
    /// Without it, Traefik is left out.
    #[arg(long)]
    traefik: Option<PathBuf>,
    /// Each proxy gets this many workers, and as many cores.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    workers: u8,
    /// Figures are medians of this many rounds.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The length of one contender's turn in a round.
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=60))]
    seconds: u64,
    /// Measure only contenders whose names contain this.
    #[arg(long, default_value = "", hide_default_value = true)]
    only: String,
    /// Where `real-job` draws its result, as SVG.
    #[arg(long)]
    chart: Option<PathBuf>,
}

fn main() -> Result<()> {
    let bench = Bench::new(Options::parse())?;
    let chosen = &bench.options.scenarios;
    for (name, scenario) in SCENARIOS {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            scenario(&bench)?;
        }
    }
    Ok(())
}
