//! A reply's body, and all that must happen by the time it ends.

mod content;
mod last_good;

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use hyper::body::{Body, Frame, SizeHint};
use tokio::task::JoinHandle;

pub(crate) use self::{content::Content, last_good::LastGood};
use crate::{
    admission,
    listen::Tunnel,
    request::Exchange,
    site::ResolvedRoute,
    upstream::{BodyError, Download},
};

pub(crate) struct Reply {
    content: Content,
    exchange: Option<Box<Exchange>>,
    /// The last frame waits here until the request is settled, so that the caller's next request sees
    /// its slots free and its true usage counted.
    closing: Option<(JoinHandle<()>, Option<Frame<Bytes>>)>,
    /// Whether a frame was handed over and the next has not been asked for.
    is_unclaimed: bool,
}

/// An upstream's reply, with whatever has to read it on its way.
pub(crate) fn stream(
    exchange: &mut Exchange,
    route: &ResolvedRoute,
    response: Response<Download>,
    memory: Option<last_good::Place>,
) -> Response<Content> {
    if !route.settings.usage.is_empty() {
        admission::start_metering(exchange, route, response.headers());
    }
    let recording = memory.and_then(|place| place.record(&exchange.worker().shared, &response));
    response.map(|download| Content::Streamed(download, recording))
}

pub(crate) async fn conclude(
    mut exchange: Box<Exchange>,
    mut response: Response<Content>,
) -> Response<Reply> {
    exchange.label(&mut response);
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        return response.map(|content| {
            if let Content::Streamed(download, _) = content {
                let connection = exchange.connection.clone();
                connection.tunnel.set(Some(Tunnel { download, exchange }.into()));
            }
            Reply::new(Content::Whole(Bytes::new()), None)
        });
    }
    if exchange.method == Method::HEAD
        && let Content::Whole(body) = response.body_mut()
    {
        let length = std::mem::take(body).len();
        response.headers_mut().insert(http::header::CONTENT_LENGTH, length.into());
    }
    if response.body().is_end_stream() && exchange.bill.needs_closing(&exchange) {
        Box::pin(admission::close(&mut exchange, true)).await;
    }
    response.map(|content| match exchange.bill.trickle.take() {
        Some((seat, bandwidth)) => Reply::new(content.trickled(seat, bandwidth), Some(exchange)),
        None => Reply::new(content, Some(exchange)),
    })
}

impl Reply {
    fn new(content: Content, exchange: Option<Box<Exchange>>) -> Self {
        Self { content, exchange, closing: None, is_unclaimed: false }
    }

    fn set_unclaimed(&mut self, is_unclaimed: bool) {
        if std::mem::replace(&mut self.is_unclaimed, is_unclaimed) != is_unclaimed
            && let Some(exchange) = &self.exchange
        {
            exchange.connection.activity.set_unclaimed(is_unclaimed);
        }
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if let Some((closed, _)) = &mut self.closing {
            drop(ready!(Pin::new(closed).poll(cx)));
            return Poll::Ready(self.closing.take().and_then(|(_, last)| last).map(Ok));
        }
        self.set_unclaimed(false);
        let frame = ready!(self.content.poll_frame(cx)).transpose()?;
        if let Some((exchange, frame)) = self.exchange.as_mut().zip(frame.as_ref()) {
            exchange.bytes_sent += frame.data_ref().map_or(0, Bytes::len) as u64;
            exchange.bill.read_reply(frame);
        }
        let is_last = frame.as_ref().is_none_or(Frame::is_trailers) || self.content.is_end_stream();
        let Some(mut exchange) =
            self.exchange.take_if(|exchange| is_last && exchange.bill.needs_closing(exchange))
        else {
            self.set_unclaimed(!is_last);
            return Poll::Ready(frame.map(Ok));
        };
        // A task of its own, so that it finishes if the client goes away.
        let closed =
            tokio::task::spawn_local(async move { admission::close(&mut exchange, true).await });
        self.closing = Some((closed, frame));
        self.poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.closing.is_none() && self.content.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.content.size_hint()
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.set_unclaimed(false);
        if let Some(mut exchange) =
            self.exchange.take_if(|exchange| exchange.bill.needs_closing(exchange))
        {
            tokio::task::spawn_local(async move { admission::close(&mut exchange, false).await });
        }
    }
}
