//! Tests of the loaded programs: on rehearsed frames with a stopped clock, and over veth pairs.

#![expect(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod attaching;
mod budgets;
mod floods;
mod flows;
mod frames;
mod handshakes;
mod lists;
mod penalties;
mod rig;
