//! Where a limit's numbers come from: the file, a saved change, the plan in the file, a saved
//! change to the plan, and an org's override, each laid over the last.

use std::sync::LazyLock;

use edge_limiter_config::Config;
use edge_limiter_gateway::Org;
use edge_limiter_limits::{Limit, Mode, Moment, Numbers, text::suggest};

use crate::{
    Error, Tenant,
    control::State,
    error::refuse,
    saved::{OrgSettings, RecordKey, Saved},
};

/// Stands for every limit in `set all --mode`.
pub(crate) const ALL: &str = "all";

/// The file's limits with the saved changes. A change that no longer suits its limit is left out.
pub(crate) fn limits(config: &Config, saved: &Saved, now: Moment) -> Vec<Limit> {
    let common_mode = saved.changes(&RecordKey::Limit(ALL.into()), now).mode();
    let layered = |mut limit: Limit| {
        let suits = |numbers: &Numbers| !numbers.is_empty() && numbers.suit(limit.kind).is_ok();
        let own = saved.changes(&RecordKey::Limit(limit.name.clone()), now);
        let latest = own.mode().into_iter().chain(common_mode).max_by_key(|&(at, _)| at);
        limit.mode = latest.map_or(limit.mode, |(_, mode): (_, Mode)| mode);
        if suits(&own.numbers()) {
            limit.numbers = own.numbers().over(limit.numbers);
        }
        for plan in config.plans.keys() {
            let key = RecordKey::Plan { plan: plan.clone(), limit: limit.name.clone() };
            if let Some(numbers) = Some(saved.changes(&key, now).numbers()).filter(suits) {
                let restated = limit.plans.entry(plan.clone()).or_default();
                *restated = numbers.over(*restated);
            }
        }
        limit
    };
    config.limits.iter().map(|limit| layered(limit.value.clone())).collect()
}

impl State {
    pub(crate) fn limit(&self, name: &str) -> Result<&Limit, Error> {
        let Some(limit) = self.limits.iter().find(|limit| limit.name == name) else {
            let names = self.limits.iter().map(|limit| limit.name.as_str());
            refuse!("there is no limit {name:?}; {}", suggest(name, names));
        };
        Ok(limit)
    }

    pub(crate) fn check_plan(&self, plan: Option<&str>) -> Result<(), Error> {
        let plans = &self.config.plans;
        if let Some(plan) = plan.filter(|plan| !plans.contains_key(*plan)) {
            refuse!(
                "there is no plan {plan:?}; {}",
                suggest(plan, plans.keys().map(String::as_str))
            );
        }
        Ok(())
    }

    /// The terms in force. Callers without a tenant have none of their own.
    pub(crate) fn terms_of(&self, tenant: Option<&Tenant>) -> &Org {
        static NONE: LazyLock<Org> = LazyLock::new(Org::default);
        tenant.and_then(|tenant| self.tenants.get(tenant)).unwrap_or(&NONE)
    }

    /// The tenant's settings and the overrides that hold at `now`, if it has any.
    pub(crate) fn saved_terms(&self, tenant: &Tenant, now: Moment) -> Option<Org> {
        let settings: Option<OrgSettings> = self.saved.get(&RecordKey::Settings(tenant.clone()));
        let overrides =
            self.limits.iter().filter(|limit| limit.is_within_org()).filter_map(|limit| {
                let key = RecordKey::Override { limit: limit.name.clone(), tenant: tenant.clone() };
                let numbers = self.saved.changes(&key, now).numbers();
                let applies = !numbers.is_empty() && numbers.suit(limit.kind).is_ok();
                applies.then(|| (limit.name.clone(), numbers))
            });
        let overrides: Vec<_> = overrides.collect();
        if settings.is_none() && overrides.is_empty() {
            return None;
        }
        let OrgSettings { plan, billing_day, time_zone } = settings.unwrap_or_default();
        Some(Org { plan, zone: time_zone, billing_day, overrides: overrides.into() })
    }

    /// The plan of a caller in `org` whose key or token names `claimed`.
    pub(crate) fn plan_of<'a>(&'a self, org: &'a Org, claimed: Option<&'a str>) -> Option<&'a str> {
        let named = [org.plan.as_deref(), claimed, self.config.default_plan.as_deref()];
        named.into_iter().flatten().find(|plan| self.config.plans.contains_key(*plan))
    }
}

pub(crate) fn numbers_for(limit: &Limit, org: &Org, plan: Option<&str>) -> Numbers {
    org.numbers(&limit.name, limit.numbers_on(plan))
}
