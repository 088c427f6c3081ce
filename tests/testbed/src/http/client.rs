//! A client that sends paths and headers just as they are given.

use std::{
    fs::File,
    io::{Read, Write},
    net::{IpAddr, SocketAddr, TcpStream},
    os::fd::AsFd,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Error, Result, anyhow, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Channel, channel::Sender};
use hyper::{
    Request, Response,
    body::Incoming,
    client::conn::{http1, http2},
    http::request,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use socket2::{Domain, Socket, Type};
use tokio::task::AbortHandle;
use tokio_rustls::{TlsConnector, rustls::ClientConfig};

use super::{Body, RUNTIME, Reply, Stream, Transport, finish, whole};
use crate::{PATIENCE, net::Namespace};

/// Each call makes a connection of its own, unless it is sent on one from [`Self::connect`].
#[derive(Clone)]
pub struct Client {
    to: SocketAddr,
    from: Option<IpAddr>,
    namespace: Option<String>,
    connect_timeout: Duration,
    preamble: Vec<u8>,
    tls: Option<(ClientConfig, String)>,
    http2: bool,
    headers: Vec<(String, String)>,
}

/// A request that is yet to be sent.
#[must_use]
pub struct Call {
    client: Client,
    method: String,
    target: String,
    body: Body,
}

/// Closed on drop.
pub struct Connection {
    sender: Protocol,
    driver: AbortHandle,
}

/// The writing end of a request's body, which ends when this is dropped.
pub struct Upload(Sender<Bytes, Error>);

enum Protocol {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Client {
    pub fn new(to: SocketAddr) -> Self {
        Self {
            to,
            from: None,
            namespace: None,
            connect_timeout: PATIENCE,
            preamble: Vec::new(),
            tls: None,
            http2: false,
            headers: Vec::new(),
        }
    }

    pub fn inside(self, namespace: &Namespace) -> Self {
        self.inside_named(Some(namespace.name().to_owned()))
    }

    pub(crate) fn inside_named(self, namespace: Option<String>) -> Self {
        Self { namespace, ..self }
    }

    /// Connects from this address. All of 127/8 works on loopback.
    pub fn from(&self, address: impl Into<IpAddr>) -> Self {
        Self { from: Some(address.into()), ..self.clone() }
    }

    pub fn connect_timeout(&self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self.clone() }
    }

    /// Opens each connection with these bytes, as the PROXY protocol does.
    pub fn preamble(&self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { preamble: bytes.into(), ..self.clone() }
    }

    /// `name` is what it asks for and checks.
    pub fn tls(&self, config: ClientConfig, name: &str) -> Self {
        Self { tls: Some((config, name.to_owned())), ..self.clone() }
    }

    pub fn http2(&self) -> Self {
        Self { http2: true, ..self.clone() }
    }

    /// Sends this header with every request.
    pub fn header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name.to_owned(), value.to_owned()));
        client
    }

    pub fn bearer(&self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    pub fn get(&self, target: &str) -> Result<Reply> {
        self.call("GET", target).send()
    }

    /// The statuses of `count` requests, one after the other on one connection.
    pub fn statuses(&self, target: &str, count: usize) -> Result<Vec<u16>> {
        let mut connection = self.connect()?;
        (0..count).map(|_| Ok(connection.send(self.call("GET", target))?.status)).collect()
    }

    pub fn call(&self, method: &str, target: &str) -> Call {
        let (method, target) = (method.to_owned(), target.to_owned());
        Call { client: self.clone(), method, target, body: whole("") }
    }

    /// Sends these bytes, and returns all that comes back until the server closes the connection.
    pub fn raw(&self, request: impl AsRef<[u8]>) -> Result<String> {
        let (mut socket, mut reply) = (self.socket()?, Vec::new());
        // A server that refuses a request part-way resets the connection after its reply.
        let sent = socket.write_all(request.as_ref());
        let read = socket.read_to_end(&mut reply);
        if reply.is_empty() {
            sent.and(read)?;
        }
        Ok(String::from_utf8_lossy(&reply).into_owned())
    }

    /// A plain TCP connection.
    pub fn socket(&self) -> Result<TcpStream> {
        let make = || Socket::new(Domain::for_address(self.to), Type::STREAM, None);
        let socket = match &self.namespace {
            Some(name) => in_namespace(name, make)??,
            None => {
                ensure!(self.to.ip().is_loopback(), "{} needs a test namespace", self.to);
                make()?
            }
        };
        if let Some(from) = self.from {
            socket.bind(&SocketAddr::new(from, 0).into())?;
        }
        socket.connect_timeout(&self.to.into(), self.connect_timeout)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        (&socket).write_all(&self.preamble)?;
        Ok(socket.into())
    }

    pub fn connect(&self) -> Result<Connection> {
        let socket = self.socket()?;
        socket.set_nonblocking(true)?;
        finish(async {
            let mut stream: Box<dyn Transport> = Box::new(tokio::net::TcpStream::from_std(socket)?);
            if let Some((mut config, name)) = self.tls.clone() {
                config.alpn_protocols = vec![if self.http2 { "h2" } else { "http/1.1" }.into()];
                let connector = TlsConnector::from(Arc::new(config));
                stream = Box::new(connector.connect(name.try_into()?, stream).await?);
            }
            let stream = TokioIo::new(stream);
            let (sender, driver) = if self.http2 {
                let (sender, driver) = http2::handshake(TokioExecutor::new(), stream).await?;
                (Protocol::Http2(sender), tokio::spawn(driver))
            } else {
                let (sender, driver) = http1::handshake(stream).await?;
                (Protocol::Http1(sender), tokio::spawn(driver))
            };
            Ok(Connection { sender, driver: driver.abort_handle() })
        })
    }
}

