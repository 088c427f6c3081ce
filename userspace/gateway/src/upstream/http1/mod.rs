//! HTTP/1.1 to an upstream, driven by the task of the request that it carries.
//!
//! hyper's client runs each connection as a task of its own behind two channels, and takes the
//! request's head by value. That is much of what a proxied request costs.

mod reader;
mod writer;

use std::{
    future::poll_fn,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderMap, Method, Response};
use hyper::body::{Frame, SizeHint};

use self::{reader::Reader, writer::Writer};
use super::{BodyError, Upload, link::Outgoing};
use crate::transport::Transport;

pub(super) struct Http1 {
    transport: Transport,
    writer: Writer,
    reader: Reader,
}

impl Http1 {
    pub(super) fn new(transport: Transport) -> Self {
        Self { transport, writer: Writer::default(), reader: Reader::default() }
    }

    /// Waits for the reply's head. The request's body goes on being sent while the reply is read.
    pub(super) async fn send(
        &mut self,
        request: &Outgoing<'_>,
        body: Upload,
    ) -> Result<Response<()>, BodyError> {
        self.writer.start(request, body);
        self.reader.start(request.head.method == Method::HEAD);
        poll_fn(|cx| {
            self.writer.advance(cx, &mut self.transport)?;
            self.reader.poll_head(cx, &mut self.transport)
        })
        .await
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        self.writer.advance(cx, &mut self.transport)?;
        Poll::Ready(ready!(self.reader.poll_frame(cx, &mut self.transport)).transpose())
    }

    /// Makes a body of a stated length come in one piece.
    pub(super) fn gather(&mut self) {
        self.reader.gathers = true;
    }

    pub(super) fn is_end_stream(&self) -> bool {
        self.reader.remaining() == Some(0)
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        self.reader.remaining().map(SizeHint::with_exact).unwrap_or_default()
    }

    /// Gives it a map to put the next reply's headers in, which saves making one.
    pub(super) fn recycle(&mut self, mut headers: HeaderMap) {
        headers.clear();
        self.reader.spare_headers = headers;
    }

    /// Returns whether both messages ended cleanly, so that it can carry another request.
    pub(super) fn wind_up(&mut self) -> bool {
        self.writer.is_done() && self.reader.wind_up()
    }

    /// Whether it is open, with no stray bytes that would be taken for the next caller's reply.
    pub(super) fn is_quiet(&mut self, must_be_sure: bool) -> bool {
        self.transport.is_quiet(must_be_sure)
    }

    /// After a 101: the connection, and what has been read beyond the reply's head.
    pub(super) fn into_tunnel(self) -> (Transport, Bytes) {
        (self.transport, self.reader.into_unread())
    }
}
