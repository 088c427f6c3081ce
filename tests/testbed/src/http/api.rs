//! A sample API that answers every path with what it received.
//!
//! A request's query can ask for something else:
//!
//! | Parameter | Effect |
//! |---|---|
//! | `status=503` | That status |
//! | `header=name:value` | A header on the reply; may repeat |
//! | `delay=200` | Waits this many milliseconds first |
//! | `hold=head` | Answers only after [`Api::release`] |
//! | `hold=body` | Sends the head and the first part, and the rest after [`Api::release`] |
//! | `part=text` | The body, in place of the echo; may repeat, and each is sent by itself |
//! | `pause=200` | Waits this many milliseconds between parts |
//! | `bytes=1000` | A body of this many bytes |
//! | `drop=head`, `drop=body` | Closes the connection with no reply, or before the body's end |

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Error, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Channel};
use hyper::{Request, Response, body::Incoming};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::sleep};

use super::{Body, Server, Site, server::Earlier, whole};
use crate::eventually;

const KEPT_REQUESTS: usize = 1000;
const KEPT_BODY_BYTES: usize = 1 << 20;
static FILLER: [u8; 1 << 16] = [b'x'; 1 << 16];

/// Derefs to its [`Server`], which has `url`, `stop` and `resume`.
pub struct Api {
    server: Server,
    shared: Arc<Shared>,
}

/// A request as the API received it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Echo {
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// `HTTP/1.1` or `HTTP/2.0`.
    pub version: String,
    /// The `Host` header, or HTTP/2's authority.
    pub host: Option<String>,
    pub headers: Vec<(String, String)>,
    /// The first mebibyte.
    pub body: String,
    pub body_bytes: u64,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Each held request subscribes to this.
    releases: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    requests: u64,
    latest: VecDeque<Echo>,
    failure: Option<u16>,
    closes_after: Option<u64>,
}

struct Query(Vec<(String, String)>);

impl Api {
    pub fn start() -> Result<Self> {
        Self::at(Site::default())
    }

    pub fn at(site: Site) -> Result<Self> {
        let shared = Arc::<Shared>::default();
        let handler = Arc::clone(&shared);
        let server = Server::start(site, move |request| Arc::clone(&handler).answer(request))?;
        Ok(Self { server, shared })
    }

    /// How many it has read to their end.
    pub fn requests(&self) -> u64 {
        self.shared.state().requests
    }

    /// The latest thousand, oldest first.
    pub fn received(&self) -> Vec<Echo> {
        self.shared.state().latest.iter().cloned().collect()
    }

    /// Answers everything with this status, or with `None` works again.
    pub fn fail_with(&self, status: Option<u16>) {
        self.shared.state().failure = status;
    }

    /// Makes each connection's last reply its `requests`th, with `Connection: close`.
    pub fn close_after(&self, requests: u64) {
        self.shared.state().closes_after = Some(requests);
    }

    /// The requests that wait for [`Self::release`].
    pub fn held(&self) -> usize {
        self.shared.releases.receiver_count()
    }

    pub fn wait_until_holding(&self, requests: usize) -> Result<()> {
        eventually(&format!("the API to hold {requests}"), || Ok(self.held() == requests))
    }

    /// Lets go of the requests that are held now.
    pub fn release(&self) {
        self.shared.releases.send_replace(());
    }
}

impl std::ops::Deref for Api {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl std::ops::DerefMut for Api {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}

impl Echo {
    /// Repeated lines are joined with commas.
    pub fn header(&self, name: &str) -> Option<String> {
        let lines = self.headers.iter().filter(|(known, _)| known == name);
        lines.map(|(_, value)| value.clone()).reduce(|all, value| format!("{all}, {value}"))
    }

    async fn read(request: Request<Incoming>) -> Result<Self> {
        let (head, mut incoming) = request.into_parts();
        let (mut body, mut body_bytes) = (Vec::new(), 0);
        while let Some(frame) = incoming.frame().await {
            let data = frame?.into_data().unwrap_or_default();
            body.extend(&data[..data.len().min(KEPT_BODY_BYTES - body.len())]);
            body_bytes += data.len() as u64;
        }
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let host = head.headers.get("host").map(|host| text(host.as_bytes()));
        Ok(Self {
            method: head.method.to_string(),
            target: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            version: format!("{:?}", head.version),
            host: host.or(head.uri.authority().map(ToString::to_string)),
            headers: (head.headers.iter())
                .map(|(name, value)| (name.to_string(), text(value.as_bytes())))
                .collect(),
            body: text(&body),
            body_bytes,
        })
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>> {
        let query = request.uri().query().unwrap_or_default().as_bytes();
        let query = Query(form_urlencoded::parse(query).into_owned().collect());
        let earlier = request.extensions().get().map_or(0, |&Earlier(earlier)| earlier);
        let echo = Echo::read(request).await?;
        let json = serde_json::to_vec(&echo)?;
        let (failure, closes_after) = self.state().record(echo);

        if let Some(delay) = query.number("delay") {
            sleep(Duration::from_millis(delay)).await;
        }
        if query.has("hold", "head") {
            self.releases.subscribe().changed().await?;
        }
        ensure!(!query.has("drop", "head"), "asked to drop the connection");

        let status = failure.or(query.number("status").map(|status| status as u16));
        let mut reply = Response::builder().status(status.unwrap_or(200));
        let headers: Vec<_> = query.all("header").filter_map(|line| line.split_once(':')).collect();
        if headers.iter().all(|&(name, _)| name != "content-type") {
            reply = reply.header("content-type", "application/json");
        }
        reply = headers.into_iter().fold(reply, |reply, (name, value)| reply.header(name, value));
        if closes_after.is_some_and(|requests| earlier + 1 >= requests) {
            reply = reply.header("connection", "close");
        }
        Ok(reply.body(self.body(&query, json))?)
    }

    fn body(&self, query: &Query, echo: Vec<u8>) -> Body {
        let mut parts: Vec<Bytes> = query.all("part").map(|part| part.to_owned().into()).collect();
        if let Some(bytes) = query.number("bytes").map(|bytes| bytes as usize) {
            let starts = (0..bytes).step_by(FILLER.len());
            parts.extend(starts.map(|start| FILLER[..FILLER.len().min(bytes - start)].into()));
        }
        let mut release = query.has("hold", "body").then(|| self.releases.subscribe());
        let (pause, drops) = (query.number("pause"), query.has("drop", "body"));
        if parts.is_empty() {
            parts.push(echo.into());
        }
        if parts.len() == 1 && release.is_none() && !drops {
            return whole(parts.remove(0));
        }
        let (mut sender, body) = Channel::new(1);
        tokio::spawn(async move {
            for part in parts {
                sender.send_data(part).await?;
                if let Some(mut release) = release.take() {
                    release.changed().await?;
                }
                if let Some(pause) = pause {
                    sleep(Duration::from_millis(pause)).await;
                }
            }
            if drops {
                sender.abort(Error::msg("asked to drop the connection"));
            }
            anyhow::Ok(())
        });
        body.boxed()
    }
}

impl State {
    fn record(&mut self, echo: Echo) -> (Option<u16>, Option<u64>) {
        self.requests += 1;
        if self.latest.len() == KEPT_REQUESTS {
            self.latest.pop_front();
        }
        self.latest.push_back(echo);
        (self.failure, self.closes_after)
    }
}

impl Query {
    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    fn has(&self, name: &str, value: &str) -> bool {
        self.all(name).any(|known| known == value)
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.all(name).next()?.parse().ok()
    }
}
