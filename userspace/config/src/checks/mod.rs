//! Checks that span several sections.

mod limits;

use std::collections::{BTreeSet, HashMap};

use edge_limiter_limits::Key;

use crate::{Config, HeaderSet, Problem, Protocol, RouteAuth};

/// One decision holds a lock for each of its limits.
const MAX_LIMITS_A_ROUTE: usize = 32;

pub(crate) fn run(config: &mut Config) -> Result<(), Problem> {
    config.kernel.check()?;
    config.store.check()?;
    config.auth.check(&mut config.warnings)?;
    config.admin.iter().try_for_each(|admin| admin.check(&mut config.warnings))?;
    config.telemetry.check()?;
    listeners(config)?;
    upstreams(config)?;
    routes(config)?;
    let mut warnings = limits::check(config)?;
    warnings.extend(doubts_about_identity(config));
    config.warnings.extend(warnings);
    if [HeaderSet::XRatelimit, HeaderSet::XRatelimitSeconds]
        .iter()
        .all(|set| config.headers.contains(set))
    {
        return Err(Problem::new(
            "`headers` has x-ratelimit and x-ratelimit-seconds, which share names; keep one",
        ));
    }
    Ok(())
}

fn doubts_about_identity(config: &Config) -> impl Iterator<Item = Problem> {
    let everyone =
        config.trusted_proxies.networks.iter().filter(|network| network.0.prefix_len() == 0);
    let everyone = everyone.map(|network| {
        Problem::new(format!(
            "`trusted_proxies` has {network}, so any client can choose its address and escape \
             its limits; list only your proxies"
        ))
    });
    let needs_credentials =
        |key: &Key| matches!(key, Key::User | Key::Org | Key::ApiKey | Key::Claim(_));
    let unidentified = config
        .limits
        .iter()
        .filter(move |limit| !config.auth.is_present() && limit.per.iter().any(needs_credentials));
    everyone.chain(unidentified.map(|limit| {
        limit
            .problem(format!("there is no `auth` section, so `{}` counts each address", limit.name))
    }))
}

fn listeners(config: &Config) -> Result<(), Problem> {
    let mut tls = config.listeners.iter().filter_map(|listener| listener.tls.as_ref());
    let stray =
        tls.clone().find_map(|tls| tls.client_crl.as_ref().filter(|_| tls.client_ca.is_none()));
    if let Some(path) = stray {
        return Err(path.problem("`client_crl` needs a `client_ca`"));
    }
    if let Some(entry) = &config.auth.client_certificates
        && !tls.any(|tls| tls.client_ca.is_some())
    {
        return Err(
            entry.problem("no listener asks for client certificates; give its `tls` a `client_ca`")
        );
    }
    for (index, listener) in config.listeners.iter().enumerate() {
        let address = listener.address;
        if address.port() != 0
            && config.listeners[..index].iter().any(|earlier| earlier.address == address)
        {
            return Err(listener
                .problem(format!("an earlier listener has the address {address}; remove one")));
        }
        if listener.health.as_ref().is_some_and(|path| !path.starts_with('/')) {
            return Err(listener.problem("`health` must be a path such as /healthz"));
        }
        if let Some(tls) = listener.tls.as_ref().filter(|tls| tls.certificates.is_empty()) {
            return Err(tls.problem("`certificates` is empty; add {cert: FILE, key: FILE}"));
        }
        if !((1 << 10)..=(1 << 20)).contains(&listener.max_header.0) {
            return Err(listener.problem("`max_header` must be from 1KiB to 1MiB"));
        }
        let proxies = &config.trusted_proxies;
        if listener.proxy_protocol && proxies.networks.is_empty() && proxies.files.is_empty() {
            return Err(
                listener.problem("`proxy_protocol` is read only from `trusted_proxies`; list them")
            );
        }
        if config.routes.is_empty() {
            return Err(listener.problem(
                "there is nothing to serve; add `upstreams` and `routes`, or pass --upstream",
            ));
        }
    }
    Ok(())
}

fn upstreams(config: &Config) -> Result<(), Problem> {
    for (name, upstream) in &config.upstreams {
        name.is_plain("upstream")?;
        let is_path =
            |path: &str| path.starts_with('/') && path.parse::<http::uri::PathAndQuery>().is_ok();
        if let Some(health) = upstream.health.as_ref().filter(|health| !is_path(&health.path)) {
            return Err(health.problem("`path` must be a path such as /healthz"));
        }
        let has_tls_files = upstream.ca_file.is_some() || upstream.client_certificate.is_some();
        if has_tls_files && upstream.endpoints.iter().any(|endpoint| !endpoint.tls) {
            return Err(name.problem(format!(
                "upstream `{name}` has certificates, so its endpoints must be https://"
            )));
        }
        if upstream.protocol == Protocol::Http1 && !upstream.protos.is_empty() {
            return Err(name.problem(format!(
                "upstream `{name}` has `protos`, and gRPC needs HTTP/2; remove `protocol`"
            )));
        }
        if upstream.endpoints.is_empty() {
            return Err(name.problem(format!(
                "upstream `{name}` has no `endpoints`; add [http://127.0.0.1:3000]"
            )));
        }
    }
    Ok(())
}

fn routes(config: &Config) -> Result<(), Problem> {
    let upstreams: BTreeSet<_> = config.upstreams.keys().map(|name| name.as_str()).collect();
    let mut matches = HashMap::new();
    for (name, route) in &config.routes {
        name.is_plain("route")?;
        if let Some(unknown) = route.upstreams().find(|name| !upstreams.contains(name.as_str())) {
            unknown.among("upstream", upstreams.iter().copied())?;
        }
        let wrong = |cause: &str| Err(name.problem(format!("route `{name}`: {cause}")));
        if let Some(cause) = route.misfit() {
            return wrong(&cause);
        }
        route.aggregate.iter().try_for_each(|parts| parts.check(&route.matches.path))?;
        if let Some(earlier) = matches.insert(&route.matches, name) {
            return wrong(&format!(
                "it matches the same requests as `{earlier}`; change or remove one"
            ));
        }
        let wants_credentials =
            route.auth.is_some_and(|auth| auth != RouteAuth::None) || !route.scopes.is_empty();
        if wants_credentials && !config.auth.is_present() {
            return wrong("it asks for credentials, but there is no `auth` section; add one");
        }
        if !route.scopes.is_empty() && route.auth.is_some_and(|auth| auth != RouteAuth::Required) {
            return wrong("`scopes` need `auth: required`");
        }
        if let Some(unit) = route
            .usage
            .keys()
            .find(|&unit| config.limits.iter().all(|limit| limit.unit.as_ref() != Some(unit)))
        {
            return wrong(&format!("no limit has `unit: {unit}`; add one, or remove this `usage`"));
        }
        if config.limits.iter().filter(|limit| route.cost_to(limit).is_some()).count()
            > MAX_LIMITS_A_ROUTE
        {
            return wrong(&format!(
                "more than {MAX_LIMITS_A_ROUTE} limits cover it; narrow some with `groups`"
            ));
        }
    }
    Ok(())
}
