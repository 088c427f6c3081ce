//! HTTP clients and servers with a blocking interface, and the credentials that they use.
//!
//! Sockets are made on the caller's thread, so a server started within `Namespace::enter` listens
//! in that namespace.

mod api;
mod certificates;
mod client;
mod echoes;
mod provider;
mod reply;
mod server;
mod tokens;

use std::sync::LazyLock;

use anyhow::{Context, Result};
pub use api::{Api, Echo};
pub use certificates::{Authority, Identity};
pub use client::{Call, Client, Connection, Upload};
pub use echoes::{grpc_echo, websocket_echo};
pub use provider::Provider;
pub use reply::{Reply, Stream};
pub use server::{Body, Server, Site, whole};
pub use tokens::{Algorithm, Key, key_set, unix_time};
use tokio::runtime::{Builder, Runtime};

use crate::PATIENCE;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("threads can start")
});

trait Transport: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin {}

impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin> Transport for T {}

/// Runs `work` to its end, so that a hang is an error.
fn finish<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let bounded = async { tokio::time::timeout(PATIENCE, work).await };
    RUNTIME.block_on(bounded).with_context(|| format!("nothing came in {PATIENCE:?}"))?
}
