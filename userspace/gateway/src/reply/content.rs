//! Where a reply's bytes come from.

use std::{
    collections::VecDeque,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use edge_limiter_config::FixedReply;
use http::{Response, StatusCode};
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::{Sleep, sleep_until};

use super::last_good::Recording;
use crate::{
    admission::Seat,
    upstream::{BodyError, Download},
};

const PIECES_A_SECOND: u64 = 20;

pub(crate) enum Content {
    Whole(Bytes),
    /// All of it, in pieces that are too large to be worth joining. None is empty.
    Pieces(VecDeque<Bytes>),
    Streamed(Download, Option<Box<Recording>>),
    Trickled(Box<Trickle>),
    /// A stream that the gateway makes or copies.
    Made(Pin<Box<dyn Body<Data = Bytes, Error = BodyError>>>),
}

pub(crate) struct Trickle {
    source: Content,
    /// Through which the caller's other replies share the bandwidth.
    seat: Seat,
    bandwidth: u64,
    waiting: Bytes,
    due: Option<Pin<Box<Sleep>>>,
}

type Next = Poll<Option<Result<Frame<Bytes>, BodyError>>>;

impl Content {
    pub(crate) fn reply(status: StatusCode, body: Bytes) -> Response<Self> {
        let mut response = Response::new(Self::Whole(body));
        *response.status_mut() = status;
        *response.headers_mut() = http::HeaderMap::with_capacity(8);
        response
    }

    pub(crate) fn fixed(fixed: &FixedReply) -> Response<Self> {
        let mut response = Self::reply(fixed.status, fixed.body.clone());
        response.headers_mut().insert(http::header::CONTENT_TYPE, fixed.content_type.clone());
        response
    }

    pub(super) fn trickled(self, seat: Seat, bandwidth: u64) -> Self {
        Self::Trickled(
            Trickle { source: self, seat, bandwidth, waiting: Bytes::new(), due: None }.into(),
        )
    }

    pub(crate) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Next {
        match self {
            Self::Whole(body) => {
                Poll::Ready((!body.is_empty()).then(|| Ok(Frame::data(std::mem::take(body)))))
            }
            Self::Pieces(pieces) => Poll::Ready(pieces.pop_front().map(Frame::data).map(Ok)),
            Self::Trickled(trickle) => trickle.poll_frame(cx),
            Self::Made(body) => body.as_mut().poll_frame(cx),
            Self::Streamed(download, recording) => {
                let frame = ready!(Pin::new(&mut *download).poll_frame(cx)).transpose()?;
                if let Some(so_far) = recording.take() {
                    *recording = so_far.add(frame.as_ref(), download.is_end_stream());
                }
                Poll::Ready(frame.map(Ok))
            }
        }
    }

    pub(crate) fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(body) => body.is_empty(),
            Self::Pieces(pieces) => pieces.is_empty(),
            Self::Streamed(download, _) => download.is_end_stream(),
            Self::Made(body) => body.is_end_stream(),
            Self::Trickled(trickle) => trickle.waiting.is_empty() && trickle.source.is_end_stream(),
        }
    }

    /// Of the whole body: it is asked before any of it is read.
    pub(crate) fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(body) => SizeHint::with_exact(body.len() as u64),
            Self::Pieces(pieces) => {
                SizeHint::with_exact(pieces.iter().map(|piece| piece.len() as u64).sum())
            }
            Self::Streamed(download, _) => download.size_hint(),
            Self::Made(body) => body.size_hint(),
            Self::Trickled(trickle) => trickle.source.size_hint(),
        }
    }
}

impl Trickle {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Next {
        while self.waiting.is_empty() {
            match ready!(self.source.poll_frame(cx)).transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => self.waiting = data,
                other => return Poll::Ready(other.and_then(Result::err).map(Ok)),
            }
        }
        let size = self.waiting.len().min(self.bandwidth.div_ceil(PIECES_A_SECOND) as usize);
        let span = Duration::from_secs_f64(size as f64 / self.bandwidth as f64);
        ready!(
            self.due
                .get_or_insert_with(|| Box::pin(sleep_until(self.seat.book(span))))
                .as_mut()
                .poll(cx)
        );
        self.due = None;
        Poll::Ready(Some(Ok(Frame::data(self.waiting.split_to(size)))))
    }
}
