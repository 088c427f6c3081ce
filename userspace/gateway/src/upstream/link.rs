//! A connection to one address, in either version of HTTP.

use std::{
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, Uri, Version, header, request::Parts, uri::Scheme};
use hyper::{
    body::{Body, Frame, Incoming, SizeHint},
    client::conn::http2,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::{net::TcpStream, task::spawn_local, time::timeout};

use super::{BodyError, Upload, Upstream, http1::Http1, targets::Target};
use crate::{
    request::Added,
    transport::{BUFFER_BYTES, Socket, Transport},
    worker::ThisThread,
};

pub(super) enum Link {
    Http1(Box<Http1>),
    /// Each request in flight holds one reference, and the pool another. Then the reply's body.
    Http2(Rc<http2::SendRequest<Upload>>, Option<Box<Incoming>>),
}

/// A request's head, borrowed so that it can be sent again.
pub(super) struct Outgoing<'a> {
    pub(super) head: &'a Parts,
    pub(super) added: &'a Added,
    /// Replaces the head's own.
    pub(super) host: &'a [u8],
    pub(super) is_tls: bool,
}

pub(super) struct SendError {
    pub(super) cause: BodyError,
    /// The body comes back if it is certain that nothing was written.
    pub(super) unsent: Option<Box<Upload>>,
}

impl Link {
    pub(super) async fn open(
        upstream: &Upstream,
        target: &Target,
        is_http2: bool,
    ) -> Result<Self, BodyError> {
        let opening = async {
            let transport = connect(upstream, target, is_http2).await?;
            if !is_http2 {
                return Ok(Self::Http1(Http1::new(transport).into()));
            }
            let mut builder = http2::Builder::new(ThisThread);
            builder.timer(TokioTimer::new()).max_send_buf_size(BUFFER_BYTES);
            let (sender, connection) = builder.handshake(TokioIo::new(transport)).await?;
            // Its errors reach the requests that it carries.
            spawn_local(connection);
            Ok(Self::Http2(sender.into(), None))
        };
        timeout(upstream.settings.connect_timeout.into(), opening)
            .await
            .unwrap_or_else(|_| Err("no answer in time".into()))
    }

    /// The reply's body is then read from this link.
    pub(super) async fn send(
        &mut self,
        request: &Outgoing<'_>,
        body: Upload,
    ) -> Result<Response<()>, SendError> {
        let sent = |cause| SendError { cause, unsent: None };
        match self {
            Self::Http1(connection) => connection.send(request, body).await.map_err(sent),
            Self::Http2(sender, reply) => {
                let mut sender = http2::SendRequest::clone(sender);
                match Box::pin(sender.try_send_request(request.in_http2(body).map_err(sent)?)).await
                {
                    Ok(response) => Ok(response.map(|body| *reply = Some(body.into()))),
                    Err(mut error) => Err(SendError {
                        unsent: error.take_message().map(|request| request.into_body().into()),
                        cause: error.into_error().into(),
                    }),
                }
            }
        }
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        match self {
            Self::Http1(connection) => connection.poll_frame(cx),
            Self::Http2(_, Some(body)) => {
                Pin::new(&mut **body).poll_frame(cx).map_err(BodyError::from)
            }
            Self::Http2(_, None) => Poll::Ready(None),
        }
    }

    pub(super) fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(connection) => connection.is_end_stream(),
            Self::Http2(_, body) => body.as_ref().is_none_or(Body::is_end_stream),
        }
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(connection) => connection.size_hint(),
            Self::Http2(_, body) => body.as_ref().map(Body::size_hint).unwrap_or_default(),
        }
    }
}

impl Outgoing<'_> {
    fn in_http2(&self, body: Upload) -> Result<Request<Upload>, BodyError> {
        let mut uri = self.head.uri.clone().into_parts();
        uri.scheme = Some(if self.is_tls { Scheme::HTTPS } else { Scheme::HTTP });
        uri.authority = Some(self.host.try_into()?);
        let mut request = Request::from_parts(self.head.clone(), body);
        (*request.uri_mut(), *request.version_mut()) = (Uri::from_parts(uri)?, Version::HTTP_2);
        request.headers_mut().remove(header::HOST);
        self.added.put_in(request.headers_mut());
        Ok(request)
    }
}

async fn connect(
    upstream: &Upstream,
    target: &Target,
    is_http2: bool,
) -> Result<Transport, BodyError> {
    let stream = TcpStream::connect(target.address).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
    let Some(connector) = upstream.connector.as_ref().filter(|_| target.endpoint.tls) else {
        return Ok(Transport::Plain(Socket::new(stream)));
    };
    let name = ServerName::try_from(target.endpoint.host().to_owned())?;
    let connector = if is_http2 { &connector.http2 } else { &connector.http1 };
    Ok(Transport::Tls(Box::new(connector.connect(name, Socket::new(stream)).await?.into())))
}
