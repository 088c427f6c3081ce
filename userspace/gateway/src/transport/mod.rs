//! A connection's bytes, with or without TLS, on either side of the gateway.

mod outbox;
mod socket;
mod tail;

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, Waker},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsStream;

pub(crate) use self::{socket::Socket, tail::Tail};

/// The most that one direction of a connection buffers.
pub(crate) const BUFFER_BYTES: usize = 256 << 10;

pub(crate) enum Transport {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

impl Transport {
    /// Whether it is open with nothing to read. Tokio knows as of its last turn, which costs
    /// nothing; `must_be_sure` asks the kernel.
    pub(crate) fn is_quiet(&mut self, must_be_sure: bool) -> bool {
        let socket = match self {
            Self::Plain(socket) => &*socket,
            // What has come may be only a session ticket.
            Self::Tls(stream) => {
                let (cx, byte) = (&mut Context::from_waker(Waker::noop()), &mut [0]);
                if Pin::new(&mut *stream).poll_read(cx, &mut ReadBuf::new(byte)).is_ready() {
                    return false;
                }
                stream.get_ref().0
            }
        };
        socket.is_quiet(must_be_sure)
    }
}

macro_rules! on_either {
    ($transport:expr, $method:ident($($argument:expr),*)) => {
        match $transport.get_mut() {
            Transport::Plain(socket) => Pin::new(socket).$method($($argument),*),
            Transport::Tls(stream) => Pin::new(stream).$method($($argument),*),
        }
    };
}

impl AsyncRead for Transport {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        on_either!(self, poll_read(cx, buffer))
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        on_either!(self, poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        on_either!(self, poll_write_vectored(cx, pieces))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_either!(self, poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_either!(self, poll_shutdown(cx))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use socket2::SockRef;
    use tokio::net::{TcpListener, TcpStream};

    use super::Socket;

    /// With little room in the kernel.
    pub(crate) async fn pair() -> (Socket, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        SockRef::from(&near).set_send_buffer_size(1 << 16).unwrap();
        near.set_nodelay(true).unwrap();
        (Socket::new(near), listener.accept().await.unwrap().0)
    }
}
