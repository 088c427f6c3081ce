//! Turns each match of each rule into a route.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::{
    backends::Backends,
    filters,
    guards::Guard,
    listeners::{Listeners, Scope},
    manifests::{Manifests, Object},
    matches,
    notes::Notes,
    spec::{Match, Route, Rule},
    unique_name, validate,
    yaml::{self, Settings},
};

struct Converter<'a, 'b> {
    listeners: &'a Listeners<'a>,
    guards: &'a [Guard],
    backends: &'a mut Backends<'b>,
    notes: &'a mut Notes,
    routes: IndexMap<String, Settings>,
    /// The route that has each `match`.
    taken: HashMap<String, String>,
}

pub(crate) fn convert<'a>(
    manifests: &'a Manifests,
    listeners: &'a Listeners<'a>,
    backends: &'a mut Backends,
    notes: &'a mut Notes,
) -> IndexMap<String, Settings> {
    let mut scopes: Vec<_> =
        manifests.routes.iter().map(|it| listeners.scopes(it, notes)).collect();
    // A route that names its scheme goes before those that do not, so all do or none does.
    let is_uniform = |scopes: &Vec<Scope>| {
        scopes.is_empty()
            || scopes.len() == listeners.schemes()
                && scopes.iter().all(|it| it.hosts == scopes[0].hosts)
    };
    if scopes.iter().all(is_uniform) {
        for scopes in &mut scopes {
            scopes.truncate(1);
            scopes.iter_mut().for_each(|scope| scope.scheme = None);
        }
    }
    let (routes, taken) = Default::default();
    let mut converter =
        Converter { listeners, guards: &manifests.guards, backends, notes, routes, taken };
    let unstated = [Rule::default()];
    for (route, scopes) in manifests.routes.iter().zip(&scopes) {
        let rules = if route.spec.rules.is_empty() { &unstated[..] } else { &route.spec.rules };
        for (index, rule) in rules.iter().enumerate() {
            scopes.iter().for_each(|scope| converter.add(route, index, rule, scope));
        }
    }
    converter.routes
}

impl Converter<'_, '_> {
    fn add(&mut self, route: &Object<Route>, index: usize, rule: &Rule, scope: &Scope) {
        let place = format!("{}: spec.rules.{index}", route.place);
        let action = self.action(route, rule, &place, scope).inspect_err(|cause| {
            self.notes.add(&format!("{place} (as a whole)"), format!("answers 500: {cause}"));
        });
        let (fails, action) = (action.is_err(), action.unwrap_or_else(|_| failure()));
        let unstated = [Match::default()];
        let conditions = if rule.matches.is_empty() { &unstated[..] } else { &rule.matches };
        for (at, conditions) in conditions.iter().enumerate() {
            let place = format!("{place}.matches.{at}");
            let setting = matches::convert(conditions, scope).or_else(|cause| {
                // Left out, its requests would reach another route without the rule's filters.
                let (prefix, wider) =
                    fails.then(|| matches::widen(conditions, scope)).ok_or(&cause)?;
                self.notes.add(&place, format!("widened to all of {prefix}: {cause}"));
                Ok::<_, String>(wider)
            });
            let setting = match setting.and_then(|setting| self.unclaimed(setting)) {
                Ok(setting) => setting,
                Err(cause) => {
                    self.notes.add(&place, format!("left out: {cause}"));
                    continue;
                }
            };
            let rule_name = rule.name.clone().unwrap_or_else(|| index.to_string());
            let scheme = scope.scheme.map(|scheme| format!("-{scheme}")).unwrap_or_default();
            let wanted = format!("{}-{rule_name}{scheme}", route.name);
            let name = unique_name(&wanted, |name| self.routes.contains_key(name));
            self.taken.insert(setting.to_string(), name.clone());
            self.routes
                .insert(name, [("match", setting)].into_iter().chain(action.clone()).collect());
        }
    }

    fn unclaimed(&self, setting: Value) -> Result<Value, String> {
        try_out(&[("match", setting.clone())].into_iter().chain(failure()).collect())?;
        match self.taken.get(&setting.to_string()) {
            Some(earlier) => Err(format!("route `{earlier}` takes all of its requests")),
            None => Ok(setting),
        }
    }

    /// Everything of a route but its `match`.
    fn action(
        &mut self,
        route: &Object<Route>,
        rule: &Rule,
        place: &str,
        scope: &Scope,
    ) -> Result<Settings, String> {
        let (mut settings, port) = (Settings::new(), self.listeners.port(scope.scheme));
        filters::convert(&rule.filters, place, port, &mut settings, self.notes)?;
        for (index, backend) in rule.backend_refs.iter().enumerate() {
            let (place, before) = (format!("{place}.backendRefs.{index}"), settings.len());
            filters::convert(&backend.filters, &place, port, &mut settings, self.notes)?;
            if settings.len() > before && rule.backend_refs.len() > 1 {
                return Err("the backends of a split cannot have filters of their own".to_owned());
            }
        }
        if settings.contains_key("redirect") {
            // No request is sent on, so these change nothing.
            settings.shift_remove("request_headers");
            return try_out(&settings).map(|()| settings);
        }
        settings.shift_insert(0, "upstream", json!("any"));
        try_out(&settings)?;
        settings["upstream"] = self.backends.split(route, rule)?;
        match self.guards.iter().find(|guard| guard.protects(route, self.listeners)) {
            Some(guard) => Err(format!("it cannot go without {}", guard.description)),
            None => Ok(settings),
        }
    }
}

/// What the Gateway API asks for when a rule cannot be followed.
fn failure() -> Settings {
    [("reply", json!({"status": 500, "text": "This route has no usable backend."}))].into()
}

/// The configuration's own checks say what a route cannot express.
fn try_out(route: &Settings) -> Result<(), String> {
    let upstreams = [("any".to_owned(), json!({"endpoints": "http://any"}))].into();
    let routes = [("it".to_owned(), route.clone())].into();
    validate(&yaml::document(&[], &[], &upstreams, &routes))
}
