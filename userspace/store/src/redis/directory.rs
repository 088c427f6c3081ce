//! Which server has which hash slots, as sentinels or a cluster's nodes tell it.
//!
//! The `redis` crate's cluster client is not used, because it sends a command again after a broken
//! connection, and a refund that is made twice creates units.

use std::{
    collections::HashMap,
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use redis::{ConnectionInfo, RedisConnectionInfo, Value, from_redis_value};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    RedisOptions, Topology,
    server::{Connection, Server},
};
use crate::Error;

const SLOTS: u16 = 16384;
/// How long one sentinel or node has to say who the masters are.
const INFORMANT_DEADLINE: Duration = Duration::from_secs(1);
const FRESH_FOR: Duration = Duration::from_millis(50);

pub(super) struct Directory {
    source: Source,
    /// From the configuration: the server, the sentinels, or some nodes of the cluster.
    seeds: Vec<Arc<Server>>,
    /// In slot order, or `None` until somebody has been asked.
    routes: RwLock<Option<Vec<Route>>>,
    discovered: Mutex<HashMap<(String, u16), Arc<Server>>>,
    inquiry: tokio::sync::Mutex<Inquiry>,
    failures: AtomicU64,
    last_error: Mutex<Option<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Health {
    /// The masters in use.
    pub address: String,
    /// Why one is out of reach, if it is.
    pub error: Option<String>,
    pub failures: u64,
}

enum Source {
    Single,
    Cluster,
    Sentinel { master: String, like: Box<ConnectionInfo> },
}

type Route = (RangeInclusive<u16>, Arc<Server>);

#[derive(Default)]
struct Inquiry {
    /// Who answered last, and is asked first.
    informant: usize,
    connection: Connection,
    finished: Option<Instant>,
}

impl Directory {
    pub(super) fn new(options: &RedisOptions) -> Result<Self, Error> {
        let urls = match &options.topology {
            Topology::Single(url) => std::slice::from_ref(url),
            Topology::Cluster(nodes) | Topology::Sentinel { nodes, .. } => nodes,
        };
        let seeds: Vec<_> =
            urls.iter().map(|url| Server::parse(url, &options.tls)).collect::<Result<_, _>>()?;
        let first =
            seeds.first().ok_or_else(|| Error::Unreachable("no server is named".to_owned()))?;
        let (source, routes) = match &options.topology {
            Topology::Single(_) => (Source::Single, Some(vec![(0..=SLOTS - 1, first.clone())])),
            Topology::Cluster(_) => (Source::Cluster, None),
            Topology::Sentinel { master, username, password, database, .. } => {
                let mut settings = RedisConnectionInfo::default().set_db((*database).into());
                settings = username.iter().fold(settings, RedisConnectionInfo::set_username);
                settings = password.iter().fold(settings, RedisConnectionInfo::set_password);
                let like = Box::new(first.info().clone().set_redis_settings(settings));
                (Source::Sentinel { master: master.clone(), like }, None)
            }
        };
        let (discovered, inquiry, failures, last_error) = Default::default();
        Ok(Self {
            source,
            seeds,
            routes: RwLock::new(routes),
            discovered,
            inquiry,
            failures,
            last_error,
        })
    }

