//! The file as it is written, and the flags and defaults that complete it.

use std::{net::Ipv4Addr, num::NonZeroUsize, path::PathBuf};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Admin, Auth, Config, Cors, Flags, HeaderSet, Kernel, Listener, Located, Problem, Route, Size,
    Store, Telemetry, TrustedProxies, Upstream,
    escalation::Escalation,
    limit::LimitFields,
    plan::PlanFields,
    shapes::{Switch, one_or_many},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Document {
    state_dir: Option<PathBuf>,
    workers: Option<NonZeroUsize>,
    user: Option<String>,
    kernel: Kernel,
    listeners: Vec<Located<Listener>>,
    trusted_proxies: TrustedProxies,
    store: Store,
    auth: Option<Located<Auth>>,
    upstreams: IndexMap<Located<String>, Upstream>,
    routes: IndexMap<Located<String>, Route>,
    limits: IndexMap<Located<String>, LimitFields>,
    plans: IndexMap<Located<String>, PlanFields>,
    default_plan: Option<Located<String>>,
    #[serde(deserialize_with = "one_or_many")]
    headers: Vec<HeaderSet>,
    cors: Option<Cors>,
    max_memory: Option<Size>,
    escalation: Switch<Escalation>,
    admin: Option<Located<Admin>>,
    telemetry: Telemetry,
}

impl Document {
    /// The name of the upstream and the route that are made without being written.
    const DEFAULT: &str = "default";

    pub(crate) fn with(mut self, flags: Flags) -> Self {
        let named = |name: &str| Located::from(name.to_owned());
        if !flags.interfaces.is_empty() {
            self.kernel.interfaces = flags.interfaces;
        }
        if let Some(address) = flags.listen {
            // A lone listener keeps its TLS, so that a flag never turns it off unseen.
            match &mut self.listeners[..] {
                [only] => only.value.address = address,
                _ => self.listeners = vec![Listener::plain(address).into()],
            }
        }
        if let Some(endpoint) = flags.upstream {
            match self.upstreams.values_mut().collect::<Vec<_>>()[..] {
                [ref mut only] => only.endpoints = vec![endpoint],
                _ => {
                    self.upstreams.insert(named(Self::DEFAULT), Upstream::single(endpoint));
                    self.routes.insert(named(Self::DEFAULT), Route::everything_to(Self::DEFAULT));
                }
            }
        }
        if let Some(rate) = flags.limit {
            self.limits.retain(|name, _| name.value != "per-address");
            self.limits.insert(named("per-address"), LimitFields::per_address(rate));
        }
        if self.routes.is_empty()
            && self.upstreams.len() == 1
            && let Some((only, _)) = self.upstreams.first()
        {
            self.routes.insert(named(Self::DEFAULT), Route::everything_to(only));
        }
        // Writes to an aggregate's path are left to other routes.
        for route in self.routes.values_mut().filter(|route| route.aggregate.is_some()) {
            if route.matches.methods.is_empty() {
                route.matches.methods.push(http::Method::GET);
            }
        }
        if self.listeners.is_empty() && !self.upstreams.is_empty() {
            self.listeners.push(Listener::plain((Ipv4Addr::LOCALHOST, 8080).into()).into());
        }
        self
    }

    pub(crate) fn into_config(self) -> Result<Config, Problem> {
        if let Some(auth) = self.auth.as_ref().filter(|auth| !auth.is_present()) {
            return Err(auth.problem(
                "`auth` names no credentials; add `jwt` or `api_keys: {}`, or remove it",
            ));
        }
        let mut limits = Vec::new();
        for (name, fields) in self.limits {
            limits.push(Located {
                value: fields.into_limit(&name, self.store.on_failure)?,
                line: name.line,
            });
        }
        limits.sort_by(|a, b| a.name.cmp(&b.name));
        let mut plans = IndexMap::new();
        for (name, fields) in self.plans {
            plans.insert(name.value.clone(), fields.apply(&name, &mut limits)?);
        }
        if let Some(plan) = &self.default_plan {
            plan.among("plan", plans.keys().map(String::as_str))?;
        }
        Ok(Config {
            file: None,
            state_dir: self.state_dir,
            workers: self.workers,
            user: self.user,
            kernel: self.kernel,
            listeners: self.listeners,
            trusted_proxies: self.trusted_proxies,
            store: self.store,
            auth: self.auth.map(|auth| auth.value).unwrap_or_default(),
            upstreams: self.upstreams,
            routes: self.routes,
            limits,
            plans,
            default_plan: self.default_plan.map(|plan| plan.value),
            headers: self.headers,
            cors: self.cors,
            max_memory: self.max_memory,
            escalation: self.escalation.0.map(Escalation::settings).transpose()?,
            admin: self.admin,
            telemetry: self.telemetry,
            warnings: Vec::new(),
        })
    }
}
