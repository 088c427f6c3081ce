//! `state export` and `state import`: backups, and moves between stores.

use std::fmt::Display;

use edge_limiter_limits::{Kind, Moment, Period, text::counted};
use edge_limiter_store::{FORMAT, Record, UsageRow, Whose};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::{Command, Done};
use crate::{
    Control, Error,
    control::State,
    error::refuse,
    saved::{KeyInfo, RecordKey},
};

/// Other commands get the state between turns.
const RECORDS_A_TURN: usize = 2000;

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
            usage.extend(control.store.usage(&limit.name, Whose::All, Some(ever)).await?);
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
        let records = self.records.into_iter().map(checked);
        let mut records = block_in_place(|| records.collect::<Result<Vec<_>, _>>())?;
        // A key must not work before its org has its terms.
        records.sort_by_key(|(key, _)| matches!(key, RecordKey::ApiKey(_)));
        check_room(&*control.state.lock().await, &records, control.store.now())?;

        let usage_counts = counted(self.usage.len() as u64, "usage count");
        control.store.restore(self.usage).await?;
        let (mut done, mut taken) = (Done::default(), 0);
        for turn in records.chunks(RECORDS_A_TURN) {
            let mut state = control.state.lock().await;
            check_room(&state, turn, control.store.now())?;
            // An old backup must not bring a leaked key back to life.
            let kept = turn.iter().filter(|(key, _)| !is_revoked(&state, key));
            let kept: Vec<_> = kept.map(|(_, record)| record.clone()).collect();
            taken += kept.len() as u64;
            done = control.commit(&mut state, kept).await?;
        }
        Ok(done.saying(format!("Imported {} and {usage_counts}.", counted(taken, "record"))))
    }
}

/// The record's key, and the record with that key as it is written here.
fn checked(record: Record) -> Result<(RecordKey, Record), Error> {
    let wrong = |cause: &dyn Display| {
        Error::Mistake(format!("nothing was imported: record {:?}: {cause}", record.key))
    };
    let key: RecordKey = record.key.parse().map_err(|error| wrong(&error))?;
    let value = record.value.as_ref().ok_or_else(|| wrong(&"it has no value"))?;
    key.accepts(value.get()).map_err(|error| wrong(&error))?;
    let record = Record { key: key.to_string(), ..record };
    Ok((key, record))
}

fn check_room(state: &State, records: &[(RecordKey, Record)], now: Moment) -> Result<(), Error> {
    let new_networks = records.iter().filter(|(key, record)| {
        matches!(key, RecordKey::Allow(_) | RecordKey::Block(_))
            && state.saved.records.get(&record.key).is_none()
    });
    match new_networks.count() {
        0 => Ok(()),
        more => state.check_room(more, now),
    }
}

fn is_revoked(state: &State, key: &RecordKey) -> bool {
    matches!(key, RecordKey::ApiKey(_))
        && state.saved.get(key).is_some_and(|info: KeyInfo| info.revoked_at.is_some())
}
