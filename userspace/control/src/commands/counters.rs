//! `grant` and `reset`, which change one caller's counter.

use std::sync::Arc;

use clap::Args;
use edge_limiter_gateway::{API_KEY_ISSUER, Org, fold};
use edge_limiter_limits::{
    Key, Kind, Limit, MAX_COUNT, Numbers, Source, Subject, UNLIMITED, text::grouped,
};
use edge_limiter_store::{Charge, Counter};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Command, Done};
use crate::{
    Control, Error, Name, control::State, error::refuse, layers::numbers_for, saved::KeyInfo,
};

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

#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct Whose {
    /// The org, or the org of the user
    #[arg(long)]
    pub org: Option<Name>,
    /// What the limit counts by: an address, a user, a key's id, a field's value. Repeat it if `per` is a list
    #[arg(long = "key", alias = "user", value_name = "VALUE")]
    #[serde(default)]
    pub keys: Vec<String>,
}

/// A limit as it applies to one org, or to callers without one.
pub(super) struct Account<'a> {
    limit: &'a Limit,
    counter: Arc<Counter>,
    org: Org,
    numbers: Numbers,
    pub(super) plan: Option<Arc<str>>,
}

impl Command for Grant {
    const NAME: &str = "grant";
    type Reply = Done;

    fn for_audit(&self) -> Value {
        json!({"limit": self.limit, "units": self.units, "org": self.whose.org, "keys": self.whose.discreet_keys()})
    }

    async fn run(self, control: &Control) -> Result<Done, Error> {
        let (state, name) = (control.state.lock().await, &self.limit);
        let limit = state.limit(name)?;
        if !matches!(limit.kind, Kind::Quota(_)) {
            refuse!(
                "`{name}` is not a quota; to raise it for a while, use `set {name} --org ORG --for 24h`"
            );
        }
        if !(1..=MAX_COUNT).contains(&self.units) {
            refuse!("a grant is from 1 to 10^12 units");
        }
        let (org, mut subjects) = self.whose.resolve(&state, limit)?;
        let mut account = Account::of(control, &state, limit, org.as_ref()).await?;
        if subjects.len() > 1 {
            subjects = account.those_in_use(control, subjects).await?;
        }
        let [subject] = &subjects[..] else {
            refuse!(
                "several callers can have that name, and not exactly one has used `{name}`; for an org, use --org"
            );
        };
        account.follow_last_plan(control, &state, subject).await?;
        let Some(charge) = account
            .charge(subject, self.units)
            .filter(|charge| charge.rule.capacity() != UNLIMITED)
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
        json!({"limit": self.limit, "org": self.whose.org, "keys": self.whose.discreet_keys()})
    }

    async fn run(self, control: &Control) -> Result<Done, Error> {
        let (state, name) = (control.state.lock().await, &self.limit);
        let limit = state.limit(name)?;
        if limit.kind == Kind::Concurrency {
            refuse!(
                "`{name}` counts requests in flight, which free their own slots; `set` can raise it"
            );
        }
        let (org, subjects) = self.whose.resolve(&state, limit)?;
        let mut account = Account::of(control, &state, limit, org.as_ref()).await?;
        let mut message = format!("Nothing is counted for {} on {name}.", subjects[0].label);
        for subject in account.those_in_use(control, subjects).await? {
            account.follow_last_plan(control, &state, &subject).await?;
            if let Some(charge) = account.charge(&subject, 0) {
                control.store.reset(&charge).await?;
                message = format!("Reset {name} for {}.", subject.label);
            }
        }
        Ok(Done::default().saying(message))
    }
}

impl Whose {
    /// A header's value may be a credential, so at most half of anything but an address is shown.
    fn discreet_keys(&self) -> Vec<String> {
        let discreet = |key: &String| match key.parse::<Source>() {
            Ok(_) => key.clone(),
            Err(_) => format!("{}…", &key[..key.floor_char_boundary((key.len() / 2).min(8))]),
        };
        self.keys.iter().map(discreet).collect()
    }

