//! `set` and `unset`.

use clap::Args;
use edge_limiter_limits::{Algorithm, Capped, Kind, Micros, Mode, Moment, Numbers, Quota, Rate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Command, Done, check_remark, lasting};
use crate::{
    Control, Error, Name, Tenant,
    budgets::{self, BudgetName, KERNEL},
    control::State,
    error::refuse,
    layers::{ALL, numbers_for},
    saved::{Change, Changes, RecordKey},
};

/// The packets below which an interactive session is of no use for undoing a mistake.
const USABLE_SESSION: Rate = Rate::new(100, Micros::SECOND);

/// Change a limit or a kernel budget, at once and durably
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Set {
    /// A limit, a kernel budget such as kernel.udp or, for --mode, `all` or `kernel`
    pub limit: String,
    /// Such as 500/s, 60/min or unlimited
    #[arg(long)]
    pub rate: Option<Capped<Rate>>,
    /// The most that may arrive at once
    #[arg(long)]
    pub burst: Option<u64>,
    /// Such as 250000/month, 5000/day or unlimited
    #[arg(long)]
    pub quota: Option<Capped<Quota>>,
    /// Requests in flight, or unlimited
    #[arg(long)]
    pub concurrency: Option<Capped<u32>>,
    /// report, warn or enforce
    #[arg(long)]
    pub mode: Option<Mode>,
    /// Only on this plan
    #[arg(long)]
    pub plan: Option<String>,
    /// Only for this org, whatever its plan
    #[arg(long)]
    pub org: Option<Name>,
    /// Only for this user, who has no org
    #[arg(long)]
    pub user: Option<Name>,
    /// How long the change lasts, such as 48h
    #[arg(long = "for")]
    #[serde(rename = "for")]
    pub duration: Option<Micros>,
    /// Shown beside the change
    #[arg(long)]
    pub reason: Option<String>,
    /// Do it even if it may lock you out
    #[arg(long)]
    #[serde(default)]
    pub force: bool,
}

/// Undo `set`
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Unset {
    /// As it was given to `set`
    pub limit: String,
    /// The change to this plan
    #[arg(long)]
    pub plan: Option<String>,
    /// The override for this org
    #[arg(long)]
    pub org: Option<Name>,
    /// The override for this user, who has no org
    #[arg(long)]
    pub user: Option<Name>,
}

impl Command for Set {
    const NAME: &str = "set";
    type Reply = Done;

    async fn run(self, control: &Control) -> Result<Done, Error> {
        let Self { rate, burst, quota, concurrency, mode, duration, .. } = self;
        let numbers = Numbers { rate, burst, quota, concurrency };
        if numbers.is_empty() && mode.is_none() {
            refuse!("say what to change: --rate, --burst, --quota, --concurrency or --mode");
        }
        check_remark("reason", self.reason.as_ref())?;
        let key = key(&self.limit, self.plan, Tenant::named(self.org, self.user)?)?;
        let (mut state, now) = (control.state.lock().await, control.store.now());
        let change = Change {
            numbers,
            mode,
            reason: self.reason,
            at: now,
            until: duration.map(|span| now + span),
        };
        check(control, &state, &key, &change)?;
        let is_crippling =
            rate.and_then(Capped::cap).is_some_and(|rate| rate.compare(USABLE_SESSION).is_lt());
        if is_kernel(&self.limit)
            && self.limit.ends_with(".established")
            && is_crippling
            && !self.force
        {
            refuse!(
                "under {USABLE_SESSION}, `{}` would stall every connection, your SSH session included; add --force if you mean it",
                self.limit
            );
        }

        let mut changes: Changes = state.saved.get(&key).unwrap_or_default();
        changes.push(change);
        let done =
            control.commit(&mut state, vec![key.holding(&changes, changes.last_end())?]).await?;
        let only_without_org = matches!(key, RecordKey::Override { tenant: Tenant::User(_), .. })
            .then_some("It applies while the user's credentials name no org.");
        let shadowed =
            (!numbers.is_empty()).then(|| untouched_plans(&state, &key, numbers)).flatten();
        Ok(done
            .saying(format!("{}{}.", in_force(&state, &key, now), lasting(duration)))
            .noting(shadowed)
            .noting(priced_out(&state, &key))
            .noting(only_without_org))
    }
}

impl Command for Unset {
    const NAME: &str = "unset";
    type Reply = Done;

    async fn run(self, control: &Control) -> Result<Done, Error> {
        let key = key(&self.limit, self.plan, Tenant::named(self.org, self.user)?)?;
        let (mut state, now) = (control.state.lock().await, control.store.now());
        if state.saved.records.get(&key.to_string()).is_none() {
            if !matches!(&key, RecordKey::Limit(name) if name == ALL || is_kernel(name)) {
                state.limit(&self.limit)?;
            }
            refuse!("nothing is set for {}; `status` lists what is", describe(&key));
        }
        let done = control.commit(&mut state, vec![key.removal()]).await?;
        Ok(done.saying(format!("{}.", in_force(&state, &key, now))))
    }
}

fn key(limit: &str, plan: Option<String>, tenant: Option<Tenant>) -> Result<RecordKey, Error> {
    let limit = match limit.starts_with("kernel.") {
        true => limit.parse::<BudgetName>()?.to_string(),
        false => limit.to_owned(),
    };
    Ok(match (plan, tenant) {
        (None, None) => RecordKey::Limit(limit),
        _ if limit == ALL || is_kernel(&limit) => {
            refuse!("`{limit}` applies to everyone; leave out --plan, --org and --user")
        }
        (Some(plan), None) => RecordKey::Plan { plan, limit },
        (None, Some(tenant)) => RecordKey::Override { limit, tenant },
        (Some(_), Some(_)) => {
            refuse!("give --plan or else --org or --user, not both; an override holds on any plan")
        }
    })
}

