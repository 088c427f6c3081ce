//! Quota usage on disk.
//!
//! Saving a few counts among millions must not rewrite a page for each, so a limit's subjects are
//! split into parts, and each part is a log: one entry with all its subjects' latest periods, then an
//! entry of changes for each save. A log that has grown is folded, and the periods that have been
//! succeeded move to a table of their own.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use edge_limiter_limits::{Digest, Moment, Period};
use redb::{ReadableTable, Table, TableDefinition, WriteTransaction};

use super::Disk;
use crate::{
    Error, UsageRow, memory,
    rows::{Row, Rows},
    usage::RETENTION,
};

pub(crate) const PARTS: u8 = memory::SHARDS as u8;
/// One save folds about this many bytes at most, so that the next is not late.
const FOLDED_A_SAVE: u64 = 16 << 20;

/// The limit, the part, and the log's length in bytes up to the end of this entry.
type LogKey<'a> = (&'a str, u8, u64);
/// The limit, the part, the period's start and the subject.
type EarlierKey<'a> = (&'a str, u8, u32, u128);

const LOGS: TableDefinition<LogKey, &[u8]> = TableDefinition::new("usage");
/// By limit and part, the length of a log's first entry and of all. To look at an entry is to read it.
const LENGTHS: TableDefinition<(&str, u8), (u64, u64)> = TableDefinition::new("usage-lengths");
const EARLIER: TableDefinition<EarlierKey, &[u8]> = TableDefinition::new("usage-history");

struct Tables<'a> {
    logs: Table<'a, LogKey<'static>, &'static [u8]>,
    lengths: Table<'a, (&'static str, u8), (u64, u64)>,
    earlier: Table<'a, EarlierKey<'static>, &'static [u8]>,
}

pub(super) fn create_tables(transaction: &WriteTransaction) -> Result<(), redb::Error> {
    Tables::open(transaction).map(drop)
}

impl Disk {
    /// Saves the changed counts of each limit and part.
    pub(crate) fn save_usage<'a>(
        &self,
        changes: impl Iterator<Item = (&'a str, u8, &'a Rows)>,
    ) -> Result<(), Error> {
        self.write(|transaction| {
            let (mut tables, mut folded) = (Tables::open(transaction)?, 0);
            for (limit, part, rows) in changes {
                let added = rows.bytes().len() as u64;
                let lengths = tables.lengths.get((limit, part))?.map(|lengths| lengths.value());
                let (first, end) =
                    lengths.map_or((added, added), |(first, end)| (first, end + added));
                tables.lengths.insert((limit, part), (first, end))?;
                tables.logs.insert((limit, part, end), rows.bytes())?;
                // Parts grow alike, so each is given its own length to be folded at.
                if end > 2000 + 3 * first + first * u64::from(part) / u64::from(PARTS)
                    && folded < FOLDED_A_SAVE
                {
                    folded += end;
                    let rows = read(&tables.logs, log(limit, part))?;
                    tables.replace(limit, part, &rows.last_of_each())?;
                }
            }
            Ok(())
        })
    }

    /// Saves those of `restored` that count more than what is stored for their period.
    pub(crate) fn restore_usage(&self, restored: &[UsageRow]) -> Result<(), Error> {
        let mut parts = BTreeMap::<_, Rows>::new();
        for UsageRow { limit, account, usage } in restored {
            let rows = parts.entry((limit, part_of(account.digest))).or_default();
            rows.push(
                [account.digest, account.home],
                *usage,
                &account.label,
                account.plan.as_deref().unwrap_or_default(),
            );
        }
        // A part at a time, so that a save never waits for long.
        parts.into_iter().try_for_each(|((limit, part), restored)| {
            self.write(|transaction| {
                let mut tables = Tables::open(transaction)?;
                let mut stored = read(&tables.earlier, earlier(limit, part, 0..=u32::MAX))?;
                stored.append(read(&tables.logs, log(limit, part))?.bytes());
                let mut rows: Vec<_> = restored.iter().chain(stored.last_of_each()).collect();
                rows.sort_by_key(|row| (row.usage().used, row.usage().granted));
                tables.replace(limit, part, &Rows::from_iter(rows).last_of_each())
            })
        })
    }

    /// The latest period of one subject or of all, and their earlier ones that start in `starts`.
    pub(crate) fn usage(
        &self,
        limit: &str,
        subject: Option<Digest>,
        starts: Option<Period>,
    ) -> Result<Vec<UsageRow>, Error> {
        let starts = starts
            .and_then(|starts| Some(seconds(starts.start)..=seconds(starts.end).checked_sub(1)?));
        let mut rows = Vec::new();
        for part in subject.map_or(0..=PARTS - 1, |digest| part_of(digest)..=part_of(digest)) {
            rows.extend(self.read_part(limit, part, subject, starts.clone())?);
        }
        Ok(rows)
    }

    /// Every period of the subjects in one part.
    pub(crate) fn usage_in_part(&self, limit: &str, part: u8) -> Result<Vec<UsageRow>, Error> {
        self.read_part(limit, part, None, Some(0..=u32::MAX))
    }

    pub(crate) fn limits_with_usage(&self) -> Result<BTreeSet<String>, Error> {
        self.read(|transaction| {
            let mut limits = BTreeSet::new();
            for entry in transaction.open_table(LENGTHS)?.iter()? {
                limits.insert(entry?.0.value().0.to_owned());
            }
            Ok(limits)
        })
    }

    /// Drops one part's periods that have been kept long enough.
    pub(crate) fn prune_usage(&self, part: u8, now: Moment) -> Result<(), Error> {
        let horizon = seconds(now - RETENTION);
        let is_kept = |row: &Row| row.usage().end > horizon;
        for limit in self.limits_with_usage()? {
            self.write(|transaction| {
                let mut tables = Tables::open(transaction)?;
                let rows = read(&tables.logs, log(&limit, part))?;
                tables.replace(
                    &limit,
                    part,
                    &Vec::from_iter(rows.last_of_each().into_iter().filter(is_kept)),
                )?;
                let old = earlier(&limit, part, 0..=horizon);
                Ok(tables
                    .earlier
                    .retain_in(old, |_, bytes| Row::first(bytes).as_ref().is_some_and(is_kept))?)
            })?;
        }
        Ok(())
    }

    fn read_part(
        &self,
        limit: &str,
        part: u8,
        subject: Option<Digest>,
        starts: Option<RangeInclusive<u32>>,
    ) -> Result<Vec<UsageRow>, Error> {
        let mut rows = self.read(|transaction| {
            let mut rows = match starts.clone() {
                Some(starts) => {
                    read(&transaction.open_table(EARLIER)?, earlier(limit, part, starts))?
                }
                None => Rows::default(),
            };
            rows.append(read(&transaction.open_table(LOGS)?, log(limit, part))?.bytes());
            Ok(rows)
        })?;
        if let Some(subject) = subject {
            rows = rows.iter().filter(|row| row.key().0 == subject).collect();
        }
        let is_wanted =
            |row: &Row| starts.as_ref().is_some_and(|starts| starts.contains(&row.key().1));
        let rows = rows.last_of_each();
        let wanted = mark_latest(&rows).filter(|(row, is_latest)| *is_latest || is_wanted(row));
        Ok(wanted.map(|(row, _)| row.unpack(limit)).collect())
    }
}

