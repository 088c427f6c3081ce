//! Talking to Redis: finding the right server, merging calls, and the scripts.

mod batch;
mod directory;
mod idempotency;
mod journal;
mod link;
mod nodes;
mod options;
mod records;
mod request;
mod server;
mod usage;

use std::time::Duration;

pub use directory::Health;
pub(crate) use link::Link;
pub use nodes::Node;
pub use options::{RedisOptions, Tls, Topology};
pub(crate) use records::Cursor;
pub(crate) use request::{
    Answer, LONGEST_LEASE, Line, Operation, REPORTED_AFTER, Reply, Request, Terms,
};
#[cfg(test)]
pub(crate) use server::Wire;

/// The deadline of work that no request is waiting for.
const PATIENCE: Duration = Duration::from_secs(2);
