//! One client connection, from its first byte to its close.

use std::{
    cell::Cell,
    future::poll_fn,
    io,
    net::IpAddr,
    pin::{Pin, pin},
    rc::Rc,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use edge_limiter_config::Scheme;
use edge_limiter_limits::Source;

use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Entrance, Tunnel,
    accept::Place,
    activity::{Activity, Watched},
    doors::Door,
    greeting::{self, Greeting, TlsFacts},
};
use crate::{
    request::{self, Client},
    transport::{BUFFER_BYTES, Socket, ThisThread},
    worker::{Phase, Worker},
};

/// How long the rest of a refused upload is read and thrown away.
const LINGER: Duration = Duration::from_secs(5);
/// How long a connection that has sent no request yet may hold up a shutdown.
const LAST_CALL: Duration = Duration::from_secs(1);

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

pub(super) fn serve(worker: &Rc<Worker>, stream: TcpStream, peer: IpAddr, place: Place) {
    let worker = worker.clone();
    tokio::task::spawn_local(async move {
        let task =
            poll_fn(|cx| Poll::Ready(worker.connections.borrow_mut().insert(cx.waker().clone())))
                .await;
        let registration =
            Registration { worker: &worker, task, door: &place.door, source: Cell::new(None) };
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
    let (connection, watched, is_http2) =
        Box::pin(open(worker, registration, stream, peer)).await?;
    match is_http2 {
        true => Box::pin(serve_http2(connection, door, watched)).await,
        false => serve_http1(connection, door, watched).await,
    }
}

async fn open(
    worker: &Rc<Worker>,
    registration: &Registration<'_>,
    stream: TcpStream,
    peer: IpAddr,
) -> io::Result<(Rc<Connection>, Watched, bool)> {
    let entrance = registration.door.entrance();
    let settings = &entrance.settings;
    let greet = async {
        let mut socket = Socket::new(stream);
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
    Ok((connection.into(), Watched { transport, activity }, is_http2))
}

async fn serve_http1(connection: Rc<Connection>, door: &Door, watched: Watched) -> io::Result<()> {
    let max_header = connection.entrance.settings.max_header.0 as usize;
    let mut builder = http1::Builder::new();
    builder
        .header_read_timeout(None)
        .max_header_size(max_header)
        .max_buf_size(BUFFER_BYTES.max(max_header));
    let mut http = builder.serve_connection(
        TokioIo::new(watched),
        service_fn(|request| request::handle(&connection, request)),
    );
    let result = connection
        .supervise(door, Pin::new(&mut http), http1::Connection::graceful_shutdown)
        .await?;

    let http1::Parts { io, read_buf, .. } = http.into_parts();
    let mut watched = io.into_inner();
    if let Some(tunnel) = connection.tunnel.take() {
        return Box::pin(tunnel.run(watched, read_buf)).await;
    }
    // Closing with bytes unread resets the connection, and the client may lose the reply.
    let is_closing = connection.worker.phase.get() >= Phase::Draining;
    if connection.activity.had_body.get() && !is_closing
        || result.as_ref().is_err_and(hyper::Error::is_parse)
    {
        drop(
            Box::pin(timeout(LINGER, tokio::io::copy(&mut watched, &mut tokio::io::sink()))).await,
        );
    }
    result.map_err(io::Error::other)
}

async fn serve_http2(connection: Rc<Connection>, door: &Door, watched: Watched) -> io::Result<()> {
    let settings = &connection.entrance.settings;
    let mut builder = http2::Builder::new(ThisThread);
    builder
        .timer(TokioTimer::new())
        .max_concurrent_streams(settings.max_streams.get())
        .max_header_list_size(settings.max_header.0 as u32)
        .max_send_buf_size(BUFFER_BYTES);
    let for_requests = connection.clone();
    let service = service_fn(move |request| request::handle(&for_requests, request));
    let http = pin!(builder.serve_connection(TokioIo::new(watched), service));
    connection
        .supervise(door, http, http2::Connection::graceful_shutdown)
        .await?
        .map_err(io::Error::other)
}

impl Connection {
    pub(crate) fn scheme(&self) -> Scheme {
        if self.tls.is_some() { Scheme::Https } else { Scheme::Http }
    }

    /// Runs hyper's side of the connection, until it ends or the client takes too long.
    async fn supervise<F: Future>(
        &self,
        door: &Door,
        mut http: Pin<&mut F>,
        wind_down: fn(Pin<&mut F>),
    ) -> io::Result<F::Output> {
        let (settings, activity) = (&self.entrance.settings, &self.activity);
        let mut timer =
            pin!(sleep_until(activity.next_check(settings).unwrap_or_else(Instant::now)));
        let (mut is_winding_down, mut last_call) = (false, None);
        poll_fn(|cx| {
            loop {
                if let Poll::Ready(result) = http.as_mut().poll(cx) {
                    return Poll::Ready(Ok(result));
                }
                let must_end = self.worker.phase.get() >= Phase::Draining
                    || door.is_closed()
                    || self.is_one_too_many;
                if must_end && !is_winding_down && activity.has_served.get() {
                    is_winding_down = true;
                    wind_down(http.as_mut());
                    continue;
                }
                // A client that has nothing in flight may never answer a GOAWAY, or finish a head.
                if must_end && activity.is_idle() && last_call.is_none() {
                    let deadline = *last_call.insert(Instant::now() + LAST_CALL);
                    timer.as_mut().reset(deadline);
                }
                std::task::ready!(timer.as_mut().poll(cx));
                match activity.next_check(settings) {
                    Some(next) if last_call.take().is_none() || activity.is_busy() => {
                        timer.as_mut().reset(next)
                    }
                    _ => return Poll::Ready(Err(io::ErrorKind::TimedOut.into())),
                }
            }
        })
        .await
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
