//! Journals on disk: one table each.

use std::ops::Range;

use redb::{ReadableTable, ReadableTableMetadata, TableDefinition, TableError};

use super::Disk;
use crate::{Error, Retention, journal::Entries};

fn table(name: &str) -> TableDefinition<'_, &'static str, &'static str> {
    TableDefinition::new(name)
}

impl Disk {
    pub(crate) fn append(
        &self,
        journal: &str,
        entries: &Entries,
        retention: &Retention,
    ) -> Result<(), Error> {
        self.write(|transaction| {
            let mut table = transaction.open_table(table(journal))?;
            for (key, text) in entries {
                table.insert(key.as_str(), text.as_str())?;
            }
            while table.len()? > retention.most
                || table.first()?.is_some_and(|(key, _)| *key.value() < *retention.from)
            {
                table.pop_first()?;
            }
            Ok(())
        })
    }

    pub(crate) fn last_entries(
        &self,
        journal: &str,
        keys: &Range<String>,
        most: usize,
    ) -> Result<Entries, Error> {
        self.read(|transaction| {
            let table = match transaction.open_table(table(journal)) {
                Err(TableError::TableDoesNotExist(_)) => return Ok(Entries::new()),
                table => table?,
            };
            let rows = table.range(keys.start.as_str()..keys.end.as_str())?.rev().take(most);
            let rows =
                rows.map(|row| row.map(|(key, text)| (key.value().into(), text.value().into())));
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }
}
