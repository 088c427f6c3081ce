//! One thread's connection to Redis, behind a deadline and a breaker that all threads share.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use edge_limiter_limits::{
    Micros, Moment,
    breaker::{self, Breaker, Call, Permit, State},
};
use parking_lot::Mutex;
use redis::{AsyncConnectionConfig, Client, RedisResult, aio::MultiplexedConnection};
use serde::{Deserialize, Serialize};

use crate::{Clock, Error, FORMAT, RedisOptions};

/// The deadline of work that no request is waiting for.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Link {
    pub(super) server: Arc<Server>,
    connection: Arc<tokio::sync::Mutex<Option<MultiplexedConnection>>>,
}

pub(super) struct Server {
    client: Client,
    /// With the format's version.
    pub(super) prefix: String,
    pub(super) timeout: Duration,
    pub(super) clock: Clock,
    started: Instant,
    breaker: Mutex<Breaker>,
    failures: AtomicU64,
    last_error: Mutex<Option<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Health {
    pub address: String,
    /// Why the last call failed, if it did.
    pub error: Option<String>,
    pub failures: u64,
}

/// A call that the breaker has allowed. Dropping it unfinished frees a probe's place.
struct Attempt<'a> {
    server: &'a Server,
    permit: Permit,
    call: Call,
}

impl Link {
    pub(crate) fn new(options: &RedisOptions, clock: Clock) -> Result<Self, Error> {
        let settings = breaker::Settings {
            failure_percent: 10,
            min_requests: 3,
            window: Micros::SECOND,
            open_for: Micros::from_millis(500),
            probes: 1,
        };
        let server = Server {
            client: Client::open(options.url.as_str())?,
            prefix: format!("{}:{FORMAT}", options.prefix),
            timeout: options.timeout,
            clock,
            started: Instant::now(),
            breaker: Mutex::new(Breaker::new(settings)),
            failures: AtomicU64::new(0),
            last_error: Mutex::new(None),
        };
        Ok(Self { server: Arc::new(server), connection: Arc::default() })
    }

    pub(crate) fn for_another_thread(&self) -> Self {
        Self { server: self.server.clone(), connection: Arc::default() }
    }

    pub(crate) fn health(&self) -> Health {
        Health {
            address: self.server.client.get_connection_info().addr().to_string(),
            error: self.server.last_error.lock().clone(),
            failures: self.server.failures.load(Relaxed),
        }
    }

    /// Says what is wrong with a Redis that may delete quotas to free memory.
    pub(crate) async fn eviction_warning(&self) -> Option<String> {
        let info = |mut connection| async move {
            redis::cmd("INFO").arg("memory").query_async::<String>(&mut connection).await
        };
        let info = self.call(PATIENCE, info).await.ok()?;
        let field = |name| info.lines().find_map(|line| line.strip_prefix(name));
        let policy = field("maxmemory_policy:")?;
        (policy != "noeviction" && field("maxmemory:")? != "0").then(|| {
            format!("Redis's maxmemory-policy is {policy}, so it may delete quotas unseen; set it to noeviction")
        })
    }

    pub(super) async fn call<T, Work: Future<Output = RedisResult<T>>>(
        &self,
        deadline: Duration,
        work: impl FnOnce(MultiplexedConnection) -> Work,
    ) -> Result<T, Error> {
        let server = &*self.server;
        let permit =
            server.breaker.lock().admit(server.uptime()).map_err(|_| Error::Unreachable)?;
        let mut attempt = Attempt { server, permit, call: Call::Abandoned };
        let result =
            tokio::time::timeout(deadline, async { work(self.connect().await?).await }).await;
        let result = result.map_err(|_| Error::Timeout(deadline)).and_then(|result| Ok(result?));
        attempt.call = if result.is_ok() { Call::Succeeded } else { Call::Failed };
        *server.last_error.lock() = result.as_ref().err().map(Error::to_string);
        if result.is_err() {
            server.failures.fetch_add(1, Relaxed);
            // A new connection also leaves behind whatever is queued on one that hangs.
            if let Ok(mut connection) = self.connection.try_lock() {
                *connection = None;
            }
        }
        result
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = &*slot {
            return Ok(connection.clone());
        }
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connection =
            self.server.client.get_multiplexed_async_connection_with_config(&config).await?;
        Ok(slot.insert(connection).clone())
    }
}

impl Server {
    /// The breaker's time, which neither virtual time nor Redis's clock moves.
    fn uptime(&self) -> Moment {
        Moment::default() + self.started.elapsed().into()
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let change =
            self.server.breaker.lock().record(self.permit, self.call, self.server.uptime());
        if change == Some(State::Open) {
            tracing::debug!("Redis is failing; leaving it alone for a moment");
        }
    }
}
