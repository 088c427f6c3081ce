//! One thread's way to Redis. Every call is routed by its hash slot and has a deadline.

use std::{sync::Arc, time::Duration};

use edge_limiter_limits::{Digest, Moment};
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, Value};
use tokio::{
    sync::oneshot::{self, error::TryRecvError},
    task::JoinHandle,
    time::Instant,
};

use super::{
    Health, Line, Operation, PATIENCE, RedisOptions, Reply, Request,
    batch::{Job, Lane, Work},
    directory::Directory,
    server::{Origin, Server},
    usage::Holder,
};
use crate::{Clock, Error, FORMAT, charge::Family};

#[derive(Clone)]
pub(crate) struct Link(pub(super) Arc<Lanes>);

pub(super) struct Lanes {
    pub(super) node: Arc<Shared>,
    lanes: Mutex<Vec<Arc<Lane>>>,
}

/// What the threads of a node have in common.
pub(super) struct Shared {
    pub(super) directory: Directory,
    /// With the format's version.
    pub(super) prefix: String,
    timeout: Duration,
    pub(super) clock: Clock,
}

impl Link {
    /// The most records, or requests that nobody is waiting for, that go in one call.
    pub(crate) const A_CALL: usize = 500;

    pub(crate) fn new(options: &RedisOptions, clock: Clock) -> Result<Self, Error> {
        let (directory, prefix) =
            (Directory::new(options)?, format!("{}:{FORMAT}", options.prefix));
        let node = Arc::new(Shared { directory, prefix, timeout: options.timeout, clock });
        Ok(Self(Arc::new(Lanes { node, lanes: Mutex::default() })))
    }

    pub(crate) fn for_another_thread(&self) -> Self {
        Self(Arc::new(Lanes { node: self.0.node.clone(), lanes: Mutex::default() }))
    }

    #[cfg(test)]
    pub(crate) fn simulate(&self, wire: super::Wire) {
        self.directory().masters()[0].1.wire.get_or_init(|| wire);
    }

    pub(crate) fn health(&self) -> Health {
        self.directory().health()
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.0.node.clock
    }

    pub(super) fn directory(&self) -> &Directory {
        &self.0.node.directory
    }

    /// The hash slot of the keys of everything that has this home.
    pub(crate) fn slot(&self, home: Digest) -> u16 {
        if self.directory().is_cluster() { self.directory().slot(&home.to_hex()) } else { 0 }
    }

    /// The braces put an org's keys in one hash slot. A subject that is its own home is named once.
    pub(super) fn write_key(
        &self,
        key: &mut Vec<u8>,
        family: Family,
        limit: &str,
        (home, digest): Holder,
    ) {
        let (prefix, family) = (self.0.node.prefix.as_bytes(), family.name().as_bytes());
        let within: &[u8] = if digest == home { b"" } else { &digest.to_hex() };
        for part in
            [prefix, b":{", &home.to_hex(), b"}:", family, b":", limit.as_bytes(), b":", within]
        {
            key.extend_from_slice(part);
        }
    }

    /// A key that belongs to the whole fleet, and the hash slot of all such keys.
    pub(super) fn fleet_key(&self, name: &str) -> (String, u16) {
        (format!("{}:{{fleet}}:{name}", self.0.node.prefix), self.directory().slot(b"fleet"))
    }

