//! One shard of a quota: its counts, and which of them the disk has yet to hear of.

use edge_limiter_limits::{Digest, Moment, Rule, meter::Usage};
use hashbrown::HashMap;

use super::shard::Keyed;
use crate::{Charge, usage::Account};

pub(crate) struct Ledger {
    current: Keyed<Usage>,
    /// The period before, for requests that began in it.
    previous: Keyed<Usage>,
    /// By subject and the start of the period.
    unsaved: HashMap<(Digest, u32), (Account, Usage)>,
}

impl Ledger {
    pub(super) fn new(max_keys: usize) -> Self {
        Self {
            current: Keyed::new(max_keys),
            previous: Keyed::new(max_keys),
            unsaved: HashMap::new(),
        }
    }

    /// Runs `change` on the count of the period that holds `now`.
    #[inline]
    pub(super) fn update<R>(
        &mut self,
        charge: &Charge,
        now: Moment,
        change: impl FnOnce(&mut Usage) -> R,
    ) -> R {
        let Rule::Quota { size, calendar } = charge.rule else {
            unreachable!("only quotas have ledgers")
        };
        let (key, (result, changed)) = self.current.update(charge.subject, now, |stored| {
            let before = stored.during(calendar.period(now), size, now);
            let mut usage = before;
            let result = change(&mut usage);
            (result, (usage != before).then(|| (std::mem::replace(stored, usage), usage)))
        });
        if let Some((replaced, usage)) = changed {
            if replaced.start != usage.start && replaced.end != 0 {
                self.previous.insert(key, replaced);
            }
            self.note_unsaved(key, charge, usage);
        }
        result
    }

    /// Corrects the period that the charge was made in.
    pub(super) fn adjust(&mut self, charge: &Charge, change: i64, charged_at: Moment) {
        let key = charge.subject.digest;
        let holds_charge = |usage: &&mut Usage| usage.period().contains(charged_at);
        let current = self.current.get_mut(key).filter(holds_charge);
        if let Some(usage) = current.or(self.previous.get_mut(key).filter(holds_charge)) {
            usage.adjust(change);
            let usage = *usage;
            self.note_unsaved(key, charge, usage);
        }
    }

    /// Takes a count from the disk, unless memory has a later one.
    pub(crate) fn load(&mut self, key: Digest, usage: Usage) {
        let rank = |usage: &Usage| (usage.start, usage.used, usage.granted);
        if self.current.get_mut(key).is_none_or(|known| rank(known) < rank(&usage)) {
            self.current.insert(key, usage);
            self.unsaved.remove(&(key, usage.start));
        }
    }

    pub(crate) fn take_unsaved(
        &mut self,
    ) -> impl ExactSizeIterator<Item = (Account, Usage)> + use<> {
        std::mem::take(&mut self.unsaved).into_values()
    }

    /// Takes back a count that could not be saved, unless it has changed since.
    pub(crate) fn keep_unsaved(&mut self, account: Account, usage: Usage) {
        self.unsaved.entry((account.digest, usage.start)).or_insert((account, usage));
    }

    pub(super) fn sweep(&mut self, now: Moment) {
        self.current.sweep(now);
        self.previous.sweep(now);
    }

    pub(super) fn len(&self) -> usize {
        self.current.len()
    }

    #[inline]
    fn note_unsaved(&mut self, key: Digest, charge: &Charge, usage: Usage) {
        let (account, unsaved) = self.unsaved.entry((key, usage.start)).or_insert_with(|| {
            let mut account = Account::new(charge.subject, charge.plan);
            if key != account.digest {
                account = Account { digest: key, home: key, label: "others".into(), plan: None };
            }
            (account, usage)
        });
        *unsaved = usage;
        if account.plan.as_ref() != charge.plan {
            account.plan = charge.plan.cloned();
        }
    }
}
