//! One shard of a quota: its counts, and those that the disk has yet to hear of.

use edge_limiter_limits::{Digest, Moment, Rule, meter::Usage};

use super::keyed::{Keyed, Place, SHARED_LABEL, shared_key};
use crate::{Charge, rows::Rows};

pub(crate) struct Ledger {
    current: Keyed<Usage>,
    /// The period before, for requests that began in it.
    previous: Keyed<Usage>,
    unsaved: Unsaved,
}

#[derive(Default)]
struct Unsaved {
    rows: Rows,
    /// Where rows start. A place's note is the position here of its row, if it still has one.
    offsets: Vec<usize>,
}

impl Ledger {
    pub(super) fn new(max_keys: usize) -> Self {
        Self {
            current: Keyed::new(max_keys),
            previous: Keyed::new(max_keys),
            unsaved: Unsaved::default(),
        }
    }

    #[inline]
    pub(super) fn fetch(&self, key: Digest) {
        self.current.fetch(key);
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
        self.current.update(charge.subject, now, |key, place| {
            let before = place.state.during(calendar.period(now), size, now);
            let mut usage = before;
            let result = change(&mut usage);
            if usage != before {
                if place.state.start != usage.start && place.state.end != 0 {
                    let previous = self.previous.insert(key);
                    (previous.state, previous.note) = (place.state, place.note);
                }
                place.state = usage;
                self.unsaved.note(key, place, charge);
            }
            result
        })
    }

    /// Corrects the period that the charge was made in.
    pub(super) fn adjust(&mut self, charge: &Charge, change: i64, charged_at: Moment) {
        let holds_charge = |place: &&mut Place<Usage>| place.state.period().contains(charged_at);
        for key in [charge.subject.digest, shared_key(charge.subject)] {
            let current = self.current.get_mut(key).filter(holds_charge);
            if let Some(place) = current.or(self.previous.get_mut(key).filter(holds_charge)) {
                place.state.adjust(change);
                return self.unsaved.note(key, place, charge);
            }
        }
    }

    /// Takes a count from the disk, unless memory has a later one.
    pub(crate) fn load(&mut self, key: Digest, usage: Usage) {
        let rank = |usage: &Usage| (usage.start, usage.used, usage.granted);
        let place = self.current.insert(key);
        if rank(&place.state) < rank(&usage) {
            place.state = usage;
            self.unsaved.update(key, place, None);
        }
    }

    pub(crate) fn take_unsaved(&mut self) -> Rows {
        // Requests will soon need about as much room again.
        let Unsaved { rows, offsets } = &mut self.unsaved;
        let needed = offsets.len();
        offsets.clear();
        offsets.shrink_to(2 * needed);
        rows.take_copy()
    }

    /// Takes back counts that could not be saved. Those that have changed since come after them.
    pub(crate) fn keep_unsaved(&mut self, mut rows: Rows) {
        rows.append(self.take_unsaved().bytes());
        self.unsaved.rows = Rows::from_iter(rows.last_of_each());
    }

    pub(super) fn sweep(&mut self, now: Moment) {
        self.current.sweep(now);
        self.previous.sweep(now);
    }

    pub(super) fn len(&self) -> usize {
        self.current.len()
    }
}

impl Unsaved {
    #[inline]
    fn note(&mut self, key: Digest, place: &mut Place<Usage>, charge: &Charge) {
        let (subject, is_own) = (charge.subject, key == charge.subject.digest);
        let plan = charge.plan.filter(|_| is_own).map_or("", |plan| plan);
        if !self.update(key, place, Some(plan)) {
            place.note = self.offsets.len() as u32;
            self.offsets.push(self.rows.bytes().len());
            let (home, label) =
                if is_own { (subject.home, &*subject.label) } else { (key, SHARED_LABEL) };
            self.rows.push([key, home], place.state, label, plan);
        }
    }

    #[inline]
    fn update(&mut self, key: Digest, place: &Place<Usage>, plan: Option<&str>) -> bool {
        self.offsets
            .get(place.note as usize)
            .is_some_and(|&offset| self.rows.update(offset, key, place.state, plan))
    }
}
