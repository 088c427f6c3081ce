//! Private networks, floods and servers for the tests, the demo and the benchmarks.

pub mod net;
pub mod redis;
