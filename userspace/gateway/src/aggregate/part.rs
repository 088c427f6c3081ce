//! Fetches one part.

use std::{rc::Rc, sync::Arc};

use bytes::Bytes;
use edge_limiter_config::{self as config, PartSource, PathPattern, Template};
use http::{HeaderValue, Request, StatusCode, header, request::Parts, uri::PathAndQuery};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::shape;
use crate::{
    json,
    refusal::{Code, Refusal},
    routing,
    transcode::{Line, OwnMapping},
    upstream::{self, Failure, Manner, Upload, Upstream},
    worker::Worker,
};

/// All but the unreserved characters, so that a parameter is text in a path and in a query alike.
const NOT_TEXT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) struct Part {
    pub(super) name: String,
    pub(super) settings: config::Part,
    upstream: Arc<Upstream>,
    source: Source,
}

enum Source {
    Http(Template),
    Grpc(Arc<OwnMapping>),
}

/// What the parts of one request have in common.
pub(super) struct Errand<'a> {
    pub(super) worker: &'a Rc<Worker>,
    pub(super) matched: &'a PathPattern,
    /// With the headers that upstreams get.
    pub(super) head: &'a Parts,
    pub(super) manner: Manner,
}

impl Part {
    pub(crate) fn new(
        name: &str,
        settings: &config::Part,
        upstream: &Arc<Upstream>,
        grpc: Option<Arc<OwnMapping>>,
    ) -> Option<Self> {
        let source = match &settings.source {
            PartSource::Http(target) => Source::Http(target.clone()),
            PartSource::Grpc(_) => Source::Grpc(grpc?),
        };
        Some(Self {
            name: name.to_owned(),
            settings: settings.clone(),
            upstream: upstream.clone(),
            source,
        })
    }

    /// Its JSON, in its shape.
    pub(super) async fn fetch(&self, errand: &Errand<'_>) -> Result<Bytes, Failure> {
        let fetching = async {
            match &self.source {
                Source::Http(target) => self.get(errand, target).await,
                Source::Grpc(mapping) => Box::pin(self.call(errand, mapping)).await,
            }
        };
        let value = self.upstream.within(errand.worker, self.settings.timeout, fetching).await?;
        let shape = &self.settings.shape;
        if shape.from.is_empty() && shape.pick.is_none() {
            return Ok(value);
        }
        let mut shaped = Vec::new();
        shape::write(&mut shaped, shape, &value);
        Ok(shaped.into())
    }

    async fn get(&self, errand: &Errand<'_>, target: &Template) -> Result<Bytes, Failure> {
        let mut request = Request::new(Upload::empty());
        *request.uri_mut() = self.target(errand, target).map_err(Failure::unsent)?.into();
        *request.headers_mut() = errand.head.headers.clone();
        request.headers_mut().extend([
            (header::ACCEPT, HeaderValue::from_static("application/json")),
            (header::ACCEPT_ENCODING, HeaderValue::from_static("identity")),
        ]);
        let response =
            upstream::call(errand.worker, &self.upstream, request, errand.manner).await?;
        // An error's body is read too, so that its connection can be used again.
        let (status, body) = (response.status(), response.into_body().read_whole().await);
        if !status.is_success() {
            return Err(Failure::sent(answered(status, status.as_str())));
        }
        let (body, _) = body.map_err(Failure::sent)?;
        match json::checked(&body) {
            Ok(value) => Ok(body.slice_ref(value.as_bytes())),
            Err(_) if body.is_empty() => Ok("null".into()),
            Err(flaw) => Err(Failure::sent(
                Code::UpstreamFailed.because(format!("The service's reply {flaw}.")),
            )),
        }
    }

    async fn call(&self, errand: &Errand<'_>, mapping: &OwnMapping) -> Result<Bytes, Failure> {
        let Errand { worker, matched, head, manner } = *errand;
        let bound = mapping.bound(matched, head.uri.path());
        let message =
            bound.and_then(|bound| mapping.method.request(self.passed_query(errand), &[], &bound));
        let deadline = self.settings.timeout.or(Some(self.upstream.timeout()));
        let line = Line { worker, upstream: &self.upstream, manner, deadline };
        let calling =
            mapping.method.unary(&line, head.headers.clone(), message.map_err(Failure::unsent)?);
        calling.await?.1.map_err(|status| Failure::sent(answered(status.in_http(), status.name())))
    }

    fn target(&self, errand: &Errand<'_>, template: &Template) -> Result<PathAndQuery, Refusal> {
        let mut target = template
            .fill(|name, text| text.extend(percent_encode(&errand.parameter(name), NOT_TEXT)));
        for (name, value) in self.passed_query(errand) {
            target.push(if target.contains('?') { '&' } else { '?' });
            let [name, value] =
                [&name, &value].map(|text| percent_encode(text.as_bytes(), NOT_TEXT));
            target.extend(name.chain(["="]).chain(value));
        }
        target.try_into().map_err(|_| Code::BadRequest.because("The path or query is too long."))
    }

    fn passed_query<'a>(&self, errand: &Errand<'a>) -> impl Iterator<Item = Pair<'a>> {
        let query = errand.head.uri.query().filter(|_| !self.settings.pass_query.is_empty());
        form_urlencoded::parse(query.unwrap_or_default().as_bytes())
            .filter(|(name, _)| self.settings.pass_query.iter().any(|passed| passed == name))
    }
}

type Pair<'a> = (std::borrow::Cow<'a, str>, std::borrow::Cow<'a, str>);

impl Errand<'_> {
    /// Decoded.
    fn parameter(&self, name: &str) -> std::borrow::Cow<'_, [u8]> {
        let sent = routing::parameter(self.matched, name, self.head.uri.path());
        percent_decode_str(sent.unwrap_or_default()).into()
    }
}

/// That the caller may not see a thing, or that there is none, is no fault of the service's.
fn answered(status: StatusCode, answer: &str) -> Refusal {
    let code = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Code::UpstreamRefused,
        StatusCode::GATEWAY_TIMEOUT => Code::UpstreamTimeout,
        StatusCode::NOT_FOUND | StatusCode::GONE => Code::NotFound,
        _ => Code::UpstreamFailed,
    };
    code.because(format!("The service answered {answer}."))
}
