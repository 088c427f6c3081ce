//! An upstream's reply body, which holds its connection until it ends.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use edge_limiter_limits::{Micros, text::with_causes};
use http::HeaderMap;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep_until};

use super::{BodyError, Flight, link::Link, pool::Lease};
use crate::{
    refusal::{Code, Refusal},
    transport::Transport,
};

pub(crate) struct Download {
    lease: Lease,
    flight: Flight,
    /// Made only if the body ever keeps the client waiting.
    silence: Option<Pin<Box<Sleep>>>,
    is_silent: bool,
}

impl Download {
    /// The most of one reply that is held in memory, to be read and not just passed on.
    pub(crate) const LARGEST_WHOLE: usize = 16 << 20;

    pub(super) fn new(lease: Lease, flight: Flight) -> Self {
        Self { lease, flight, silence: None, is_silent: false }
    }

    /// The whole body and its trailers.
    pub(crate) async fn read_whole(mut self) -> Result<(Bytes, HeaderMap), Refusal> {
        let too_large =
            || Code::UpstreamFailed.because("The service's reply is larger than 16 MiB.");
        if self.size_hint().lower() > Self::LARGEST_WHOLE as u64 {
            return Err(too_large());
        }
        if let Some(Link::Http1(connection)) = &mut self.lease.link {
            connection.gather();
        }
        match Limited::new(self, Self::LARGEST_WHOLE).collect().await {
            Ok(whole) => {
                let trailers = whole.trailers().cloned().unwrap_or_default();
                Ok((whole.to_bytes(), trailers))
            }
            Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
            Err(_) => Err(Code::UpstreamFailed.because("The service's reply broke off.")),
        }
    }

    /// After a 101: the connection, and what has been read from it beyond the reply's head.
    pub(crate) fn take_tunnel(&mut self) -> Option<(Transport, Bytes)> {
        match self.lease.link.take()? {
            Link::Http1(connection) => Some(connection.into_tunnel()),
            Link::Http2(..) => None,
        }
    }

    pub(crate) fn idle_timeout(&self) -> Micros {
        self.flight.upstream.settings.idle_timeout
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let next = self.lease.link.as_mut().map_or(Poll::Ready(None), |link| link.poll_frame(cx));
        if let Poll::Ready(Some(Err(cause))) = &next {
            self.flight.upstream.complain(
                &self.lease.target,
                &with_causes(&**cause),
                self.lease.worker.store.now(),
            );
        }
        if next.is_ready() {
            self.is_silent = false;
            return next;
        }
        let deadline = Instant::now() + Duration::from(self.idle_timeout());
        let was_silent = std::mem::replace(&mut self.is_silent, true);
        let silence = self.silence.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if !was_silent {
            silence.as_mut().reset(deadline);
        }
        silence.as_mut().poll(cx).map(|()| Some(Err("the upstream fell silent".into())))
    }

    fn is_end_stream(&self) -> bool {
        self.lease.link.as_ref().is_none_or(Link::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.lease.link.as_ref().map(Link::size_hint).unwrap_or_default()
    }
}
