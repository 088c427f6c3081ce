//! A server for HTTP/1.1 and HTTP/2 around one function.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use anyhow::{Error, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::{Request, Response, body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use socket2::{Domain, Socket, Type};
use tokio::{
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};

use super::{RUNTIME, Transport};

pub type Body = BoxBody<Bytes, Error>;
type Answer = Pin<Box<dyn Future<Output = Result<Response<Body>>> + Send>>;
type Handler = Arc<dyn Fn(Request<Incoming>) -> Answer + Send + Sync>;

/// Where and how a server listens.
#[derive(Clone)]
pub struct Site {
    pub address: SocketAddr,
    pub tls: Option<Arc<ServerConfig>>,
}

/// Stops on drop. Its port stays reserved while it is stopped, and refuses connections.
pub struct Server {
    site: Site,
    handler: Handler,
    connections: Arc<AtomicU64>,
    accepting: Option<JoinHandle<()>>,
    _reservation: Socket,
}

/// A request's extension: how many requests came before it on its connection.
#[derive(Clone, Copy)]
pub(super) struct Earlier(pub(super) u64);

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never: Infallible| match never {}).boxed()
}

impl Default for Site {
    fn default() -> Self {
        Self { address: (Ipv4Addr::LOCALHOST, 0).into(), tls: None }
    }
}

impl Server {
    /// An error from `handler` closes the connection with no reply.
    pub fn start<F>(
        mut site: Site,
        handler: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<Response<Body>>> + Send + 'static,
    {
        let reservation = bind(site.address)?;
        site.address = reservation.local_addr()?.as_socket().unwrap_or(site.address);
        let mut server = Self {
            site,
            handler: Arc::new(move |request| Box::pin(handler(request))),
            connections: Arc::default(),
            accepting: None,
            _reservation: reservation,
        };
        server.resume().map(|()| server)
    }

    pub fn address(&self) -> SocketAddr {
        self.site.address
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.site.tls.is_some() { "https" } else { "http" }, self.address())
    }

    /// How many it has accepted.
    pub fn connections(&self) -> u64 {
        self.connections.load(SeqCst)
    }

    /// Closes the listener and every connection.
    pub fn stop(&mut self) {
        if let Some(accepting) = self.accepting.take() {
            accepting.abort();
            let _cancelled = RUNTIME.block_on(accepting);
        }
    }

    /// Listens again on the same port.
    pub fn resume(&mut self) -> Result<()> {
        self.stop();
        let socket = bind(self.site.address)?;
        socket.listen(4096)?;
        socket.set_nonblocking(true)?;
        let _context = RUNTIME.enter();
        let listener = TcpListener::from_std(socket.into())?;
        let (tls, handler) = (self.site.tls.clone(), Arc::clone(&self.handler));
        let accepted = Arc::clone(&self.connections);
        self.accepting = Some(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                accepted.fetch_add(1, SeqCst);
                connections.spawn(serve(stream, tls.clone(), Arc::clone(&handler)));
                while connections.try_join_next().is_some() {}
            }
        }));
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

/// With `SO_REUSEADDR`, sockets may share a port as long as only one of them listens.
fn bind(address: SocketAddr) -> Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

async fn serve(stream: TcpStream, tls: Option<Arc<ServerConfig>>, handler: Handler) -> Result<()> {
    stream.set_nodelay(true)?;
    let stream: Box<dyn Transport> = match tls {
        Some(tls) => Box::new(TlsAcceptor::from(tls).accept(stream).await?),
        None => Box::new(stream),
    };
    let requests = AtomicU64::new(0);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(Earlier(requests.fetch_add(1, SeqCst)));
        handler(request)
    });
    let builder = auto::Builder::new(TokioExecutor::new());
    let served = builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
    served.map_err(Error::from_boxed)
}
