//! `orgs set`, `orgs show` and `orgs list`.

use std::collections::BTreeMap;

use clap::Args;
use edge_limiter_config::describe;
use edge_limiter_gateway::Org;
use edge_limiter_limits::{Limit, Numbers, Zone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Command, Done};
use crate::{
    Control, Error, Name, Tenant,
    error::refuse,
    layers::numbers_for,
    saved::{Change, OrgSettings, RecordKey},
};

/// Set an org's plan, billing day or time zone
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetOrg {
    /// As its tokens or keys name it
    #[arg(required_unless_present = "user")]
    pub org: Option<Name>,
    /// A user with no org, in place of an org
    #[arg(long)]
    pub user: Option<Name>,
    /// Replaces the plan that its tokens and keys name
    #[arg(long)]
    pub plan: Option<String>,
    /// The day on which its monthly quotas start, from 1 to 31
    #[arg(long)]
    pub billing_day: Option<u8>,
    /// The zone of its quotas' midnights, such as Asia/Tokyo
    #[arg(long)]
    pub time_zone: Option<Zone>,
    /// Forget its earlier settings first; overrides, keys and usage stay
    #[arg(long)]
    #[serde(default)]
    pub clear: bool,
}

/// Show an org's settings, and what it may do
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShowOrg {
    /// As its tokens or keys name it
    #[arg(required_unless_present = "user")]
    pub org: Option<Name>,
    /// A user with no org, in place of an org
    #[arg(long)]
    pub user: Option<Name>,
}

/// List the orgs, and the users with no org, that have settings or overrides
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListOrgs {}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OrgReport {
    #[serde(flatten)]
    pub tenant: Tenant,
    #[serde(flatten)]
    pub settings: OrgSettings,
    /// The plan that `limits` assume: the org's own, that of its last request, or the default.
    pub assumed_plan: Option<String>,
    pub limits: Vec<OrgLimit>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OrgLimit {
    pub name: String,
    pub numbers: Numbers,
    pub description: String,
    pub overrides: Vec<Change>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Orgs {
    pub orgs: Vec<OrgSummary>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OrgSummary {
    #[serde(flatten)]
    pub tenant: Tenant,
    #[serde(flatten)]
    pub settings: OrgSettings,
    pub overrides: BTreeMap<String, Numbers>,
}

impl Command for SetOrg {
    const NAME: &str = "orgs/set";
    type Reply = Done;

    async fn run(self, control: &Control) -> Result<Done, Error> {
        let Self { org, user, plan, billing_day, time_zone, clear } = self;
        let tenant = tenant(org, user)?;
        if plan.is_none() && billing_day.is_none() && time_zone.is_none() && !clear {
            refuse!("say what to change: --plan, --billing-day, --time-zone or --clear");
        }
        if billing_day.is_some_and(|day| !(1..=31).contains(&day)) {
            refuse!("--billing-day must be from 1 to 31; a month without that day uses its last");
        }
        let mut state = control.state.lock().await;
        state.check_plan(plan.as_deref())?;
        let key = RecordKey::Settings(tenant.clone());
        let old: OrgSettings = state.saved.get(&key).filter(|_| !clear).unwrap_or_default();
        let settings = OrgSettings {
            plan: plan.or(old.plan),
            billing_day: billing_day.or(old.billing_day),
            time_zone: time_zone.or(old.time_zone),
        };
        let (record, summary) = match settings.in_words() {
            words if words.is_empty() => (key.removal(), "no settings of its own".to_owned()),
            words => (key.holding(&settings, None)?, words),
        };
        Ok(control
            .commit(&mut state, vec![record])
            .await?
            .saying(format!("{} now has {summary}.", tenant.capitalised())))
    }
}

impl Command for ShowOrg {
    const NAME: &str = "orgs/show";
    const ONLY_READS: bool = true;
    type Reply = OrgReport;

    async fn run(self, control: &Control) -> Result<OrgReport, Error> {
        let tenant = tenant(self.org, self.user)?;
        // Its settings are worth showing even while Redis is away.
        let claimed = control.last_plan(&tenant).await.ok().flatten();
        let (state, now) = (control.state.lock().await, control.store.now());
        let org = state.terms_of(Some(&tenant));
        let plan = state.plan_of(org, claimed.as_deref());
        let limits = state.limits.iter().filter(|limit| limit.is_within_org()).map(|limit| {
            let (name, numbers) = (limit.name.clone(), numbers_for(limit, org, plan));
            let zone = org.zone.as_ref().unwrap_or(&limit.zone).clone();
            let key = RecordKey::Override { limit: name.clone(), tenant: tenant.clone() };
            let description = describe(&Limit { zone, ..limit.clone() }, &numbers);
            OrgLimit { name, numbers, description, overrides: state.saved.changes(&key, now).0 }
        });
        Ok(OrgReport {
            settings: OrgSettings::of(org),
            assumed_plan: plan.map(str::to_owned),
            limits: limits.collect(),
            tenant,
        })
    }
}

impl Command for ListOrgs {
    const NAME: &str = "orgs/list";
    const ONLY_READS: bool = true;
    type Reply = Orgs;

    async fn run(self, control: &Control) -> Result<Orgs, Error> {
        let summary = |(tenant, terms): (&Tenant, &Org)| OrgSummary {
            tenant: tenant.clone(),
            settings: OrgSettings::of(terms),
            overrides: terms.overrides.iter().cloned().collect(),
        };
        let mut orgs: Vec<_> = control.state.lock().await.tenants.iter().map(summary).collect();
        orgs.sort_unstable_by(|a, b| a.tenant.cmp(&b.tenant));
        Ok(Orgs { orgs })
    }
}

fn tenant(org: Option<Name>, user: Option<Name>) -> Result<Tenant, Error> {
    Tenant::named(org, user)?.ok_or_else(|| Error::Mistake("name an org or a user".into()))
}

impl OrgSettings {
    fn of(terms: &Org) -> Self {
        let Org { plan, billing_day, zone, .. } = terms.clone();
        Self { plan, billing_day, time_zone: zone }
    }

    pub fn in_words(&self) -> String {
        let parts = [
            self.plan.as_ref().map(|plan| format!("plan {plan}")),
            self.billing_day.map(|day| format!("billing day {day}")),
            self.time_zone.as_ref().map(|zone| format!("time zone {zone}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}
