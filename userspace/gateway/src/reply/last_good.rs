//! Each caller's last good reply to a request, for when the upstream fails.

use std::sync::Arc;

use bytes::Bytes;
use edge_limiter_limits::{Digest, Micros, Moment};
use http::{HeaderMap, Response, StatusCode, header, request::Parts};
use hyper::body::Frame;
use quick_cache::{Weighter, sync::Cache};

use super::Content;
use crate::{gateway::Shared, request::Exchange};

const TOTAL_BYTES: u64 = 128 << 20;
const LARGEST_BODY: usize = 1 << 20;
/// Request headers that differ each time and say nothing of who asks, or for what.
const INCIDENTAL: [&str; 8] = [
    "traceparent",
    "tracestate",
    "baggage",
    "x-request-id",
    "x-correlation-id",
    "x-amzn-trace-id",
    "if-none-match",
    "if-modified-since",
];

pub(crate) struct LastGood(Cache<Digest, Arc<Kept>, BySize>);

/// One caller's one request.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    key: Digest,
    oldest: Micros,
}

pub(crate) struct Recording {
    shared: Arc<Shared>,
    key: Digest,
    headers: HeaderMap,
    body: Vec<u8>,
}

struct Kept {
    at: Moment,
    headers: HeaderMap,
    body: Bytes,
}

#[derive(Clone)]
struct BySize;

impl LastGood {
    pub(crate) fn new() -> Self {
        Self(Cache::with_weighter(16_384, TOTAL_BYTES, BySize))
    }

    /// Any header may be a credential that only the upstream knows of, so all of them are in the key.
    pub(crate) fn place_for(exchange: &Exchange, head: &Parts, oldest: Micros) -> Place {
        let (caller, target) = (exchange.user().digest.to_bytes(), head.uri.to_string());
        let mut headers: Vec<_> =
            head.headers.iter().filter(|(name, _)| !INCIDENTAL.contains(&name.as_str())).collect();
        headers.sort_by_key(|(name, _)| name.as_str());
        let headers =
            headers.into_iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
        Place { key: Digest::of([&caller, target.as_bytes()].into_iter().chain(headers)), oldest }
    }

    pub(crate) fn recall(&self, place: Place, now: Moment) -> Option<Response<Content>> {
        let kept = self.0.get(&place.key).filter(|kept| now - kept.at <= place.oldest)?;
        let mut response = Content::reply(StatusCode::OK, kept.body.clone());
        *response.headers_mut() = kept.headers.clone();
        response.headers_mut().insert(header::AGE, (now - kept.at).seconds_rounded_up().into());
        Some(response)
    }
}

impl Place {
    pub(super) fn record<B>(
        self,
        shared: &Arc<Shared>,
        response: &Response<B>,
    ) -> Option<Box<Recording>> {
        // What has been deleted or forbidden since must not come back in an outage.
        if response.status() != StatusCode::NOT_MODIFIED && !response.status().is_server_error() {
            shared.last_good.0.remove(&self.key);
        }
        let mut rules = response
            .headers()
            .get_all(header::CACHE_CONTROL)
            .iter()
            .filter_map(|rule| rule.to_str().ok());
        if response.status() != StatusCode::OK
            || rules.any(|rule| rule.to_ascii_lowercase().contains("no-store"))
        {
            return None;
        }
        // Copied, because the originals keep the connection's whole read buffer alive.
        let kept = response
            .headers()
            .iter()
            .filter(|(name, _)| ![header::SET_COOKIE, header::DATE].contains(name));
        let headers = kept
            .filter_map(|(name, value)| Some((name.clone(), value.as_bytes().try_into().ok()?)));
        Some(
            Recording {
                shared: shared.clone(),
                key: self.key,
                headers: headers.collect(),
                body: Vec::new(),
            }
            .into(),
        )
    }
}

impl Recording {
    /// Returns itself while there is more to record.
    pub(super) fn add(
        mut self: Box<Self>,
        frame: Option<&Frame<Bytes>>,
        is_last: bool,
    ) -> Option<Box<Self>> {
        let data = frame.and_then(Frame::data_ref);
        self.body.extend_from_slice(data.map_or(&[], |data| data));
        if self.body.len() > LARGEST_BODY {
            return None;
        }
        if data.is_some() && !is_last {
            return Some(self);
        }
        let Self { shared, key, headers, body } = *self;
        shared.last_good.0.insert(
            key,
            Kept { at: shared.store.now(), headers, body: body.into_boxed_slice().into() }.into(),
        );
        None
    }
}

impl Weighter<Digest, Arc<Kept>> for BySize {
    fn weight(&self, _: &Digest, kept: &Arc<Kept>) -> u64 {
        let headers: usize = kept.headers.values().map(|value| value.len() + 128).sum();
        (256 + headers + kept.body.len()) as u64
    }
}
