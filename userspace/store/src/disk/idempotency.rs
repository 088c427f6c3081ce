//! Idempotency keys in the state file. `lua/idempotency.lua` does the same in Redis.

use edge_limiter_limits::{Digest, Moment};
use redb::{ReadableTable, Table, TableDefinition, TableError, WriteTransaction};

use super::Disk;
use crate::{Error, Swap, Swapped};

/// A key to its expiry and value, and an owner to its expiry and the bytes that it has stored.
const VALUES: TableDefinition<u128, (u64, &[u8])> = TableDefinition::new("idempotency");
const EXPIRIES: TableDefinition<(u64, u128), ()> = TableDefinition::new("idempotency_expiries");

/// So that no write waits long behind a sweep.
const SWEPT_AT_ONCE: usize = 10_000;

struct Tables<'a> {
    values: Table<'a, u128, (u64, &'static [u8])>,
    expiries: Table<'a, (u64, u128), ()>,
}

impl Disk {
    pub(crate) fn swap_keys(&self, swaps: &[Swap], now: Moment) -> Result<Vec<Swapped>, Error> {
        // Repeats change nothing, so they need not wait for the disk.
        let repeats = self.read(|transaction| {
            let values = match transaction.open_table(VALUES) {
                Err(TableError::TableDoesNotExist(_)) => return Ok(None),
                values => values?,
            };
            swaps.iter().map(|swap| obstacle(&values, swap, now)).collect()
        })?;
        repeats.map(Ok).unwrap_or_else(|| {
            self.write(|transaction| {
                let mut tables = Tables::open(transaction)?;
                swaps.iter().map(|swap| tables.swap(swap, now)).collect()
            })
        })
    }

    pub(crate) fn sweep_keys(&self, now: Moment) -> Result<(), Error> {
        let is_due = self.read(|transaction| match transaction.open_table(EXPIRIES) {
            Err(TableError::TableDoesNotExist(_)) => Ok(false),
            expiries => Ok(expiries?.first()?.is_some_and(|(row, _)| row.value().0 < now.0)),
        })?;
        if !is_due {
            return Ok(());
        }
        self.write(|transaction| {
            let Tables { mut values, mut expiries } = Tables::open(transaction)?;
            for _ in 0..SWEPT_AT_ONCE {
                let first = expiries.first()?.map(|(row, _)| row.value());
                let Some((until, key)) = first.filter(|&(until, _)| until < now.0) else { break };
                expiries.remove((until, key))?;
                values.remove(key)?;
            }
            Ok(())
        })
    }
}

impl<'a> Tables<'a> {
    fn open(transaction: &'a WriteTransaction) -> Result<Self, redb::Error> {
        let (values, expiries) =
            (transaction.open_table(VALUES)?, transaction.open_table(EXPIRIES)?);
        Ok(Self { values, expiries })
    }

    fn swap(&mut self, swap: &Swap, now: Moment) -> Result<Swapped, redb::Error> {
        if let Some(found) = obstacle(&self.values, swap, now)? {
            return Ok(found);
        }
        let expires = now + swap.keep_for;
        let tally = live(&self.values, swap.owner, now)?
            .and_then(|(until, count)| Some((until, i64::from_le_bytes(count.try_into().ok()?))));
        let (until, stored) = tally.unwrap_or((expires, 0));
        if swap.expected.is_none() && stored >= swap.budget.try_into().unwrap_or(i64::MAX) {
            return Ok(Swapped::Full(until - now));
        }
        self.put(swap.owner, until, Some(&(stored + swap.growth()).to_le_bytes()))?;
        self.put(swap.key, expires, swap.new.as_deref())?;
        Ok(Swapped::Done)
    }

    fn put(&mut self, key: Digest, until: Moment, value: Option<&[u8]>) -> Result<(), redb::Error> {
        let key = u128::from(key);
        let earlier = match value {
            Some(value) => self.values.insert(key, (until.0, value))?,
            None => self.values.remove(key)?,
        };
        if let Some(earlier) = earlier {
            self.expiries.remove((earlier.value().0, key))?;
        }
        if value.is_some() {
            self.expiries.insert((until.0, key), ())?;
        }
        Ok(())
    }
}

/// A key that has expired stands in the way of nothing.
fn obstacle(
    values: &impl ReadableTable<u128, (u64, &'static [u8])>,
    swap: &Swap,
    now: Moment,
) -> Result<Option<Swapped>, redb::Error> {
    let found = live(values, swap.key, now)?.map(|(_, value)| value);
    Ok(found.filter(|found| Some(found) != swap.expected.as_ref()).map(Swapped::Found))
}

fn live(
    values: &impl ReadableTable<u128, (u64, &'static [u8])>,
    key: Digest,
    now: Moment,
) -> Result<Option<(Moment, Vec<u8>)>, redb::Error> {
    let row = values.get(u128::from(key))?.filter(|row| now.0 < row.value().0);
    Ok(row.map(|row| (Moment(row.value().0), row.value().1.to_vec())))
}
