//! One worker's open connections to upstreams.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
};

use edge_limiter_limits::{Micros, Moment};
use foldhash::HashMap;
use hyper::client::conn::http2;

use super::{BodyError, Upload, Upstream, http1::Http1, link::Link, targets::Target};
use crate::worker::Worker;

/// The fewest that RFC 9113 advises a server to allow.
const STREAMS_A_CONNECTION: usize = 100;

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
    idle: Vec<(Box<Http1>, Moment)>,
    shared: Vec<(Rc<http2::SendRequest<Upload>>, Moment)>,
    /// Held while an HTTP/2 connection opens, so that a burst of requests opens one.
    opening: Rc<tokio::sync::Mutex<()>>,
}

/// A connection in use. It goes back to the pool when this is dropped.
pub(super) struct Lease {
    pub(super) link: Option<Link>,
    pub(super) is_reused: bool,
    pub(super) target: Arc<Target>,
    pub(super) worker: Rc<Worker>,
    keep_alive: Micros,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Http1,
    /// For a request that cannot be sent again, so it is worth a system call to see it open.
    SureHttp1,
    NewHttp1,
    Http2,
}

impl Pools {
    pub(crate) fn close_unused(&self, now: Moment) {
        self.now.set(now);
        self.by_target.borrow_mut().retain(|_, pool| {
            pool.idle.retain(|&(_, until)| now < until);
            pool.shared.retain(|(sender, until)| {
                (now < *until || Rc::strong_count(sender) > 1) && !sender.is_closed()
            });
            !pool.idle.is_empty() || !pool.shared.is_empty() || Rc::strong_count(&pool.opening) > 1
        });
    }

    fn with<T>(&self, target: u64, work: impl FnOnce(&mut Pool) -> T) -> T {
        work(self.by_target.borrow_mut().entry(target).or_default())
    }

    fn take_http1(&self, target: u64, must_be_sure: bool) -> Option<Link> {
        self.with(target, |pool| {
            loop {
                let (mut connection, _) = pool.idle.pop()?;
                if connection.is_quiet(must_be_sure) {
                    return Some(Link::Http1(connection));
                }
            }
        })
    }

    fn take_http2(&self, target: u64, keep_alive: Micros) -> Option<Link> {
        self.with(target, |pool| {
            let has_room = |sender: &Rc<http2::SendRequest<_>>| {
                !sender.is_closed() && Rc::strong_count(sender) <= STREAMS_A_CONNECTION
            };
            let (sender, until) = pool.shared.iter_mut().find(|(sender, _)| has_room(sender))?;
            *until = self.now.get() + keep_alive;
            Some(Link::Http2(sender.clone(), None))
        })
    }
}

impl Lease {
    /// It has no link if the pool has none that is good enough.
    pub(super) fn take(
        worker: &Rc<Worker>,
        upstream: &Upstream,
        target: Arc<Target>,
        need: Need,
    ) -> Self {
        let (pools, keep_alive) = (&worker.pools, upstream.settings.keep_alive);
        let link = match need {
            Need::Http1 => pools.take_http1(target.id, false),
            Need::SureHttp1 => pools.take_http1(target.id, true),
            Need::NewHttp1 => None,
            Need::Http2 => pools.take_http2(target.id, keep_alive),
        };
        target.in_flight.raise();
        Self { is_reused: link.is_some(), link, worker: worker.clone(), target, keep_alive }
    }

    pub(super) async fn open(&mut self, upstream: &Upstream, need: Need) -> Result<(), BodyError> {
        let (pools, target) = (&self.worker.pools, &*self.target);
        if need != Need::Http2 {
            self.link = Some(Link::open(upstream, target, false).await?);
            return Ok(());
        }
        let opening = pools.with(target.id, |pool| pool.opening.clone());
        let _turn =
            tokio::time::timeout(upstream.settings.connect_timeout.into(), opening.lock()).await?;
        self.link = pools.take_http2(target.id, self.keep_alive);
        if self.link.is_none()
            && let Link::Http2(sender, _) =
                self.link.insert(Link::open(upstream, target, true).await?)
        {
            pools.with(target.id, |pool| {
                pool.shared.push((sender.clone(), pools.now.get() + self.keep_alive))
            });
        }
        Ok(())
    }

    /// Keeps a connection that has failed from being chosen again.
    pub(super) fn condemn(&mut self) {
        if let Some(Link::Http2(failed, _)) = self.link.take() {
            self.worker.pools.with(self.target.id, |pool| {
                pool.shared.retain(|(sender, _)| !Rc::ptr_eq(sender, &failed))
            });
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.target.in_flight.lower();
        if let Some(Link::Http1(mut connection)) = self.link.take()
            && connection.wind_up()
        {
            let pools = &self.worker.pools;
            pools.with(self.target.id, |pool| {
                pool.idle.push((connection, pools.now.get() + self.keep_alive))
            });
        }
    }
}
