//! A WebSocket, once both sides have agreed to it.

use std::{io, pin::pin, time::Duration};

use tokio::io::{AsyncWriteExt, copy_bidirectional};

use super::activity::Watched;
use crate::{request::Exchange, upstream::Download};

pub(crate) struct Tunnel {
    pub(crate) download: Download,
    /// Keeps the request's concurrency slots.
    pub(crate) exchange: Box<Exchange>,
}

impl Tunnel {
    pub(super) async fn run(self, mut client: Watched) -> io::Result<()> {
        let Self { mut download, exchange: _exchange } = self;
        let (mut upstream, eager) = download.take_tunnel().ok_or(io::ErrorKind::Unsupported)?;
        let activity = client.activity.clone();
        let mut copying = pin!(async {
            client.write_all(&eager).await?;
            client.flush().await?;
            copy_bidirectional(&mut client, &mut upstream).await.map(drop)
        });
        // Silence is noticed within a quarter more than the timeout.
        let (step, mut silent_steps) = (Duration::from(download.idle_timeout()) / 4, 0);
        while silent_steps < 4 {
            if let Ok(result) = tokio::time::timeout(step, copying.as_mut()).await {
                return result;
            }
            silent_steps = if activity.bytes_moved.take() { 0 } else { silent_steps + 1 };
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}