    /// The hash slot of the keys with this tag. Outside a cluster, all keys are in one.
    #[inline]
    pub(super) fn slot(&self, tag: &[u8]) -> u16 {
        if self.is_cluster() { crc16::State::<crc16::XMODEM>::calculate(tag) % SLOTS } else { 0 }
    }

    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.source, Source::Cluster)
    }

    pub(super) fn has_been_asked(&self) -> bool {
        self.routes.read().is_some()
    }

    pub(super) fn server(&self, slot: u16) -> Option<Arc<Server>> {
        let routes = self.routes.read();
        let routes = routes.as_deref()?;
        let (slots, server) =
            routes.get(routes.partition_point(|(slots, _)| *slots.end() < slot))?;
        slots.contains(&slot).then(|| server.clone())
    }

    /// Each master, with one of its slots.
    pub(super) fn masters(&self) -> Vec<(u16, Arc<Server>)> {
        let mut masters: Vec<(u16, Arc<Server>)> = Vec::new();
        for (slots, server) in self.routes.read().iter().flatten() {
            if !masters.iter().any(|(_, known)| Arc::ptr_eq(known, server)) {
                masters.push((*slots.start(), server.clone()));
            }
        }
        masters
    }

    /// The server that `informant` has named. No host means the informant's own.
    pub(super) fn named(
        &self,
        host: &str,
        port: u16,
        informant: &Server,
    ) -> Result<Arc<Server>, Error> {
        let address = (if host.is_empty() { informant.host() } else { host }.to_owned(), port);
        let mut discovered = self.discovered.lock();
        if let Some(server) = discovered.get(&address) {
            return Ok(server.clone());
        }
        let like = match &self.source {
            Source::Sentinel { like, .. } => like,
            _ => self.seeds[0].info(),
        };
        let server = Server::at(&address.0, port, like)?;
        Ok(discovered.entry(address).or_insert(server).clone())
    }

    /// Whether [`Directory::refresh`] would ask anybody, and nobody is being asked.
    pub(super) fn is_stale(&self) -> bool {
        !matches!(self.source, Source::Single)
            && self.inquiry.try_lock().is_ok_and(|inquiry| inquiry.is_stale())
    }

    /// Asks who the masters are. If nobody answers, the last word stands.
    pub(super) async fn refresh(&self) {
        let mut inquiry = self.inquiry.lock().await;
        if matches!(self.source, Source::Single) || !inquiry.is_stale() {
            return;
        }
        let masters: Vec<_> = self.masters().into_iter().map(|(_, server)| server).collect();
        let mut informants = self.seeds.clone();
        if self.is_cluster() {
            informants.extend(masters.iter().cloned());
        }
        // One that is cut off from the rest would go on naming a master that has been replaced.
        let mut is_doubted = masters.iter().any(|server| server.is_down());
        for _ in 0..informants.len() {
            if is_doubted {
                *inquiry = Inquiry { informant: inquiry.informant + 1, ..Inquiry::default() };
            }
            let informant = &informants[inquiry.informant % informants.len()];
            match self.ask(informant, &inquiry.connection).await {
                Ok(routes) => {
                    *self.routes.write() = Some(routes);
                    break;
                }
                Err(error) if masters.is_empty() => _ = self.note_failure(&error),
                Err(error) => {
                    tracing::debug!("{} did not name the masters: {error}", informant.address())
                }
            }
            is_doubted = true;
        }
        self.routes.write().get_or_insert_default();
        inquiry.finished = Some(Instant::now());
    }

    async fn ask(&self, informant: &Server, connection: &Connection) -> Result<Vec<Route>, Error> {
        let mut question = redis::pipe();
        match &self.source {
            Source::Sentinel { master, .. } => {
                question.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(master)
            }
            _ => question.cmd("CLUSTER").arg("SLOTS"),
        };
        let (mut answers, _) = connection.send(informant, &question, INFORMANT_DEADLINE).await?;
        let answer = answers.pop().ok_or(Error::Reply)?.extract_error()?;
        if let Source::Sentinel { master, .. } = &self.source {
            let unknown =
                || Error::Unreachable(format!("the sentinels know no master named {master:?}"));
            let (host, port) =
                from_redis_value::<Option<(String, u16)>>(answer)?.ok_or_else(unknown)?;
            return Ok(vec![(0..=SLOTS - 1, self.named(&host, port, informant)?)]);
        }
        let mut routes = Vec::new();
        for range in from_redis_value::<Vec<Vec<Value>>>(answer)? {
            let [Value::Int(first), Value::Int(last), Value::Array(master), ..] = &range[..] else {
                continue;
            };
            let [host, Value::Int(port), ..] = &master[..] else { continue };
            let host = from_redis_value::<Option<String>>(host.clone())?.unwrap_or_default();
            routes
                .push((*first as u16..=*last as u16, self.named(&host, *port as u16, informant)?));
        }
        routes.sort_by_key(|(slots, _)| *slots.start());
        if routes.is_empty() {
            return Err(Error::Unreachable("the cluster has no slots assigned".to_owned()));
        }
        Ok(routes)
    }

    /// Returns how many there have been.
    pub(super) fn note_failure(&self, error: &Error) -> u64 {
        *self.last_error.lock() = Some(match error {
            Error::Unreachable(cause) => cause.clone(),
            error => error.to_string(),
        });
        self.failures.fetch_add(1, Relaxed) + 1
    }

    /// The error for a call that is not even tried.
    pub(super) fn unreachable(&self) -> Error {
        Error::Unreachable(
            self.last_error.lock().clone().unwrap_or_else(|| "no master has this slot".to_owned()),
        )
    }

    pub(super) fn health(&self) -> Health {
        let masters: Vec<_> = self.masters().into_iter().map(|(_, server)| server).collect();
        let is_failing = masters.is_empty() || masters.iter().any(|server| server.is_down());
        let shown = if masters.is_empty() { &self.seeds } else { &masters };
        Health {
            address: shown.iter().map(|server| server.address()).collect::<Vec<_>>().join(", "),
            error: self.last_error.lock().clone().filter(|_| is_failing),
            failures: self.failures.load(Relaxed),
        }
    }
}

impl Inquiry {
    fn is_stale(&self) -> bool {
        self.finished.is_none_or(|finished| finished.elapsed() >= FRESH_FOR)
    }
}
