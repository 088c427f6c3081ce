//! Runs hyper on a connection, and ends it when the client takes too long or the listener closes.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    rc::Rc,
    task::{Poll, ready},
    time::Duration,
};

use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::time::{Instant, sleep_until, timeout};

use super::{Connection, doors::Door, watched::Watched};
use crate::{
    request,
    transport::BUFFER_BYTES,
    upstream::LINGER,
    worker::{Phase, ThisThread},
};

/// How long a connection with no request in flight may hold up a shutdown.
pub(super) const LAST_CALL: Duration = Duration::from_secs(1);
/// After this long between requests, an HTTP/1 connection gives up hyper's 17 KB of buffers.
const REST_AFTER: Duration = Duration::from_millis(250);

struct Supervisor<'a> {
    connection: &'a Connection,
    door: &'a Door,
    may_rest: bool,
}

pub(super) async fn serve_http1(
    connection: Rc<Connection>,
    door: &Door,
    mut watched: Watched,
) -> io::Result<()> {
    while let Some(resting) = Box::pin(serve_until_rest(&connection, door, watched)).await? {
        watched = resting;
        let supervisor = Supervisor { connection: &connection, door, may_rest: false };
        if !supervisor.run(pin!(watched.wait_for_bytes()), |_| {}).await?.unwrap_or(Ok(false))? {
            break;
        }
    }
    Ok(())
}

/// Gives the transport back if the connection is only resting.
async fn serve_until_rest(
    connection: &Rc<Connection>,
    door: &Door,
    watched: Watched,
) -> io::Result<Option<Watched>> {
    let max_header = connection.entrance.settings.max_header.0 as usize;
    let service = service_fn(|request| request::handle(connection, request));
    let mut http = http1::Builder::new()
        .header_read_timeout(None)
        .max_header_size(max_header)
        .max_buf_size(BUFFER_BYTES.max(max_header))
        .serve_connection(TokioIo::new(watched), service);
    let supervisor = Supervisor { connection, door, may_rest: true };
    let result = supervisor.run(Pin::new(&mut http), http1::Connection::graceful_shutdown).await?;

    let http1::Parts { io, read_buf, .. } = http.into_parts();
    let mut watched = io.into_inner();
    watched.unread = [read_buf, watched.unread].concat().into();
    let Some(result) = result else { return Ok(Some(watched)) };
    if let Some(tunnel) = connection.tunnel.take() {
        return Box::pin(tunnel.run(watched)).await.map(|()| None);
    }
    // Closing with bytes unread resets the connection, and the client may lose the reply.
    let may_be_sending =
        connection.activity.had_body.get() || result.as_ref().is_err_and(hyper::Error::is_parse);
    if may_be_sending && connection.worker.phase.get() < Phase::Draining {
        let mut nowhere = tokio::io::sink();
        drop(Box::pin(timeout(LINGER, tokio::io::copy(&mut watched, &mut nowhere))).await);
    }
    result.map(|()| None).map_err(io::Error::other)
}

pub(super) async fn serve_http2(
    connection: Rc<Connection>,
    door: &Door,
    watched: Watched,
) -> io::Result<()> {
    let (settings, for_requests) = (&connection.entrance.settings, connection.clone());
    let service = service_fn(move |request| request::handle(&for_requests, request));
    let http = http2::Builder::new(ThisThread)
        .timer(TokioTimer::new())
        .max_concurrent_streams(settings.max_streams.get())
        .max_header_list_size(settings.max_header.0 as u32)
        .max_send_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(watched), service);
    let supervisor = Supervisor { connection: &connection, door, may_rest: false };
    let result = supervisor.run(pin!(http), http2::Connection::graceful_shutdown).await?;
    result.transpose().map(drop).map_err(io::Error::other)
}

impl Supervisor<'_> {
    /// Polls `work` to its end, or gives `None` once the connection may rest.
    async fn run<F: Future>(
        &self,
        mut work: Pin<&mut F>,
        wind_down: fn(Pin<&mut F>),
    ) -> io::Result<Option<F::Output>> {
        let Connection { entrance, activity, worker, is_one_too_many, .. } = self.connection;
        let first_check = activity.next_check(&entrance.settings).unwrap_or_else(Instant::now);
        let mut timer = pin!(sleep_until(first_check));
        let (mut is_winding_down, mut is_last_call) = (false, false);
        poll_fn(|cx| {
            loop {
                if let Poll::Ready(result) = work.as_mut().poll(cx) {
                    return Poll::Ready(Ok(Some(result)));
                }
                let must_end = worker.phase.get() >= Phase::Draining
                    || self.door.is_closed()
                    || *is_one_too_many;
                if must_end
                    && activity.has_served.get()
                    && !std::mem::replace(&mut is_winding_down, true)
                {
                    wind_down(work.as_mut());
                    continue;
                }
                // A client that has nothing in flight may never answer a GOAWAY, or finish a head.
                if must_end && activity.is_idle() && !std::mem::replace(&mut is_last_call, true) {
                    timer.as_mut().reset(Instant::now() + LAST_CALL);
                    activity.bytes_moved.set(false);
                }
                let rest_at = activity
                    .quiet_since()
                    .filter(|_| self.may_rest && !must_end)
                    .map(|since| since + REST_AFTER);
                if let Some(sooner) = rest_at.filter(|&at| at < timer.deadline()) {
                    timer.as_mut().reset(sooner);
                }

                ready!(timer.as_mut().poll(cx));
                let has_missed_last_call = std::mem::take(&mut is_last_call)
                    && !activity.is_busy()
                    && !activity.is_still_reading();
                match activity.next_check(&entrance.settings).filter(|_| !has_missed_last_call) {
                    None => return Poll::Ready(Err(io::ErrorKind::TimedOut.into())),
                    Some(_) if rest_at.is_some_and(|at| at <= Instant::now()) => {
                        return Poll::Ready(Ok(None));
                    }
                    Some(next) => timer.as_mut().reset(next),
                }
            }
        })
        .await
    }
}
