//! `keys create`, `keys list` and `keys revoke`. Only a key's hash is ever saved.

use clap::Args;
use edge_limiter_gateway::ApiKey;
use edge_limiter_limits::{Digest, Micros};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Command, Done, check_remark};
use crate::{
    Control, Error, Name,
    error::refuse,
    saved::{KeyInfo, RecordKey},
};

/// Lets secret scanners, and people, recognise a key.
const SECRET_PREFIX: &str = "elk_";
/// An id is the start of its key's hash, so either finds the record.
const ID_LENGTH: usize = 16;

/// Create an API key; its secret is shown only this once
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateKey {
    /// The org that its requests count against
    #[arg(long)]
    pub org: Name,
    /// The user that its requests count against
    #[arg(long)]
    pub user: Option<Name>,
    /// Applies unless `orgs set` gives the org a plan
    #[arg(long)]
    pub plan: Option<String>,
    /// A scope that routes may ask for; repeat it for more
    #[arg(long = "scope", alias = "scopes", value_delimiter = ',')]
    #[serde(default)]
    pub scopes: Vec<Name>,
    /// How long it works, such as 90d
    #[arg(long = "for", alias = "expires")]
    #[serde(rename = "for")]
    pub duration: Option<Micros>,
    /// Shown by `keys list`
    #[arg(long)]
    pub note: Option<String>,
}

/// List API keys, without their secrets
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListKeys {
    /// Only this org's
    #[arg(long)]
    pub org: Option<Name>,
}

/// Stop an API key from working
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RevokeKey {
    /// Its id, or the key itself
    pub id: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CreatedKey {
    pub key: String,
    #[serde(flatten)]
    pub info: KeyInfo,
    pub notes: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Keys {
    pub keys: Vec<KeyInfo>,
}

impl Command for CreateKey {
    const NAME: &str = "keys/create";
    type Reply = CreatedKey;

    fn created(key: &CreatedKey) -> Option<String> {
        Some(key.info.id.clone())
    }

    async fn run(self, control: &Control) -> Result<CreatedKey, Error> {
        let Self { org, user, plan, scopes, duration, note } = self;
        check_remark("note", note.as_ref())?;
        let (mut state, now) = (control.state.lock().await, control.store.now());
        state.check_plan(plan.as_deref())?;
        let mut random = [0; 24];
        if aws_lc_rs::rand::fill(&mut random).is_err() {
            refuse!("the system gave no random numbers");
        }
        let key = format!("{SECRET_PREFIX}{}", hex::encode(random));
        let digest = ApiKey::digest(&key);
        let info = KeyInfo {
            id: id_of(digest),
            org,
            user,
            plan,
            scopes: scopes.iter().map(Name::to_string).collect(),
            note,
            created_at: now,
            expires_at: duration.map(|span| now + span),
            revoked_at: None,
        };
        let done = control
            .commit(&mut state, vec![RecordKey::ApiKey(digest).holding(&info, None)?])
            .await?;
        let unused =
            "The gateway accepts no API keys yet; add `api_keys: {}` under `auth` and reload.";
        let notes = done.noting(state.config.auth.api_keys.is_none().then_some(unused)).notes;
        Ok(CreatedKey { key, info, notes })
    }
}

impl Command for ListKeys {
    const NAME: &str = "keys/list";
    const ONLY_READS: bool = true;
    type Reply = Keys;

    async fn run(self, control: &Control) -> Result<Keys, Error> {
        let mut keys: Vec<KeyInfo> =
            control.state.lock().await.saved.under("key/").map(|(_, info)| info).collect();
        keys.retain(|key| self.org.as_ref().is_none_or(|org| *org == key.org));
        keys.sort_by_key(|key| key.created_at);
        Ok(Keys { keys })
    }
}

impl Command for RevokeKey {
    const NAME: &str = "keys/revoke";
    type Reply = Done;

    fn for_audit(&self) -> serde_json::Value {
        serde_json::json!({"id": self.id()})
    }

    async fn run(self, control: &Control) -> Result<Done, Error> {
        let id = self.id();
        let mut state = control.state.lock().await;
        let (key, mut info) = state.saved.key_with_id(&id)?;
        info.revoked_at.get_or_insert(control.store.now());
        let done = control.commit(&mut state, vec![key.holding(&info, None)?]).await?;
        Ok(done.saying(format!("Revoked key {id} of org {}.", info.org)))
    }
}

impl RevokeKey {
    fn id(&self) -> String {
        let given = self.id.trim();
        if given.len() > ID_LENGTH { id_of(ApiKey::digest(given)) } else { given.to_owned() }
    }
}

fn id_of(digest: Digest) -> String {
    digest.to_string()[..ID_LENGTH].to_owned()
}
