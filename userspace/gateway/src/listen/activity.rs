//! What a client is doing, and so how long it may go on doing it.
//!
//! One timer a connection covers every wait, and it is moved only when it fires.

use std::{
    cell::{Cell, RefCell},
    task::Poll,
    time::Duration,
};

use edge_limiter_config::Listener;
use tokio::time::Instant;

use super::framing::HeadScan;

pub(crate) struct Activity {
    is_http1: bool,
    in_flight: Cell<u32>,
    waiting: Cell<Waiting>,
    /// Since when the socket has had no room.
    stalled: Cell<Option<Instant>>,
    /// HTTP/2 replies with a piece that the client has not taken, and when one last took one.
    unclaimed: Cell<(u32, Instant)>,
    /// Pieces of replies that hyper holds. HTTP/2 keeps one until the client has room for it.
    pub(crate) unwritten_pieces: Cell<u32>,
    head: RefCell<HeadScan>,
    pub(super) has_served: Cell<bool>,
    /// Whether the latest request had a body, which may still be arriving.
    pub(super) had_body: Cell<bool>,
    pub(super) bytes_moved: Cell<bool>,
}

/// What the gateway has waited for since then, while no request is in flight.
#[derive(Clone, Copy)]
enum Waiting {
    ForRequest(Instant),
    ForRestOfHead(Instant),
}

impl Activity {
    pub(super) fn new(is_http1: bool) -> Self {
        let now = Instant::now();
        Self {
            is_http1,
            in_flight: Cell::new(0),
            waiting: Cell::new(Waiting::ForRestOfHead(now)),
            stalled: Cell::new(None),
            unclaimed: Cell::new((0, now)),
            unwritten_pieces: Cell::new(0),
            head: RefCell::default(),
            has_served: Cell::new(false),
            had_body: Cell::new(false),
            bytes_moved: Cell::new(false),
        }
    }

    /// Returns whether the request's head was seen to state a length.
    pub(crate) fn begin_request(&self, has_body: bool) -> bool {
        self.in_flight.update(|count| count + 1);
        self.has_served.set(true);
        self.had_body.set(has_body);
        // What follows a body may be more of it, so the next head is left to hyper alone.
        let mut next = HeadScan::default();
        next.is_over = has_body;
        self.head.replace(next).saw_length
    }

    pub(crate) fn end_request(&self) {
        self.in_flight.update(|count| count - 1);
        self.waiting.set(Waiting::ForRequest(Instant::now()));
    }

    /// Notes that a reply has begun, or ceased, to wait for the client to take a piece.
    pub(crate) fn set_unclaimed(&self, is_unclaimed: bool) {
        if !self.is_http1 {
            let (count, _) = self.unclaimed.get();
            self.unclaimed.set((if is_unclaimed { count + 1 } else { count - 1 }, Instant::now()));
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.get() == 0
    }

    /// Whether a request is in flight or a reply is still being written.
    pub(super) fn is_busy(&self) -> bool {
        !self.is_idle() || self.is_stalled() || self.unwritten_pieces.get() > 0
    }

    /// An HTTP/2 client goes on making room while it works through what it has received.
    pub(super) fn is_still_reading(&self) -> bool {
        !self.is_http1 && self.bytes_moved.get()
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.stalled.get().is_some()
    }

    /// Since when nothing has been asked, read or left to write.
    pub(super) fn quiet_since(&self) -> Option<Instant> {
        match self.waiting.get() {
            Waiting::ForRequest(since) if !self.is_busy() => Some(since),
            _ => None,
        }
    }

    /// When to look again, or `None` if the client has taken too long.
    pub(super) fn next_check(&self, settings: &Listener) -> Option<Instant> {
        let (timeout, idle_timeout) =
            (Duration::from(settings.timeout), Duration::from(settings.idle_timeout));
        let waiting = self.is_idle().then(|| match self.waiting.get() {
            Waiting::ForRequest(since) => since + idle_timeout,
            Waiting::ForRestOfHead(since) => since + timeout,
        });
        let (unclaimed, since) = self.unclaimed.get();
        let stalls = [self.stalled.get(), (unclaimed > 0).then_some(since)];
        let deadlines = stalls.into_iter().flatten().map(|since| since + timeout).chain(waiting);
        let now = Instant::now();
        Some(deadlines.fold(now + timeout.min(idle_timeout), Instant::min))
            .filter(|&next| next > now)
    }

    pub(super) fn note_read(&self, bytes: &[u8]) {
        self.bytes_moved.set(true);
        if self.is_http1 && self.is_idle() {
            let mut head = self.head.borrow_mut();
            head.read(bytes);
            if let Waiting::ForRequest(_) = self.waiting.get() {
                self.waiting.set(Waiting::ForRestOfHead(Instant::now()));
            }
        }
    }

    pub(super) fn note_write<T>(&self, result: Poll<T>) -> Poll<T> {
        self.bytes_moved.set(self.bytes_moved.get() || result.is_ready());
        self.stalled
            .set(result.is_pending().then(|| self.stalled.get().unwrap_or_else(Instant::now)));
        result
    }
}
