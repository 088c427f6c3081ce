//! Finds a request's route, with the precedence of the Kubernetes Gateway API.

mod logged;
mod path;
mod tree;

use std::borrow::Cow;

use edge_limiter_config::{Match, PathPattern, Scheme, Segment};
use foldhash::HashMap;
use http::{Method, header, request::Parts};

pub use self::logged::{Routed, Routes};
pub(crate) use self::path::normal_path;
use self::{
    path::Segments,
    tree::{Search, Tree},
};
use crate::refusal::{Code, Refusal};

pub(crate) struct Router {
    matches: Vec<Match>,
    /// For routes that ask for HTTP, for HTTPS, and for neither.
    schemes: [Hosts; 3],
    /// Whether some route's path has a capital or a final slash.
    has_quirks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Found {
    pub(crate) route: usize,
    /// Whether some servers would read a `..` in the path.
    pub(crate) may_climb: bool,
}

#[derive(Default)]
struct Hosts {
    /// By name, or by `.example.com` for a wildcard.
    named: HashMap<String, Trees>,
    any: Trees,
}

#[derive(Default)]
struct Trees {
    strict: Tree,
    /// Blind to case and to a final slash, as many servers are.
    lenient: Tree,
}

impl Router {
    pub(crate) fn new<'a>(matches: impl Iterator<Item = &'a Match>) -> Self {
        let matches: Vec<_> = matches.cloned().collect();
        let mut by_precedence: Vec<_> = matches.iter().enumerate().collect();
        by_precedence.sort_by_key(|(_, rule)| {
            std::cmp::Reverse((!rule.methods.is_empty(), rule.headers.len(), rule.query.len()))
        });
        let mut schemes: [Hosts; 3] = Default::default();
        for (route, rule) in by_precedence {
            let hosts = &mut schemes[rule.scheme.map_or(2, |scheme| scheme as usize)];
            if rule.hosts.is_empty() {
                hosts.any.add(rule, route);
            }
            for host in &rule.hosts {
                hosts
                    .named
                    .entry(host.trim_start_matches('*').to_owned())
                    .or_default()
                    .add(rule, route);
            }
        }
        let has_quirks = matches.iter().any(|Match { path, .. }| {
            let mut literals = path.segments.iter().filter_map(|segment| match segment {
                Segment::Literal(text) => Some(path::decode(text)),
                Segment::Parameter(_) => None,
            });
            path.trailing_slash && !path.segments.is_empty()
                || literals.any(|text| text.iter().any(u8::is_ascii_uppercase))
        });
        Self { matches, schemes, has_quirks }
    }

    /// `head` must be normalised. A path that common servers would read as another route's is refused.
    pub(crate) fn find(
        &self,
        scheme: Scheme,
        method: &Method,
        head: &Parts,
    ) -> Result<Found, Refusal> {
        let path = head.uri.path();
        let accepts = |route: usize| accepts(&self.matches[route], method, head);
        let look_up = |tree: fn(&Trees) -> &Tree, segments: &Segments, preferred| {
            let search = Search { segments, accepts: &accepts, preferred };
            [&self.schemes[scheme as usize], &self.schemes[2]]
                .into_iter()
                .find_map(|hosts| hosts.find(head, |trees| search.best_in(tree(trees))))
        };
        let route = look_up(|trees| &trees.strict, &path::segments(path), None);
        let route =
            route.ok_or_else(|| Code::NotFound.because("No route matches this request."))?;
        let mut found = Found { route, may_climb: false };
        if self.has_quirks || !path::has_one_reading(path) {
            for reading in path::readings(path) {
                found.may_climb |= reading.climbs;
                // A reading that reaches no route harms none, unless it climbs out of this one.
                match look_up(|trees| &trees.lenient, &reading.segments, Some(route)) {
                    Some(other) if other != route => return Err(ambiguous()),
                    None if reading.climbs => return Err(ambiguous()),
                    _ => {}
                }
            }
        }
        Ok(found)
    }
}

impl Hosts {
    /// Tries the request's own host, then ever wider wildcards, then the routes for any host.
    fn find(&self, head: &Parts, search: impl Fn(&Trees) -> Option<usize>) -> Option<usize> {
        if self.named.is_empty() {
            return search(&self.any);
        }
        let host = host_of(head);
        let names =
            [&*host].into_iter().chain(host.match_indices('.').map(|(dot, _)| &host[dot..]));
        names.filter_map(|name| self.named.get(name)).chain([&self.any]).find_map(search)
    }
}

impl Trees {
    fn add(&mut self, rule: &Match, route: usize) {
        self.strict.add(rule, false, route);
        self.lenient.add(rule, true, route);
    }
}

pub(crate) fn ambiguous() -> Refusal {
    Code::AmbiguousPath.because("Servers read this path in more than one way. Check its capitals, slashes, `;` and escapes.")
}

/// What `{name}` stands for in a path that `pattern` matched, still encoded.
pub(crate) fn parameter<'a>(pattern: &PathPattern, name: &str, path: &'a str) -> Option<&'a str> {
    path.split('/').nth(1 + pattern.parameter(name)?)
}

/// In lower case, with no port and no final dot.
fn host_of(head: &Parts) -> Cow<'_, str> {
    let host =
        head.headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let end =
        host.find(']').map(|bracket| bracket + 1).or_else(|| host.find(':')).unwrap_or(host.len());
    let name = host[..end].trim_end_matches('.');
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    }
}

fn accepts(rule: &Match, method: &Method, head: &Parts) -> bool {
    // Servers answer HEAD with the code for GET, so it meets the rules for GET.
    let has_method = rule.methods.is_empty()
        || rule.methods.contains(method)
        || method == Method::HEAD && rule.methods.contains(&Method::GET) && !rule.leaves_head;
    // A preflight cannot carry the headers that it asks about.
    let has_headers = method != head.method
        || rule
            .headers
            .iter()
            .all(|(name, value)| head.headers.get_all(name).iter().any(|sent| sent == value));
    let sent = || form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    has_method
        && has_headers
        && rule
            .query
            .iter()
            .all(|(name, value)| sent().any(|pair| pair.0 == *name && pair.1 == *value))
}

#[cfg(test)]
mod tests;
