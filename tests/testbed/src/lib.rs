//! Private networks, floods and servers for the tests, the demo and the benchmarks.

#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "http")]
pub mod instance;
pub mod net;
pub mod process;
pub mod redis;
mod wait;

pub use wait::{PATIENCE, eventually, within};
