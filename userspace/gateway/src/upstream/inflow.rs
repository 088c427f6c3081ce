//! A request's body as it comes from the client.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};

/// How long the rest of a refused upload is read and thrown away.
pub(crate) const LINGER: Duration = Duration::from_secs(5);

/// Dropping an HTTP/2 body resets its stream. That is allowed once the reply is sent, but curl and
/// others then throw the reply away, and never show why they were refused. So the rest is read.
pub(crate) struct Inflow {
    body: Option<Incoming>,
    lingers: bool,
}

impl Inflow {
    pub(crate) fn new(body: Incoming, lingers: bool) -> Self {
        Self { body: Some(body).filter(|body| !body.is_end_stream()), lingers }
    }
}

impl Body for Inflow {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

impl Drop for Inflow {
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take_if(|body| self.lingers && !body.is_end_stream()) {
            let rest = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::task::spawn_local(tokio::time::timeout(LINGER, rest));
        }
    }
}
