//! `state export` and `state import`: backups, and moves between stores.

use edge_limiter_limits::{Kind, Moment, Period, text::counted};
use edge_limiter_store::{FORMAT, Record, UsageRow};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Command, Done};
use crate::{
    Control, Error,
    error::refuse,
    lists,
    saved::{KeyInfo, RecordKey},
};

/// Write out saved changes, orgs, key hashes, bans and quota usage
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Export {}

/// Take in an export; what it does not mention stays
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Import {
    pub format: u64,
    pub exported_at: Moment,
    #[schemars(with = "Vec<super::Object>")]
    pub records: Vec<Record>,
    #[schemars(with = "Vec<super::Object>")]
    pub usage: Vec<UsageRow>,
}

impl Command for Export {
    const NAME: &str = "state/export";
    type Reply = Import;

    async fn run(self, control: &Control) -> Result<Import, Error> {
        // Reading usage can take many seconds, in which other commands must not wait.
        let (limits, now) = (control.state.lock().await.limits.clone(), control.store.now());
        let mut usage = Vec::new();
        for limit in limits.iter().filter(|limit| matches!(limit.kind, Kind::Quota(_))) {
            let ever = Period { start: Moment::default(), end: now };
            usage.extend(control.store.usage(&limit.name, None, Some(ever)).await?);
        }
        Ok(Import {
            format: FORMAT,
            exported_at: now,
            records: control.state.lock().await.saved.records.under("").cloned().collect(),
            usage,
        })
    }
}

impl Command for Import {
    const NAME: &str = "state/import";
    type Reply = Done;

    fn for_audit(&self) -> serde_json::Value {
        serde_json::json!({"exported_at": self.exported_at, "records": self.records.len(), "usage": self.usage.len()})
    }

    async fn run(self, control: &Control) -> Result<Done, Error> {
        if self.format != FORMAT {
            refuse!(
                "this export has format {}, and this version reads format {FORMAT}",
                self.format
            );
        }
        let mut state = control.state.lock().await;
        let (mut records, mut networks) = (Vec::new(), 0);
        for record in self.records {
            let key = checked(&record).map_err(|cause| {
                Error::Mistake(format!("nothing was imported: record {:?}: {cause}", record.key))
            })?;
            let is_new = state.saved.records.get(&record.key).is_none();
            networks +=
                usize::from(is_new && matches!(key, RecordKey::Allow(_) | RecordKey::Block(_)));
            // An old backup must not bring a leaked key back to life.
            let is_revoked = matches!(key, RecordKey::ApiKey(_))
                && state.saved.get(&key).is_some_and(|info: KeyInfo| info.revoked_at.is_some());
            records.extend((!is_revoked).then(|| Record { key: key.to_string(), ..record }));
        }
        lists::check_room(
            &state.config,
            &state.saved,
            state.trusted_proxies.len() + networks,
            control.store.now(),
        )?;
        let counts = [(records.len(), "record"), (self.usage.len(), "usage count")];
        let [records_taken, usage_taken] = counts.map(|(count, noun)| counted(count as u64, noun));
        control.store.restore(self.usage).await?;
        let done = control.commit(&mut state, records).await?;
        Ok(done.saying(format!("Imported {records_taken} and {usage_taken}.")))
    }
}

fn checked(record: &Record) -> Result<RecordKey, Box<dyn std::error::Error + Send + Sync>> {
    let key: RecordKey = record.key.parse()?;
    key.accepts(record.value.as_ref().ok_or("it has no value")?.get())?;
    Ok(key)
}