impl<'a> Tables<'a> {
    fn open(transaction: &'a WriteTransaction) -> Result<Self, redb::Error> {
        Ok(Self {
            logs: transaction.open_table(LOGS)?,
            lengths: transaction.open_table(LENGTHS)?,
            earlier: transaction.open_table(EARLIER)?,
        })
    }

    /// Makes `rows`, which are in order, the whole log of a part.
    fn replace(&mut self, limit: &str, part: u8, rows: &[Row]) -> Result<(), redb::Error> {
        for (row, _) in mark_latest(rows).filter(|(_, is_latest)| !is_latest) {
            let (digest, start) = row.key();
            self.earlier.insert((limit, part, start, digest.into()), row.bytes())?;
        }
        self.logs.retain_in(log(limit, part), |_, _| false)?;
        let latest: Rows =
            mark_latest(rows).filter_map(|(row, is_latest)| is_latest.then_some(row)).collect();
        let length = latest.bytes().len() as u64;
        if length == 0 {
            self.lengths.remove((limit, part))?;
        } else {
            self.lengths.insert((limit, part), (length, length))?;
            self.logs.insert((limit, part, length), latest.bytes())?;
        }
        Ok(())
    }
}

fn read<'a, K: redb::Key + 'static>(
    table: &impl ReadableTable<K, &'static [u8]>,
    keys: RangeInclusive<K::SelfType<'a>>,
) -> Result<Rows, redb::Error> {
    let mut rows = Rows::default();
    for entry in table.range(keys)? {
        rows.append(entry?.1.value());
    }
    Ok(rows)
}

/// Says of each of `rows`, which are in order, whether it is its subject's latest.
fn mark_latest<'a>(rows: &[Row<'a>]) -> impl Iterator<Item = (Row<'a>, bool)> {
    let is_latest = |index: usize, row: &Row| {
        rows.get(index + 1).is_none_or(|next| next.key().0 != row.key().0)
    };
    rows.iter().enumerate().map(move |(index, row)| (*row, is_latest(index, row)))
}

fn log(limit: &str, part: u8) -> RangeInclusive<LogKey<'_>> {
    (limit, part, 0)..=(limit, part, u64::MAX)
}

fn earlier(limit: &str, part: u8, starts: RangeInclusive<u32>) -> RangeInclusive<EarlierKey<'_>> {
    (limit, part, *starts.start(), 0)..=(limit, part, *starts.end(), u128::MAX)
}

fn part_of(digest: Digest) -> u8 {
    memory::shard_of(digest) as u8
}

fn seconds(moment: Moment) -> u32 {
    u32::try_from(moment.seconds()).unwrap_or(u32::MAX)
}
