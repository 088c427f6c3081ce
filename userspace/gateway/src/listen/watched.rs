//! A client's transport, which reports to its connection's [`Activity`].

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    mem::MaybeUninit,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::activity::Activity;
use crate::transport::Transport;

pub(super) struct Watched {
    transport: Transport,
    pub(super) activity: Rc<Activity>,
    /// Read already, and to be read again first.
    pub(super) unread: Bytes,
    /// Whether it is a flush, and not a write, that waits for room.
    is_flushing: bool,
}

impl Watched {
    pub(super) fn new(transport: Transport, activity: Rc<Activity>) -> Self {
        Self { transport, activity, unread: Bytes::new(), is_flushing: false }
    }

    /// Waits with no buffer. Returns whether there is something to read, and not the end.
    pub(super) async fn wait_for_bytes(&mut self) -> io::Result<bool> {
        poll_fn(|cx| {
            if self.unread.is_empty() {
                let mut space = [MaybeUninit::uninit(); 4096];
                let mut buffer = ReadBuf::uninit(&mut space);
                ready!(Pin::new(&mut self.transport).poll_read(cx, &mut buffer))?;
                self.unread = Bytes::copy_from_slice(buffer.filled());
            }
            Poll::Ready(Ok(!self.unread.is_empty()))
        })
        .await
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let result = match self.unread.len().min(buffer.remaining()) {
            0 => Pin::new(&mut self.transport).poll_read(cx, buffer),
            length => {
                buffer.put_slice(&self.unread.split_to(length));
                Poll::Ready(Ok(()))
            }
        };
        if let bytes @ [_, ..] = &buffer.filled()[before..] {
            self.activity.note_read(bytes);
        }
        result
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.transport).poll_write_vectored(cx, pieces);
        self.is_flushing = false;
        self.activity.note_write(result)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let result = Pin::new(&mut self.transport).poll_flush(cx);
        // A flush with nothing to do must not end the stall of a write.
        if std::mem::replace(&mut self.is_flushing, result.is_pending()) || result.is_pending() {
            return self.activity.note_write(result);
        }
        result
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let result = Pin::new(&mut self.transport).poll_shutdown(cx);
        self.activity.note_write(result)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::poll;
    use tokio::{
        io::{AsyncWriteExt, copy, sink},
        runtime::LocalRuntime,
        task::{spawn_local, yield_now},
    };

    use super::*;
    use crate::transport::tests::pair;

    #[test]
    fn a_stall_ends_when_the_client_catches_up() {
        LocalRuntime::new().unwrap().block_on(async {
            let ((socket, mut client), activity) = (pair().await, Rc::new(Activity::new(true)));
            let mut watched = Watched::new(Transport::Plain(socket), activity.clone());
            while poll!(pin!(watched.flush())).is_ready() {
                watched.write_all(&[0; 4000]).await.unwrap();
                yield_now().await;
            }
            assert!(activity.is_busy());
            spawn_local(async move { copy(&mut client, &mut sink()).await });
            watched.flush().await.unwrap();
            assert!(!activity.is_busy());
        });
    }
}
