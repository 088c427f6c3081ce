//! A WebSocket, once both sides have agreed to it.

use std::{
    future::poll_fn,
    io::{self, Cursor},
    pin::pin,
    task::Poll,
    time::Duration,
};

use futures_util::TryFutureExt;
use tokio::io::{AsyncReadExt, copy_bidirectional, join, split};

use super::{farewell::WithFarewell, watched::Watched};
use crate::{request::Exchange, upstream::Download, worker::Phase};

const FAREWELL: Duration = Duration::from_secs(2);

pub(crate) struct Tunnel {
    pub(crate) download: Download,
    /// Keeps the request's concurrency slots.
    pub(crate) exchange: Box<Exchange>,
}

impl Tunnel {
    pub(super) async fn run(self, mut client: Watched) -> io::Result<()> {
        let Self { mut download, exchange } = self;
        let (upstream, eager) = download.take_tunnel().ok_or(io::ErrorKind::Unsupported)?;
        let activity = client.activity.clone();
        let is_leaving = || exchange.worker().phase.get() >= Phase::Draining;
        let (from_upstream, to_upstream) = split(upstream);
        let frames = WithFarewell::new(Cursor::new(eager).chain(from_upstream), is_leaving);
        let mut upstream = join(frames, to_upstream);
        let mut relaying = pin!(copy_bidirectional(&mut client, &mut upstream).map_ok(drop));
        // A WebSocket has no end to wait for, so a shutdown gives it only a moment.
        let mut farewell = pin!(async {
            poll_fn(|_| if is_leaving() { Poll::Ready(()) } else { Poll::Pending }).await;
            tokio::time::sleep(FAREWELL).await;
        });
        let mut copying = pin!(poll_fn(|cx| match relaying.as_mut().poll(cx) {
            Poll::Pending => farewell.as_mut().poll(cx).map(Ok),
            ended => ended,
        }));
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
