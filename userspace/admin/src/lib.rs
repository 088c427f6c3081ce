//! The admin API, the dashboard, and the telemetry: views of the running state.
//!
//! Each command is `POST /v1/NAME`, with JSON in and out, on the Unix socket and on `admin.address`.

mod access;
mod access_log;
mod api;
mod connections;
mod dashboard;
mod error;
mod metrics;
mod openapi;
mod outbound;
mod traces;
mod views;
mod webhooks;

pub use access::ACTOR_HEADER;
pub use api::{Failure, Problem, path};
pub use error::Error;
pub use views::{Running, SOCKET_NAME, Views};
