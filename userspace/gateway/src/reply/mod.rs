//! A reply's body, and all that must happen by the time it ends.

mod content;
mod last_good;
mod piece;

use std::{
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use hyper::body::{Body, Frame, SizeHint};
use tokio::task::JoinHandle;

use self::piece::Piece;
pub(crate) use self::{content::Content, last_good::LastGood};
use crate::{
    admission,
    listen::{Activity, Tunnel},
    request::Exchange,
    route::ResolvedRoute,
    upstream::{BodyError, Download},
};

/// How long a metered reply is still read after its client has gone.
const READ_ON_FOR: Duration = Duration::from_secs(3);

pub(crate) struct Reply {
    content: Content,
    exchange: Option<Box<Exchange>>,
    activity: Rc<Activity>,
    /// The last frame waits here until the request is settled, so that the caller's next request sees
    /// its slots free and its true usage counted.
    closing: Option<(JoinHandle<()>, Option<Frame<Bytes>>)>,
    /// Whether a frame was handed over and the next has not been asked for.
    is_unclaimed: bool,
    /// Held back for one turn, in which hyper sends what came before it.
    failure: Option<BodyError>,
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
    let activity = exchange.connection.activity.clone();
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        return response.map(|content| {
            if let Content::Streamed(download, _) = content {
                let connection = exchange.connection.clone();
                connection.tunnel.set(Some(Tunnel { download, exchange }.into()));
            }
            Reply::new(Content::Whole(Bytes::new()), None, activity)
        });
    }
    if exchange.method == Method::HEAD
        && let body @ (Content::Whole(_) | Content::Pieces(_)) = response.body_mut()
    {
        let length = std::mem::replace(body, Content::Whole(Bytes::new())).size_hint().lower();
        response.headers_mut().insert(http::header::CONTENT_LENGTH, length.into());
    }
    if response.body().is_end_stream() && exchange.bill.needs_closing(&exchange) {
        Box::pin(admission::close(&mut exchange, true)).await;
    }
    response.map(|content| match exchange.bill.trickle.take() {
        Some((seat, bandwidth)) => {
            Reply::new(content.trickled(seat, bandwidth), Some(exchange), activity)
        }
        None => Reply::new(content, Some(exchange), activity),
    })
}

impl Reply {
    fn new(content: Content, exchange: Option<Box<Exchange>>, activity: Rc<Activity>) -> Self {
        Self { content, exchange, activity, closing: None, is_unclaimed: false, failure: None }
    }

    fn set_unclaimed(&mut self, is_unclaimed: bool) {
        if std::mem::replace(&mut self.is_unclaimed, is_unclaimed) != is_unclaimed {
            self.activity.set_unclaimed(is_unclaimed);
        }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if let Some((closed, _)) = &mut self.closing {
            drop(ready!(Pin::new(closed).poll(cx)));
            return Poll::Ready(self.closing.take().and_then(|(_, last)| last).map(Ok));
        }
        self.set_unclaimed(false);
        if let Some(failure) = self.failure.take() {
            return Poll::Ready(Some(Err(failure)));
        }
        let frame = match ready!(self.content.poll_frame(cx)).transpose() {
            Ok(frame) => frame,
            Err(failure) => {
                self.failure = Some(failure);
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        };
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
        self.poll_next(cx)
    }
}

impl Body for Reply {
    type Data = Piece;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Piece>, BodyError>>> {
        self.poll_next(cx).map_ok(|frame| frame.map_data(|bytes| Piece::new(bytes, &self.activity)))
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
            let content = std::mem::replace(&mut self.content, Content::Whole(Bytes::new()));
            tokio::task::spawn_local(async move {
                let is_whole =
                    exchange.bill.awaits_usage() && read_on(&mut exchange, content).await;
                admission::close(&mut exchange, is_whole).await;
            });
        }
    }
}

/// A stream states its usage last, and clients hang up on its last event, or just before it.
/// Returns whether the reply ended in time.
async fn read_on(exchange: &mut Exchange, mut content: Content) -> bool {
    exchange.bill.free_slots();
    let rest = async {
        while let Some(frame) = poll_fn(|cx| content.poll_frame(cx)).await {
            exchange.bill.read_reply(&frame.ok()?);
        }
        Some(())
    };
    tokio::time::timeout(READ_ON_FOR, rest).await.is_ok_and(|ended| ended.is_some())
}
