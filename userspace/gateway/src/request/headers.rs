//! The headers that are taken out of a message, and those that are put in.

use edge_limiter_config::HeaderChanges;
use http::{HeaderMap, HeaderName, HeaderValue, Version, header};
use smallvec::SmallVec;

use super::{Exchange, id::is_traceparent};

pub(super) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
pub(super) const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const CORRELATION_ID: HeaderName = HeaderName::from_static("x-correlation-id");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const USER_ID: HeaderName = HeaderName::from_static("x-user-id");
const ORG_ID: HeaderName = HeaderName::from_static("x-org-id");
const PLAN: HeaderName = HeaderName::from_static("x-plan");

pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    let rest = headers
        .get(header::CONTENT_TYPE)
        .and_then(|kind| kind.as_bytes().strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// Whether it is one of the headers in which proxies pass on a client's address.
pub(super) fn names_a_client(name: &str) -> bool {
    matches!(
        name,
        "forwarded"
            | "x-forwarded-for"
            | "x-real-ip"
            | "x-client-ip"
            | "true-client-ip"
            | "cf-connecting-ip"
    )
}

/// Whether a comma-separated header lists `token`.
pub(super) fn lists(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|listed| listed.eq_ignore_ascii_case(token.as_bytes()))
}

/// Removes what concerns one connection only (RFC 9110, 7.6.1), and whatever `is_unwanted`.
pub(super) fn strip(headers: &mut HeaderMap, is_unwanted: impl Fn(&str) -> bool) {
    let is_hop_by_hop = |name: &str| {
        matches!(
            name,
            "connection"
                | "keep-alive"
                | "proxy-connection"
                | "proxy-authenticate"
                | "proxy-authorization"
                | "te"
                | "transfer-encoding"
                | "upgrade"
                | "http2-settings"
        )
    };
    let fixed =
        headers.keys().filter(|name| is_hop_by_hop(name.as_str()) || is_unwanted(name.as_str()));
    let mut doomed: SmallVec<[HeaderName; 4]> = fixed.cloned().collect();
    if doomed.contains(&header::CONNECTION) {
        let named = tokens(headers, header::CONNECTION)
            .filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"));
        // The route was chosen by the host, so the host stays.
        doomed.extend(
            named
                .filter_map(|token| HeaderName::from_bytes(token).ok())
                .filter(|name| name != header::HOST),
        );
    }
    for name in doomed {
        headers.remove(name);
    }
}

/// Whether a client may not send this: it is the gateway's word on who is calling, or from where.
pub(crate) fn is_reserved(name: &str, is_from_proxy: bool) -> bool {
    // CGI and the servers that follow it read any of these characters as `-`.
    if name.bytes().any(|byte| !byte.is_ascii_alphanumeric() && byte != b'-') {
        return is_reserved(&name.replace(|c: char| !c.is_ascii_alphanumeric(), "-"), false);
    }
    matches!(name, "x-user-id" | "x-org-id" | "x-plan" | "x-request-id")
        || !is_from_proxy && (names_a_client(name) || name.starts_with("x-forwarded-"))
}

/// Turns a client's headers into those that the upstream gets.
pub(super) fn for_upstream(exchange: &Exchange, version: Version, headers: &mut HeaderMap) {
    let (connection, config) = (&exchange.connection, exchange.terms.site.config());
    let is_from_proxy = connection.peer.standing(exchange.worker()).is_proxy;
    let takes_trailers = lists(headers, header::TE, "trailers");
    let api_key = config
        .auth
        .api_keys
        .as_ref()
        .map(|keys| &keys.header)
        .filter(|&name| name != header::AUTHORIZATION);
    let own = [api_key, (!is_from_proxy).then_some(&config.trusted_proxies.header)]
        .map(|name| name.map(HeaderName::as_str));
    strip(headers, |name| {
        name == "expect" || is_reserved(name, is_from_proxy) || own.contains(&Some(name))
    });
    headers.reserve(10);
    if takes_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }

    if let Some(caller) = &exchange.caller {
        headers.insert(USER_ID, caller.user_header.clone());
        if let Some(org) = &caller.org_header {
            headers.insert(ORG_ID, org.clone());
        }
    }
    let plan = match exchange.plan {
        Some(plan) => exchange.terms.site.plans[plan].header.as_ref(),
        None => exchange
            .caller
            .as_ref()
            .and_then(|caller| caller.plan.as_ref())
            .filter(|_| config.plans.is_empty()),
    };
    if let Some(plan) = plan {
        headers.insert(PLAN, plan.clone());
    }

    headers.insert(REQUEST_ID, exchange.id.header.clone());
    keep_if_valid(headers, CORRELATION_ID, is_correlation_id, || exchange.id.header.clone());
    if !keep_if_valid(headers, TRACEPARENT, is_traceparent, || exchange.id.new_trace()) {
        headers.remove("tracestate");
    }

    extend_list(headers, FORWARDED_FOR, connection.peer_header.clone());
    headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static(connection.scheme().name()));
    if let Some(host) = headers.get(header::HOST).cloned() {
        headers.entry(FORWARDED_HOST).or_insert(host);
    }
    let via = match version {
        Version::HTTP_2 => const { HeaderValue::from_static("2 edge-limiter") },
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 edge-limiter") },
        _ => const { HeaderValue::from_static("1.1 edge-limiter") },
    };
    extend_list(headers, header::VIA, via);
}

pub(super) fn change(headers: &mut HeaderMap, changes: &HeaderChanges) {
    for name in &changes.remove {
        headers.remove(name);
    }
    for (name, value) in &changes.set {
        headers.insert(name, value.clone());
    }
    for (name, value) in &changes.add {
        headers.append(name, value.clone());
    }
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
}

/// Returns whether the client's one value was kept.
fn keep_if_valid(
    headers: &mut HeaderMap,
    name: HeaderName,
    is_valid: fn(&[u8]) -> bool,
    own: impl FnOnce() -> HeaderValue,
) -> bool {
    match headers.entry(name) {
        header::Entry::Occupied(sent)
            if is_valid(sent.get().as_bytes()) && sent.iter().nth(1).is_none() =>
        {
            return true;
        }
        header::Entry::Occupied(mut sent) => drop(sent.insert(own())),
        header::Entry::Vacant(none) => drop(none.insert(own())),
    }
    false
}

fn is_correlation_id(text: &[u8]) -> bool {
    (1..=128).contains(&text.len())
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:=/+".contains(byte))
}

/// Leaves one line, since many servers read only the first.
fn extend_list(headers: &mut HeaderMap, name: HeaderName, last: HeaderValue) {
    match headers.entry(name) {
        header::Entry::Vacant(none) => drop(none.insert(last)),
        header::Entry::Occupied(mut earlier) => {
            let items: Vec<_> = earlier.iter().chain([&last]).map(HeaderValue::as_bytes).collect();
            let joined = items.join(&b", "[..]).try_into();
            earlier.insert(joined.unwrap_or(last));
        }
    }
}
