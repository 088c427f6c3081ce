//! A Gateway's listeners, and the schemes and hosts under which they serve a route.

use std::collections::{BTreeMap, BTreeSet};

use edge_limiter_config::Problem;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use crate::{
    Options,
    manifests::{Manifests, Object},
    mistake,
    notes::Notes,
    spec::{Gateway, Listener, Reference, Route},
};

pub(crate) struct Listeners<'a> {
    /// Without one, every route is served as it is.
    pub(crate) gateway: Option<&'a Object<Gateway>>,
    served: Vec<&'a Listener>,
}

/// Where a route is served.
#[derive(Default, PartialEq)]
pub(crate) struct Scope {
    /// `None` for every scheme that has a listener.
    pub(crate) scheme: Option<&'static str>,
    /// Empty for any.
    pub(crate) hosts: BTreeSet<String>,
}

/// `None` stands for any host.
type Hosts = BTreeSet<Option<String>>;

impl<'a> Listeners<'a> {
    pub(crate) fn new(
        manifests: &'a Manifests,
        options: &Options,
        notes: &mut Notes,
    ) -> Result<Self, Problem> {
        let Some(gateway) = choose(&manifests.gateways, options)? else {
            if let [name, ..] = &options.listeners[..] {
                return Err(mistake(format!("there is no Gateway, and so no listener {name:?}")));
            }
            notes.add(
                "listeners",
                "the manifests have no Gateway, so every route is served on 127.0.0.1:8080",
            );
            return Ok(Self { gateway: None, served: Vec::new() });
        };
        for other in manifests.gateways.iter().filter(|other| !std::ptr::eq(*other, gateway)) {
            notes.add(&other.place, "left out: it is not the chosen Gateway");
        }
        let listeners = &gateway.spec.listeners;
        if let Some(name) =
            options.listeners.iter().find(|&name| listeners.iter().all(|it| it.name != *name))
        {
            return Err(mistake(format!("{} has no listener {name:?}", gateway.place)));
        }
        let mut served = Vec::new();
        for (index, listener) in listeners.iter().enumerate() {
            let place = format!("{}: spec.listeners.{index}", gateway.place);
            let is_chosen =
                options.listeners.is_empty() || options.listeners.contains(&listener.name);
            let ends_tls = listener.tls.mode.as_deref().is_none_or(|mode| mode == "Terminate");
            let has_certificates = ends_tls && !listener.tls.certificate_refs.is_empty();
            match &*listener.protocol {
                _ if !is_chosen => notes.add(&place, "left out: it is not a chosen listener"),
                "HTTP" => served.push(listener),
                "HTTPS" if has_certificates => served.push(listener),
                _ => notes
                    .add(&place, "left out: only HTTP, and HTTPS with certificates, are served"),
            }
            for (at, secret) in
                listener.tls.certificate_refs.iter().enumerate().filter(|_| is_chosen)
            {
                let folder = secret_folder(gateway, secret);
                let message = format!(
                    "put this Secret's tls.crt and tls.key in {folder}/, beside the configuration"
                );
                notes.add(&format!("{place}.tls.certificateRefs.{at}"), message);
            }
        }
        Ok(Self { gateway: Some(gateway), served })
    }

    /// The `listeners` section, with one for each port.
    pub(crate) fn settings(&self) -> Vec<Value> {
        let Some(gateway) = self.gateway else { return vec![json!({"address": "127.0.0.1:8080"})] };
        let mut ports: IndexMap<_, IndexSet<_>> = IndexMap::new();
        for listener in &self.served {
            let secrets = listener.tls.certificate_refs.iter();
            let folders = secrets.map(|secret| secret_folder(gateway, secret));
            ports.entry((listener.port, scheme(listener))).or_default().extend(folders);
        }
        let setting = |((port, scheme), folders): ((u16, _), IndexSet<String>)| {
            let mut setting = json!({"address": format!("0.0.0.0:{port}")});
            if scheme == "https" {
                let pair =
                    |it| json!({"cert": format!("{it}/tls.crt"), "key": format!("{it}/tls.key")});
                setting["tls"]["certificates"] = folders.iter().map(pair).collect();
            }
            setting
        };
        ports.into_iter().map(setting).collect()
    }

    /// The port of the listeners for `scheme`, if they have just one.
    pub(crate) fn port(&self, wanted: Option<&str>) -> Option<u16> {
        let listeners =
            self.served.iter().filter(|it| wanted.is_none_or(|wanted| scheme(it) == wanted));
        let ports: BTreeSet<_> = listeners.map(|listener| listener.port).collect();
        ports.first().copied().filter(|_| ports.len() == 1)
    }

