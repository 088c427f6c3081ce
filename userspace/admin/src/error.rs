//! Why the views cannot start.

use std::{io, net::SocketAddr, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot make the socket in the state folder; name another folder with --state-dir")]
    Socket(#[source] io::Error),
    #[error("cannot listen on {0}; choose another `admin.address`")]
    Address(SocketAddr, #[source] io::Error),
    #[error("cannot write the access log {}; name a file that is no link, in a folder that exists", .0.display())]
    AccessLog(PathBuf, #[source] io::Error),
    #[error(transparent)]
    Config(#[from] edge_limiter_config::Problem),
    #[error("cannot make a client for traces and webhooks")]
    Client(#[from] reqwest::Error),
    #[error("cannot start the admin API")]
    Start(#[from] io::Error),
}
