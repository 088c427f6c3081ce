//! The record of who asked for which change.

use clap::Args;
use edge_limiter_limits::{Micros, Moment};
use edge_limiter_store::Retention;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Command, Control, Error, with_causes};

const KEPT_FOR: Micros = Micros(400 * Micros::DAY.0);
const MAX_ENTRIES: u64 = 200_000;

/// Who asks.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Actor {
    /// What is known for certain: `uid 0`, `token from 10.0.0.7`, `SIGHUP`.
    pub via: String,
    /// What the client calls its user.
    pub name: Option<String>,
}

/// List the changes that were asked for, the latest first
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Audit {
    /// How far back to look, such as 24h [default: all that is kept]
    #[arg(long)]
    pub since: Option<Micros>,
    /// The most entries to list [default: 100]
    #[arg(long)]
    pub most: Option<usize>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AuditLog {
    pub entries: Vec<AuditEntry>,
    pub notes: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub at: Moment,
    pub actor: Actor,
    pub command: String,
    /// Without secrets.
    pub arguments: Value,
    /// The id of what it made.
    pub created: Option<String>,
    /// Why it failed, if it did.
    pub error: Option<String>,
}

impl Control {
    /// Runs a command and, unless it only reads, records it.
    pub async fn execute<C: Command>(&self, command: C, actor: Actor) -> Result<C::Reply, Error> {
        if C::ONLY_READS {
            return command.run(self).await;
        }
        let mut arguments = command.for_audit();
        if let Some(members) = arguments.as_object_mut() {
            members.retain(|_, value| {
                !matches!(value, Value::Null | Value::Bool(false))
                    && *value != Value::Array(Vec::new())
            });
        }
        let reply = command.run(self).await;
        let entry = AuditEntry {
            at: self.store.now(),
            actor,
            command: C::NAME.to_owned(),
            arguments,
            created: reply.as_ref().ok().and_then(C::created),
            error: reply.as_ref().err().map(|error| with_causes(error)),
        };
        // Two nodes may make an entry in the same microsecond.
        let key = format!("{}{:08x}", key_at(entry.at), fastrand::u32(..));
        self.audit.lock().await.put(key, serde_json::json!(entry).to_string());
        // If the disk is full the entry waits in memory, and the next tick reports it.
        let _ = self.save_audit().await;
        reply
    }

    pub(crate) async fn save_audit(&self) -> Result<(), Error> {
        let mut journal = self.audit.lock().await;
        if journal.has_waiting() {
            journal
                .flush(&Retention { most: MAX_ENTRIES, from: key_at(self.store.now() - KEPT_FOR) })
                .await?;
        }
        Ok(())
    }
}

impl Command for Audit {
    const NAME: &str = "audit";
    const ONLY_READS: bool = true;
    type Reply = AuditLog;

    async fn run(self, control: &Control) -> Result<AuditLog, Error> {
        let since = self.since.map(|span| control.store.now() - span).unwrap_or_default();
        let most = self.most.unwrap_or(100).min(MAX_ENTRIES as usize);
        let page = control
            .audit
            .lock()
            .await
            .read(key_at(since)..key_at(Moment(u64::MAX)), most + 1)
            .await?;
        let notes = [
            (!page.is_whole)
                .then_some("Redis is out of reach, so other nodes' entries are missing."),
            (page.entries.len() > most).then_some("There are more; raise --most."),
        ];
        let entries =
            page.entries.iter().take(most).filter_map(|(_, json)| serde_json::from_str(json).ok());
        Ok(AuditLog {
            entries: entries.collect(),
            notes: notes.into_iter().flatten().map(str::to_owned).collect(),
        })
    }
}

fn key_at(moment: Moment) -> String {
    format!("{:016x}", moment.0)
}
