//! One worker's open connections to upstreams.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use edge_limiter_limits::{Micros, Moment};
use foldhash::HashMap;
use hyper::client::conn::{http1, http2};

use super::{
    BodyError, Upload, Upstream,
    connect::{Sender, connect},
    targets::Target,
};
use crate::worker::Worker;

/// The fewest that RFC 9113 advises a server to allow.
const STREAMS_A_CONNECTION: usize = 100;
/// How long a connection may take to become ready again after its reply.
const WINDING_UP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Pools {
    by_target: RefCell<HashMap<u64, Pool>>,
    /// As of the last sweep, which is exact enough here and saves reading the clock.
    now: Cell<Moment>,
}

/// Each connection stands with the time at which to close it if it is still unused.
#[derive(Default)]
struct Pool {
    /// The latest is taken first, so that spare ones expire.
    idle: Vec<(http1::SendRequest<Upload>, Moment)>,
    shared: Vec<(Rc<http2::SendRequest<Upload>>, Moment)>,
    /// Held while an HTTP/2 connection opens, so that a burst of requests opens one.
    opening: Rc<tokio::sync::Mutex<()>>,
}

/// A connection in use. It goes back to the pool when this is dropped.
pub(super) struct Lease {
    pub(super) sender: Option<Sender>,
    pub(super) is_reused: bool,
    worker: Rc<Worker>,
    target: Arc<Target>,
    keep_alive: Micros,
}

impl Pools {
    pub(crate) fn close_unused(&self, now: Moment) {
        self.now.set(now);
        self.by_target.borrow_mut().retain(|_, pool| {
            pool.idle.retain(|(sender, until)| now < *until && !sender.is_closed());
            pool.shared.retain(|(sender, until)| {
                (now < *until || Rc::strong_count(sender) > 1) && !sender.is_closed()
            });
            !pool.idle.is_empty() || !pool.shared.is_empty() || Rc::strong_count(&pool.opening) > 1
        });
    }

    fn with<T>(&self, target: u64, work: impl FnOnce(&mut Pool) -> T) -> T {
        work(self.by_target.borrow_mut().entry(target).or_default())
    }

    fn take(&self, target: u64, is_http2: bool, keep_alive: Micros) -> Option<Sender> {
        self.with(target, |pool| {
            if !is_http2 {
                return std::iter::from_fn(|| pool.idle.pop())
                    .find(|(sender, _)| sender.is_ready())
                    .map(|(sender, _)| Sender::Http1(sender));
            }
            let has_room = |sender: &Rc<http2::SendRequest<_>>| {
                !sender.is_closed() && Rc::strong_count(sender) <= STREAMS_A_CONNECTION
            };
            let (sender, until) = pool.shared.iter_mut().find(|(sender, _)| has_room(sender))?;
            *until = self.now.get() + keep_alive;
            Some(Sender::Http2(sender.clone()))
        })
    }

    fn put(&self, target: u64, sender: http1::SendRequest<Upload>, keep_alive: Micros) {
        self.with(target, |pool| pool.idle.push((sender, self.now.get() + keep_alive)));
    }
}

impl Lease {
    /// With `must_be_new`, an HTTP/1 connection is opened whatever the pool holds.
    pub(super) async fn take(
        worker: &Rc<Worker>,
        upstream: &Upstream,
        target: &Arc<Target>,
        is_http2: bool,
        must_be_new: bool,
    ) -> Result<Self, BodyError> {
        let keep_alive = upstream.settings.keep_alive;
        target.in_flight.raise();
        let mut lease = Self {
            sender: None,
            is_reused: true,
            worker: worker.clone(),
            target: target.clone(),
            keep_alive,
        };
        if is_http2 || !must_be_new {
            lease.sender = worker.pools.take(target.id, is_http2, keep_alive);
        }
        if lease.sender.is_none() {
            lease.is_reused = false;
            lease.sender = Some(Box::pin(open(&worker.pools, upstream, target, is_http2)).await?);
        }
        Ok(lease)
    }

    /// Keeps an HTTP/2 connection that has failed from being chosen again.
    pub(super) fn condemn(&mut self) {
        if let Some(Sender::Http2(failed)) = self.sender.take() {
            self.worker.pools.with(self.target.id, |pool| {
                pool.shared.retain(|(sender, _)| !Rc::ptr_eq(sender, &failed))
            });
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.target.in_flight.lower();
        let Some(Sender::Http1(mut sender)) = self.sender.take() else { return };
        let (target, keep_alive) = (self.target.id, self.keep_alive);
        if sender.is_ready() {
            self.worker.pools.put(target, sender, keep_alive);
        } else if !sender.is_closed() {
            let worker = self.worker.clone();
            tokio::task::spawn_local(async move {
                if let Ok(Ok(())) = tokio::time::timeout(WINDING_UP, sender.ready()).await {
                    worker.pools.put(target, sender, keep_alive);
                }
            });
        }
    }
}

async fn open(
    pools: &Pools,
    upstream: &Upstream,
    target: &Target,
    is_http2: bool,
) -> Result<Sender, BodyError> {
    if !is_http2 {
        return connect(upstream, target, false).await;
    }
    let (opening, settings) =
        (pools.with(target.id, |pool| pool.opening.clone()), &upstream.settings);
    let _turn = tokio::time::timeout(settings.connect_timeout.into(), opening.lock()).await?;
    if let Some(sender) = pools.take(target.id, true, settings.keep_alive) {
        return Ok(sender);
    }
    let sender = connect(upstream, target, true).await?;
    if let Sender::Http2(shared) = &sender {
        pools.with(target.id, |pool| {
            pool.shared.push((shared.clone(), pools.now.get() + settings.keep_alive))
        });
    }
    Ok(sender)
}
