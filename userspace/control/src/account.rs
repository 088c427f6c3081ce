//! One subject's counter under one limit, with the numbers that its requests would meet.
//!
//! The store may be slow, so the state is never held while it is asked.

use std::sync::Arc;

use edge_limiter_gateway::Org;
use edge_limiter_limits::{Kind, Limit, Numbers, Outcome, Subject};
use edge_limiter_store::{Charge, Counter, Whose};

use crate::{Control, Error, Tenant, layers::numbers_for};

pub(crate) struct Account<'a> {
    limit: &'a Limit,
    counter: Arc<Counter>,
    terms: Org,
    numbers: Numbers,
    pub(crate) subject: Subject,
    pub(crate) plan: Option<Arc<str>>,
    /// `None` if the limit counts nothing for it.
    pub(crate) standing: Option<Outcome>,
}

impl<'a> Account<'a> {
    pub(crate) async fn open(
        control: &Control,
        limit: &'a Limit,
        tenant: Option<&Tenant>,
        subject: Subject,
    ) -> Result<Self, Error> {
        // A quota records the plan of its subject's last request, which a command must not replace.
        let claimed =
            match control.store.usage(&limit.name, Whose::One(&subject), None).await?.pop() {
                Some(row) => row.account.plan,
                None if let Some(tenant) = tenant => control.last_plan(tenant).await?,
                None => None,
            };
        let state = control.state.lock().await;
        let terms = state.terms_of(tenant).clone();
        let plan: Option<Arc<str>> = state.plan_of(&terms, claimed.as_deref()).map(Into::into);
        drop(state);

        let numbers = numbers_for(limit, &terms, plan.as_deref());
        let counter = control.store.counter(&limit.name, limit.kind)?;
        let mut account = Self { limit, counter, terms, numbers, subject, plan, standing: None };
        if let Some(charge) = account.charge(0) {
            account.standing = Some(control.store.peek(&charge).await?);
        }
        Ok(account)
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.standing.is_some_and(|outcome| outcome.used > 0)
    }

    /// `None` if the limit counts nothing for this account.
    pub(crate) fn charge(&self, cost: u64) -> Option<Charge<'_>> {
        let Self { limit, counter, terms, numbers, subject, plan, .. } = self;
        let rule = limit.rule(numbers, terms.zone.as_ref(), terms.billing_day)?;
        let (on_failure, plan) = (limit.on_failure, plan.as_ref());
        Some(Charge { counter, subject, rule, cost, blocks: true, on_failure, plan })
    }
}

impl Control {
    /// The plan that the tenant's latest request was on, as its quotas recorded it.
    pub(crate) async fn last_plan(&self, tenant: &Tenant) -> Result<Option<Arc<str>>, Error> {
        let (config, mut rows) = (self.config(), Vec::new());
        for limit in &config.limits {
            if matches!(limit.kind, Kind::Quota(_)) && tenant.is_counted_whole_by(limit) {
                for subject in tenant.subjects(&config.auth) {
                    rows.extend(self.store.usage(&limit.name, Whose::One(&subject), None).await?);
                }
            }
        }
        Ok(rows.into_iter().max_by_key(|row| row.usage.changed).and_then(|row| row.account.plan))
    }
}
