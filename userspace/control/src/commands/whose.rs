//! How `grant` and `reset` name a counter.

use clap::Args;
use edge_limiter_gateway::fold;
use edge_limiter_limits::{Key, Limit, Source, Subject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Control, Error, Name, Tenant, account::Account, control::State, tenant::users};

#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct Whose {
    /// The org, or the org of the user
    #[arg(long)]
    pub org: Option<Name>,
    /// The user; without --org, one with no org
    #[arg(long)]
    pub user: Option<Name>,
    /// What else the limit counts by: an address, a key's id, a field's value. Repeat it if `per` is a list
    #[arg(long = "key", value_name = "VALUE")]
    #[serde(default)]
    pub keys: Vec<String>,
}

/// A subject, and the tenant whose terms it has.
type Meaning = (Subject, Option<Tenant>);

impl Whose {
    /// Every account that these words can mean, at least one: a user may come from any issuer.
    pub(super) async fn accounts<'a>(
        &self,
        control: &Control,
        limit: &'a Limit,
    ) -> Result<Vec<Account<'a>>, Error> {
        let meanings = self.meanings(&*control.state.lock().await, limit)?;
        let mut accounts = Vec::new();
        for (subject, tenant) in meanings {
            accounts.push(Account::open(control, limit, tenant.as_ref(), subject).await?);
        }
        Ok(accounts)
    }

    /// A header's value may be a credential, so at most half of any key but an address is shown.
    pub(super) fn for_audit(&self, limit: &str) -> Value {
        let discreet = |key: &String| match key.parse::<Source>() {
            Ok(_) => key.clone(),
            Err(_) => format!("{}…", &key[..key.floor_char_boundary((key.len() / 2).min(8))]),
        };
        let keys: Vec<_> = self.keys.iter().map(discreet).collect();
        json!({"limit": limit, "org": self.org, "user": self.user, "keys": keys})
    }

    fn meanings(&self, state: &State, limit: &Limit) -> Result<Vec<Meaning>, Error> {
        let mut values = self.keys.iter().map(String::as_str);
        let mut parts = Vec::new();
        for key in &limit.per {
            parts.push(self.part(state, key, || values.next().ok_or_else(|| unclear(limit)))?);
        }
        let meanings = parts.into_iter().reduce(combine).unwrap_or_default();
        let counts_user =
            limit.per.contains(&Key::User) || limit.per.contains(&Key::Org) && self.org.is_none();
        let has_spare_words = values.next().is_some() || self.user.is_some() && !counts_user;
        if has_spare_words || meanings.is_empty() {
            return Err(unclear(limit));
        }
        Ok(meanings)
    }

    /// What one of a limit's keys can mean. `value` gives the next `--key`.
    fn part<'a>(
        &'a self,
        state: &State,
        key: &Key,
        mut value: impl FnMut() -> Result<&'a str, Error>,
    ) -> Result<Vec<Meaning>, Error> {
        let org = |name: &str| (Subject::org(name), Tenant::of(Some(name), None));
        let user = |name: &str| {
            let org = self.org.as_deref();
            let signed_in = users(&state.config.auth, org, name).into_iter();
            let signed_in = signed_in.map(|subject| (subject, Tenant::of(org, Some(name))));
            // An anonymous caller counts as its address.
            let address = name.parse().ok().filter(|_| org.is_none());
            signed_in.chain(address.map(|source| (Subject::address(source), None))).collect()
        };
        Ok(match (key, &self.org, &self.user) {
            (Key::Org, Some(name), _) => vec![org(name)],
            (Key::Org | Key::User, _, Some(name)) => user(name),
            (Key::Org, None, None) => {
                let name = value()?;
                [vec![org(name)], user(name)].concat()
            }
            (Key::User, _, None) => user(value()?),
            (Key::ApiKey, ..) => {
                let (_, info) = state.saved.key_with_id(value()?)?;
                vec![(Subject::api_key(&info.org, &info.id), Some(Tenant::Org(info.org)))]
            }
            (Key::Global, ..) => vec![(Subject::new(key, ""), None)],
            (Key::Ip, ..) => vec![(Subject::address(value()?.parse()?), None)],
            (Key::Body(_), ..) => vec![(Subject::new(key, &fold(value()?)), None)],
            _ => vec![(Subject::new(key, value()?), None)],
        })
    }
}

fn combine(firsts: Vec<Meaning>, seconds: Vec<Meaning>) -> Vec<Meaning> {
    let mut pairs = Vec::new();
    for (first, tenant) in &firsts {
        for (second, other) in &seconds {
            pairs.push((first.and(second), tenant.clone().or(other.clone())));
        }
    }
    pairs
}

fn unclear(limit: &Limit) -> Error {
    let flags = limit.per.iter().filter_map(|key| match key {
        Key::Global => None,
        Key::Org => Some("--org ORG".to_owned()),
        Key::User => Some("--user USER [--org ORG]".to_owned()),
        key => Some(format!("--key {}", key.noun().to_uppercase().replace(' ', "_"))),
    });
    let flags = flags.reduce(|all, flag| format!("{all} {flag}")).unwrap_or("no --key".into());
    Error::Mistake(format!("`{}` counts per {}; give {flags}", limit.name, limit.scope()))
}
