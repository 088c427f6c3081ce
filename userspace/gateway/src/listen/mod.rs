//! From a listening socket to a stream of requests.

mod accept;
mod activity;
mod connection;
mod doors;
mod farewell;
mod fingerprint;
mod framing;
mod greeting;
mod protocols;
mod tunnel;
mod watched;

pub(crate) use accept::{Acceptors, Arrival, Colleague};
pub(crate) use activity::Activity;
pub(crate) use connection::Connection;
pub(crate) use doors::{Door, Doors, Entrance};
pub(crate) use tunnel::Tunnel;
