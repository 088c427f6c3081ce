//! Runs access logs through a configuration, on the logs' own clock.
//!
//! The gateway's router picks each route and the store makes each decision, as they do live.
//! Memory grows with the callers, and not with the lines.

mod callers;
mod demand;
mod judge;
mod line;
mod logs;
mod report;
mod request;

use std::{io, path::PathBuf};

use edge_limiter_config::Config;

pub use self::report::{Caller, LimitReport, Need, Report, Unreadable};
use self::{judge::Judge, logs::Logs, request::Reader};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot make a scratch store; set TMPDIR to a folder that can be written")]
    Scratch(#[from] io::Error),
    #[error("no line is in the common, combined or JSON format; {0}")]
    NothingReadable(Unreadable),
    #[error(transparent)]
    Config(#[from] edge_limiter_config::Problem),
    #[error(transparent)]
    Store(#[from] edge_limiter_store::Error),
}

/// The files may come in any order, and `-` is standard input. `progress` is told now and then
/// how many of their bytes have been read.
pub fn replay(
    config: &Config,
    files: &[PathBuf],
    progress: &mut dyn FnMut(u64),
) -> Result<Report, Error> {
    let mut logs = Logs::open(files, Reader::new(config)?, progress)?;
    let scratch = tempfile::tempdir()?;
    let mut judge = Judge::new(config, scratch.path())?;
    tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
        while let Some(request) = logs.next_in_time()? {
            judge.hear(request, logs.callers()).await;
        }
        judge.finish(logs.callers()).await;
        Ok::<_, Error>(())
    })?;
    Report::new(config, &judge, &logs)
}
