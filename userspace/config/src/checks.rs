//! Checks that span several sections.

use std::collections::{BTreeSet, HashMap};

use edge_limiter_limits::{
    Capped, Coverage, Every, Key, Kind, Limit, Micros, Numbers, Rule, text::grouped,
};

use crate::{Config, HeaderSet, Located, Problem, Protocol, Route, RouteAuth};

/// One decision holds a lock for each of its limits.
const MAX_LIMITS_A_ROUTE: usize = 32;

pub(crate) fn run(config: &mut Config) -> Result<(), Problem> {
    config.kernel.check()?;
    config.store.check()?;
    config.auth.check(&mut config.warnings)?;
    config.admin.iter().try_for_each(|admin| admin.check(&mut config.warnings))?;
    config.telemetry.check()?;
    listeners(config)?;
    routes(config)?;
    let groups: BTreeSet<_> =
        config.routes.values().filter_map(|route| route.group.as_deref()).collect();
    let mut warnings = Vec::new();
    for limit in &config.limits {
        coverage(config, limit, &groups)?;
        for plan in config.plan_names() {
            config.affords(limit, &limit.numbers_on(plan)).map_err(|cause| {
                limit.problem(format!(
                    "{cause}{}",
                    plan.map(|plan| format!(" (plan `{plan}`)")).unwrap_or_default()
                ))
            })?;
            warnings.extend(unreachable_number(config, limit, plan));
        }
    }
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

impl Config {
    /// Checks that `numbers` leave room for one request on each route that `limit` covers.
    pub fn affords(&self, limit: &Limit, numbers: &Numbers) -> Result<(), String> {
        let Some(capacity @ 1..) = limit.rule(numbers, None, None).map(|rule| rule.capacity())
        else {
            return Ok(());
        };
        match self.covered_by(limit).find(|&(_, _, cost)| cost > capacity && limit.blocks()) {
            None => Ok(()),
            Some((route, _, cost)) => Err(format!(
                "route `{route}` costs {cost}, but limit `{}` never holds more than {capacity}; \
                 raise the limit or its burst, or set it to 0 to leave the route out",
                limit.name
            )),
        }
    }

    /// Every plan that a caller can be on. `None` is a caller on no plan.
    pub fn plan_names(&self) -> impl Iterator<Item = Option<&str>> {
        let none = self.default_plan.is_none().then_some(None);
        none.into_iter().chain(self.plans.keys().map(|plan| Some(plan.as_str())))
    }

    /// The name, settings and cost of each route that `limit` covers.
    pub(crate) fn covered_by<'a>(
        &'a self,
        limit: &'a Limit,
    ) -> impl Iterator<Item = (&'a str, &'a Route, u64)> {
        self.routes
            .iter()
            .filter_map(|(name, route)| Some((name.as_str(), route, route.cost_to(limit)?)))
    }
}

fn doubts_about_identity(config: &Config) -> impl Iterator<Item = Problem> {
    let everyone =
        config.trusted_proxies.networks.iter().filter(|network| network.0.prefix_len() == 0);
    let everyone = everyone.map(|network| Problem::new(format!("`trusted_proxies` has {network}, so any client can choose its address and escape its limits; list only your proxies")));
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

fn routes(config: &Config) -> Result<(), Problem> {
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

fn coverage(
    config: &Config,
    limit: &Located<Limit>,
    groups: &BTreeSet<&str>,
) -> Result<(), Problem> {
    if let Coverage::Groups(named) | Coverage::ExceptGroups(named) = &limit.coverage {
        for group in named {
            Located { value: group.clone(), line: limit.line }
                .among("route group", groups.iter().copied())?;
        }
    }
    let wrong = |cause: String| Err(limit.problem(format!("limit `{}`: {cause}", limit.name)));
    if let Some(unit) = limit.unit.as_ref().filter(|_| config.covered_by(limit).next().is_none()) {
        return wrong(format!(
            "none of its routes reports {unit}; give one a `usage` with that unit"
        ));
    }
    for key in &limit.per {
        if let Key::Param(name) = key
            && !config
                .covered_by(limit)
                .any(|(_, route, _)| route.matches.path.parameter(name).is_some())
        {
            return wrong(format!("none of its routes has {{{name}}} in its path"));
        }
    }
    let Some(key) = limit.per.iter().find(|key| key.is_chosen_by_caller()) else { return Ok(()) };
    let is_backstop = |other: &Limit| {
        let unlimited = other.numbers.rate == Some(Capped::Unlimited)
            || other.numbers.quota == Some(Capped::Unlimited);
        other.blocks()
            && other.kind != Kind::Concurrency
            && !unlimited
            && !other.per.iter().any(Key::is_chosen_by_caller)
    };
    let backstops: Vec<_> = config.limits.iter().filter(|other| is_backstop(other)).collect();
    match config
        .covered_by(limit)
        .find(|(_, route, _)| backstops.iter().all(|other| route.cost_to(other).is_none()))
    {
        None => Ok(()),
        Some((route, ..)) => wrong(format!(
            "a caller escapes it by sending another `{key}`; \
             add a wider enforced limit over route `{route}`, such as one with `per: ip`"
        )),
    }
}

/// Finds a limit over the same callers and routes that lets through less than `limit` promises.
fn unreachable_number(
    config: &Config,
    limit: &Located<Limit>,
    plan: Option<&str>,
) -> Option<Problem> {
    let promise = limit.numbers_on(plan);
    let (count, period) =
        match (promise.rate.and_then(Capped::cap), promise.quota.and_then(Capped::cap)) {
            (Some(rate), _) => (rate.count, rate.period),
            (_, Some(quota)) => (quota.count, longest(quota.every)),
            _ => return None,
        };
    let contains = |wide: &Key| {
        *wide == Key::Global
            || limit.per.iter().any(|key| {
                key == wide || *wide == Key::Org && matches!(key, Key::User | Key::ApiKey)
            })
    };
    config.limits.iter().find_map(|other| {
        let binds = other.name != limit.name && other.blocks() && other.count.is_empty() && other.unit == limit.unit;
        let mut routes = config.covered_by(limit).peekable();
        if !binds || !other.per.iter().all(contains) || routes.peek().is_none() {
            return None;
        }
        let periods = |each: Micros| u128::from(period.0.div_ceil(each.0));
        let most = match other.rule(&other.numbers_on(plan), None, None)? {
            Rule::Rate(pace) if pace.algorithm.has_burst() => {
                u128::from(pace.capacity) + u128::from(period.0) * u128::from(pace.rate.count) / u128::from(pace.rate.period.0)
            }
            Rule::Rate(pace) => u128::from(pace.capacity) * periods(pace.rate.period),
            Rule::Quota { size, calendar } => u128::from(size) * periods(longest(calendar.every)),
            Rule::Concurrency(_) => return None,
        };
        let most = u64::try_from(most).ok().filter(|&most| 0 < most && most < count)?;
        let on_plan = plan.map(|plan| format!("on plan `{plan}`, ")).unwrap_or_default();
        routes.all(|(_, route, _)| route.cost_to(other).is_some()).then(|| {
            limit.problem(format!(
                "{on_plan}`{}` ({promise}) cannot be reached: `{}` lets at most {} through in that time",
                limit.name,
                other.name,
                grouped(most)
            ))
        })
    })
}

fn longest(every: Every) -> Micros {
    match every {
        Every::Day => Micros::DAY,
        Every::Month => Micros(31 * Micros::DAY.0),
    }
}
