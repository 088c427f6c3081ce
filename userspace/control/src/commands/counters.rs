//! `grant` and `reset`, which change one caller's counter.

use clap::Args;
use edge_limiter_limits::{Kind, MAX_COUNT, UNLIMITED, text::grouped};
use edge_limiter_store::Charge;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Command, Done, whose::Whose};
use crate::{Control, Error, account::Account, error::refuse};

/// Add to a quota, for this period only
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    /// The quota's name
    pub limit: String,
    /// How much to add
    pub units: u64,
    #[command(flatten)]
    #[serde(flatten)]
    pub whose: Whose,
}

/// Forget what one caller has spent of a limit
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reset {
    /// The limit's name
    pub limit: String,
    #[command(flatten)]
    #[serde(flatten)]
    pub whose: Whose,
}

impl Command for Grant {
    const NAME: &str = "grant";
    type Reply = Done;

    fn for_audit(&self) -> Value {
        let mut arguments = self.whose.for_audit(&self.limit);
        arguments["units"] = self.units.into();
        arguments
    }

    async fn run(self, control: &Control) -> Result<Done, Error> {
        let name = &self.limit;
        let limit = control.state.lock().await.limit(name)?.clone();
        if !matches!(limit.kind, Kind::Quota(_)) {
            refuse!(
                "`{name}` is not a quota; to raise it for a while, use `set {name} --org ORG --for 24h`"
            );
        }
        if !(1..=MAX_COUNT).contains(&self.units) {
            refuse!("a grant is from 1 to 10^12 units");
        }
        let mut accounts = self.whose.accounts(control, &limit).await?;
        if accounts.len() > 1 {
            accounts.retain(Account::is_in_use);
        }
        let [account] = &accounts[..] else {
            refuse!(
                "several callers can have that name, and not exactly one has used `{name}`; use --org or --user, or wait for its first request"
            );
        };
        let subject = &account.subject;
        let Some(charge) =
            account.charge(self.units).filter(|charge| charge.rule.capacity() != UNLIMITED)
        else {
            refuse!("`{name}` is unlimited for {}, so there is nothing to add to", subject.label);
        };
        control.store.grant(&charge).await?;
        let outcome = control.store.peek(&Charge { cost: 0, ..charge }).await?;
        Ok(Done::default().saying(format!(
            "Granted {} to {}, which has {} of {} left on {name} until {}.",
            grouped(self.units),
            subject.label,
            grouped(outcome.remaining()),
            grouped(outcome.limit),
            outcome.reset_at,
        )))
    }
}

impl Command for Reset {
    const NAME: &str = "reset";
    type Reply = Done;

    fn for_audit(&self) -> Value {
        self.whose.for_audit(&self.limit)
    }

    async fn run(self, control: &Control) -> Result<Done, Error> {
        let name = &self.limit;
        let limit = control.state.lock().await.limit(name)?.clone();
        if limit.kind == Kind::Concurrency {
            refuse!(
                "`{name}` counts requests in flight, which free their own slots; `set` can raise it"
            );
        }
        let accounts = self.whose.accounts(control, &limit).await?;
        let mut message =
            format!("Nothing is counted for {} on {name}.", accounts[0].subject.label);
        for charge in accounts.iter().filter(|it| it.is_in_use()).filter_map(|it| it.charge(0)) {
            control.store.reset(&charge).await?;
            message = format!("Reset {name} for {}.", charge.subject.label);
        }
        Ok(Done::default().saying(message))
    }
}
