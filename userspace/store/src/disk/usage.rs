//! Quota usage on disk.
//!
//! Saving a few counts among millions must not rewrite a page for each, so a limit's subjects are
//! split into parts, and each part is a log: one row of all its subjects' latest periods, then a row
//! of changes for each save. A log that has grown is folded, and the periods that ended move to a
//! table of their own.

use std::{collections::BTreeMap, ops::RangeInclusive};

use edge_limiter_limits::{Digest, Moment, Period, meter::Usage};
use redb::{ReadableTable, Table, TableDefinition, WriteTransaction};

use super::Disk;
use crate::{
    Error, UsageRow, memory,
    usage::{Account, RETENTION, from_numbers, to_numbers},
};

pub(crate) const PARTS: u8 = memory::SHARDS as u8;
/// One save folds about this many counts at most, so that the next is not late.
const FOLDED_A_SAVE: u64 = 50_000;

/// The counts, the subject's digest and home, its label and its plan.
type Stored<'a> = ([u64; 7], u128, u128, &'a str, Option<&'a str>);
/// The limit, the part, and how many counts the log holds up to the end of this row.
type LogKey<'a> = (&'a str, u8, u64);
/// The limit, the part, the period's start and the subject.
type EarlierKey<'a> = (&'a str, u8, u32, u128);

const LOGS: TableDefinition<LogKey, Vec<Stored>> = TableDefinition::new("usage");
const EARLIER: TableDefinition<EarlierKey, Stored> = TableDefinition::new("usage-history");

type Count = (Account, Usage);

struct Tables<'a> {
    logs: Table<'a, LogKey<'static>, Vec<Stored<'static>>>,
    earlier: Table<'a, EarlierKey<'static>, Stored<'static>>,
}

pub(super) fn create_tables(transaction: &WriteTransaction) -> Result<(), redb::Error> {
    Tables::open(transaction).map(drop)
}

