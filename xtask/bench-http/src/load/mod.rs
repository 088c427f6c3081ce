//! Load generators. Each runs for a stated time and fails on any reply that it did not expect.

mod h2load;
mod threads;
mod wrk;

use std::{process::Command, time::Duration};

use anyhow::{Context, Result, ensure};

pub(crate) use self::{
    threads::{Pace, exchange, from_threads, request},
    wrk::Wrk,
};
use crate::bench::Bench;

pub(crate) const CONNECTIONS: usize = 64;

/// What one turn of load came to.
pub(crate) struct Tally {
    pub(crate) requests: u64,
    pub(crate) elapsed: Duration,
    pub(crate) p99: Duration,
}

impl Tally {
    pub(crate) fn per_second(&self) -> f64 {
        self.requests as f64 / self.elapsed.as_secs_f64()
    }

    fn of(mut latencies: Vec<Duration>, elapsed: Duration) -> Result<Self> {
        latencies.sort();
        let p99 = *latencies.get(latencies.len() * 99 / 100).context("nothing was answered")?;
        Ok(Self { requests: latencies.len() as u64, elapsed, p99 })
    }
}

impl Bench {
    /// As many as a proxy has workers, if there are cores for them.
    pub(crate) fn load_threads(&self) -> usize {
        self.load_cores.len().min(self.proxy_cores.len())
    }
}

fn output(command: &mut Command) -> Result<String> {
    let output =
        command.output().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    ensure!(output.status.success(), "{:?} failed: {stdout}{stderr}", command.get_program());
    Ok(stdout.into_owned())
}
