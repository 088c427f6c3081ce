//! Typed access to what commands have saved.

mod change;
mod key;
mod values;

use edge_limiter_limits::Moment;
use edge_limiter_store::{Record, Records};
use serde::{Serialize, de::DeserializeOwned};

pub use self::{
    change::Change,
    values::{Ban, KeyInfo, OrgSettings},
};
pub(crate) use self::{
    change::{Changes, without},
    key::RecordKey,
    values::Listing,
};
use crate::{Error, Tenant, error::refuse};

pub(crate) struct Saved {
    pub(crate) records: Records,
    /// Changes, allows, blocks and bans from before this moment are ignored.
    pub(crate) since: Moment,
}

impl Saved {
    pub(crate) fn get<T: DeserializeOwned>(&self, key: &RecordKey) -> Option<T> {
        value(self.records.get(&key.to_string())?)
    }

    pub(crate) fn under<'a, T: DeserializeOwned>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = (RecordKey, T)> {
        let records = self.records.under(prefix);
        records.filter_map(|record| Some((record.key.parse().ok()?, value(record)?)))
    }

    /// Each once for every override that it has.
    pub(crate) fn tenants_with_overrides(&self) -> impl Iterator<Item = Tenant> {
        self.records.under(RecordKey::OVERRIDES).filter_map(|record| match record.key.parse() {
            Ok(RecordKey::Override { tenant, .. }) => Some(tenant),
            _ => None,
        })
    }

    pub(crate) fn key_with_id(&self, id: &str) -> Result<(RecordKey, KeyInfo), Error> {
        match self.under::<KeyInfo>(&format!("key/{id}")).find(|(_, info)| info.id == id) {
            Some(found) => Ok(found),
            None => refuse!("there is no such key; `keys list` shows their ids"),
        }
    }

    /// The changes under `key` that hold at `now`.
    pub(crate) fn changes(&self, key: &RecordKey, now: Moment) -> Changes {
        let mut changes: Changes = self.get(key).unwrap_or_default();
        changes.0.retain(|change| self.holds(change.at, change.until, now));
        changes
    }

    pub(crate) fn holds(&self, at: Moment, until: Option<Moment>, now: Moment) -> bool {
        self.since <= at && until.is_none_or(|until| now < until)
    }
}

impl RecordKey {
    pub(crate) fn holding(
        &self,
        value: &impl Serialize,
        forget_at: Option<Moment>,
    ) -> Result<Record, Error> {
        Ok(Record::new(self.to_string(), value, forget_at)?)
    }

    pub(crate) fn removal(&self) -> Record {
        Record::removal(self.to_string())
    }

    /// Checks that `json` is what this kind of record holds.
    pub(crate) fn accepts(&self, json: &str) -> serde_json::Result<()> {
        fn read<T: DeserializeOwned>(json: &str) -> serde_json::Result<()> {
            serde_json::from_str::<T>(json).map(drop)
        }
        match self {
            Self::Limit(_) | Self::Plan { .. } | Self::Override { .. } => read::<Changes>(json),
            Self::Settings(_) => read::<OrgSettings>(json),
            Self::ApiKey(_) => read::<KeyInfo>(json),
            Self::Allow(_) | Self::Block(_) => read::<Listing>(json),
            Self::Ban(_) => read::<Ban>(json),
        }
    }
}

/// A record that a newer node wrote in a form unknown here must not stop this one.
fn value<T: DeserializeOwned>(record: &Record) -> Option<T> {
    let value = serde_json::from_str(record.value.as_ref()?.get());
    value.inspect_err(|error| tracing::warn!("ignoring the record {:?}: {error}", record.key)).ok()
}
