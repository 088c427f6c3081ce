//! A request's body on its way to an upstream.

use std::{
    cell::Cell,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
};

use bytes::Bytes;
use edge_limiter_limits::{Micros, text::grouped};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::{Instant, timeout};

use super::{BodyError, Inflow};
use crate::{
    refusal::{Code, Refusal},
    request::is_reserved,
};

/// The most that is held in memory, to read a field from it or to send it again.
const WHOLE_BYTES: u64 = 64 << 10;

pub(crate) enum Upload {
    Whole(Bytes),
    Streamed { body: Inflow, room: u64, progress: Rc<Progress> },
}

/// Tells whose turn it is, so that a slow client is not taken for a slow upstream.
pub(crate) struct Progress {
    state: Cell<(State, Instant)>,
    most: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    UpstreamsTurn,
    ClientsTurn,
    TooLarge,
    Broken,
}

impl Upload {
    pub(crate) fn new(body: Inflow, most: u64) -> Result<Self, Refusal> {
        if body.is_end_stream() {
            return Ok(Self::empty());
        }
        if body.size_hint().lower() > most {
            return Err(too_large(most));
        }
        let progress = Progress { state: Cell::new((State::UpstreamsTurn, Instant::now())), most };
        Ok(Self::Streamed { body, room: most, progress: progress.into() })
    }

    pub(crate) fn empty() -> Self {
        Self::Whole(Bytes::new())
    }

    pub(crate) fn whole(&self) -> Option<&Bytes> {
        match self {
            Self::Whole(bytes) => Some(bytes),
            Self::Streamed { .. } => None,
        }
    }

    pub(crate) async fn read_whole(&mut self, patience: Micros) -> Result<(), Refusal> {
        self.read_up_to(WHOLE_BYTES, patience).await
    }

    /// `patience` is for each piece.
    pub(crate) async fn read_up_to(&mut self, most: u64, patience: Micros) -> Result<(), Refusal> {
        let Self::Streamed { body, room, .. } = self else { return Ok(()) };
        let most = most.min(*room);
        if body.size_hint().lower() > most {
            return Err(too_large(most));
        }
        let mut whole = Vec::with_capacity(body.size_hint().lower().min(WHOLE_BYTES) as usize);
        while let Some(frame) =
            timeout(patience.into(), body.frame()).await.map_err(|_| stalled())?
        {
            let piece = frame.map_err(|_| broken())?.into_data().unwrap_or_default();
            if (whole.len() + piece.len()) as u64 > most {
                return Err(too_large(most));
            }
            whole.extend_from_slice(&piece);
        }
        *self = Self::Whole(whole.into());
        Ok(())
    }

    /// A whole body also stays here, to be sent again.
    pub(super) fn hand_over(&mut self) -> Self {
        match self {
            Self::Whole(bytes) => Self::Whole(bytes.clone()),
            Self::Streamed { .. } => std::mem::replace(self, Self::empty()),
        }
    }

    pub(super) fn is_small_stream(&self) -> bool {
        self.whole().is_none()
            && self.size_hint().exact().is_some_and(|length| length <= WHOLE_BYTES)
    }

    pub(super) fn progress(&self) -> Option<Rc<Progress>> {
        match self {
            Self::Whole(_) => None,
            Self::Streamed { progress, .. } => Some(progress.clone()),
        }
    }
}

impl Progress {
    /// Whether the client is the one being waited for, and since when whoever it is has been.
    pub(super) fn wait(&self) -> (bool, Instant) {
        let (state, since) = self.state.get();
        (state == State::ClientsTurn, since)
    }

    pub(super) fn clients_fault(&self) -> Option<Refusal> {
        match self.state.get().0 {
            State::TooLarge => Some(too_large(self.most)),
            State::Broken => Some(broken()),
            State::UpstreamsTurn | State::ClientsTurn => None,
        }
    }

    fn enter(&self, state: State) {
        if state != State::ClientsTurn || self.state.get().0 != state {
            self.state.set((state, Instant::now()));
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let (body, room, progress) = match self.get_mut() {
            Self::Whole(bytes) => {
                return Poll::Ready(
                    (!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))),
                );
            }
            Self::Streamed { body, room, progress } => (body, room, progress),
        };
        let (state, next) = match Pin::new(body).poll_frame(cx) {
            Poll::Pending => (State::ClientsTurn, Poll::Pending),
            Poll::Ready(None) => (State::UpstreamsTurn, Poll::Ready(None)),
            Poll::Ready(Some(Err(error))) => (State::Broken, Poll::Ready(Some(Err(error.into())))),
            Poll::Ready(Some(Ok(frame))) => match room
                .checked_sub(frame.data_ref().map_or(0, Bytes::len) as u64)
            {
                None => (State::TooLarge, Poll::Ready(Some(Err("the body is too large".into())))),
                Some(left) => {
                    *room = left;
                    (State::UpstreamsTurn, Poll::Ready(Some(Ok(without_reserved_trailers(frame)))))
                }
            },
        };
        progress.enter(state);
        next
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Streamed { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Streamed { body, .. } => body.size_hint(),
        }
    }
}

/// Some servers merge trailers into the headers.
fn without_reserved_trailers(mut frame: Frame<Bytes>) -> Frame<Bytes> {
    if let Some(trailers) = frame.trailers_mut() {
        let allowed = trailers.iter().filter(|(name, _)| !is_reserved(name.as_str(), false));
        *trailers = allowed.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
    frame
}

pub(super) fn stalled() -> Refusal {
    Code::RequestTimeout.because("The request's body did not arrive in time.")
}

fn broken() -> Refusal {
    Code::BadRequest.because("The request's body is cut short or malformed.")
}

fn too_large(most: u64) -> Refusal {
    Code::BodyTooLarge.because(format!(
        "The request's body is larger than the {} bytes that this route takes.",
        grouped(most)
    ))
}
