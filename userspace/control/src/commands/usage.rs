//! `usage`: what orgs have used of their quotas, now or in an earlier month.

use std::sync::Arc;

use clap::Args;
use edge_limiter_gateway::Org;
use edge_limiter_limits::{
    Key, Kind, Limit, Micros, Moment, Period, Rule, Subject, UNLIMITED, meter,
};
use edge_limiter_store::UsageRow;
use jiff::{ToSpan, civil::Date, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Command, counters::Account};
use crate::{Control, Error, Name, control::State, error::refuse, layers::numbers_for};

const ROWS_A_TURN: usize = 10_000;

/// Show what has been used of the limits
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Usage {
    /// One org's limits
    #[arg(long)]
    pub org: Option<Name>,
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
        if self.org.is_some() == self.all {
            refuse!("give either --org NAME or --all");
        }
        let month = self.period.as_deref().map(first_day).transpose()?;
        let limits = control.state.lock().await.limits.clone();
        let mut lines = Vec::new();
        for limit in &limits {
            let mut counted = match limit.kind {
                Kind::Quota(_) => control.quota_lines(limit, self.org.as_ref(), month).await?,
                _ => Vec::new(),
            };
            counted.sort_by(|a, b| (&a.subject, a.period_start).cmp(&(&b.subject, b.period_start)));
            if let (Some(org), None, [Key::Org], []) =
                (&self.org, month, &limit.per[..], &counted[..])
            {
                let state = control.state.lock().await;
                counted.push(control.live_line(&state, limit, org).await?);
            }
            lines.append(&mut counted);
        }
        Ok(UsageReport { limits: lines })
    }
}

impl Control {
    /// The plan that the org's latest request was on, as its quotas recorded it.
    pub(crate) async fn last_plan(
        &self,
        state: &State,
        org: &str,
    ) -> Result<Option<Arc<str>>, Error> {
        let mut rows = Vec::new();
        for limit in &state.limits {
            if let (Kind::Quota(_), [Key::Org]) = (limit.kind, &limit.per[..]) {
                rows.extend(self.store.usage(&limit.name, Some(&Subject::org(org)), None).await?);
            }
        }
        Ok(rows.into_iter().max_by_key(|row| row.usage.changed).and_then(|row| row.account.plan))
    }

    /// A million rows take many seconds, so other commands and bans get the state in between.
    async fn quota_lines(
        &self,
        limit: &Limit,
        org: Option<&Name>,
        month: Option<Date>,
    ) -> Result<Vec<UsageLine>, Error> {
        let home = org.map(|org| Subject::org(org));
        if home.is_some() && !limit.is_within_org() {
            return Ok(Vec::new());
        }
        let only = home.as_ref().filter(|_| limit.per == [Key::Org]);
        let mut rows = self.store.usage(&limit.name, only, month.map(in_any_zone)).await?;
        rows.retain(|row| home.as_ref().is_none_or(|home| row.account.home == home.digest));
        let (mut rows, mut lines, now) = (rows.into_iter(), Vec::new(), self.store.now());
        while rows.len() > 0 {
            tokio::task::yield_now().await;
            let (state, turn) = (self.state.lock().await, rows.by_ref().take(ROWS_A_TURN));
            lines.extend(turn.filter_map(|row| quota_line(&state, limit, row, org, month, now)));
        }
        Ok(lines)
    }

    /// A rate or a concurrency limit as it stands, or a quota that is still untouched.
    async fn live_line(
        &self,
        state: &State,
        limit: &Limit,
        org: &Name,
    ) -> Result<UsageLine, Error> {
        let account = Account::of(self, state, limit, Some(org)).await?;
        let subject = Subject::org(org);
        let outcome = match account.charge(&subject, 0) {
            Some(charge) => Some((self.store.peek(&charge).await?, charge.rule)),
            None => None,
        };
        let size = outcome.map(|(outcome, _)| outcome.limit).filter(|&size| size != UNLIMITED);
        let used = outcome.map_or(0, |(outcome, _)| outcome.used);
        Ok(UsageLine {
            name: limit.name.clone(),
            org: Some(org.to_string()),
            subject: subject.label.clone(),
            plan: account.plan.clone(),
            unit: limit.unit.clone(),
            limit: size,
            used,
            remaining: size.map(|size| size.saturating_sub(used)),
            granted: 0,
            overage: 0,
            period_start: match outcome {
                Some((_, Rule::Quota { calendar, .. })) => {
                    Some(calendar.period(self.store.now()).start)
                }
                _ => None,
            },
            reset_at: outcome
                .filter(|_| limit.kind != Kind::Concurrency)
                .map(|(outcome, _)| outcome.reset_at.rounded_up()),
        })
    }
}

/// The row as a line, if it is of the period that was asked for.
fn quota_line(
    state: &State,
    limit: &Limit,
    row: UsageRow,
    asked_org: Option<&Name>,
    month: Option<Date>,
    now: Moment,
) -> Option<UsageLine> {
    let UsageRow { account, usage: mut count, .. } = row;
    let own_name = Subject::org_of_label(&account.label, account.home);
    let name = asked_org.cloned().or_else(|| own_name?.parse().ok());
    let org = name.as_ref().map_or_else(Org::default, |name| state.org(name, now));
    let mut plan = account.plan.clone();
    // The running period is shown under today's numbers, which may be newer than its last request.
    if count.period().contains(now) && (name.is_some() || account.home == account.digest) {
        plan = state.plan_of(&org, account.plan.as_deref()).map(Into::into);
        let numbers = numbers_for(limit, &org, plan.as_deref());
        if let Some(Rule::Quota { size, calendar }) =
            limit.rule(&numbers, org.zone.as_ref(), org.billing_day)
        {
            count = count.during(calendar.period(now), size, now);
        }
    }
    let (period, zone) = (count.period(), org.zone.as_ref().unwrap_or(&limit.zone));
    if !month.map_or(now < period.end, |month| zone.date(period.start).first_of_month() == month) {
        return None;
    }
    let meter::Usage { used, granted, overage, .. } = count;
    let size = Some(count.allowance()).filter(|&size| size != UNLIMITED);
    Some(UsageLine {
        name: limit.name.clone(),
        org: own_name.map(str::to_owned),
        subject: account.label.clone(),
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
