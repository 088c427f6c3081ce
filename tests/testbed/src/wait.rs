//! Waiting for a condition, rather than for a time that suits one machine.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

/// Long enough that only a fault runs it out, however busy the machine is.
pub const PATIENCE: Duration = Duration::from_secs(45);

/// Returns as soon as `is_done` says so.
pub fn eventually(what: &str, is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    within(PATIENCE, what, is_done)
}

pub fn within(
    patience: Duration,
    what: &str,
    mut is_done: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let start = Instant::now();
    while !is_done()? {
        ensure!(start.elapsed() < patience, "waited {patience:?} for {what}");
        thread::sleep((start.elapsed() / 10).min(patience / 200).max(Duration::from_millis(1)));
    }
    Ok(())
}
