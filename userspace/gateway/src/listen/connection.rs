//! One client connection, from its first byte to its close.

use std::{cell::Cell, future::poll_fn, io, net::IpAddr, pin::pin, rc::Rc, sync::Arc, task::Poll};

use edge_limiter_config::Scheme;
use edge_limiter_limits::Source;

use tokio::{net::TcpStream, time::Instant};

use super::{
    Entrance, Tunnel,
    accept::Admittance,
    activity::Activity,
    doors::Door,
    greeting::{self, Greeting, TlsFacts},
    protocols::{LAST_CALL, serve_http1, serve_http2},
    watched::Watched,
};
use crate::{
    request::Client,
    transport::Socket,
    worker::{Phase, Worker},
};

pub(crate) struct Connection {
    pub(crate) worker: Rc<Worker>,
    pub(crate) entrance: Arc<Entrance>,
    /// The socket's far end, or the client that a PROXY header named.
    pub(crate) peer: Rc<Client>,
    pub(crate) peer_text: String,
    pub(crate) tls: Option<Box<TlsFacts>>,
    pub(crate) activity: Rc<Activity>,
    /// Whether its address already had as many connections as it may.
    pub(crate) is_one_too_many: bool,
    /// Left here by a request that switched protocols.
    pub(crate) tunnel: Cell<Option<Box<Tunnel>>>,
}

/// A connection's entries in its worker and its door.
struct Registration<'a> {
    worker: &'a Worker,
    task: usize,
    door: &'a Door,
    source: Cell<Option<Source>>,
}

pub(super) fn serve(worker: &Rc<Worker>, stream: TcpStream, peer: IpAddr, admittance: Admittance) {
    let worker = worker.clone();
    tokio::task::spawn_local(async move {
        let task =
            poll_fn(|cx| Poll::Ready(worker.connections.borrow_mut().insert(cx.waker().clone())))
                .await;
        let registration =
            Registration { worker: &worker, task, door: &admittance.door, source: Cell::new(None) };
        let mut served = pin!(converse(&worker, &registration, stream, peer));
        let until_stopped = poll_fn(|cx| match worker.phase.get() {
            Phase::Stopped => Poll::Ready(Ok(())),
            _ => served.as_mut().poll(cx),
        });
        if let Err(error) = until_stopped.await {
            tracing::debug!("connection from {peer}: {error}");
        }
    });
}

async fn converse(
    worker: &Rc<Worker>,
    registration: &Registration<'_>,
    stream: TcpStream,
    peer: IpAddr,
) -> io::Result<()> {
    let door = registration.door;
    let socket = Socket::new(stream);
    let tail = socket.tail();
    let (connection, watched, is_http2) =
        Box::pin(open(worker, registration, socket, peer)).await?;
    let (activity, patience) = (connection.activity.clone(), connection.entrance.settings.timeout);
    let result = match is_http2 {
        true => Box::pin(serve_http2(connection, door, watched)).await,
        false => serve_http1(connection, door, watched).await,
    };
    if !activity.is_stalled() {
        Box::pin(tail.deliver(patience.into())).await;
    }
    result
}

async fn open(
    worker: &Rc<Worker>,
    registration: &Registration<'_>,
    mut socket: Socket,
    peer: IpAddr,
) -> io::Result<(Rc<Connection>, Watched, bool)> {
    let entrance = registration.door.entrance();
    let settings = &entrance.settings;
    let greet = async {
        let mut peer = Client::new(peer, false);
        if settings.proxy_protocol
            && peer.standing(worker).is_proxy
            && let Some(client) = greeting::proxied_client(&mut socket).await?
        {
            peer = Client::new(client, true);
        }
        let most = settings.max_connections_per_address.get();
        let open = if peer.standing(worker).is_proxy { 0 } else { registration.count(peer.source) };
        // The first few past the limit are told why. The rest cost nothing more.
        if open > most.saturating_add(64) {
            return Err(io::Error::other("too many connections"));
        }
        let greeting = match &entrance.tls {
            Some(acceptor) => Box::pin(greeting::secure(socket, acceptor)).await?,
            None => greeting::plain(socket).await?,
        };
        Ok((peer, open > most, greeting))
    };
    let (mut greet, mut timer) = (pin!(greet), pin!(tokio::time::sleep(settings.timeout.into())));
    let (peer, is_one_too_many, Greeting { transport, is_http2, tls }) = poll_fn(|cx| {
        if let done @ Poll::Ready(_) = greet.as_mut().poll(cx) {
            return done;
        }
        if worker.phase.get() >= Phase::Draining && timer.deadline() > Instant::now() + LAST_CALL {
            timer.as_mut().reset(Instant::now() + LAST_CALL);
        }
        timer.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()))
    })
    .await?;

    let activity = Rc::new(Activity::new(!is_http2));
    let connection = Connection {
        worker: worker.clone(),
        entrance: entrance.clone(),
        peer_text: peer.address.to_string(),
        peer: peer.into(),
        tls,
        activity: activity.clone(),
        is_one_too_many,
        tunnel: Cell::new(None),
    };
    Ok((connection.into(), Watched::new(transport, activity), is_http2))
}

impl Connection {
    pub(crate) fn scheme(&self) -> Scheme {
        if self.tls.is_some() { Scheme::Https } else { Scheme::Http }
    }
}

impl Registration<'_> {
    fn count(&self, source: Source) -> u32 {
        self.source.set(Some(source));
        self.door.count(source)
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.worker.connections.borrow_mut().remove(self.task);
        if let Some(source) = self.source.get() {
            self.door.uncount(source);
        }
    }
}
