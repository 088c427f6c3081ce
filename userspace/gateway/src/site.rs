//! A setup joined to what outlives a reload: breakers, connections and fetched keys.

use std::{collections::HashMap, sync::Arc};

use edge_limiter_config::Config;
use edge_limiter_limits::{Key, Subject};

use crate::{Setup, identity::Authenticator, route::ResolvedRoute, upstream::Upstream};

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
        let plans = config.plans.keys().map(|name| name.as_str().into());
        Self {
            setup: setup.clone(),
            authenticator: Authenticator::new(setup, earlier.map(|site| &site.authenticator)),
            routes: ResolvedRoute::all(setup, &by_name(&upstreams)),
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

fn by_name(upstreams: &[Arc<Upstream>]) -> HashMap<&str, &Arc<Upstream>> {
    upstreams.iter().map(|upstream| (upstream.name.as_str(), upstream)).collect()
}
