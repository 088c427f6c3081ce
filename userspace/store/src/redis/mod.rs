//! The store that a fleet shares.

mod counters;
mod link;
mod records;
mod usage;

use std::time::Duration;

pub(crate) use counters::{Operation, Seat};
pub use link::Health;
pub(crate) use link::Link;
pub(crate) use records::Cursor;

#[derive(Clone)]
pub struct RedisOptions {
    /// May hold a password.
    pub url: String,
    /// Starts every key, so that several fleets can share one Redis.
    pub prefix: String,
    /// How long a request waits for Redis before its limits' `on_failure` applies.
    pub timeout: Duration,
}
