//! The router, for requests that are known only from a log.

use std::borrow::Cow;

use edge_limiter_config::{Config, Route, Scheme};
use foldhash::HashMap;
use http::{Request, header, request::Parts};
use percent_encoding::percent_decode_str;

use super::{Router, normal_path, parameter};
use crate::request::with_path;

pub struct Routes {
    router: Router,
    /// Logs leave out the headers, the query or the scheme that these routes match by.
    particular: HashMap<String, usize>,
    health_paths: Vec<String>,
    /// Reused, so that a line allocates little.
    head: Parts,
}

pub struct Routed {
    /// Its position in the file.
    pub route: usize,
    uri: http::Uri,
}

impl Routes {
    pub fn new(config: &Config) -> Self {
        let particular =
            config.routes.iter().enumerate().filter(|(_, (_, Route { matches, .. }))| {
                !matches.headers.is_empty() || !matches.query.is_empty() || matches.scheme.is_some()
            });
        Self {
            router: Router::new(config.routes.values().map(|route| &route.matches)),
            particular: particular.map(|(index, (name, _))| (name.value.clone(), index)).collect(),
            health_paths: config
                .listeners
                .iter()
                .filter_map(|listener| listener.health.clone())
                .collect(),
            head: Request::new(()).into_parts().0,
        }
    }

    /// `None` for a request that the gateway would answer before it came to a route.
    pub fn find(
        &mut self,
        method: &str,
        host: Option<&str>,
        target: &str,
        logged_route: Option<&str>,
    ) -> Option<Routed> {
        let head = &mut self.head;
        (head.method, head.uri) = (method.parse().ok()?, target.parse().ok()?);
        if let Cow::Owned(path) = normal_path(head.uri.path())? {
            head.uri = with_path(&head.uri, path).ok()?;
        }
        if !head.uri.path().starts_with('/')
            || self.health_paths.iter().any(|path| path == head.uri.path())
        {
            return None;
        }
        let host = host.unwrap_or_default();
        if head.headers.get(header::HOST).is_none_or(|known| known != host) {
            head.headers.insert(header::HOST, host.parse().ok()?);
        }
        let route = match logged_route.and_then(|name| self.particular.get(name)) {
            Some(&route) => route,
            None => {
                [Scheme::Https, Scheme::Http]
                    .into_iter()
                    .find_map(|scheme| self.router.find(scheme, &head.method, head).ok())?
                    .route
            }
        };
        Some(Routed { route, uri: std::mem::take(&mut head.uri) })
    }
}

impl Routed {
    pub fn parameter(&self, route: &Route, name: &str) -> Option<Cow<'_, str>> {
        parameter(&route.matches.path, name, self.uri.path())
            .map(|value| percent_decode_str(value).decode_utf8_lossy())
    }
}
