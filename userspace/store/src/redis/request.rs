//! Requests to the counter script and its replies, packed so that Lua reads each with one call.
//!
//! Numbers are little-endian doubles, and a text follows its 32-bit length.
//!
//! - A request: operation and whether it is ordinary (bytes), the time from which to ignore it, the
//!   time of the charges that it corrects, the number of lines and their size in bytes.
//! - Each line: kind and blocks (bytes), cost, limit, a, b; then as texts label, plan and further
//!   numbers. For a rate, a and b are its count and period; for a quota, the start and end of its
//!   period in seconds, or zeros.
//! - A reply: status (a byte) and time; then for each line fits (a byte), limit, used, ready_at,
//!   reset_at and held. One that admits in brief has only limit, used and reset_at.

use std::{sync::LazyLock, time::Duration};

use edge_limiter_limits::{Algorithm, Digest, Micros, Moment, Outcome, Rule, UNLIMITED};
use smallvec::SmallVec;

use crate::{Account, Charge, charge::Family, usage::RETENTION};

/// How long a concurrency slot outlives its last renewal, and so the node that held it.
const SLOT_LIFE: Micros = Micros::from_seconds(10);
/// How long after its lease has ended a node has to report, before all of it counts as spent.
const REPORT_WITHIN: Micros = Micros::from_millis(100);
pub(crate) const LONGEST_LEASE: Micros = Micros::from_millis(200);
/// By then, every lease that is open now has been reported on, or has lapsed.
pub(crate) const REPORTED_AFTER: Duration =
    Duration::from_micros(LONGEST_LEASE.0 + REPORT_WITHIN.0);

/// The first line makes Redis refuse the script, before it runs, wherever it could not write.
pub(super) static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let constants = format!(
        "#!lua\nlocal UNLIMITED, LONGEST, RETENTION, SLOT_LIFE, REPORT_WITHIN, REPORTED_AFTER = \
         {UNLIMITED}, {}, {}, {}, {}, {}\n",
        Micros::MAX.0,
        RETENTION.0,
        SLOT_LIFE.0,
        REPORT_WITHIN.0,
        REPORTED_AFTER.as_micros(),
    );
    let parts = [
        &constants,
        include_str!("lua/prelude.lua"),
        include_str!("lua/rates.lua"),
        include_str!("lua/ordinary.lua"),
        // Lua makes a script's functions anew on each call, which most calls need not pay for.
        "local function load_meters()\n",
        include_str!("lua/meters.lua"),
        include_str!("lua/holds.lua"),
        include_str!("lua/tally.lua"),
        include_str!("lua/log.lua"),
        include_str!("lua/quota.lua"),
        include_str!("lua/slots.lua"),
        include_str!("lua/answer.lua"),
        "end\n",
        include_str!("lua/main.lua"),
    ];
    parts.concat()
});

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    Decide = 1,
    Peek,
    Lease,
    Adjust,
    Grant,
    Reset,
    Restore,
    HandOver,
    RenewSlot,
    ReleaseSlot,
}

/// A rule as the script takes it. Equal terms are the same numbers and, for a quota, period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    kind: Kind,
    pub(crate) limit: u64,
    a: u64,
    b: u64,
}

/// Numbered as in `prelude.lua`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Token = 1,
    Leaky,
    Fixed,
    Sliding,
    Log,
    Quota,
    Slots,
}

/// What a request says about one key.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    pub(crate) family: Family,
    pub(crate) limit: &'a str,
    pub(crate) home: Digest,
    pub(crate) digest: Digest,
    pub(crate) label: &'a str,
    pub(crate) plan: &'a str,
    pub(crate) terms: Terms,
    pub(crate) blocks: bool,
    pub(crate) cost: i64,
    pub(crate) numbers: &'a [u64],
}

/// Carried out as a whole. Its keys are in one hash slot.
#[derive(Clone)]
pub(crate) struct Request {
    pub(super) slot: u16,
    /// Their names, end to end, and the size of each.
    keys: (Vec<u8>, SmallVec<[u32; 4]>),
    pub(super) packed: Vec<u8>,
}

