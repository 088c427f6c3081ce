//! Brings a request into the one form that is both matched and forwarded.

use std::borrow::Cow;

use http::{
    HeaderValue, Method, Uri, Version,
    header::{self, Entry},
    request::Parts,
    uri::Authority,
};

use crate::{
    refusal::{Code, Refusal},
    routing::normal_path,
};

/// Leaves a path and query in the URI and at most one `Host`, whichever protocol the client spoke.
pub(super) fn normalise(head: &mut Parts, stated_length: bool) -> Result<(), Refusal> {
    let bad = |message: &'static str| Code::BadRequest.because(message);
    if head.method == Method::CONNECT || !head.uri.path().starts_with('/') {
        return Err(bad("The request must name a path."));
    }
    // Some servers fold a method's case, and would take `post` for what the rules for POST guard.
    if head.method.as_str().bytes().any(|byte| byte.is_ascii_lowercase()) {
        return Err(bad("The method must be in capitals."));
    }
    let mut codings = head.headers.get_all(header::TRANSFER_ENCODING).iter();
    if let Some(coding) = codings.next() {
        if stated_length {
            return Err(bad("The request has both Content-Length and Transfer-Encoding."));
        }
        if codings.next().is_some() || !coding.as_bytes().eq_ignore_ascii_case(b"chunked") {
            return Err(bad("The only Transfer-Encoding that is understood is chunked."));
        }
    }
    settle_host(head).map_err(bad)?;
    if head.version == Version::HTTP_2 {
        join_cookies(head);
    }

    let path = normal_path(head.uri.path())
        .ok_or_else(|| bad("The path has a % that is not followed by two hexadecimal digits."))?;
    match path {
        Cow::Owned(path) => head.uri = with_path(&head.uri, path)?,
        Cow::Borrowed(_) if head.uri.authority().is_none() => {}
        // An absolute URI may have a query and no path.
        Cow::Borrowed(path) if head.uri.query().is_some() => {
            head.uri = with_path(&head.uri, path.to_owned())?
        }
        Cow::Borrowed(_) => {
            head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default()
        }
    }
    Ok(())
}

/// `path`, and the query of `uri`.
pub(crate) fn with_path(uri: &Uri, mut path: String) -> Result<Uri, Refusal> {
    path.extend(uri.query().into_iter().flat_map(|query| ["?", query]));
    let target = http::uri::PathAndQuery::try_from(path);
    target
        .map(Uri::from)
        .map_err(|_| Code::BadRequest.because("The path is not valid, or too long."))
}

fn settle_host(head: &mut Parts) -> Result<(), &'static str> {
    let mut stated = head.headers.get_all(header::HOST).iter();
    let host = match (head.uri.authority(), stated.next(), stated.next()) {
        (_, _, Some(_)) => return Err("The request has more than one Host header."),
        (None, None, _) if head.version == Version::HTTP_10 => return Ok(()),
        (None, Some(host), _) if is_host(host.as_bytes()) => return Ok(()),
        (Some(authority), Some(host), _)
            if head.version == Version::HTTP_2 && !is_same(authority, host) =>
        {
            return Err("The Host header differs from :authority.");
        }
        // RFC 9112, 3.2.2: an absolute target replaces the header.
        (Some(authority), host, _) if host.is_some() || head.version != Version::HTTP_11 => {
            authority.as_str()
        }
        _ => "",
    };
    let host = HeaderValue::from_str(host).ok().filter(|host| is_host(host.as_bytes()));
    head.headers.insert(header::HOST, host.ok_or("The request needs a valid Host header.")?);
    Ok(())
}

fn is_host(text: &[u8]) -> bool {
    !text.is_empty()
        && text.iter().all(|byte| {
            byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b':' | b'-' | b'_' | b'[' | b']')
        })
}

fn is_same(authority: &Authority, host: &HeaderValue) -> bool {
    authority.as_str().as_bytes().eq_ignore_ascii_case(host.as_bytes())
}

/// RFC 9113, 8.2.3.
fn join_cookies(head: &mut Parts) {
    if let Entry::Occupied(mut entry) = head.headers.entry(header::COOKIE)
        && entry.iter().nth(1).is_some()
        && let Ok(joined) =
            entry.iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b"; "[..]).try_into()
    {
        entry.insert(joined);
    }
}