pub(super) fn is_kernel(name: &str) -> bool {
    name.split('.').next() == Some(KERNEL)
}

fn check(control: &Control, state: &State, key: &RecordKey, change: &Change) -> Result<(), Error> {
    let Some((name, plan, tenant)) = key.target() else { return Ok(()) };
    if is_kernel(name) && control.kernel.is_none() {
        refuse!(
            "this instance filters no interface; start it as root with --iface or `kernel.interfaces`"
        );
    }
    let unsuited = |error| Error::Mistake(format!("`{name}`: {error}"));
    match (name, change.mode) {
        (ALL | KERNEL, _) if !change.numbers.is_empty() => {
            refuse!(
                "`{name}` takes only --mode; for numbers, name a limit, or a budget such as kernel.udp"
            )
        }
        (KERNEL, Some(Mode::Warn)) => {
            refuse!("packets cannot carry a warning; use --mode report or --mode enforce")
        }
        (ALL | KERNEL, _) => Ok(()),
        (_, Some(_)) if is_kernel(name) => {
            refuse!("the kernel's budgets share one mode; use `set kernel --mode`")
        }
        _ if is_kernel(name) => {
            change.numbers.suit(Kind::Rate(Algorithm::TokenBucket)).map_err(unsuited)?;
            let mut policy = state.policy.clone();
            let numbers = change.numbers.over(state.saved.changes(key, change.at).numbers());
            name.parse::<BudgetName>()?.restate(&mut policy, numbers);
            Ok(policy.validate()?)
        }
        (_, Some(_)) if plan.is_some() || tenant.is_some() => {
            refuse!(
                "a limit has one mode for everyone; to exempt a plan or an org, set its number to `unlimited`"
            )
        }
        _ => {
            let limit = state.limit(name)?;
            state.check_plan(plan)?;
            change.numbers.suit(limit.kind).map_err(unsuited)?;
            if tenant.is_some() && !limit.is_within_org() {
                refuse!(
                    "`{name}` counts per {}, which orgs share, so no org can have its own number",
                    limit.scope()
                );
            }
            Ok(())
        }
    }
}

/// Names a route that some caller whom the change reaches can no longer afford. It is no mistake:
/// cutting an org down in an incident may well be meant.
fn priced_out(state: &State, key: &RecordKey) -> Option<String> {
    let (name, plan, tenant) = key.target()?;
    let (limit, org) = (state.limit(name).ok()?, state.terms_of(tenant));
    let only = plan.or(org.plan.as_deref());
    let mut plans = state.config.plan_names().filter(|&plan| only.is_none() || plan == only);
    let cause =
        plans.find_map(|plan| state.config.affords(limit, &numbers_for(limit, org, plan)).err())?;
    Some(format!("Some requests now get 403: {cause}."))
}

/// `org-rate`, `org-rate on plan pro`, `org-rate for org acme`.
fn describe(key: &RecordKey) -> String {
    match key {
        RecordKey::Plan { plan, limit } => format!("{limit} on plan {plan}"),
        RecordKey::Override { limit, tenant } => format!("{limit} for {tenant}"),
        _ => key.target().map_or("", |(limit, ..)| limit).to_owned(),
    }
}

fn in_force(state: &State, key: &RecordKey, now: Moment) -> String {
    let (name, plan, tenant) = key.target().unwrap_or_default();
    let what = describe(key);
    match (name, state.limit(name), name.parse::<BudgetName>()) {
        (ALL, ..) => match state.saved.changes(key, now).mode() {
            Some((_, mode)) => format!("Every limit of the gateway is now in {mode} mode"),
            None => "Each limit has its own mode again".to_owned(),
        },
        (KERNEL, ..) => format!("The kernel tier is now in {} mode", budgets::mode(&state.policy)),
        (_, Ok(limit), _) => {
            let org = state.terms_of(tenant);
            let plan = if tenant.is_some() { state.plan_of(org, None) } else { plan };
            let numbers = numbers_for(limit, org, plan);
            // A token may name another plan than the default.
            let varies = tenant.is_some()
                && org.plan.is_none()
                && state.config.plan_names().any(|other| numbers_for(limit, org, other) != numbers);
            let proviso = if varies { " on the default plan" } else { "" };
            match limit.mode {
                Mode::Enforce => format!("{what} is now {numbers}{proviso}"),
                mode => format!("{what} is now {numbers}{proviso} in {mode} mode"),
            }
        }
        (_, _, Ok(budget)) if is_kernel(name) => {
            format!("{what} is now {}", budget.in_force(&state.policy))
        }
        _ => format!("Removed the change to {what}"),
    }
}

fn untouched_plans(state: &State, key: &RecordKey, numbers: Numbers) -> Option<String> {
    let RecordKey::Limit(name) = key else { return None };
    let plans = state.limit(name).ok()?.plans.iter();
    let own: Vec<_> = plans
        .filter(|(_, own)| own.over(numbers) != numbers.over(**own))
        .map(|(plan, _)| &**plan)
        .collect();
    (!own.is_empty()).then(|| {
        format!("These plans keep their own numbers: {}. Use --plan to change one.", own.join(", "))
    })
}
