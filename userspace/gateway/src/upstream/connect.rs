//! Opens a connection to one address, and fits a request to it.

use std::{rc::Rc, time::Duration};

use edge_limiter_config::Endpoint;
use http::{HeaderValue, Request, Response, Uri, Version, header, uri};
use hyper::{
    body::{Body, Incoming},
    client::conn::{TrySendError, http1, http2},
};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::{net::TcpStream, task::spawn_local, time::timeout};

use super::{BodyError, Upload, Upstream, targets::Target};
use crate::transport::{BUFFER_BYTES, Socket, ThisThread, Transport};

pub(super) enum Sender {
    Http1(http1::SendRequest<Upload>),
    /// Each request in flight holds one reference, and the pool another.
    Http2(Rc<http2::SendRequest<Upload>>),
}

pub(super) async fn connect(
    upstream: &Upstream,
    target: &Target,
    is_http2: bool,
) -> Result<Sender, BodyError> {
    let connecting = async {
        let stream = TcpStream::connect(target.address).await?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
        let transport = match upstream.connector.as_ref().filter(|_| target.endpoint.tls) {
            None => Transport::Plain(Socket::new(stream)),
            Some(connector) => {
                let name = ServerName::try_from(target.endpoint.host().to_owned())?;
                let connector = if is_http2 { &connector.http2 } else { &connector.http1 };
                Transport::Tls(Box::new(connector.connect(name, Socket::new(stream)).await?.into()))
            }
        };
        let io = TokioIo::new(transport);
        // A connection's errors reach the requests that it carries.
        Ok(if is_http2 {
            let mut builder = http2::Builder::new(ThisThread);
            let (sender, connection) = builder
                .timer(TokioTimer::new())
                .max_send_buf_size(BUFFER_BYTES)
                .handshake(io)
                .await?;
            spawn_local(connection);
            Sender::Http2(sender.into())
        } else {
            let (sender, connection) =
                http1::Builder::new().max_buf_size(BUFFER_BYTES).handshake(io).await?;
            spawn_local(connection.with_upgrades());
            Sender::Http1(sender)
        })
    };
    timeout(upstream.settings.connect_timeout.into(), connecting)
        .await
        .unwrap_or_else(|_| Err("no answer in time".into()))
}

impl Sender {
    /// An error gives the request back if none of it was written.
    pub(super) async fn send(
        &mut self,
        request: Request<Upload>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Upload>>> {
        match self {
            Self::Http1(sender) => sender.try_send_request(request).await,
            Self::Http2(sender) => {
                http2::SendRequest::clone(sender).try_send_request(request).await
            }
        }
    }
}

/// Without a `host`, the request names the endpoint. It may have been fitted to another before.
pub(super) fn address_to(
    request: &mut Request<Upload>,
    endpoint: &Endpoint,
    host: Option<&HeaderValue>,
    is_http2: bool,
) {
    if is_http2 {
        let mut parts = std::mem::take(request.uri_mut()).into_parts();
        parts.scheme = Some(if endpoint.tls { uri::Scheme::HTTPS } else { uri::Scheme::HTTP });
        parts.authority = host
            .and_then(|host| host.as_bytes().try_into().ok())
            .or_else(|| Some(endpoint.authority.clone()));
        *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
        *request.version_mut() = Version::HTTP_2;
        request.headers_mut().remove(header::HOST);
        return;
    }
    *request.version_mut() = Version::HTTP_11;
    if let Some(host) = host.cloned().or_else(|| endpoint.authority.as_str().parse().ok()) {
        request.headers_mut().insert(header::HOST, host);
    }
    // hyper would send a GET of unknown length without its body.
    if request.body().size_hint().exact().is_none() {
        request
            .headers_mut()
            .insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
}
