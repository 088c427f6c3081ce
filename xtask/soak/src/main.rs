//! Keeps a fleet under mixed load while one fault follows another. After each, the callers' own
//! count must agree with `usage`; at the end, the node that never stopped must not have grown.

mod callers;
mod event;
mod fleet;
mod footprint;
mod ledger;
mod protocol;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use edge_limiter_testbed::{net::Network, process::Usage};
use jiff::Timestamp;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::{callers::Callers, event::Event, fleet::Fleet, footprint::Footprint, ledger::Ledger};

/// Each round has one event, with this much undisturbed load before it and the rest after.
const LEAD: Duration = Duration::from_secs(2);
const ROUND: Duration = Duration::from_secs(12);

#[derive(Parser)]
#[command(bin_name = "cargo xtask soak")]
struct Arguments {
    /// The `edge-limiter` to run
    #[arg(long)]
    binary: PathBuf,
    /// How long to go on
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(5..=10_000))]
    minutes: u64,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let length = Duration::from_mins(arguments.minutes);
    let month = |time: Timestamp| time.strftime("%m").to_string();
    ensure!(
        month(Timestamp::now()) == month(Timestamp::now() + length + 10 * ROUND),
        "the monthly quota would start again during the run; start it in the new month"
    );
    let is_interrupted = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&is_interrupted))?;
    }

    let network = Network::new()?;
    network.server.enter(|| {
        let mut fleet = Fleet::start(&arguments.binary, &network)?;
        let callers = Callers::new(&fleet)?;
        callers.during(|| soak(&mut fleet, &callers, length, &is_interrupted))
    })
}

fn soak(
    fleet: &mut Fleet,
    callers: &Callers,
    length: Duration,
    is_interrupted: &AtomicBool,
) -> Result<()> {
    let (start, mut ledger, mut footprint) =
        (Instant::now(), Ledger::default(), Footprint::default());
    println!("second  event        served  miscounted  heap, MiB  descriptors");
    for (round, event) in (0..).zip(Event::ALL.into_iter().cycle()) {
        if start.elapsed() >= length {
            break;
        }
        ensure!(!is_interrupted.load(Relaxed), "interrupted");
        let end = Instant::now() + ROUND;
        thread::sleep(LEAD);
        event.strike(fleet, round).with_context(|| format!("the {event} went wrong"))?;
        thread::sleep(end.saturating_duration_since(Instant::now()).max(LEAD));

        let _pause = callers.pause();
        let entry = ledger.audit(event, callers.tallies(), fleet)?;
        let usage = Usage::of(fleet.steady().pid())?;
        println!(
            "{:6}  {event:10} {:8} {:+11} {:10.2} {:12}",
            start.elapsed().as_secs(),
            entry.served,
            entry.miscounted,
            footprint::mebibytes(usage.heap),
            usage.descriptors
        );
        footprint.record(usage);
    }

    let _pause = callers.pause();
    println!("\n{ledger}\n{footprint}");
    fleet.wait_until_slots_are_free()?;
    ledger.verdict().and(footprint.verdict())
}
