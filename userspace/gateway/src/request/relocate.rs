//! Rewrites and redirects: a new path or place, made from the matched one.

use edge_limiter_config::{NewPath, PathPattern, Redirect, Rewrite, Scheme, Segment};
use http::{Response, header, request::Parts, uri::Authority};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{Exchange, normalise::with_path};
use crate::{
    refusal::{Code, Refusal},
    reply::Content,
    route::ResolvedRoute,
    routing::{self, Found},
};

const NOT_IN_A_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// Under another prefix, a hidden `..` would climb to somewhere that no route was asked about.
pub(super) fn check(route: &ResolvedRoute, found: Found) -> Result<(), Refusal> {
    let moves = route.settings.rewrite.as_ref().is_some_and(|rewrite| rewrite.path.is_some())
        || !route.parts.is_empty();
    if moves && found.may_climb { Err(routing::ambiguous()) } else { Ok(()) }
}

pub(super) fn rewrite(
    route: &ResolvedRoute,
    rewrite: &Rewrite,
    head: &mut Parts,
) -> Result<(), Refusal> {
    if let Some(new) = &rewrite.path {
        head.uri = with_path(&head.uri, new_path(new, &route.path, head.uri.path()))?;
    }
    if let Some(host) = &rewrite.host {
        head.headers.insert(header::HOST, host.clone());
    }
    Ok(())
}

pub(super) fn redirect(
    exchange: &Exchange,
    route: &ResolvedRoute,
    redirect: &Redirect,
    head: &Parts,
) -> Result<Response<Content>, Refusal> {
    let path = match &redirect.path {
        Some(new) => new_path(new, &route.path, head.uri.path()),
        None => head.uri.path().to_owned(),
    };
    let sent =
        head.headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let authority = redirect.host.as_ref().or(sent.as_ref());
    let authority = authority
        .ok_or_else(|| Code::BadRequest.because("The request needs a valid Host header."))?;
    let scheme = redirect.scheme.unwrap_or_else(|| exchange.scheme_seen_by_client(head));
    // A new scheme has its own port, which the request's port says nothing about.
    let kept_port =
        authority.port_u16().filter(|_| redirect.host.is_some() || redirect.scheme.is_none());
    let port = match (scheme, redirect.port.map(u16::from).or(kept_port)) {
        (_, None) | (Scheme::Http, Some(80)) | (Scheme::Https, Some(443)) => String::new(),
        (_, Some(port)) => format!(":{port}"),
    };
    let location =
        format!("{}://{}{port}{}", scheme.name(), authority.host(), with_path(&head.uri, path)?);
    let mut response = Content::reply(redirect.status, Default::default());
    response
        .headers_mut()
        .extend(location.try_into().ok().map(|location| (header::LOCATION, location)));
    Ok(response)
}

fn new_path(new: &NewPath, matched: &PathPattern, path: &str) -> String {
    let mut text = fill(new.pattern(), matched, path);
    if let NewPath::Prefix(_) = new {
        let rest =
            path.match_indices('/').nth(matched.segments.len()).map_or("", |(at, _)| &path[at..]);
        text.truncate(text.trim_end_matches('/').len());
        text += rest;
    }
    if text.is_empty() { "/".to_owned() } else { text }
}

/// `template`, with each parameter as it stands in `path`. They stay encoded, so they stay text.
fn fill(template: &PathPattern, matched: &PathPattern, path: &str) -> String {
    let mut text = String::new();
    for segment in &template.segments {
        text.push('/');
        match segment {
            Segment::Literal(literal) => text.extend(utf8_percent_encode(literal, NOT_IN_A_PATH)),
            Segment::Parameter(name) => text.extend(routing::parameter(matched, name, path)),
        }
    }
    if template.trailing_slash {
        text.push('/');
    }
    text
}
