//! Keeps a connection open until its last bytes have arrived.

use std::{ffi::c_int, net::Shutdown, time::Duration};

use rustix::ioctl::{Getter, Opcode, ioctl};
use socket2::SockRef;
use tokio::time::{Instant, sleep};

use super::outbox::StateRef;

/// A second hold on a socket, which outlasts the protocol that it is given to.
pub(crate) struct Tail(pub(super) StateRef);

impl Tail {
    /// Ends the stream, and waits for as long as the far end takes more of it within `patience`.
    /// A closed socket would answer a late byte with a reset, and drop what it had yet to deliver.
    pub(crate) async fn deliver(self, patience: Duration) {
        let Some(mut least) = self.undelivered() else { return };
        drop(SockRef::from(&self.0.borrow().stream).shutdown(Shutdown::Write));
        let (mut since, mut pause) = (Instant::now(), Duration::from_millis(5));
        while since.elapsed() < patience {
            sleep(pause).await;
            pause = Duration::from_millis(250).min(2 * pause);
            match self.undelivered() {
                None => return,
                Some(left) if left < least => (least, since) = (left, Instant::now()),
                Some(_) => {}
            }
        }
    }

    /// `None` if all has arrived, or the connection has been reset.
    #[expect(unsafe_code, reason = "no crate wraps this ioctl")]
    fn undelivered(&self) -> Option<c_int> {
        let stream = &self.0.borrow().stream;
        // SAFETY: on a TCP socket this is SIOCOUTQ, which writes one `int` (tcp(7)).
        let bytes = unsafe { ioctl(stream, Getter::<{ libc::TIOCOUTQ as Opcode }, c_int>::new()) };
        // The end of the stream counts as one byte.
        bytes.ok().filter(|&bytes| bytes > 1 && stream.peer_addr().is_ok())
    }
}
