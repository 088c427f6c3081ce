//! Why a configuration cannot be put in force.

use std::{io, net::SocketAddr};

use edge_limiter_config::Problem;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] Problem),
    #[error("cannot listen on {address}: {cause}{}", remedy(cause))]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    Store(#[from] edge_limiter_store::Error),
    #[error("cannot start a worker")]
    Worker(#[source] io::Error),
    #[error("the gateway has no configuration yet")]
    NotConfigured,
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => {
            "; stop what is using that port, or choose another with --listen"
        }
        io::ErrorKind::PermissionDenied => "; a port below 1024 needs a start as root",
        io::ErrorKind::AddrNotAvailable => "; `ip address` lists this host's addresses",
        _ => "",
    }
}
