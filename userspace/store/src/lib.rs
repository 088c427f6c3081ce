//! Counters and durable records, embedded or in Redis, behind one contract.
//!
//! Every node has counters in memory and a file on disk. Alone, those are the store. With Redis,
//! the memory stands in during an outage and the file keeps a copy of the fleet's records.

mod charge;
mod clock;
mod disk;
mod error;
mod fleet;
mod idempotency;
mod journal;
mod memory;
mod records;
mod redis;
mod rows;
mod slots;
mod store;
mod usage;

pub use charge::{Charge, Counter, Decision, Outcomes, Receipt};
pub use clock::Clock;
pub use error::Error;
pub use idempotency::{Swap, Swapped};
pub use journal::{Journal, Page, Retention};
pub use records::{Reach, Record, Records};
pub use redis::{Health, Node, RedisOptions, Tls, Topology};
pub use slots::HeldSlots;
pub use store::{Options, Store};
pub use usage::{Account, UsageRow, Whose};

/// The version of the state file's tables and of the Redis keys.
pub const FORMAT: u64 = 1;
