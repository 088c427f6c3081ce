//! A TCP stream whose first bytes can be looked at before they are read, and whose small writes go
//! through an [`Outbox`].

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    mem::MaybeUninit,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
};

use super::{Tail, outbox::Outbox};

pub(crate) struct Socket {
    outbox: Outbox,
    pub(crate) ahead: BytesMut,
}

impl Socket {
    pub(crate) fn new(stream: TcpStream) -> Self {
        Self { outbox: Outbox::new(stream), ahead: BytesMut::new() }
    }

    pub(crate) fn tail(&self) -> Tail {
        self.outbox.tail()
    }

    /// Reads until `judge` has seen enough of what is `ahead`.
    pub(crate) async fn look_ahead<T>(
        &mut self,
        judge: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<T> {
        loop {
            if let Some(judgement) = judge(&self.ahead) {
                return Ok(judgement);
            }
            if poll_fn(|cx| self.poll_ahead(cx)).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    pub(super) fn is_quiet(&self, must_be_sure: bool) -> bool {
        if must_be_sure {
            // The answer would be stale by the end of the turn.
            self.outbox.hurry();
        }
        let stream = self.outbox.stream();
        let peek = || SockRef::from(&*stream).peek(&mut [MaybeUninit::uninit()]);
        let peeked = if must_be_sure { peek() } else { stream.try_io(Interest::READABLE, peek) };
        peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    fn poll_ahead(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut stream = self.outbox.stream();
        // A connection that sends nothing holds no buffer.
        ready!(stream.poll_read_ready(cx))?;
        self.ahead.reserve(2048);
        pin!(stream.read_buf(&mut self.ahead)).poll(cx)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.ahead.is_empty() {
            return Pin::new(&mut *self.outbox.stream()).poll_read(cx, buffer);
        }
        let length = self.ahead.len().min(buffer.remaining());
        buffer.put_slice(&self.ahead[..length]);
        self.ahead.advance(length);
        if self.ahead.is_empty() {
            self.ahead = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.outbox.poll_write(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.outbox.poll_write(cx, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.outbox.poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.outbox.poll_empty(cx))?;
        Pin::new(&mut *self.outbox.stream()).poll_shutdown(cx)
    }
}
