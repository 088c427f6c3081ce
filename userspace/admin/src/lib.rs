//! The admin API: a view of the running state. Each command is `POST /v1/NAME`, JSON in and out.

mod api;
mod socket;

pub use api::{Failure, Problem, path};
pub use socket::{SOCKET_NAME, Socket};
