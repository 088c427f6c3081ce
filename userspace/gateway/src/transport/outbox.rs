//! Holds small writes back until every task that is ready has run, and then sends them all.
//!
//! Sends that follow each other find the kernel's code in the processor's caches and the far end
//! still awake, and a connection's several writes leave in one packet. Nothing waits for a timer.

use std::{
    cell::{RefCell, RefMut},
    future::poll_fn,
    io::{self, IoSlice},
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
};

use rustix::{io::Errno, net::SendFlags};
use tokio::{
    io::AsyncWrite,
    net::TcpStream,
    task::{AbortHandle, spawn_local},
};

use super::Tail;

/// The most that is held back. Copying more would cost more than it saves.
const MOST_BYTES: usize = 4096;

thread_local! {
    /// The outboxes that have been written to in this turn.
    static DUE: RefCell<Vec<StateRef>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Outbox(StateRef);

pub(super) type StateRef = Rc<RefCell<State>>;

pub(super) struct State {
    pub(super) stream: TcpStream,
    unsent: Vec<u8>,
    /// The task that waits for room in the kernel, once there has been none.
    straggler: Option<AbortHandle>,
    /// The task that waits for that one.
    writer: Option<Waker>,
    failure: Option<Errno>,
    /// Whether the next write is not to be held back.
    is_hurried: bool,
}

impl Outbox {
    pub(super) fn new(stream: TcpStream) -> Self {
        let (unsent, straggler, writer, failure, is_hurried) = Default::default();
        Self(Rc::new(State { stream, unsent, straggler, writer, failure, is_hurried }.into()))
    }

    /// For anything but writing.
    pub(super) fn stream(&self) -> RefMut<'_, TcpStream> {
        RefMut::map(self.0.borrow_mut(), |state| &mut state.stream)
    }

    pub(super) fn tail(&self) -> Tail {
        Tail(self.0.clone())
    }

    pub(super) fn hurry(&self) {
        self.0.borrow_mut().is_hurried = true;
    }

    pub(super) fn poll_write(
        &self,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length: usize = pieces.iter().map(|piece| piece.len()).sum();
        let mut state = self.0.borrow_mut();
        if std::mem::take(&mut state.is_hurried) || state.unsent.len() + length > MOST_BYTES {
            drop(state);
            ready!(self.poll_empty(cx))?;
            return Pin::new(&mut *self.stream()).poll_write_vectored(cx, pieces);
        }
        state.result()?;
        if state.unsent.is_empty() {
            send_soon(self.0.clone());
        }
        state.unsent.reserve(length);
        pieces.iter().for_each(|piece| state.unsent.extend_from_slice(piece));
        Poll::Ready(Ok(length))
    }

    /// What is held leaves within this turn, so there is only a full socket to wait for.
    pub(super) fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.0.borrow_mut();
        if state.straggler.is_some() {
            state.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(state.result())
    }

    /// Waits until the kernel has all that was written.
    pub(super) fn poll_empty(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        dispatch(&self.0);
        self.poll_flush(cx)
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        let mut state = self.0.borrow_mut();
        state.straggler.take().inspect(|task| task.abort());
        state.send();
        state.unsent.clear();
    }
}

impl State {
    /// Returns whether nothing is left to send.
    fn send(&mut self) -> bool {
        while !self.unsent.is_empty() {
            match rustix::net::send(&self.stream, &self.unsent, SendFlags::NOSIGNAL) {
                Err(Errno::WOULDBLOCK) => return false,
                Ok(sent) if sent < self.unsent.len() => drop(self.unsent.drain(..sent)),
                // An idle connection keeps no buffer.
                over => (self.unsent, self.failure) = (Vec::new(), over.err()),
            }
        }
        true
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent)) {
                Ok(sent) => drop(self.unsent.drain(..sent)),
                Err(error) => {
                    self.unsent.clear();
                    self.failure = Errno::from_io_error(&error).or(Some(Errno::PIPE));
                }
            }
        }
        self.straggler = None;
        self.writer.take().inspect(|writer| writer.wake_by_ref());
        Poll::Ready(())
    }

    fn result(&self) -> io::Result<()> {
        self.failure.map_or(Ok(()), |errno| Err(errno.into()))
    }
}

/// Tasks run in the order in which they became ready, so a new one runs after all of this turn's.
fn send_soon(outbox: StateRef) {
    DUE.with_borrow_mut(|due| {
        if due.is_empty() {
            spawn_local(async {
                DUE.with_borrow_mut(|due| due.drain(..).for_each(|outbox| dispatch(&outbox)));
            });
        }
        due.push(outbox);
    });
}

/// Sends what the kernel has room for, and leaves the rest to a task.
fn dispatch(outbox: &StateRef) {
    let mut state = outbox.borrow_mut();
    if state.straggler.is_none() && !state.send() {
        let outbox = outbox.clone();
        let straggler = spawn_local(poll_fn(move |cx| outbox.borrow_mut().poll_send(cx)));
        state.straggler = Some(straggler.abort_handle());
    }
}

#[cfg(test)]
mod tests {
    use socket2::SockRef;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        runtime::LocalRuntime,
        task::yield_now,
    };

    use super::*;
    use crate::transport::tests::pair;

    #[test]
    fn writes_of_any_size_arrive_in_order_at_a_reader_that_falls_behind() {
        LocalRuntime::new().unwrap().block_on(async {
            let (mut socket, mut far) = pair().await;
            let mut random = fastrand::Rng::with_seed(3);
            let sent: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(2 << 20).collect();
            let (mut rest, mut received, mut stalls) = (&sent[..], Vec::new(), 0);
            while !rest.is_empty() {
                let piece = &rest[..random.usize(1..5000).min(rest.len())];
                match futures_util::poll!(std::pin::pin!(socket.write(piece))) {
                    Poll::Ready(written) => rest = &rest[written.unwrap()..],
                    Poll::Pending => {
                        stalls += 1;
                        drop(far.try_read_buf(&mut received));
                    }
                }
                yield_now().await;
            }
            let (shut, read) = tokio::join!(socket.shutdown(), far.read_to_end(&mut received));
            assert!(shut.is_ok() && read.is_ok() && stalls > 0);
            assert!(received == sent);
        });
    }

    #[test]
    fn what_is_held_leaves_with_no_flush_and_before_a_close() {
        LocalRuntime::new().unwrap().block_on(async {
            let (mut socket, mut far) = pair().await;
            socket.write_all(b"1").await.unwrap();
            assert_eq!(far.read_u8().await.unwrap(), b'1');
            socket.write_all(b"2").await.unwrap();
            drop(socket);
            let mut rest = Vec::new();
            far.read_to_end(&mut rest).await.unwrap();
            assert_eq!(rest, b"2");
        });
    }

    #[test]
    fn a_failed_send_fails_a_later_write() {
        LocalRuntime::new().unwrap().block_on(async {
            let (mut socket, far) = pair().await;
            SockRef::from(&far).set_linger(Some(Default::default())).unwrap();
            drop(far);
            assert!(socket.read_u8().await.is_err());
            socket.write_all(b"lost").await.unwrap();
            yield_now().await;
            assert_eq!(socket.write(b"next").await.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
        });
    }
}
