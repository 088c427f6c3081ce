//! The headers that are taken out of a message, and those that are put in.

use std::cell::Cell;

use edge_limiter_config::HeaderChanges;
use http::{HeaderMap, HeaderName, Version, header};
use smallvec::SmallVec;

use super::{Added, Exchange, id::is_traceparent};

pub(super) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
pub(super) const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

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
    if !matches!(name.as_bytes(), [b'x' | b'f' | b't' | b'c', ..]) {
        return false;
    }
    // CGI and the servers that follow it read any of these characters as `-`.
    if name.bytes().any(|byte| !byte.is_ascii_alphanumeric() && byte != b'-') {
        return is_reserved(&name.replace(|c: char| !c.is_ascii_alphanumeric(), "-"), false);
    }
    matches!(name, "x-user-id" | "x-org-id" | "x-plan" | "x-request-id")
        || !is_from_proxy && (names_a_client(name) || name.starts_with("x-forwarded-"))
}

/// Leaves those of a client's headers that the upstream gets, and returns the gateway's own.
pub(super) fn for_upstream(
    exchange: &Exchange,
    version: Version,
    headers: &mut HeaderMap,
) -> Added {
    let (connection, config) = (&exchange.connection, exchange.terms.site.config());
    let is_from_proxy = connection.peer.standing(exchange.worker()).is_proxy;
    let takes_trailers = lists(headers, header::TE, "trailers");
    let api_key = config.auth.api_keys.as_ref().map(|keys| &keys.header);
    let api_key = api_key.filter(|&name| name != header::AUTHORIZATION);
    let own = [api_key, (!is_from_proxy).then_some(&config.trusted_proxies.header)];
    let own = own.map(|name| name.map(HeaderName::as_str));
    // Most requests have none of the headers that are carried on, and are spared the look-ups.
    let carries_some = Cell::new(is_from_proxy);
    strip(headers, |name| {
        if matches!(name, "x-correlation-id" | "traceparent" | "tracestate" | "via") {
            carries_some.set(true);
        }
        name == "expect" || is_reserved(name, is_from_proxy) || own.contains(&Some(name))
    });

    let mut added = Added::new();
    if takes_trailers {
        added.push("te", "trailers");
    }
    add_identity(exchange, &mut added);
    let id = exchange.id.as_str();
    added.push("x-request-id", id);
    let host = headers
        .get(header::HOST)
        .filter(|_| !is_from_proxy || !headers.contains_key("x-forwarded-host"));
    if let Some(host) = host {
        added.push("x-forwarded-host", host);
    }
    if !is_from_proxy || !headers.contains_key(FORWARDED_PROTO) {
        added.push("x-forwarded-proto", connection.scheme().name());
    }

    let mut sent = carries_some.get().then_some(headers);
    if !sent.as_mut().is_some_and(|sent| keep_if_valid(sent, "x-correlation-id", is_correlation_id))
    {
        added.push("x-correlation-id", id);
    }
    if !sent.as_mut().is_some_and(|sent| keep_if_valid(sent, "traceparent", is_traceparent)) {
        sent.iter_mut().for_each(|sent| drop(sent.remove("tracestate")));
        added.push("traceparent", exchange.id.new_trace());
    }
    let via = match version {
        Version::HTTP_2 => "2 edge-limiter",
        Version::HTTP_10 => "1.0 edge-limiter",
        _ => "1.1 edge-limiter",
    };
    for (name, last) in [("x-forwarded-for", connection.peer_text.as_str()), ("via", via)] {
        match &mut sent {
            Some(sent) => added.push(name, take_extended(sent, name, last)),
            None => added.push(name, last),
        }
    }
    added
}

fn add_identity(exchange: &Exchange, added: &mut Added) {
    let (site, caller) = (&exchange.terms.site, exchange.caller.as_deref());
    if let Some(caller) = caller {
        added.push("x-user-id", &caller.user_header);
        caller.org_header.iter().for_each(|org| added.push("x-org-id", org));
    }
    match exchange.plan {
        Some(plan) => added.push("x-plan", &*site.plans[plan]),
        None if site.plans.is_empty() => caller
            .iter()
            .flat_map(|caller| &caller.plan)
            .for_each(|plan| added.push("x-plan", plan)),
        None => {}
    }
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
fn keep_if_valid(headers: &mut HeaderMap, name: &str, is_valid: fn(&[u8]) -> bool) -> bool {
    let mut sent = headers.get_all(name).iter();
    let is_kept =
        sent.next().is_some_and(|value| is_valid(value.as_bytes())) && sent.next().is_none();
    if !is_kept {
        headers.remove(name);
    }
    is_kept
}

fn is_correlation_id(text: &[u8]) -> bool {
    (1..=128).contains(&text.len())
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:=/+".contains(byte))
}

/// Takes a list out and returns it with one more item, as one line: many servers read only the first.
fn take_extended(headers: &mut HeaderMap, name: &str, last: &str) -> Vec<u8> {
    let earlier = headers.get_all(name).iter().flat_map(|line| [line.as_bytes(), b", "]);
    let list = earlier.chain([last.as_bytes()]).flatten().copied().collect();
    headers.remove(name);
    list
}