impl Call {
    pub fn header(self, name: &str, value: &str) -> Self {
        Self { client: self.client.header(name, value), ..self }
    }

    pub fn body(self, bytes: impl Into<Bytes>) -> Self {
        Self { body: whole(bytes), ..self }
    }

    pub fn json(self, value: &serde_json::Value) -> Self {
        self.header("content-type", "application/json").body(value.to_string())
    }

    /// A body of no stated length, written while the call is under way.
    pub fn upload(self) -> (Self, Upload) {
        let (sender, body) = Channel::new(1);
        (Self { body: body.boxed(), ..self }, Upload(sender))
    }

    pub fn send(self) -> Result<Reply> {
        self.start()?.finish()
    }

    /// Sends it without waiting for the reply. Dropping the result hangs up.
    pub fn start(self) -> Result<Stream> {
        let mut connection = self.client.connect()?;
        Ok(connection.start(self)?.owning(connection))
    }

    fn into_request(self) -> Result<Request<Body>> {
        let Self { client, method, target, body } = self;
        let (hosts, others): (Vec<_>, _) =
            client.headers.into_iter().partition(|(name, _)| name == "host");
        let named = hosts.into_iter().next().map(|(_, host)| host);
        let scheme = if client.tls.is_some() { "https" } else { "http" };
        let host = named.or(client.tls.map(|(_, name)| name)).unwrap_or(client.to.to_string());
        let head = match request::Builder::new().method(&*method) {
            head if client.http2 => head.uri(format!("{scheme}://{host}{target}")),
            head => head.uri(target).header("host", host),
        };
        Ok(others
            .into_iter()
            .fold(head, |head, (name, value)| head.header(name, value))
            .body(body)?)
    }
}

impl Connection {
    pub fn send(&mut self, call: Call) -> Result<Reply> {
        self.start(call)?.finish()
    }

    /// HTTP/2 can have many of these under way.
    pub fn start(&mut self, call: Call) -> Result<Stream> {
        fn spawn(
            head: impl Future<Output = hyper::Result<Response<Incoming>>> + Send + 'static,
        ) -> Stream {
            Stream::new(RUNTIME.spawn(head))
        }
        let request = call.into_request()?;
        finish(async {
            Ok(match &mut self.sender {
                Protocol::Http1(sender) => {
                    sender.ready().await?;
                    spawn(sender.send_request(request))
                }
                Protocol::Http2(sender) => {
                    sender.ready().await?;
                    spawn(sender.send_request(request))
                }
            })
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Upload {
    pub fn write(&mut self, bytes: impl Into<Bytes>) -> Result<()> {
        finish(async { Ok(self.0.send_data(bytes.into()).await?) })
    }
}

/// On a thread of its own, so that the caller stays where it is.
fn in_namespace<T: Send>(name: &str, work: impl FnOnce() -> T + Send) -> Result<T> {
    let namespace = File::open(format!("/run/netns/{name}"))?;
    let inside = || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        Ok(work())
    };
    thread::scope(|scope| scope.spawn(inside).join()).map_err(|_| anyhow!("a thread panicked"))?
}
