//! A setup joined to what outlives a reload: breakers, connections and fetched keys.

use std::{collections::HashMap, sync::Arc};

use edge_limiter_config::{Config, Cors, Route, RouteAuth, Sticky};
use edge_limiter_limits::{Digest, Key, Subject};

use crate::{
    Setup, aggregate::Part, identity::Authenticator, transcode::Bindings, upstream::Upstream,
};

pub(crate) struct Site {
    pub(crate) setup: Arc<Setup>,
    pub(crate) authenticator: Authenticator,
    /// In the order of the file, as are the routes and the plans.
    pub(crate) upstreams: Vec<Arc<Upstream>>,
    pub(crate) routes: Vec<ResolvedRoute>,
    pub(crate) plans: Vec<Arc<str>>,
    pub(crate) default_plan: Option<usize>,
    pub(crate) everyone: Subject,
}

/// A route with its names looked up, so that a request looks up none.
pub(crate) struct ResolvedRoute {
    pub(crate) name: String,
    pub(crate) settings: Route,
    pub(crate) auth: RouteAuth,
    pub(crate) cors: Option<Cors>,
    pub(crate) subject: Subject,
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

impl Site {
    pub(crate) fn new(setup: &Arc<Setup>, earlier: Option<&Self>) -> Self {
        let config = &setup.config;
        let before: HashMap<_, _> =
            earlier.map(|site| by_name(&site.upstreams)).unwrap_or_default();
        let upstreams: Vec<_> = (0..config.upstreams.len())
            .zip(&config.upstreams)
            .map(|(index, (name, settings))| {
                let before = before.get(name.as_str()).map(|upstream| &***upstream);
                Arc::new(Upstream::new(name, settings, setup.connectors[index].clone(), before))
            })
            .collect();
        let named = by_name(&upstreams);
        let routes = config
            .routes
            .iter()
            .map(|(name, route)| ResolvedRoute::new(setup, name, route, &named));
        let plans = config.plans.keys().map(|name| name.as_str().into());
        Self {
            setup: setup.clone(),
            authenticator: Authenticator::new(setup, earlier.map(|site| &site.authenticator)),
            routes: routes.collect(),
            plans: plans.collect(),
            default_plan: config
                .default_plan
                .as_ref()
                .and_then(|name| config.plans.get_index_of(name)),
            everyone: Subject::new(&Key::Global, ""),
            upstreams,
        }
    }

    pub(crate) fn config(&self) -> &Config {
        &self.setup.config
    }

    pub(crate) fn plan_named(&self, name: &str) -> Option<usize> {
        self.plans.iter().position(|plan| **plan == *name)
    }
}

impl ResolvedRoute {
    fn new(
        setup: &Setup,
        name: &str,
        route: &Route,
        upstreams: &HashMap<&str, &Arc<Upstream>>,
    ) -> Self {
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
        Self {
            parts: parts.collect(),
            grpc: setup.services.of_route(name),
            name: name.to_owned(),
            settings: route.clone(),
            auth: route.auth.unwrap_or(if guarded { RouteAuth::Required } else { RouteAuth::None }),
            cors: route.cors.as_ref().or(config.cors.as_ref()).cloned(),
            subject: Subject::new(&Key::Route, name),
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

fn by_name(upstreams: &[Arc<Upstream>]) -> HashMap<&str, &Arc<Upstream>> {
    upstreams.iter().map(|upstream| (upstream.name.as_str(), upstream)).collect()
}
