//! The store, through its public interface, in memory and against real Redis servers.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod contract;
mod disk;
mod formats;
mod idempotency;
mod leases;
mod limits;
mod model;
mod outages;
mod records;
mod rig;
mod topologies;
mod usage;