pub(crate) struct Reply {
    pub(crate) at: Moment,
    /// Nothing was done: the request came too late, or named a period that is not the present one.
    pub(crate) is_stale: bool,
    pub(crate) admitted: bool,
    pub(crate) answers: SmallVec<[Answer; 3]>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Answer {
    /// `used` leaves out what leases hold.
    pub(crate) outcome: Outcome,
    pub(crate) held: u64,
}

impl Terms {
    /// A quota with no period, for the operations that bring their own.
    pub(crate) const QUOTA: Self = Self { kind: Kind::Quota, limit: 0, a: 0, b: 0 };

    #[inline]
    pub(crate) fn of(rule: Rule, now: Moment) -> Self {
        let limit = rule.capacity();
        match rule {
            Rule::Rate(pace) => {
                let kind = match pace.algorithm {
                    Algorithm::TokenBucket => Kind::Token,
                    Algorithm::LeakyBucket => Kind::Leaky,
                    Algorithm::FixedWindow => Kind::Fixed,
                    Algorithm::SlidingWindow => Kind::Sliding,
                    Algorithm::SlidingLog => Kind::Log,
                };
                Self { kind, limit, a: pace.rate.count, b: pace.rate.period.0 }
            }
            Rule::Quota { calendar, .. } => {
                let period = calendar.period(now);
                Self { limit, a: period.start.seconds(), b: period.end.seconds(), ..Self::QUOTA }
            }
            Rule::Concurrency(_) => Self { kind: Kind::Slots, limit, a: 0, b: 0 },
        }
    }

    /// Terms that Redis takes at any time.
    pub(crate) fn undated(self) -> Self {
        if self.kind == Kind::Quota { Self { a: 0, b: 0, ..self } } else { self }
    }
}

impl Kind {
    /// Whether `ordinary.lua` knows it.
    fn is_ordinary(self) -> bool {
        matches!(self, Self::Token | Self::Fixed | Self::Sliding | Self::Quota)
    }
}

impl<'a> Line<'a> {
    pub(crate) fn of(charge: &'a Charge, terms: Terms) -> Self {
        let (counter, subject) = (charge.counter, charge.subject);
        let is_reported = counter.family == Family::Quota;
        Self {
            family: counter.family,
            limit: &counter.name,
            home: subject.home,
            digest: subject.digest,
            label: if is_reported { &subject.label } else { "" },
            plan: charge.plan.filter(|_| is_reported).map_or("", |plan| plan),
            terms,
            blocks: charge.blocks,
            cost: charge.cost.cast_signed(),
            numbers: &[],
        }
    }

    pub(crate) fn of_account(
        family: Family,
        limit: &'a str,
        account: &'a Account,
        terms: Terms,
    ) -> Self {
        let Account { digest, home, ref label, ref plan } = *account;
        let plan = plan.as_deref().unwrap_or_default();
        Self {
            family,
            limit,
            home,
            digest,
            label,
            plan,
            terms,
            blocks: true,
            cost: 0,
            numbers: &[],
        }
    }
}

impl Request {
    const IS_ORDINARY: usize = 1;
    const NOT_AFTER: usize = 2;
    const CHARGED_AT: usize = 10;
    const LINES: usize = 18;
    const SIZE: usize = 26;
    const HEADER_BYTES: usize = 34;

    pub(crate) fn new(operation: Operation) -> Self {
        let mut packed = Vec::with_capacity(256);
        packed.extend([operation as u8, true.into()]);
        packed.extend([f64::INFINITY, 0.0, 0.0, 0.0].map(f64::to_le_bytes).as_flattened());
        Self { slot: 0, keys: (Vec::with_capacity(320), SmallVec::new()), packed }
    }

    pub(super) fn keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let (mut names, sizes) = (&self.keys.0[..], &self.keys.1);
        sizes.iter().map(move |&size| names.split_off(..size as usize).unwrap_or_default())
    }