    /// The lines must be in one hash slot.
    pub(crate) fn request<'a>(
        &self,
        operation: Operation,
        lines: impl IntoIterator<Item = Line<'a>>,
    ) -> Request {
        let mut request = Request::new(operation);
        for line in lines {
            request.push(self.slot(line.home), &line, |key| {
                self.write_key(key, line.family, line.limit, (line.home, line.digest))
            });
        }
        request
    }

    /// Sends `request` with whatever else is waiting. Redis carries it out by `deadline` or never,
    /// so one that has hung does not charge, on waking, for requests that were decided without it.
    pub(crate) async fn send(
        &self,
        mut request: Request,
        deadline: Instant,
    ) -> Result<Reply, Error> {
        let (clock, patience) = (self.clock(), deadline.saturating_duration_since(Instant::now()));
        let asked = clock.now();
        if !clock.is_virtual() {
            request = request.not_after(asked + patience.into());
        }
        let reply =
            match self.call(request.slot, Work::Request(request), deadline, patience).await? {
                (Value::BulkString(packed), _) => Reply::unpack(&packed).ok_or(Error::Reply)?,
                _ => return Err(Error::Reply),
            };
        if reply.is_stale {
            self.observe(asked, reply.at);
        }
        Ok(reply)
    }

    /// Sends a request that is built again, for the time that it is given, whenever it turns out stale.
    pub(crate) async fn run(&self, request: impl Fn(Moment) -> Request) -> Result<Reply, Error> {
        let started = Instant::now();
        loop {
            let request = request(self.clock().now());
            let deadline = started + self.patience(request.is_urgent());
            let reply = self.send(request, deadline).await?;
            if !reply.is_stale {
                return Ok(reply);
            }
        }
    }

    /// Sends a request whose failure costs only units. It is in the queue before this returns, so
    /// what this thread asks next comes after it; the handle ends when it is answered.
    pub(crate) fn post(&self, request: Request) -> Option<JoinHandle<()>> {
        let runtime = tokio::runtime::Handle::try_current().ok()?;
        let answer = self.submit(request.slot, Work::Request(request));
        let answer = tokio::time::timeout(self.patience(true), answer);
        Some(runtime.spawn(async move { drop(answer.await) }))
    }

    /// Runs requests that need no answer, until one fails.
    pub(crate) async fn run_all(&self, requests: Vec<Request>) -> Result<(), Error> {
        for requests in requests.chunks(Self::A_CALL) {
            futures_util::future::try_join_all(
                requests.iter().map(|request| self.run(|_| request.clone())),
            )
            .await?;
        }
        Ok(())
    }

    /// Runs any other command on the master of `slot`.
    pub(super) async fn query<T: FromRedisValue>(
        &self,
        slot: u16,
        command: Cmd,
    ) -> Result<(T, Origin), Error> {
        let patience = self.patience(false);
        let (value, origin) =
            self.call(slot, Work::Command(command), Instant::now() + patience, patience).await?;
        Ok((redis::from_redis_value(value)?, origin))
    }

    /// Sets the clock if it disagrees with a time that Redis read after the clock showed `asked`.
    pub(super) fn observe(&self, asked: Moment, at: Moment) {
        let clock = self.clock();
        if !clock.is_virtual() && !(asked..=clock.now()).contains(&at) {
            clock.set(at);
        }
    }

    /// Looks for a change of masters, without waiting for the answer.
    pub(crate) fn refresh_soon(&self) {
        if self.directory().is_stale() {
            let node = self.0.node.clone();
            tokio::spawn(async move { node.directory.refresh().await });
        }
    }

    pub(super) fn patience(&self, is_urgent: bool) -> Duration {
        if is_urgent { self.0.node.timeout } else { self.0.node.timeout.max(PATIENCE) }
    }

    fn submit(&self, slot: u16, work: Work) -> oneshot::Receiver<Result<(Value, Origin), Error>> {
        let (answer, answered) = oneshot::channel();
        self.route(Job { slot, work, is_asking: false, answer });
        answered
    }

    async fn call(
        &self,
        slot: u16,
        work: Work,
        deadline: Instant,
        patience: Duration,
    ) -> Result<(Value, Origin), Error> {
        let mut answered = self.submit(slot, work);
        // In an outage every request comes this way, so it does not even set a timer.
        match answered.try_recv() {
            Ok(answer) => return answer,
            Err(TryRecvError::Closed) => return Err(self.directory().unreachable()),
            Err(TryRecvError::Empty) => {}
        }
        match tokio::time::timeout_at(deadline, answered).await {
            Ok(answer) => answer.unwrap_or_else(|_| Err(self.directory().unreachable())),
            Err(_) => Err(Error::Timeout(patience)),
        }
    }

    /// A job that is dropped tells its sender that Redis is out of reach.
    pub(super) fn route(&self, job: Job) {
        match self.directory().server(job.slot) {
            Some(server) => self.enqueue(&server, job),
            None if self.directory().has_been_asked() => self.refresh_soon(),
            None => self.route_after_refresh(job),
        }
    }

    pub(super) fn route_after_refresh(&self, job: Job) {
        let link = self.clone();
        tokio::spawn(async move {
            link.directory().refresh().await;
            link.route(job);
        });
    }

    pub(super) fn enqueue(&self, server: &Arc<Server>, job: Job) {
        if server.is_down() {
            return;
        }
        let mut lanes = self.0.lanes.lock();
        let index =
            lanes.iter().position(|lane| Arc::ptr_eq(&lane.server, server)).unwrap_or_else(|| {
                lanes.push(Lane::new(server.clone()));
                lanes.len() - 1
            });
        lanes[index].push(job, self);
    }
}
