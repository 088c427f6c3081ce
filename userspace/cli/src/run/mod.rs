//! `run`: everything that needs root, in one thread, and then serving without it.

mod account;
mod log;
pub(crate) mod opener;
mod progress;
mod serve;

use std::{fs::DirBuilder, net::SocketAddr, os::unix::fs::DirBuilderExt, sync::Arc};

use anyhow::{Context, Result};
use clap::Args;
use edge_limiter_admin::Views;
use edge_limiter_config::{Config, Endpoint, Flags};
use edge_limiter_control::{Control, Loaded, Options};
use edge_limiter_limits::Rate;

use self::account::Account;
use crate::{arguments::Common, state_dir::StateDir};

pub(crate) const STATE_FILE: &str = "state.redb";

/// Filter interfaces and serve requests until stopped
#[derive(Args)]
pub(crate) struct RunArguments {
    /// Filter this interface in the kernel, which needs root; repeat it for more
    #[arg(long = "iface", value_name = "NAME")]
    interfaces: Vec<String>,
    /// Where the gateway listens [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<SocketAddr>,
    /// The service to forward to, such as http://127.0.0.1:3000
    #[arg(long, value_name = "URL")]
    upstream: Option<Endpoint>,
    /// A rate for each address, such as 60/min
    #[arg(long, value_name = "RATE")]
    limit: Option<Rate>,
    /// Log more, the XDP program's diagnostics included
    #[arg(short, long)]
    verbose: bool,
    /// Leave the filter attached after stopping, for a restart with no gap
    #[arg(long)]
    keep_attached: bool,
    /// Start without saved changes, allows, blocks and bans; none is deleted
    #[arg(long)]
    ignore_saved: bool,
}

pub(crate) fn run(common: &Common, arguments: RunArguments) -> Result<()> {
    let RunArguments { interfaces, listen, upstream, limit, verbose, keep_attached, ignore_saved } =
        arguments;
    let early_log = log::directly(verbose);
    let flags = Flags { interfaces, listen, upstream, limit };
    let config = Config::load(common.config_file(), flags.clone())?;
    let account = Account::to_become(config.user.as_deref())?;
    let path = common.state_dir_with(Some(&config))?;
    let workers = match config.workers {
        Some(workers) => workers,
        None if config.listeners.is_empty() => std::num::NonZeroUsize::MIN,
        None => std::thread::available_parallelism()?,
    };
    let files = config.files();
    let loaded = Loaded::read(config)?;

    let unusable =
        || format!("cannot keep state in {}; name another folder with --state-dir", path.display());
    DirBuilder::new().recursive(true).mode(0o700).create(&path).with_context(unusable)?;
    let folder = StateDir::open(&path).with_context(unusable)?;
    let options = Options {
        state_dir: &path,
        flags,
        ignore_saved,
        verbose,
        progress: &mut progress::of_block_list(),
    };
    let control = Arc::new(Control::start(loaded, options)?);
    let views = Views::open(control.clone(), &folder.socket())?;
    account.take_over(&folder).with_context(unusable)?;

    if let Some(uid) = account.uid() {
        opener::start_if_needed(files, uid).context("cannot start the file opener")?;
    }
    control.attach()?;
    let mut was_ready = false;
    let served = account.assume().and_then(|()| {
        drop(early_log);
        let _log = log::through_a_queue(verbose);
        serve::serve(&control, views, workers, &mut was_ready)
    });
    // A start that fails leaves the interfaces as it found them.
    let stays = if was_ready { keep_attached } else { control.adopted() };
    let detached = if stays { Ok(()) } else { control.detach() };
    served.and(detached.map_err(Into::into))
}
