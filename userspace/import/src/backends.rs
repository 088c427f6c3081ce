//! The Services that rules send to, as upstreams.

use std::collections::HashMap;

use edge_limiter_config::{Endpoint, Problem};
use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::{
    Options,
    filters::stated,
    manifests::{Manifests, Object},
    mistake,
    spec::{Grant, Reference, Route, Rule},
    unique_name,
};

/// The longest timeout that a configuration takes.
const NEVER: &str = "3650d";

pub(crate) struct Backends<'a> {
    grants: &'a [Object<Grant>],
    replacements: &'a [(String, Endpoint)],
    upstreams: IndexMap<String, Value>,
    /// By Service and settings. One that rules give different timeouts is several upstreams.
    names: HashMap<(String, String), String>,
}

impl<'a> Backends<'a> {
    pub(crate) fn new(manifests: &'a Manifests, options: &'a Options) -> Self {
        let (upstreams, names) = Default::default();
        Self { grants: &manifests.grants, replacements: &options.backends, upstreams, names }
    }

    /// A route's `upstream`, or why it has none.
    pub(crate) fn split(&mut self, route: &Object<Route>, rule: &Rule) -> Result<Value, String> {
        let mut weights: IndexMap<String, u32> = IndexMap::new();
        for backend in &rule.backend_refs {
            let weight = weights.entry(self.upstream(route, rule, backend)?).or_default();
            *weight = weight.saturating_add(backend.weight.unwrap_or(1));
        }
        match weights.first() {
            _ if weights.values().all(|&weight| weight == 0) => Err("it has no backend".to_owned()),
            Some((only, _)) if weights.len() == 1 => Ok(json!(only)),
            _ => Ok(json!(weights)),
        }
    }

    pub(crate) fn into_upstreams(self) -> Result<IndexMap<String, Value>, Problem> {
        let is_used = |service: &String| self.names.keys().any(|(used, _)| used == service);
        match self.replacements.iter().find(|(service, _)| !is_used(service)) {
            Some((service, _)) => {
                Err(mistake(format!("--backend names {service:?}, to which no route sends")))
            }
            None => Ok(self.upstreams),
        }
    }

    fn upstream(
        &mut self,
        route: &Object<Route>,
        rule: &Rule,
        backend: &Reference,
    ) -> Result<String, String> {
        let (name, namespace) =
            (&backend.name, backend.namespace.as_ref().unwrap_or(&route.namespace));
        let is_service = backend.kind.as_deref().is_none_or(|kind| kind == "Service")
            && backend.group.as_deref().is_none_or(|group| matches!(group, "" | "core"));
        let port = backend.port.filter(|_| is_service);
        let port = port.ok_or_else(|| format!("backend {name} is not a Service with a port"))?;
        if *namespace != route.namespace && !self.is_granted(route, namespace, name) {
            return Err(format!(
                "the manifests have no ReferenceGrant for Service {namespace}/{name}"
            ));
        }
        let replacements = self.replacements.iter().filter(|(service, _)| service == name);
        let mut endpoints: Vec<_> =
            replacements.map(|(_, endpoint)| endpoint.to_string()).collect();
        if endpoints.is_empty() {
            let url = format!("http://{name}.{namespace}.svc.cluster.local:{port}");
            endpoints.push(url.parse::<Endpoint>().map_err(|error| error.to_string())?.to_string());
        }
        let retries = rule
            .retry
            .as_ref()
            .map(|it| stated(json!({"attempts": it.attempts, "statuses": it.codes})));
        let settings =
            stated(json!({"endpoints": endpoints, "timeout": timeout(rule)?, "retries": retries}));
        let Self { names, upstreams, .. } = self;
        let known = names.entry((name.clone(), settings.to_string())).or_insert_with(|| {
            let name = unique_name(name, |name| upstreams.contains_key(name));
            upstreams.insert(name.clone(), settings);
            name
        });
        Ok(known.clone())
    }

    fn is_granted(&self, route: &Object<Route>, namespace: &str, service: &str) -> bool {
        let is_route = |from: &Reference| {
            (from.kind.as_ref(), from.namespace.as_ref())
                == (Some(&route.kind), Some(&route.namespace))
        };
        let is_service = |to: &Reference| {
            to.kind.as_deref() == Some("Service") && (to.name.is_empty() || to.name == service)
        };
        self.grants.iter().filter(|grant| grant.namespace == namespace).any(|grant| {
            grant.spec.from.iter().any(is_route) && grant.spec.to.iter().any(is_service)
        })
    }
}

/// The shorter of the rule's two. Zero means none.
fn timeout(rule: &Rule) -> Result<Option<String>, String> {
    let texts = [&rule.timeouts.request, &rule.timeouts.backend_request].into_iter().flatten();
    let spans = texts.map(|text| millis(text).ok_or_else(|| format!("{text:?} is not a duration")));
    let spans = spans.collect::<Result<Vec<_>, _>>()?;
    Ok(match spans.iter().filter(|&&span| span > 0).min() {
        Some(span) if span % 1000 == 0 => Some(format!("{}s", span / 1000)),
        Some(span) => Some(format!("{span}ms")),
        None => spans.first().map(|_| NEVER.to_owned()),
    })
}

/// Reads a duration such as `1m30s`.
fn millis(mut text: &str) -> Option<u64> {
    let mut total = None;
    while !text.is_empty() {
        let (count, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000)];
        let each;
        (text, each) =
            units.into_iter().find_map(|(unit, each)| Some((rest.strip_prefix(unit)?, each)))?;
        total =
            Some((u64::from(count.parse::<u32>().ok()?) * each).checked_add(total.unwrap_or(0))?);
    }
    total
}
