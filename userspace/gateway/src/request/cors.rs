//! Cross-origin requests, answered so that a page can read a refusal too.

use edge_limiter_config::Cors;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header, request::Parts};

use super::headers::lists;
use crate::{
    refusal::{Code, Refusal},
    reply::Content,
};

const OWN_HEADERS: HeaderValue = HeaderValue::from_static(
    "x-request-id, retry-after, www-authenticate, ratelimit, ratelimit-limit, ratelimit-remaining, \
     ratelimit-reset, ratelimit-policy, ratelimit-warning, x-ratelimit-limit, x-ratelimit-remaining, \
     x-ratelimit-reset, x-fallback, x-missing-parts, idempotent-replayed",
);

/// The method that a preflight asks about, if this is one.
pub(super) fn preflight_method(head: &Parts) -> Option<Method> {
    if head.method != Method::OPTIONS || !head.headers.contains_key(header::ORIGIN) {
        return None;
    }
    Method::from_bytes(head.headers.get(header::ACCESS_CONTROL_REQUEST_METHOD)?.as_bytes()).ok()
}

/// A preflight carries no credentials and is charged to no limit, so it never reaches an upstream.
pub(super) fn answer_preflight(cors: &Cors, head: &Parts) -> Result<Response<Content>, Refusal> {
    if head.headers.get(header::ORIGIN).is_none_or(|origin| !allows(cors, origin)) {
        return Err(Code::OriginNotAllowed.because("Pages from this origin may not call this API."));
    }
    let mut response = Content::reply(StatusCode::NO_CONTENT, Default::default());
    let headers = response.headers_mut();
    let methods = joined(&cors.methods)
        .or_else(|| head.headers.get(header::ACCESS_CONTROL_REQUEST_METHOD).cloned());
    let names = joined(&cors.headers)
        .or_else(|| head.headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned());
    headers.extend(methods.map(|methods| (header::ACCESS_CONTROL_ALLOW_METHODS, methods)));
    headers.extend(names.map(|names| (header::ACCESS_CONTROL_ALLOW_HEADERS, names)));
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, cors.max_age.seconds_rounded_up().into());
    headers.insert(
        header::VARY,
        HeaderValue::from_static("access-control-request-method, access-control-request-headers"),
    );
    Ok(response)
}

/// The configuration alone decides who may read a reply, whatever the upstream says.
pub(super) fn label(cors: &Cors, origin: Option<&HeaderValue>, headers: &mut HeaderMap) {
    headers.remove(header::ACCESS_CONTROL_ALLOW_ORIGIN);
    headers.remove(header::ACCESS_CONTROL_ALLOW_CREDENTIALS);
    if !lists(headers, header::VARY, "origin") {
        headers.append(header::VARY, HeaderValue::from_static("origin"));
    }
    let Some(origin) = origin.filter(|origin| allows(cors, origin)) else { return };
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
    if cors.credentials {
        headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    }
    for exposed in [Some(OWN_HEADERS), joined(&cors.expose)].into_iter().flatten() {
        headers.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    }
}

fn allows(cors: &Cors, origin: &HeaderValue) -> bool {
    origin.to_str().is_ok_and(|origin| cors.allows(origin))
}

fn joined(names: &[impl AsRef<str>]) -> Option<HeaderValue> {
    let text = names.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    text.try_into().ok().filter(|_| !names.is_empty())
}
