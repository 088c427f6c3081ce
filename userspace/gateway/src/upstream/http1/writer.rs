//! Writes a request (RFC 9112). Its framing is always the gateway's own.

use std::{
    fmt::Write,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes, BytesMut};
use http::{Method, header, uri::PathAndQuery};
use hyper::body::{Body, Frame};
use tokio::io::AsyncWrite;

use super::{BodyError, Outgoing, Transport, Upload};
use crate::request::write_field;

#[derive(Default)]
pub(super) struct Writer {
    /// Unwritten, in this order: a head or a chunk's size, a piece of the body, and a chunk's end.
    before: BytesMut,
    piece: Bytes,
    after: &'static [u8],
    body: Option<Upload>,
    is_chunked: bool,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Done,
    Writing,
    /// The upstream has stopped reading. It may have replied first.
    Refused,
}

impl Writer {
    pub(super) fn start(&mut self, request: &Outgoing, body: Upload) {
        let (head, text) = (request.head, &mut self.before);
        let target = head.uri.path_and_query().map_or("/", PathAndQuery::as_str);
        for part in [head.method.as_str(), " ", target, " HTTP/1.1\r\n"] {
            text.extend_from_slice(part.as_bytes());
        }
        write_field(text, "host", request.host);
        let mut states_length = [Method::POST, Method::PUT, Method::PATCH].contains(&head.method);
        for (name, value) in &head.headers {
            if name == header::CONTENT_LENGTH {
                states_length = true;
            } else if name != header::HOST && name != header::TRANSFER_ENCODING {
                write_field(text, name.as_str(), value.as_bytes());
            }
        }
        text.extend_from_slice(request.added.lines());
        let length = body.size_hint().exact();
        match length {
            None => write_field(text, "transfer-encoding", b"chunked"),
            Some(0) if !states_length => {}
            Some(length) => {
                write_field(text, "content-length", itoa::Buffer::new().format(length).as_bytes())
            }
        }
        text.extend_from_slice(b"\r\n");
        self.body = (length != Some(0)).then_some(body);
        (self.is_chunked, self.state) = (length.is_none(), State::Writing);
    }

    pub(super) fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Writes as much as can be written now. Fails only if the body does.
    pub(super) fn advance(
        &mut self,
        cx: &mut Context<'_>,
        transport: &mut Transport,
    ) -> Result<(), BodyError> {
        while self.state == State::Writing {
            if self.piece.is_empty()
                && self.after.is_empty()
                && let Some(body) = &mut self.body
                && let Poll::Ready(frame) = Pin::new(body).poll_frame(cx)
            {
                self.take(frame.transpose()?);
                continue;
            }
            match self.poll_write(cx, transport) {
                Poll::Ready(Ok(true)) => {}
                Poll::Ready(Ok(false)) if self.body.is_none() => self.state = State::Done,
                Poll::Ready(Ok(false)) | Poll::Pending => break,
                Poll::Ready(Err(_)) => (self.state, self.body) = (State::Refused, None),
            }
        }
        Ok(())
    }

    fn take(&mut self, frame: Option<Frame<Bytes>>) {
        match frame.map(Frame::into_data) {
            Some(Ok(data)) => {
                // An empty chunk would end the body.
                if self.is_chunked && !data.is_empty() {
                    let _ = write!(self.before, "{:x}\r\n", data.len());
                    self.after = b"\r\n";
                }
                self.piece = data;
                self.body.take_if(|body| !self.is_chunked && body.is_end_stream());
            }
            end => {
                self.body = None;
                if self.is_chunked {
                    self.before.extend_from_slice(b"0\r\n");
                    let trailers =
                        end.and_then(|frame| frame.err()?.into_trailers().ok()).unwrap_or_default();
                    trailers.iter().for_each(|(name, value)| {
                        write_field(&mut self.before, name.as_str(), value.as_bytes())
                    });
                    self.before.extend_from_slice(b"\r\n");
                }
            }
        }
    }

    /// Returns whether there was anything to write. If not, it has flushed.
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        transport: &mut Transport,
    ) -> Poll<io::Result<bool>> {
        let mut unwritten = (&mut self.before).chain(&mut self.piece).chain(&mut self.after);
        let mut slices = [IoSlice::new(&[]); 3];
        match unwritten.chunks_vectored(&mut slices) {
            0 => Pin::new(transport).poll_flush(cx).map_ok(|()| false),
            count => match ready!(Pin::new(transport).poll_write_vectored(cx, &slices[..count]))? {
                0 => Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => {
                    unwritten.advance(written);
                    Poll::Ready(Ok(true))
                }
            },
        }
    }
}
