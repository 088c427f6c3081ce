//! Quota counts, packed as the state file holds them, so that saving them is a copy.
//!
//! A row is the subject's digest, the period's start, its end, the time of the last change, the size,
//! the used, granted and overage counts, the subject's home, the lengths of the plan and of the label,
//! and those two texts. Digests are big-endian and the rest little-endian.

use edge_limiter_limits::{Digest, meter::Usage};

use crate::{Account, UsageRow};

const USAGE: usize = 16;
const HOME: usize = USAGE + 44;
const LENGTHS: usize = HOME + 16;
const TEXTS: usize = LENGTHS + 8;

/// A later row for the same subject and period replaces an earlier one.
#[derive(Default)]
pub(crate) struct Rows(Vec<u8>);

#[derive(Clone, Copy)]
pub(crate) struct Row<'a>(&'a [u8]);

impl Rows {
    pub(crate) fn push(
        &mut self,
        [digest, home]: [Digest; 2],
        usage: Usage,
        label: &str,
        plan: &str,
    ) {
        let mut fixed = [0; TEXTS];
        fixed[..USAGE].copy_from_slice(&digest.to_bytes());
        write_usage(&mut fixed, usage);
        fixed[HOME..LENGTHS].copy_from_slice(&home.to_bytes());
        fixed[LENGTHS..].copy_from_slice(
            [plan, label].map(|text| (text.len() as u32).to_le_bytes()).as_flattened(),
        );
        for part in [&fixed[..], plan.as_bytes(), label.as_bytes()] {
            self.0.extend_from_slice(part);
        }
    }

    /// Writes `usage` over the row at `offset`, if it is for this subject, period and plan.
    #[inline]
    pub(crate) fn update(
        &mut self,
        offset: usize,
        digest: Digest,
        usage: Usage,
        plan: Option<&str>,
    ) -> bool {
        let is_there = self.0.get(offset..).and_then(Row::first).is_some_and(|row| {
            row.key() == (digest, usage.start)
                && plan.is_none_or(|plan| plan.as_bytes() == row.texts().0)
        });
        if is_there {
            write_usage(&mut self.0[offset..], usage);
        }
        is_there
    }

    /// Empties these rows into others, and keeps room for up to twice as many.
    pub(crate) fn take_copy(&mut self) -> Self {
        let copy = self.0.clone();
        self.0.clear();
        self.0.shrink_to(2 * copy.len());
        Self(copy)
    }

    /// `bytes` are whole rows.
    pub(crate) fn append(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        let mut rest = self.bytes();
        std::iter::from_fn(move || Row::first(rest).inspect(|row| rest = &rest[row.0.len()..]))
    }

    /// The rows that stand, in the order of their subjects and periods.
    pub(crate) fn last_of_each(&self) -> Vec<Row<'_>> {
        let mut rows: Vec<_> = self.iter().map(|row| (row.key(), row)).collect();
        rows.sort_by_key(|(key, _)| *key);
        rows.chunk_by(|a, b| a.0 == b.0).map(|same| same[same.len() - 1].1).collect()
    }
}

impl<'a> FromIterator<Row<'a>> for Rows {
    fn from_iter<I: IntoIterator<Item = Row<'a>>>(rows: I) -> Self {
        Self(rows.into_iter().map(Row::bytes).collect::<Vec<_>>().concat())
    }
}

impl<'a> Row<'a> {
    /// The row that `bytes` start with.
    #[inline]
    pub(crate) fn first(bytes: &'a [u8]) -> Option<Self> {
        let fixed = Self(bytes.get(..TEXTS)?);
        bytes
            .get(..TEXTS + fixed.word(LENGTHS) as usize + fixed.word(LENGTHS + 4) as usize)
            .map(Self)
    }

    pub(crate) fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// The subject, and the start of the period.
    #[inline]
    pub(crate) fn key(self) -> (Digest, u32) {
        (u128::from_be_bytes(self.field(0)).into(), self.word(USAGE))
    }

    pub(crate) fn usage(self) -> Usage {
        let [start, end, changed] = [0, 4, 8].map(|offset| self.word(USAGE + offset));
        let [size, used, granted, overage] =
            [12, 20, 28, 36].map(|offset| u64::from_le_bytes(self.field(USAGE + offset)));
        Usage { start, end, changed, size, used, granted, overage }
    }

    pub(crate) fn unpack(self, limit: &str) -> UsageRow {
        let (plan, label) = self.texts();
        let text = |bytes| String::from_utf8_lossy(bytes).into();
        let (digest, home) = (self.key().0, u128::from_be_bytes(self.field(HOME)).into());
        let account = Account {
            digest,
            home,
            label: text(label),
            plan: (!plan.is_empty()).then(|| text(plan)),
        };
        UsageRow { limit: limit.to_owned(), account, usage: self.usage() }
    }

    /// The plan and the label.
    #[inline]
    fn texts(self) -> (&'a [u8], &'a [u8]) {
        self.0[TEXTS..].split_at(self.word(LENGTHS) as usize)
    }

    #[inline]
    fn word(self, offset: usize) -> u32 {
        u32::from_le_bytes(self.field(offset))
    }

    #[inline]
    fn field<const N: usize>(self, offset: usize) -> [u8; N] {
        self.0[offset..].first_chunk().copied().unwrap_or([0; N])
    }
}

#[inline]
fn write_usage(row: &mut [u8], Usage { start, end, changed, size, used, granted, overage }: Usage) {
    let (times, counts) = row[USAGE..HOME].split_at_mut(12);
    times.copy_from_slice([start, end, changed].map(u32::to_le_bytes).as_flattened());
    counts.copy_from_slice([size, used, granted, overage].map(u64::to_le_bytes).as_flattened());
}
