//! Copies the first reply into the store while it streams to the client, and plays it back.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response, header};
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{
    claim::Claim,
    commitment::Unfinished,
    entry::{Answer, State},
};
use crate::{reply::Content, upstream::BodyError};

const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// The client's end. What waits for a slow client is bounded by the size of what is recorded.
struct Relay {
    pieces: UnboundedReceiver<Piece>,
    /// What follows the pieces of a reply that turned out too large.
    rest: Option<Content>,
    size: SizeHint,
}

enum Piece {
    Frame(Result<Frame<Bytes>, BodyError>),
    Rest(Content),
}

/// A reply never ends before it is stored, so whoever has seen it can fetch it again.
pub(super) async fn record(
    mut claim: Claim,
    unfinished: Unfinished,
    response: Response<Content>,
    most: u64,
) -> Response<Content> {
    let (head, source) = response.into_parts();
    let mut answer =
        Answer { status: head.status, headers: head.headers.clone(), ..Answer::default() };
    answer.headers.remove(header::DATE);
    if source.is_end_stream() {
        claim.conclude(Some(State::Answered(answer.into()))).await;
        return Response::from_parts(head, source);
    }
    let (sender, pieces) = unbounded_channel();
    let relay = Relay { pieces, rest: None, size: source.size_hint() };
    tokio::task::spawn_local(async move {
        let (state, last) = claim.during(pin!(copy(source, answer, &sender, most))).await;
        claim.conclude(Some(state)).await;
        last.into_iter().for_each(|piece| drop(sender.send(piece)));
        drop(unfinished);
    });
    Response::from_parts(head, Content::Made(Box::pin(relay)))
}

pub(super) fn replay(answer: Answer) -> Response<Content> {
    let Answer { status, headers, trailers, body } = answer;
    let mut response = Content::reply(status, body.clone());
    *response.headers_mut() = headers;
    response.headers_mut().insert(REPLAYED, HeaderValue::from_static("true"));
    if !trailers.is_empty() {
        let (sender, pieces) = unbounded_channel();
        for frame in [Frame::data(body), Frame::trailers(trailers)] {
            drop(sender.send(Piece::Frame(Ok(frame))));
        }
        let relay = Relay { pieces, rest: None, size: SizeHint::new() };
        *response.body_mut() = Content::Made(Box::pin(relay));
    }
    response
}

/// Returns the outcome, and the pieces that must wait until it is stored.
async fn copy(
    mut source: Content,
    mut answer: Answer,
    client: &UnboundedSender<Piece>,
    most: u64,
) -> (State, Vec<Piece>) {
    let (mut body, mut last) = (Vec::new(), Vec::new());
    while let Some(frame) = poll_fn(|cx| source.poll_frame(cx)).await {
        let Ok(frame) = frame else {
            return (State::NotKept(answer.status), vec![Piece::Frame(frame)]);
        };
        let data = frame.data_ref().map_or(&[][..], |data| data);
        if (body.len() + data.len()) as u64 > most {
            return (
                State::NotKept(answer.status),
                vec![Piece::Frame(Ok(frame)), Piece::Rest(source)],
            );
        }
        body.extend_from_slice(data);
        answer.trailers = frame.trailers_ref().cloned().unwrap_or_default();
        if frame.is_trailers() || source.is_end_stream() {
            last.push(Piece::Frame(Ok(frame)));
            break;
        }
        // The client may have gone.
        drop(client.send(Piece::Frame(Ok(frame))));
    }
    answer.body = body.into();
    (State::Answered(answer.into()), last)
}

impl Body for Relay {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        loop {
            if let Some(rest) = &mut self.rest {
                return rest.poll_frame(cx);
            }
            match ready!(self.pieces.poll_recv(cx)) {
                Some(Piece::Frame(frame)) => return Poll::Ready(Some(frame)),
                Some(Piece::Rest(rest)) => self.rest = Some(rest),
                None => return Poll::Ready(None),
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.rest {
            Some(rest) => rest.is_end_stream(),
            None => self.pieces.is_closed() && self.pieces.is_empty(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.size
    }
}
