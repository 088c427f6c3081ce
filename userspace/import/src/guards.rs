//! Checks of credentials that stand outside the routes. None can be carried over, and what one
//! protects must not be served without it.

use serde_json::Value;

use crate::{listeners::Listeners, manifests::Object, spec::Route};

/// Each implementation has its own kinds: SecurityPolicy, AuthPolicy, AuthorizationPolicy and more.
const POLICY_WORDS: [&str; 2] = ["Auth", "Security"];

pub(crate) struct Guard {
    /// What a route would go without.
    pub(crate) description: String,
    /// Of the Gateway or the route that it protects.
    kind: String,
    namespace: String,
    name: String,
}

impl Guard {
    /// Those that `object`, which `item` holds in whole, sets up.
    pub(crate) fn all_in(object: &Object<()>, item: &Value) -> Vec<Self> {
        let (Object { kind, namespace, name, .. }, spec) = (object, &item["spec"]);
        let guard = |description: String, kind: &str, name: &str| Self {
            description,
            kind: kind.to_owned(),
            namespace: namespace.clone(),
            name: name.to_owned(),
        };
        let mut listeners = spec["listeners"].as_array().into_iter().flatten();
        if spec.pointer("/tls/frontend").is_some()
            || listeners.any(|listener| listener.pointer("/tls/frontendValidation").is_some())
        {
            return vec![guard(format!("the client certificates of {kind} {name}"), kind, name)];
        }
        if !POLICY_WORDS.iter().any(|word| kind.contains(word)) {
            return Vec::new();
        }
        let targets = spec["targetRefs"].as_array().into_iter().flatten();
        let of_target = |target: &Value| {
            let description = format!("{kind} {namespace}/{name}");
            Some(guard(description, target["kind"].as_str()?, target["name"].as_str()?))
        };
        targets.chain([&spec["targetRef"]]).filter_map(of_target).collect()
    }

    pub(crate) fn protects(&self, route: &Object<Route>, listeners: &Listeners) -> bool {
        let is_named =
            |namespace: &str, name: &str| self.namespace == namespace && self.name == name;
        if self.kind != "Gateway" {
            return self.kind == route.kind && is_named(&route.namespace, &route.name);
        }
        match listeners.gateway {
            Some(gateway) => is_named(&gateway.namespace, &gateway.name),
            None => route.spec.parent_refs.iter().any(|parent| {
                is_named(parent.namespace.as_ref().unwrap_or(&route.namespace), &parent.name)
            }),
        }
    }
}
