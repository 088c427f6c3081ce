//! Tells a WebSocket's client that the gateway is going away, between two of the service's frames.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use smallvec::SmallVec;
use tokio::io::{AsyncRead, ReadBuf};

/// A close frame with the code 1001 (RFC 6455, 5.5.1 and 7.4.1).
const GOING_AWAY: [u8; 4] = [0x88, 2, 0x03, 0xe9];

/// The service's frames until `is_leaving`, then that frame, and then nothing until the service has
/// heard the client's answer and closed.
pub(super) struct WithFarewell<R, F> {
    frames: R,
    is_leaving: F,
    position: Position,
    has_left: bool,
}

/// Where a stream of frames has got to.
#[derive(Default)]
struct Position {
    head_so_far: SmallVec<[u8; 14]>,
    payload_left: u64,
}

impl<R, F> WithFarewell<R, F> {
    pub(super) fn new(frames: R, is_leaving: F) -> Self {
        Self { frames, is_leaving, position: Position::default(), has_left: false }
    }
}

impl<R: AsyncRead + Unpin, F: Fn() -> bool + Unpin> AsyncRead for WithFarewell<R, F> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { frames, is_leaving, position, has_left } = self.get_mut();
        let may_leave = position.is_between_frames() && buffer.remaining() >= GOING_AWAY.len();
        if may_leave && is_leaving() && !std::mem::replace(has_left, true) {
            buffer.put_slice(&GOING_AWAY);
            return Poll::Ready(Ok(()));
        }
        let before = buffer.filled().len();
        loop {
            ready!(Pin::new(&mut *frames).poll_read(cx, buffer))?;
            let fresh = &buffer.filled()[before..];
            if !*has_left || fresh.is_empty() {
                position.pass(fresh);
                return Poll::Ready(Ok(()));
            }
            buffer.set_filled(before);
        }
    }
}

impl Position {
    fn is_between_frames(&self) -> bool {
        self.payload_left == 0 && self.head_so_far.is_empty()
    }

    fn pass(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.payload_left.min(bytes.len() as u64);
            self.payload_left -= skipped;
            let [byte, rest @ ..] = &bytes[skipped as usize..] else { return };
            self.head_so_far.push(*byte);
            if let Some(length) = payload_length(&self.head_so_far) {
                *self = Self { payload_left: length, ..Self::default() };
            }
            bytes = rest;
        }
    }
}

/// `None` until the head is whole. A server's frames have no mask (RFC 6455, 5.1 and 5.2).
fn payload_length(head: &[u8]) -> Option<u64> {
    let [_, short, long @ ..] = head else { return None };
    match short & 0x7f {
        126 => Some(u16::from_be_bytes(*long.first_chunk()?).into()),
        127 => Some(u64::from_be_bytes(*long.first_chunk()?)),
        length => Some(length.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_of_frames_are_found_however_they_are_split() {
        let heads: [(&[u8], usize); 4] = [
            (&[0x81, 0], 0),
            (&[0x82, 125], 125),
            (&[0x82, 126, 1, 0], 256),
            (&[0x82, 127, 0, 0, 0, 0, 0, 1, 0, 0], 65_536),
        ];
        let frames = heads.map(|(head, length)| [head, &vec![126; length]].concat());
        let ends = [2, 129, 389, 65_935];
        for size in [1, 2, 3, 129, 389, 70_000] {
            let (mut position, mut passed) = (Position::default(), 0);
            for piece in frames.concat().chunks(size) {
                position.pass(piece);
                passed += piece.len();
                assert_eq!(position.is_between_frames(), ends.contains(&passed), "{size} {passed}");
            }
        }
    }
}
