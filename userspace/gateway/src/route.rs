//! A route with its names looked up, so that a request looks up none.

use std::{collections::HashMap, ops::Deref, sync::Arc};

use edge_limiter_config::{Cors, PathPattern, Route, RouteAuth, Sticky};
use edge_limiter_limits::{Digest, Key, Subject};

use crate::{Setup, aggregate::Part, transcode::Bindings, upstream::Upstream};

pub(crate) struct ResolvedRoute {
    pub(crate) name: String,
    pub(crate) subject: Subject,
    pub(crate) path: PathPattern,
    handling: Arc<Handling>,
}

/// What a route does with a request. Routes that do the same share one, which then stays in the
/// processor's caches however many they are.
pub(crate) struct Handling {
    /// Its `matches` are left empty.
    pub(crate) settings: Route,
    pub(crate) auth: RouteAuth,
    pub(crate) cors: Option<Cors>,
    /// The position of each limit that covers it, and its cost to that limit.
    pub(crate) costs: Vec<(usize, u64)>,
    pub(crate) reads_body: bool,
    /// Empty unless it is an aggregate.
    pub(crate) parts: Vec<Part>,
    /// Present if it turns JSON into gRPC.
    pub(crate) grpc: Option<Arc<Bindings>>,
    /// Each upstream, with the sum of the weights up to and including its own.
    split: Vec<(Arc<Upstream>, u64)>,
}

type Upstreams<'a> = HashMap<&'a str, &'a Arc<Upstream>>;

impl ResolvedRoute {
    /// In the order of the file.
    pub(crate) fn all(setup: &Setup, upstreams: &Upstreams) -> Vec<Self> {
        let mut shared = HashMap::new();
        let routes = setup.config.routes.iter().map(|(name, route)| {
            let own = || Arc::new(Handling::new(setup, name, route, upstreams));
            Self {
                name: name.value.clone(),
                subject: Subject::new(&Key::Route, name),
                path: route.matches.path.clone(),
                handling: match route.plain_handling() {
                    Some(handling) => shared.entry(handling).or_insert_with(own).clone(),
                    None => own(),
                },
            }
        });
        routes.collect()
    }
}

impl Deref for ResolvedRoute {
    type Target = Handling;

    fn deref(&self) -> &Handling {
        &self.handling
    }
}

impl Handling {
    fn new(setup: &Setup, name: &str, route: &Route, upstreams: &Upstreams) -> Self {
        let config = &setup.config;
        let limits = config.limits.iter().enumerate();
        let costs: Vec<_> =
            limits.filter_map(|(index, limit)| Some((index, route.cost_to(limit)?))).collect();
        let mut keys = costs.iter().flat_map(|&(index, _)| &config.limits[index].per);
        let guarded =
            config.auth.is_present() && (route.redirect.is_none() || !route.scopes.is_empty());
        let weights = route.upstream.iter().flat_map(|split| &split.0);
        let split = weights.scan(0, |sum, (name, weight)| {
            *sum += u64::from(*weight);
            Some((Arc::clone(upstreams.get(name.as_str())?), *sum))
        });
        let parts = route.aggregate.iter().flat_map(|parts| &parts.0).filter_map(|(key, part)| {
            let upstream = upstreams.get(part.upstream.as_str())?;
            Part::new(key, part, upstream, setup.services.of_part(name, key))
        });
        let mut settings = route.clone();
        settings.matches = Default::default();
        Self {
            parts: parts.collect(),
            grpc: setup.services.of_route(name),
            settings,
            auth: route.auth.unwrap_or(if guarded { RouteAuth::Required } else { RouteAuth::None }),
            cors: route.cors.as_ref().or(config.cors.as_ref()).cloned(),
            reads_body: keys.any(|key| matches!(key, Key::Body(_))),
            costs,
            split: split.collect(),
        }
    }

    /// A caller has a fixed place between 0 and 1, so raising a canary's weight only adds callers.
    pub(crate) fn upstream(&self, caller: impl FnOnce(Sticky) -> Digest) -> Option<&Arc<Upstream>> {
        let (last, total) = self.split.last()?;
        if self.split.len() == 1 {
            return Some(last);
        }
        let place =
            self.settings.sticky.map_or_else(|| fastrand::u64(..), |sticky| caller(sticky).0[1]);
        let point = ((u128::from(place) * u128::from(*total)) >> 64) as u64;
        self.split.iter().find(|(_, end)| point < *end).map(|(upstream, _)| upstream)
    }
}
