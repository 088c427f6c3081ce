//! `usage`: what tenants have used of their quotas, now or in an earlier month.

use std::sync::Arc;

use clap::Args;
use edge_limiter_limits::{Kind, Limit, Micros, Moment, Period, Rule, Subject, UNLIMITED, meter};
use edge_limiter_store::{UsageRow, Whose};
use jiff::{ToSpan, civil::Date, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::Command;
use crate::{
    Control, Error, Name, Tenant, account::Account, control::State, error::refuse,
    layers::numbers_for,
};

const ROWS_A_TURN: usize = 10_000;

/// Show what has been used of the limits
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Usage {
    /// One org's limits
    #[arg(long)]
    pub org: Option<Name>,
    /// The limits of one user with no org
    #[arg(long)]
    pub user: Option<Name>,
    /// Everyone's quotas
    #[arg(long)]
    #[serde(default)]
    pub all: bool,
    /// The quota periods that began in this month, such as 2027-01
    #[arg(long)]
    pub period: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UsageReport {
    pub limits: Vec<UsageLine>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UsageLine {
    pub name: String,
    /// The org that the subject is, or belongs to.
    pub org: Option<String>,
    /// Whose count it is: `org acme`, `user ada of acme`.
    pub subject: Arc<str>,
    pub plan: Option<Arc<str>>,
    pub unit: Option<String>,
    /// With grants. `None` is unlimited.
    pub limit: Option<u64>,
    pub used: u64,
    pub remaining: Option<u64>,
    pub granted: u64,
    pub overage: u64,
    /// Only quotas have periods.
    pub period_start: Option<Moment>,
    pub reset_at: Option<Moment>,
}

impl Command for Usage {
    const NAME: &str = "usage";
    const ONLY_READS: bool = true;
    type Reply = UsageReport;

    async fn run(self, control: &Control) -> Result<UsageReport, Error> {
        let tenant = Tenant::named(self.org, self.user)?;
        if tenant.is_some() == self.all {
            refuse!("give either --org NAME or --all; for a user with no org, --user NAME");
        }
        let month = self.period.as_deref().map(first_day).transpose()?;
        let limits = control.state.lock().await.limits.clone();
        let mut lines = Vec::new();
        for limit in &limits {
            let earlier = lines.len();
            if matches!(limit.kind, Kind::Quota(_)) {
                control.add_quota_lines(&mut lines, limit, tenant.as_ref(), month).await?;
            }
            if let Some(tenant) = tenant.as_ref().filter(|it| it.is_counted_whole_by(limit))
                && month.is_none()
                && lines.len() == earlier
            {
                lines.extend(control.live_lines(limit, tenant).await?);
            }
        }
        Ok(UsageReport { limits: lines })
    }
}

impl Control {
    /// A million rows take seconds, so other commands and bans get the state in between.
    async fn add_quota_lines(
        &self,
        lines: &mut Vec<UsageLine>,
        limit: &Limit,
        tenant: Option<&Tenant>,
        month: Option<Date>,
    ) -> Result<(), Error> {
        let mut rows = self.quota_rows(limit, tenant, month.map(in_any_zone)).await?;
        block_in_place(|| {
            rows.sort_unstable_by(|a, b| {
                (&a.account.label, a.usage.start).cmp(&(&b.account.label, b.usage.start))
            })
        });
        lines.reserve(rows.len());
        let (mut rows, now) = (rows.into_iter(), self.store.now());
        while rows.len() > 0 {
            tokio::task::yield_now().await;
            let (state, turn) = (self.state.lock().await, rows.by_ref().take(ROWS_A_TURN));
            lines.extend(turn.filter_map(|row| quota_line(&state, limit, row, tenant, month, now)));
        }
        Ok(())
    }

    /// Those of the tenant with its users and keys, or else of everyone.
    async fn quota_rows(
        &self,
        limit: &Limit,
        tenant: Option<&Tenant>,
        starts: Option<Period>,
    ) -> Result<Vec<UsageRow>, Error> {
        let Some(tenant) = tenant else {
            return Ok(self.store.usage(&limit.name, Whose::All, starts).await?);
        };
        let (homes, mut rows) = (tenant.subjects(&self.config().auth), Vec::new());
        if tenant.is_counted_whole_by(limit) {
            for home in &homes {
                rows.extend(self.store.usage(&limit.name, Whose::One(home), starts).await?);
            }
        } else if limit.is_within_org() {
            for home in &homes {
                rows.extend(self.store.usage(&limit.name, Whose::Within(home), starts).await?);
            }
        }
        Ok(rows)
    }

    /// A rate or a concurrency limit as it stands, or a quota that is still untouched. A user has a
    /// line for each issuer under which it is in use, or else one.
    async fn live_lines(&self, limit: &Limit, tenant: &Tenant) -> Result<Vec<UsageLine>, Error> {
        let mut lines = Vec::new();
        for subject in tenant.subjects(&self.config().auth) {
            let account = Account::open(self, limit, Some(tenant), subject).await?;
            lines.push(live_line(limit, tenant, &account, self.store.now()));
        }
        lines.sort_by_key(|line| line.used == 0);
        lines.truncate(lines.partition_point(|line| line.used > 0).max(1));
        Ok(lines)
    }
}

fn live_line(limit: &Limit, tenant: &Tenant, account: &Account, now: Moment) -> UsageLine {
    let outcome = account.standing;
    let size = outcome.map(|outcome| outcome.limit).filter(|&size| size != UNLIMITED);
    let used = outcome.map_or(0, |outcome| outcome.used);
    UsageLine {
        name: limit.name.clone(),
        org: if let Tenant::Org(org) = tenant { Some(org.to_string()) } else { None },
        subject: account.subject.label.clone(),
        plan: account.plan.clone(),
        unit: limit.unit.clone(),
        limit: size,
        used,
        remaining: size.map(|size| size.saturating_sub(used)),
        granted: 0,
        overage: 0,
        period_start: match account.charge(0).map(|charge| charge.rule) {
            Some(Rule::Quota { calendar, .. }) => Some(calendar.period(now).start),
            _ => None,
        },
        reset_at: outcome
            .filter(|_| limit.kind != Kind::Concurrency)
            .map(|outcome| outcome.reset_at.rounded_up()),
    }
}

/// The row as a line, if it is of the period that was asked for.
fn quota_line(
    state: &State,
    limit: &Limit,
    row: UsageRow,
    asked: Option<&Tenant>,
    month: Option<Date>,
    now: Moment,
) -> Option<UsageLine> {
    let UsageRow { limit: name, account, usage: mut count } = row;
    let is_whole = account.home == account.digest;
    let org = Subject::org_of_label(&account.label, account.home);
    let user = account.label.strip_prefix("user ").filter(|_| is_whole && limit.is_within_org());
    let tenant = asked.cloned().or_else(|| Tenant::of(org, user));
    let terms = state.terms_of(tenant.as_ref());
    let mut plan = account.plan;
    // The running period is shown under today's numbers, which may be newer than its last request.
    if count.period().contains(now) && (tenant.is_some() || is_whole) {
        let today = state.plan_of(terms, plan.as_deref());
        let numbers = numbers_for(limit, terms, today);
        if today != plan.as_deref() {
            plan = today.map(Into::into);
        }
        if let Some(Rule::Quota { size, calendar }) =
            limit.rule(&numbers, terms.zone.as_ref(), terms.billing_day)
        {
            count = count.during(calendar.period(now), size, now);
        }
    }
    let (period, zone) = (count.period(), terms.zone.as_ref().unwrap_or(&limit.zone));
    if !month.map_or(now < period.end, |month| zone.date(period.start).first_of_month() == month) {
        return None;
    }
    let meter::Usage { used, granted, overage, .. } = count;
    let size = Some(count.allowance()).filter(|&size| size != UNLIMITED);
    Some(UsageLine {
        name,
        org: org.map(str::to_owned),
        subject: account.label,
        plan,
        unit: limit.unit.clone(),
        limit: size,
        used,
        remaining: size.map(|size| size.saturating_sub(used)),
        granted,
        overage,
        period_start: Some(period.start),
        reset_at: Some(period.end),
    })
}

fn first_day(month: &str) -> Result<Date, Error> {
    match format!("{month}-01").parse() {
        Ok(date) => Ok(date),
        Err(_) => refuse!("{month:?} is not a month such as 2027-01"),
    }
}

/// The time during which it is that month anywhere on Earth.
fn in_any_zone(month: Date) -> Period {
    let midnight =
        |date: Date| TimeZone::UTC.to_timestamp(date.into()).map(Moment::from).unwrap_or_default();
    Period {
        start: midnight(month) - Micros::DAY,
        end: midnight(month.saturating_add(1.month())) + Micros::DAY,
    }
}
