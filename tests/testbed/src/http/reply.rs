//! Replies, whole or as they arrive.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{HeaderMap, Response, body::Incoming};
use serde_json::Value;
use tokio::task::JoinHandle;

use super::{Connection, Echo, finish};

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
    pub trailers: HeaderMap,
}

/// A reply that is on its way.
pub struct Stream {
    head: JoinHandle<hyper::Result<Response<Incoming>>>,
    body: Option<Incoming>,
    reply: Reply,
    _connection: Option<Connection>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// A header that must be there and be a whole number.
    pub fn number(&self, name: &str) -> Result<u64> {
        let number = self.header(name).and_then(|value| value.parse().ok());
        number.with_context(|| format!("no whole number in `{name}` of {self:?}"))
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.body).with_context(|| format!("no JSON in {self:?}"))
    }

    /// A field of the gateway's error body, such as `code`; empty if there is none.
    pub fn error(&self, field: &str) -> String {
        self.json().unwrap_or_default()["error"][field].as_str().unwrap_or_default().to_owned()
    }

    /// What the sample API received.
    pub fn echo(&self) -> Result<Echo> {
        ensure!(self.status == 200, "the request was not served: {self:?}");
        Ok(serde_json::from_value(self.json()?)?)
    }
}

impl Stream {
    pub(super) fn new(head: JoinHandle<hyper::Result<Response<Incoming>>>) -> Self {
        Self { head, body: None, reply: Reply::default(), _connection: None }
    }

    pub(super) fn owning(mut self, connection: Connection) -> Self {
        self._connection = Some(connection);
        self
    }

    /// Whether the head has come, or the request has failed.
    pub fn is_answered(&self) -> bool {
        self.head.is_finished()
    }

    /// Waits for the status and the headers.
    pub fn head(&mut self) -> Result<&Reply> {
        if self.body.is_none() {
            let (head, body) = finish(async { Ok((&mut self.head).await??) })?.into_parts();
            (self.reply.status, self.reply.headers) = (head.status.as_u16(), head.headers);
            self.body = Some(body);
        }
        Ok(&self.reply)
    }

    /// Waits for the next part of the body. `None` is its end.
    pub fn part(&mut self) -> Result<Option<Bytes>> {
        self.head()?;
        let body = self.body.as_mut().context("no reply came")?;
        while let Some(frame) = finish(async { Ok(body.frame().await.transpose()?) })? {
            match frame.into_data() {
                Ok(data) => return Ok(Some(data)),
                Err(frame) => self.reply.trailers = frame.into_trailers().unwrap_or_default(),
            }
        }
        Ok(None)
    }

    /// Waits for the end. The body holds what [`Self::part`] has not returned.
    pub fn finish(mut self) -> Result<Reply> {
        let mut body = Vec::new();
        while let Some(part) = self.part()? {
            body.extend_from_slice(&part);
        }
        let body = String::from_utf8_lossy(&body).into_owned();
        Ok(Reply { body, ..std::mem::take(&mut self.reply) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.head.abort();
    }
}
