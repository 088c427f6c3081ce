//! HTTP/1.1 as fast as it is answered, with wrk.

use std::{process::Command, time::Duration};

use anyhow::{Result, bail, ensure};

use super::{CONNECTIONS, Tally, output};
use crate::{bench::Bench, peers::Contender};

const REPORT: &str = "
function done(summary, latency)
  local errors = summary.errors
  print('tally', summary.requests, summary.duration, latency:percentile(99), errors.status,
    errors.connect + errors.read + errors.write)
end";

#[derive(Clone, Copy)]
pub(crate) struct Wrk<'a> {
    pub(crate) scheme: &'a str,
    pub(crate) path: &'a str,
    /// Whole lines.
    pub(crate) headers: &'a [String],
    /// Lua, which may define `request`.
    pub(crate) script: &'a str,
    /// The least and the most replies, in percent, that may have an error status.
    pub(crate) refused_percent: (u64, u64),
}

impl Default for Wrk<'_> {
    fn default() -> Self {
        Self {
            scheme: "http",
            path: "/orders/1042",
            headers: &[],
            script: "",
            refused_percent: (0, 0),
        }
    }
}

impl Wrk<'_> {
    pub(crate) fn run(
        &self,
        bench: &Bench,
        contender: &Contender,
        length: Duration,
    ) -> Result<Tally> {
        let mut wrk = Command::new("wrk");
        wrk.args([format!("-t{}", bench.load_threads()), format!("-c{CONNECTIONS}")]);
        wrk.args([format!("-d{}", length.as_secs()), "--timeout=30".to_owned()]);
        wrk.args(self.headers.iter().flat_map(|header| ["-H", header]));
        wrk.arg("-s").arg(bench.write("wrk.lua", format!("{}{REPORT}", self.script))?);
        let printed =
            output(wrk.arg(format!("{}://{}{}", self.scheme, contender.address, self.path)))?;

        let tally = printed.rsplit("tally").next().unwrap_or_default().split_whitespace();
        let [requests, elapsed, p99, refused, broken] =
            tally.flat_map(str::parse).collect::<Vec<u64>>()[..]
        else {
            bail!("wrk printed {printed}");
        };
        let (least, most) = self.refused_percent;
        let as_expected = (least * requests..=most * requests).contains(&(100 * refused));
        ensure!(requests > 0 && broken == 0 && as_expected, "wrk printed {printed}");
        Ok(Tally {
            requests,
            elapsed: Duration::from_micros(elapsed),
            p99: Duration::from_micros(p99),
        })
    }
}
