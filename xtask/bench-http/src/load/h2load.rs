//! HTTP/2 as fast as it is answered, with h2load.

use std::{fs, process::Command, time::Duration};

use anyhow::{Result, ensure};

use super::{CONNECTIONS, Tally, output};
use crate::bench::Bench;

const STREAMS: usize = 8;

impl Bench {
    /// As many requests are in flight as wrk has connections.
    pub(crate) fn h2load(&self, arguments: &[&str], length: Duration) -> Result<Tally> {
        let log = self.write("h2load.log", "")?;
        let mut h2load = Command::new("h2load");
        h2load.args([format!("-t{}", self.load_threads()), format!("-D{}", length.as_secs())]);
        h2load.args([format!("-c{}", CONNECTIONS / STREAMS), format!("-m{STREAMS}")]);
        let printed = output(h2load.arg("--log-file").arg(&log).args(arguments))?;
        ensure!(printed.contains(" 0 failed, 0 errored"), "h2load printed {printed}");

        let log = fs::read_to_string(log)?;
        let micros = log.lines().filter_map(|line| line.rsplit('\t').next()?.parse().ok());
        Tally::of(micros.map(Duration::from_micros).collect(), length)
    }
}
