//! A server's stream of messages, as lines of JSON or as server-sent events.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use hyper::body::{Body, Frame};
use tokio::time::Sleep;

use super::{Method, Status, method::message_end};
use crate::upstream::{BodyError, Download};

pub(super) struct Stream {
    pub(super) method: Arc<Method>,
    /// `None` once the call has ended.
    pub(super) download: Option<Download>,
    pub(super) received: BytesMut,
    pub(super) deadline: Option<Pin<Box<Sleep>>>,
    pub(super) as_events: bool,
    pub(super) request_id: String,
}

impl Stream {
    /// Appends the messages that one frame completes, and returns whether more may follow.
    fn advance(&mut self, cx: &mut Context<'_>, out: &mut Vec<u8>) -> Poll<Result<bool, Status>> {
        let Some(download) = &mut self.download else { return Poll::Ready(Ok(false)) };
        if self.deadline.as_mut().is_some_and(|deadline| deadline.as_mut().poll(cx).is_ready()) {
            return Poll::Ready(Err(super::deadline_exceeded()));
        }
        let broken = || Status::new(Status::UNAVAILABLE, "The service's reply broke off.");
        Poll::Ready(match ready!(Pin::new(download).poll_frame(cx)) {
            Some(Ok(frame)) => match frame.into_data() {
                Ok(data) => self.convert(&data, out).map(|()| true).map_err(|cause| {
                    let message = format!("The service's reply cannot be read: {cause}.");
                    Status::new(Status::INTERNAL, message)
                }),
                Err(frame) => match frame.trailers_ref().and_then(Status::read) {
                    Some(Ok(())) if self.received.is_empty() => Ok(false),
                    Some(Err(status)) => Err(status),
                    _ => Err(broken()),
                },
            },
            _ => Err(broken()),
        })
    }

    fn convert(&mut self, data: &[u8], out: &mut Vec<u8>) -> Result<(), BodyError> {
        self.received.extend_from_slice(data);
        while let Some(end) = message_end(&self.received) {
            if end > Download::LARGEST_WHOLE {
                return Err("a message is larger than 16 MiB".into());
            }
            if end > self.received.len() {
                break;
            }
            let mut json = Vec::with_capacity(2 * end);
            self.method.write_reply(&mut json, &self.received.split_to(end))?;
            self.write(out, b"data: ", &json);
        }
        Ok(())
    }

    fn write(&self, out: &mut Vec<u8>, event_start: &[u8], json: &[u8]) {
        let pieces: [&[u8]; 3] =
            if self.as_events { [event_start, json, b"\n\n"] } else { [b"", json, b"\n"] };
        pieces.into_iter().for_each(|piece| out.extend_from_slice(piece));
    }
}

impl Body for Stream {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let mut out = Vec::new();
        while out.is_empty() && self.download.is_some() {
            match ready!(self.advance(cx, &mut out)) {
                Ok(true) => continue,
                Ok(false) => {}
                Err(status) => {
                    let Method { schema, style, .. } = &*self.method;
                    let error = status.in_json(schema, *style, &self.request_id);
                    self.write(&mut out, b"event: error\ndata: ", &error);
                }
            }
            self.download = None;
        }
        Poll::Ready((!out.is_empty()).then(|| Ok(Frame::data(out.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.download.is_none()
    }
}
