//! Checks of each limit against the routes, the plans and the other limits.

use std::collections::BTreeSet;

use edge_limiter_limits::{
    Capped, Coverage, Every, Key, Kind, Limit, Micros, Numbers, Rule, text::grouped,
};

use crate::{Config, Located, Problem, Route};

/// Returns the warnings.
pub(super) fn check(config: &Config) -> Result<Vec<Problem>, Problem> {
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
    Ok(warnings)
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
    let binds = |other: &Limit| {
        other.name != limit.name
            && other.blocks()
            && other.count.is_empty()
            && other.unit == limit.unit
            && other.per.iter().all(contains)
            && config.covered_by(limit).all(|(_, route, _)| route.cost_to(other).is_some())
    };
    // A limit over no route promises nothing.
    config.covered_by(limit).next()?;
    let (other, most) = config.limits.iter().find_map(|other| {
        let most = most_within(period, other.rule(&other.numbers_on(plan), None, None)?)?;
        (0 < most && most < count && binds(other)).then_some((&other.name, grouped(most)))
    })?;
    let on_plan = plan.map(|plan| format!("on plan `{plan}`, ")).unwrap_or_default();
    Some(limit.problem(format!(
        "{on_plan}`{}` ({promise}) cannot be reached: `{other}` lets at most {most} through in that time",
        limit.name,
    )))
}

/// The most that `rule` admits in `period`, if it has a bound.
fn most_within(period: Micros, rule: Rule) -> Option<u64> {
    let periods = |each: Micros| u128::from(period.0.div_ceil(each.0));
    let most = match rule {
        Rule::Rate(pace) if pace.algorithm.has_burst() => {
            let refilled = u128::from(period.0) * u128::from(pace.rate.count);
            u128::from(pace.capacity) + refilled / u128::from(pace.rate.period.0)
        }
        Rule::Rate(pace) => u128::from(pace.capacity) * periods(pace.rate.period),
        Rule::Quota { size, calendar } => u128::from(size) * periods(longest(calendar.every)),
        Rule::Concurrency(_) => return None,
    };
    most.try_into().ok()
}

fn longest(every: Every) -> Micros {
    match every {
        Every::Day => Micros::DAY,
        Every::Month => Micros(31 * Micros::DAY.0),
    }
}
