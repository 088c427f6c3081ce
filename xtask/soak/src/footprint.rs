//! The steady node's memory and descriptors over the run.

use std::fmt;

use anyhow::{Result, ensure};
use edge_limiter_testbed::process::Usage;

/// The allocator takes memory in huge pages, so this is one for each worker.
const SPARE_BYTES: u64 = 4 << 20;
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
        writeln!(out, "heap, MiB    {:.1?}", self.heap().map(mebibytes))?;
        write!(out, "descriptors  {:?}", self.descriptors())
    }
}

pub(crate) fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