    pub(super) fn push(&mut self, slot: u16, line: &Line, write_key: impl FnOnce(&mut Vec<u8>)) {
        let ((names, sizes), Terms { kind, limit, a, b }) = (&mut self.keys, line.terms);
        let start = names.len();
        write_key(names);
        sizes.push((names.len() - start) as u32);
        self.slot = slot;
        self.packed[Self::IS_ORDINARY] &= u8::from(kind.is_ordinary());
        self.packed.extend([kind as u8, line.blocks.into()]);
        let numbers = [line.cost as f64, limit as f64, a as f64, b as f64];
        self.packed.extend(numbers.map(f64::to_le_bytes).as_flattened());
        for text in [line.label, line.plan] {
            self.packed.extend((text.len() as u32).to_le_bytes());
            self.packed.extend(text.as_bytes());
        }
        self.packed.extend((size_of_val(line.numbers) as u32).to_le_bytes());
        self.packed.extend(line.numbers.iter().flat_map(|&number| (number as f64).to_le_bytes()));
        self.set(Self::LINES, self.keys.1.len() as f64);
        self.set(Self::SIZE, (self.packed.len() - Self::HEADER_BYTES) as f64);
    }

    /// Whether clients are waiting for it, or for the units that it asks for.
    pub(super) fn is_urgent(&self) -> bool {
        [Operation::Decide, Operation::Lease, Operation::Adjust, Operation::ReleaseSlot]
            .map(|urgent| urgent as u8)
            .contains(&self.packed[0])
    }

    /// The same lines, for another operation.
    pub(crate) fn to(mut self, operation: Operation) -> Self {
        self.packed[0] = operation as u8;
        self
    }

    pub(crate) fn charged_at(mut self, moment: Moment) -> Self {
        self.set(Self::CHARGED_AT, moment.0 as f64);
        self
    }

    /// Redis ignores the request from the earliest moment that is given.
    pub(crate) fn not_after(mut self, moment: Moment) -> Self {
        let earlier = self.packed[Self::NOT_AFTER..]
            .first_chunk()
            .map_or(0.0, |bytes| f64::from_le_bytes(*bytes));
        self.set(Self::NOT_AFTER, earlier.min(moment.0 as f64));
        self
    }

    fn set(&mut self, offset: usize, number: f64) {
        self.packed[offset..][..8].copy_from_slice(&number.to_le_bytes());
    }
}

impl Reply {
    const DONE: u8 = 1;
    const STALE: u8 = 2;
    const IN_BRIEF: u8 = 3;

    pub(super) fn unpack(packed: &[u8]) -> Option<Self> {
        let (&[status, ref at @ ..], answers) = packed.split_first_chunk::<9>()?;
        let [at] = unpack_numbers(at)?.map(Moment);
        let answer = |fits, [limit, used, ready_at, reset_at, held]: [u64; 5]| {
            let (ready_at, reset_at) = (Moment(ready_at), Moment(reset_at));
            Answer { outcome: Outcome { fits, limit, used, ready_at, reset_at }, held }
        };
        let in_brief = |numbers: &[u8; 24]| {
            let [limit, used, reset_at] = unpack_numbers(numbers)?;
            Some(answer(true, [limit, used, at.0, reset_at, 0]))
        };
        let in_full =
            |[fits, numbers @ ..]: &[u8; 41]| Some(answer(*fits == 1, unpack_numbers(numbers)?));
        let answers = match status {
            Self::IN_BRIEF => answers.as_chunks().0.iter().map(in_brief).collect::<Option<_>>()?,
            _ => answers.as_chunks().0.iter().map(in_full).collect::<Option<_>>()?,
        };
        let admitted = matches!(status, Self::DONE | Self::IN_BRIEF);
        Some(Self { at, is_stale: status == Self::STALE, admitted, answers })
    }
}

/// The numbers that `packed` starts with.
pub(super) fn unpack_numbers<const N: usize>(packed: &[u8]) -> Option<[u64; N]> {
    Some(packed.as_chunks().0.first_chunk()?.map(|bytes| f64::from_le_bytes(bytes) as u64))
}