    /// One scope for each scheme that serves `route`.
    pub(crate) fn scopes(&self, route: &Object<Route>, notes: &mut Notes) -> Vec<Scope> {
        let own: Hosts = match &route.spec.hostnames[..] {
            [] => [None].into(),
            names => names.iter().map(|name| Some(name.to_ascii_lowercase())).collect(),
        };
        let Some(gateway) = self.gateway else { return vec![Scope::new(None, own)] };
        let mut schemes: BTreeMap<_, BTreeMap<_, Hosts>> = BTreeMap::new();
        for listener in &self.served {
            let hosts =
                schemes.entry(scheme(listener)).or_default().entry(listener.port).or_default();
            if attaches(route, gateway, listener, notes) {
                hosts.extend(own.iter().filter_map(|host| shared(host, &listener.hostname)));
            }
        }
        let mut scopes = Vec::new();
        for (scheme, ports) in schemes {
            // Routes do not look at the port, so what one port serves, all of its scheme do.
            let mut hosts: BTreeSet<_> = ports.into_values().collect();
            match hosts.pop_first() {
                Some(only) if hosts.is_empty() && only.is_empty() => {}
                Some(only) if hosts.is_empty() => scopes.push(Scope::new(Some(scheme), only)),
                _ => {
                    let message = format!(
                        "left out for {scheme}: its ports serve it differently; import each with --listener"
                    );
                    notes.add(&route.place, message);
                    return scopes;
                }
            }
        }
        if scopes.is_empty() {
            notes.add(
                &route.place,
                format!("left out: no listener of Gateway {} takes it", gateway.name),
            );
        }
        scopes
    }

    pub(crate) fn schemes(&self) -> usize {
        self.served.iter().map(|it| scheme(it)).collect::<BTreeSet<_>>().len().max(1)
    }
}

impl Scope {
    fn new(scheme: Option<&'static str>, hosts: Hosts) -> Self {
        Self { scheme, hosts: hosts.into_iter().collect::<Option<_>>().unwrap_or_default() }
    }
}

fn choose<'a>(
    gateways: &'a [Object<Gateway>],
    options: &Options,
) -> Result<Option<&'a Object<Gateway>>, Problem> {
    let full_name = |gateway: &Object<Gateway>| format!("{}/{}", gateway.namespace, gateway.name);
    let is_named = |it: &&Object<Gateway>| {
        options.gateway.as_ref().is_none_or(|name| *name == it.name || *name == full_name(it))
    };
    match gateways.iter().filter(is_named).collect::<Vec<_>>()[..] {
        [only] => Ok(Some(only)),
        [] if options.gateway.is_none() => Ok(None),
        _ => {
            let names: Vec<_> = gateways.iter().map(full_name).collect();
            Err(mistake(format!(
                "choose one Gateway with --gateway; the manifests have [{}]",
                names.join(", ")
            )))
        }
    }
}

fn attaches(
    route: &Object<Route>,
    gateway: &Object<Gateway>,
    listener: &Listener,
    notes: &mut Notes,
) -> bool {
    let names_it = |parent: &Reference| {
        parent.kind.as_deref().is_none_or(|kind| kind == "Gateway")
            && parent.name == gateway.name
            && *parent.namespace.as_ref().unwrap_or(&route.namespace) == gateway.namespace
            && parent.section_name.as_ref().is_none_or(|name| *name == listener.name)
            && parent.port.is_none_or(|port| port == listener.port)
    };
    let kinds = &listener.allowed_routes.kinds;
    let takes_kind =
        kinds.is_empty() || kinds.iter().any(|it| it.kind.as_ref() == Some(&route.kind));
    if !takes_kind || !route.spec.parent_refs.iter().any(names_it) {
        return false;
    }
    match listener.allowed_routes.namespaces.from.as_deref() {
        Some("All") => true,
        Some("Selector") => {
            let message = format!(
                "imported without checking the namespace selector of listener {}",
                listener.name
            );
            notes.add(&route.place, message);
            true
        }
        None | Some("Same") => route.namespace == gateway.namespace,
        Some(_) => false,
    }
}

/// The narrower of two hosts, if one covers the other.
fn shared(one: &Option<String>, other: &Option<String>) -> Option<Option<String>> {
    let covers = |wide: &Option<String>, narrow: &Option<String>| match (wide, narrow) {
        (None, _) => true,
        (Some(_), None) => false,
        (Some(wide), Some(narrow)) => {
            wide == narrow || wide.strip_prefix('*').is_some_and(|suffix| narrow.ends_with(suffix))
        }
    };
    [(one, other), (other, one)]
        .into_iter()
        .find(|(wide, narrow)| covers(wide, narrow))
        .map(|(_, it)| it.clone())
}

fn scheme(listener: &Listener) -> &'static str {
    if listener.protocol == "HTTPS" { "https" } else { "http" }
}

fn secret_folder(gateway: &Object<Gateway>, secret: &Reference) -> String {
    format!("secrets/{}/{}", secret.namespace.as_ref().unwrap_or(&gateway.namespace), secret.name)
}