    /// The org, and every subject that these words can mean: a user may come from any issuer.
    fn resolve(&self, state: &State, limit: &Limit) -> Result<(Option<Name>, Vec<Subject>), Error> {
        let unclear = || {
            let flags = limit.per.iter().filter_map(|key| match key {
                Key::Global => None,
                Key::Org => Some("--org ORG".to_owned()),
                Key::User => Some("--key USER [--org ORG]".to_owned()),
                key => Some(format!("--key {}", key.noun().to_uppercase().replace(' ', "_"))),
            });
            let flags =
                flags.reduce(|all, flag| format!("{all} {flag}")).unwrap_or("no --key".into());
            Error::Mistake(format!("`{}` counts per {}; give {flags}", limit.name, limit.scope()))
        };
        let (mut org, mut values, mut subjects) =
            (self.org.clone(), self.keys.iter(), Vec::<Subject>::new());
        for key in &limit.per {
            let mut value = || values.next().ok_or_else(unclear);
            let mistake =
                |error: edge_limiter_limits::ParseError| Error::Mistake(error.to_string());
            let parts = match key {
                Key::Global => vec![Subject::new(key, "")],
                Key::Org => match &org {
                    Some(org) => vec![Subject::org(org)],
                    // A user with no org is an org of one.
                    None => {
                        let name = org.insert(value()?.parse().map_err(mistake)?);
                        [vec![Subject::org(name)], users(state, None, name)].concat()
                    }
                },
                Key::Ip => vec![Subject::address(value()?.parse::<Source>().map_err(mistake)?)],
                Key::Body(_) => vec![Subject::new(key, &fold(value()?))],
                Key::User => users(state, org.as_deref(), value()?),
                Key::ApiKey => {
                    let id = value()?;
                    let found = state
                        .saved
                        .under::<KeyInfo>(&format!("key/{id}"))
                        .find(|(_, info)| info.id == *id);
                    let Some((_, info)) = found else {
                        refuse!("there is no such key; `keys list` shows their ids")
                    };
                    vec![Subject::api_key(org.insert(info.org), id)]
                }
                _ => vec![Subject::new(key, value()?)],
            };
            subjects = match subjects.is_empty() {
                true => parts,
                false => subjects
                    .iter()
                    .flat_map(|first| parts.iter().map(|part| first.and(part)))
                    .collect(),
            };
        }
        if values.next().is_some() || subjects.is_empty() {
            Err(unclear())
        } else {
            Ok((org, subjects))
        }
    }
}

fn users(state: &State, org: Option<&str>, name: &str) -> Vec<Subject> {
    let auth = &state.config.auth;
    let issuers = auth.jwt.iter().map(|entry| entry.issuer.as_deref().unwrap_or_default());
    let issuers = issuers.chain(auth.introspection.iter().map(|server| server.url.as_str()));
    let issuers = issuers.chain(auth.api_keys.is_some().then_some(API_KEY_ISSUER));
    // An anonymous caller counts as its address.
    let address = name.parse().ok().filter(|_| org.is_none()).map(Subject::address);
    issuers.map(|issuer| Subject::user(issuer, org, name)).chain(address).collect()
}

impl<'a> Account<'a> {
    pub(super) async fn of(
        control: &Control,
        state: &State,
        limit: &'a Limit,
        org: Option<&Name>,
    ) -> Result<Self, Error> {
        let (claimed, org) = match org {
            Some(name) => {
                (control.last_plan(state, name).await?, state.org(name, control.store.now()))
            }
            None => Default::default(),
        };
        let counter = control.store.counter(&limit.name, limit.kind)?;
        let mut account = Self { limit, counter, org, numbers: Numbers::default(), plan: None };
        account.assume(state, claimed.as_deref());
        Ok(account)
    }

    /// `None` if the limit counts nothing for this account.
    pub(super) fn charge<'b>(&'b self, subject: &'b Subject, cost: u64) -> Option<Charge<'b>> {
        let rule = self.limit.rule(&self.numbers, self.org.zone.as_ref(), self.org.billing_day)?;
        let (counter, on_failure, plan) =
            (&self.counter, self.limit.on_failure, self.plan.as_ref());
        Some(Charge { counter, subject, rule, cost, blocks: true, on_failure, plan })
    }

    fn assume(&mut self, state: &State, claimed: Option<&str>) {
        self.plan = state.plan_of(&self.org, claimed).map(Into::into);
        self.numbers = numbers_for(self.limit, &self.org, self.plan.as_deref());
    }

    /// A quota records the plan of its subject's last request, which a command must not replace.
    async fn follow_last_plan(
        &mut self,
        control: &Control,
        state: &State,
        subject: &Subject,
    ) -> Result<(), Error> {
        // A user with no org has nothing to do with an org that shares its name.
        if Subject::org_of_label(&subject.label, subject.home).is_none() {
            self.org = Org::default();
            self.assume(state, None);
        }
        if let Some(row) = control.store.usage(&self.limit.name, Some(subject), None).await?.pop() {
            self.assume(state, row.account.plan.as_deref());
        }
        Ok(())
    }

    async fn those_in_use(
        &self,
        control: &Control,
        subjects: Vec<Subject>,
    ) -> Result<Vec<Subject>, Error> {
        let mut in_use = Vec::new();
        for subject in subjects {
            if let Some(charge) = self.charge(&subject, 0)
                && control.store.peek(&charge).await?.used > 0
            {
                in_use.push(subject);
            }
        }
        Ok(in_use)
    }
}
