//! The log, on standard error.

use std::io;

use tracing::{Level, Subscriber, subscriber::DefaultGuard};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{
    filter::Targets, fmt::MakeWriter, layer::SubscriberExt, util::SubscriberInitExt,
};

/// For the time before privileges are given up, when no thread may be started.
pub(super) fn directly(verbose: bool) -> DefaultGuard {
    subscriber(verbose, io::stderr).set_default()
}

/// A reader that stalls loses lines, and holds up no request.
pub(super) fn through_a_queue(verbose: bool) -> WorkerGuard {
    let (queue, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(4096)
        .thread_name("log")
        .finish(io::stderr());
    let _ = tracing::subscriber::set_global_default(subscriber(verbose, queue));
    guard
}

fn subscriber(
    verbose: bool,
    output: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
) -> impl Subscriber + Send + Sync {
    let own = if verbose { Level::DEBUG } else { Level::INFO };
    let lines =
        tracing_subscriber::fmt::layer().with_writer(output).with_target(false).with_ansi(false);
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("edge_limiter", own).with_default(Level::WARN))
}
