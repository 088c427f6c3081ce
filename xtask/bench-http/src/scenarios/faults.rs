//! What each failure of Redis costs a fleet under load: in errors, delay, memory and units.

use std::{thread, time::Duration};

use anyhow::{Context, Result};
use edge_limiter_limits::text::grouped;
use edge_limiter_testbed::{instance::Instance, redis::Fault};

use super::fleet::{node, paced};
use crate::{bench::Bench, report::print_table};

const RATE: u64 = 2000;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let chosen =
        Fault::ALL.into_iter().filter(|fault| format!("{fault:?}").contains(&bench.options.only));
    let rows = chosen.map(|fault| measure(bench, fault)).collect::<Result<Vec<_>>>()?;
    let headings = [
        "",
        "Served",
        "Not served",
        "Slowest ms",
        "Memory MB, before and after",
        "Counted − served",
    ];
    print_table(
        "Three nodes at 2,000 a second while Redis fails, with the default 250 ms deadline",
        headings,
        rows,
    );
    Ok(())
}

fn measure(bench: &Bench, fault: Fault) -> Result<[String; 6]> {
    let mut stage = fault.stage()?;
    let nodes = (0..3).map(|_| node(bench, "", &stage.setting())).collect::<Result<Vec<_>>>()?;
    let turns: Vec<_> = nodes.iter().map(|node| node.address).collect();
    let memory =
        || nodes.iter().map(|node| Ok(node.usage()?.memory as f64 / 1e6)).sum::<Result<f64>>();
    let mut exchanges = paced(bench, &turns, RATE, Duration::from_secs(1))?;
    let before = memory()?;
    thread::scope(|scope| {
        let striking = scope.spawn(|| {
            thread::sleep(Duration::from_secs(1));
            fault.strike(&mut stage, || {
                thread::sleep(Duration::from_secs(2));
                Ok(())
            })
        });
        while !striking.is_finished() {
            exchanges.extend(paced(bench, &turns, RATE, Duration::from_secs(4))?);
        }
        striking.join().ok().context("a panic")?
    })?;
    let after = memory()?;

    // By then every node has found the master, closed its leases and handed its usage over.
    thread::sleep(Duration::from_secs(3));
    let instance = nodes[0].part::<Instance>().context("it is not edge-limiter")?;
    let usage = instance.json("usage --org acme")?;
    let monthly =
        usage["limits"].as_array().into_iter().flatten().find(|row| row["name"] == "monthly");
    let counted = monthly.and_then(|row| row["used"].as_u64()).context("no usage")?;
    let served = exchanges.iter().filter(|exchange| exchange.status == 200).count() as u64;
    let slowest = exchanges.iter().map(|exchange| exchange.took.0).max().unwrap_or_default();
    Ok([
        format!("{fault:?}"),
        grouped(served),
        grouped(exchanges.len() as u64 - served),
        (slowest / 1000).to_string(),
        format!("{before:.0}, {after:.0}"),
        (counted.cast_signed() - served.cast_signed()).to_string(),
    ])
}
