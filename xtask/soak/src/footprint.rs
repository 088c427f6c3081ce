//! The steady node's memory and descriptors over the run.

use std::fmt;

use anyhow::{Result, ensure};
use edge_limiter_testbed::{instance::Setup, process::Usage};

/// Freed blocks share pages with live ones, and those pages stay.
const SPARE_BYTES: u64 = 1 << 20;
/// Pooled upstream connections come and go.
const SPARE_DESCRIPTORS: u64 = 8;

#[derive(Default)]
pub(crate) struct Footprint(Vec<Usage>);

impl Footprint {
    pub(crate) fn record(&mut self, usage: Usage) {
        self.0.push(usage);
    }

    /// The first quarter warms up, so the last is held to the second.
    pub(crate) fn verdict(&self) -> Result<()> {
        let [_, early, _, late] = self.heap();
        ensure!(late <= early + SPARE_BYTES, "the heap grew from {early} bytes to {late}");
        let [_, early, _, late] = self.descriptors();
        ensure!(late <= early + SPARE_DESCRIPTORS, "descriptors grew from {early} to {late}");
        Ok(())
    }

    fn heap(&self) -> [u64; 4] {
        self.lows(|usage| usage.heap)
    }

    fn descriptors(&self) -> [u64; 4] {
        self.lows(|usage| usage.descriptors as u64)
    }

    /// One for each quarter of the run. A leak raises these, and memory that waits to be returned
    /// after a reload does not.
    fn lows(&self, measure: fn(&Usage) -> u64) -> [u64; 4] {
        [0, 1, 2, 3].map(|quarter| {
            let [from, to] = [quarter, quarter + 1].map(|edge| self.0.len() * edge / 4);
            self.0[from..to].iter().map(measure).min().unwrap_or(0)
        })
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "The steady node, at its lowest in each quarter of the run:")?;
        writeln!(out, "heap, MiB    {:.2?}", self.heap().map(mebibytes))?;
        write!(out, "descriptors  {:?}", self.descriptors())
    }
}

/// Has the allocator take small pages and return free ones at once, so that the resident heap
/// follows what is in use. With huge pages it moves 2 MiB at a time, which hides a slow leak.
pub(crate) fn made_measurable(node: Setup) -> Setup {
    node.env("MIMALLOC_ALLOW_THP", "0").env("MIMALLOC_PURGE_DELAY", "0")
}

pub(crate) fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