impl Disk {
    /// Saves the changed counts of each limit and part.
    pub(crate) fn save_usage<'a>(
        &self,
        changes: impl Iterator<Item = (&'a str, u8, &'a [Count])>,
    ) -> Result<(), Error> {
        self.write(|transaction| {
            let (mut tables, mut folded) = (Tables::open(transaction)?, 0);
            for (limit, part, counts) in changes {
                let mut ends = tables
                    .logs
                    .range(log(limit, part))?
                    .map(|row| row.map(|(key, _)| key.value().2));
                let first = ends.next().transpose()?.unwrap_or(0);
                let end = ends.next_back().transpose()?.unwrap_or(first) + counts.len() as u64;
                drop(ends);
                tables
                    .logs
                    .insert((limit, part, end), counts.iter().map(encode).collect::<Vec<_>>())?;
                // Parts grow alike, so each is given its own length to be folded at.
                if end > 16 + 2 * first + first * u64::from(part) / u64::from(PARTS)
                    && folded < FOLDED_A_SAVE
                {
                    folded += end;
                    tables.replace(limit, part, read_log(&tables.logs, limit, part, None)?)?;
                }
            }
            Ok(())
        })
    }

    /// Saves those of `rows` that count more than what is stored for their period.
    pub(crate) fn restore_usage(&self, rows: Vec<UsageRow>) -> Result<(), Error> {
        let mut parts = BTreeMap::<_, Vec<Count>>::new();
        for UsageRow { limit, account, usage } in rows {
            parts.entry((limit, part_of(account.digest))).or_default().push((account, usage));
        }
        self.write(|transaction| {
            let mut tables = Tables::open(transaction)?;
            for ((limit, part), restored) in parts {
                let mut counts = read_earlier(&tables.earlier, &limit, part, 0..=u32::MAX, None)?;
                counts.extend(read_log(&tables.logs, &limit, part, None)?);
                counts = last_of_each(counts);
                counts.extend(restored);
                counts.sort_by_key(|(_, usage)| (usage.used, usage.granted));
                tables.replace(&limit, part, last_of_each(counts))?;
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
        let starts = starts
            .and_then(|starts| Some(seconds(starts.start)..=seconds(starts.end).checked_sub(1)?));
        let parts = subject.map_or(0..=PARTS - 1, |digest| part_of(digest)..=part_of(digest));
        let mut rows = Vec::new();
        // A part at a time, so that a save never waits for long.
        for part in parts {
            rows.extend(self.read_part(limit, part, subject, starts.clone())?);
        }
        Ok(rows)
    }

    /// Every period of the subjects in one part.
    pub(crate) fn usage_in_part(&self, limit: &str, part: u8) -> Result<Vec<UsageRow>, Error> {
        self.read_part(limit, part, None, Some(0..=u32::MAX))
    }

    pub(crate) fn limits_with_usage(&self) -> Result<Vec<String>, Error> {
        self.read(|transaction| {
            let (logs, mut limits) = (transaction.open_table(LOGS)?, Vec::<String>::new());
            while let Some(row) =
                logs.range((limits.last().map_or("", String::as_str), PARTS, 0)..)?.next()
            {
                limits.push(row?.0.value().0.to_owned());
            }
            Ok(limits)
        })
    }

    /// Drops one part's periods that have been kept long enough.
    pub(crate) fn prune_usage(&self, part: u8, now: Moment) -> Result<(), Error> {
        let horizon = seconds(now - RETENTION);
        for limit in self.limits_with_usage()? {
            self.write(|transaction| {
                let mut tables = Tables::open(transaction)?;
                let mut counts = read_log(&tables.logs, &limit, part, None)?;
                counts.retain(|(_, usage)| usage.end > horizon);
                tables.replace(&limit, part, counts)?;
                let old = (&*limit, part, 0, 0)..(&*limit, part, horizon, 0);
                Ok(tables
                    .earlier
                    .retain_in(old, |_, stored| from_numbers(stored.0).end > horizon)?)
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
        let counts = self.read(|transaction| {
            let mut counts = match starts.clone() {
                Some(starts) => {
                    read_earlier(&transaction.open_table(EARLIER)?, limit, part, starts, subject)?
                }
                None => Vec::new(),
            };
            counts.extend(read_log(&transaction.open_table(LOGS)?, limit, part, subject)?);
            Ok(last_of_each(counts))
        })?;
        let is_wanted =
            |usage: &Usage| starts.as_ref().is_some_and(|starts| starts.contains(&usage.start));
        let wanted =
            mark_latest(counts).filter(|((_, usage), is_latest)| *is_latest || is_wanted(usage));
        Ok(wanted
            .map(|((account, usage), _)| UsageRow { limit: limit.to_owned(), account, usage })
            .collect())
    }
}

impl<'a> Tables<'a> {
    fn open(transaction: &'a WriteTransaction) -> Result<Self, redb::Error> {
        Ok(Self { logs: transaction.open_table(LOGS)?, earlier: transaction.open_table(EARLIER)? })
    }

    /// Makes `counts`, which are in order, the whole log of a part.
    fn replace(&mut self, limit: &str, part: u8, counts: Vec<Count>) -> Result<(), redb::Error> {
        let mut latest = Vec::with_capacity(counts.len());
        for (count, is_latest) in mark_latest(counts) {
            if is_latest {
                latest.push(count);
            } else {
                self.earlier
                    .insert((limit, part, count.1.start, count.0.digest.into()), encode(&count))?;
            }
        }
        self.logs.retain_in(log(limit, part), |_, _| false)?;
        if !latest.is_empty() {
            self.logs.insert(
                (limit, part, latest.len() as u64),
                latest.iter().map(encode).collect::<Vec<_>>(),
            )?;
        }
        Ok(())
    }
}

/// The last count of each period in a part's log, in order.
fn read_log(
    logs: &impl ReadableTable<LogKey<'static>, Vec<Stored<'static>>>,
    limit: &str,
    part: u8,
    subject: Option<Digest>,
) -> Result<Vec<Count>, redb::Error> {
    let mut counts = Vec::new();
    for row in logs.range(log(limit, part))? {
        counts.extend(row?.1.value().into_iter().filter_map(|stored| decode(stored, subject)));
    }
    Ok(last_of_each(counts))
}

fn read_earlier(
    earlier: &impl ReadableTable<EarlierKey<'static>, Stored<'static>>,
    limit: &str,
    part: u8,
    starts: RangeInclusive<u32>,
    subject: Option<Digest>,
) -> Result<Vec<Count>, redb::Error> {
    let mut counts = Vec::new();
    for row in earlier
        .range((limit, part, *starts.start(), 0)..=(limit, part, *starts.end(), u128::MAX))?
    {
        counts.extend(decode(row?.1.value(), subject));
    }
    Ok(counts)
}

/// Orders counts by subject and period, keeping the last of those that share both.
fn last_of_each(mut counts: Vec<Count>) -> Vec<Count> {
    let key = |(account, usage): &Count| (account.digest, usage.start);
    counts.reverse();
    counts.sort_by_cached_key(key);
    counts.dedup_by_key(|count| key(count));
    counts
}

/// Says of each of `counts`, which are in order, whether it is its subject's latest.
fn mark_latest(counts: Vec<Count>) -> impl Iterator<Item = (Count, bool)> {
    let mut counts = counts.into_iter().peekable();
    std::iter::from_fn(move || {
        let count = counts.next()?;
        let is_latest = counts.peek().is_none_or(|next| next.0.digest != count.0.digest);
        Some((count, is_latest))
    })
}

fn log(limit: &str, part: u8) -> RangeInclusive<LogKey<'_>> {
    (limit, part, 0)..=(limit, part, u64::MAX)
}

fn part_of(digest: Digest) -> u8 {
    memory::shard_of(digest) as u8
}

fn encode((Account { digest, home, label, plan }, usage): &Count) -> Stored<'_> {
    (to_numbers(*usage), (*digest).into(), (*home).into(), label, plan.as_deref())
}

/// `None` if it is not the `subject` that is wanted.
fn decode((numbers, digest, home, label, plan): Stored, subject: Option<Digest>) -> Option<Count> {
    let digest =
        Some(digest.into()).filter(|digest| subject.is_none_or(|subject| subject == *digest))?;
    Some((
        Account { digest, home: home.into(), label: label.into(), plan: plan.map(Into::into) },
        from_numbers(numbers),
    ))
}

fn seconds(moment: Moment) -> u32 {
    u32::try_from(moment.seconds()).unwrap_or(u32::MAX)
}
