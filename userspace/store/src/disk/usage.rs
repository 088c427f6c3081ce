//! Quota usage on disk: each subject's latest period, and the periods before it.

use edge_limiter_limits::{Digest, Moment, Period};
use redb::{ReadableTable, TableDefinition, WriteTransaction};

use super::Disk;
use crate::{
    Error, UsageRow,
    usage::{Account, RETENTION, from_numbers, to_numbers},
};

/// The counts, the subject's home, its label and its plan.
type Value<'a> = ([u64; 7], u128, &'a str, Option<&'a str>);

/// By limit and subject.
const LATEST: TableDefinition<(&str, u128), Value> = TableDefinition::new("usage");
/// By the period's start, limit and subject.
const EARLIER: TableDefinition<(u32, &str, u128), Value> = TableDefinition::new("usage-history");

pub(super) fn create_tables(transaction: &WriteTransaction) -> Result<(), redb::Error> {
    transaction.open_table(LATEST)?;
    transaction.open_table(EARLIER)?;
    Ok(())
}

impl Disk {
    /// Saves `rows`. With `keep_larger`, a row does not replace one that counts more.
    pub(crate) fn save_usage(&self, rows: &[UsageRow], keep_larger: bool) -> Result<(), Error> {
        self.write(|transaction| {
            let mut latest = transaction.open_table(LATEST)?;
            let mut earlier = transaction.open_table(EARLIER)?;
            for row in rows {
                let (limit, digest) = (row.limit.as_str(), u128::from(row.account.digest));
                let replaces = |stored: Value| {
                    let stored = from_numbers(stored.0);
                    !keep_larger
                        || (stored.used, stored.granted) < (row.usage.used, row.usage.granted)
                };
                if let Some(stored) = latest.get((limit, digest))? {
                    let start = from_numbers(stored.value().0).start;
                    if row.usage.start < start {
                        let key = (row.usage.start, limit, digest);
                        if earlier.get(key)?.is_none_or(|stored| replaces(stored.value())) {
                            earlier.insert(key, encode(row))?;
                        }
                        continue;
                    } else if start < row.usage.start {
                        earlier.insert((start, limit, digest), stored.value())?;
                    } else if !replaces(stored.value()) {
                        continue;
                    }
                }
                latest.insert((limit, digest), encode(row))?;
            }
            Ok(())
        })
    }

    /// The latest period of one subject or of all, and their earlier ones that start in `starts`.
    pub(crate) fn usage(
        &self,
        limit: &str,
        subject: Option<Digest>,
        starts: Option<Period>,
    ) -> Result<Vec<UsageRow>, Error> {
        let digests = subject.map_or(0..=u128::MAX, |digest| digest.into()..=digest.into());
        self.read(|transaction| {
            let mut rows = Vec::new();
            if let Some(starts) = starts {
                let range = (seconds(starts.start), "", 0)..(seconds(starts.end), "", 0);
                for entry in transaction.open_table(EARLIER)?.range(range)? {
                    let (key, value) = entry?;
                    let (_, name, digest) = key.value();
                    if name == limit && digests.contains(&digest) {
                        rows.push(decode(limit, digest, value.value()));
                    }
                }
            }
            let range = (limit, *digests.start())..=(limit, *digests.end());
            for entry in transaction.open_table(LATEST)?.range(range)? {
                let (key, value) = entry?;
                rows.push(decode(limit, key.value().1, value.value()));
            }
            Ok(rows)
        })
    }

    pub(crate) fn prune_usage(&self, now: Moment) -> Result<(), Error> {
        let horizon = now - RETENTION;
        let is_kept = |value: Value| from_numbers(value.0).period().end > horizon;
        self.write(|transaction| {
            transaction.open_table(LATEST)?.retain(|_, value| is_kept(value))?;
            let old = ..(seconds(horizon), "", 0);
            Ok(transaction.open_table(EARLIER)?.retain_in(old, |_, value| is_kept(value))?)
        })
    }
}

fn encode(row: &UsageRow) -> Value<'_> {
    let Account { home, label, plan, .. } = &row.account;
    (to_numbers(row.usage), (*home).into(), label, plan.as_deref())
}

fn decode(limit: &str, digest: u128, (numbers, home, label, plan): Value) -> UsageRow {
    let account = Account {
        digest: digest.into(),
        home: home.into(),
        label: label.into(),
        plan: plan.map(Into::into),
    };
    UsageRow { limit: limit.to_owned(), account, usage: from_numbers(numbers) }
}

fn seconds(moment: Moment) -> u32 {
    u32::try_from(moment.seconds()).unwrap_or(u32::MAX)
}
