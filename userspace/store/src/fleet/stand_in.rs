//! Deciding while Redis is out of reach, by each limit's `on_failure`.
//!
//! `local` gives this node its share of what was left when Redis last spoke. Quota usage is counted
//! as the embedded store counts it, on disk, and is handed over from there; rates are added back here.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use edge_limiter_limits::{
    Micros, Moment, OnFailure, Outcome, Pace, Rate, Rule, Subject, UNLIMITED,
};

use super::{Fleet, claim::with_tabs, tab::Tab};
use crate::{
    Charge, Counter, Decision, Error, Outcomes, memory,
    redis::{Line, Operation, Request, Terms},
};

/// What a key has been charged here since Redis last spoke about it.
pub(super) struct Alone {
    units: u64,
    /// When those units stop counting.
    pub(super) until: Moment,
    /// For a rate: whose it is, the whole rate, and this node's share.
    rate: Option<(Subject, Pace, Pace)>,
}

impl Alone {
    pub(super) fn is_owed(&self) -> bool {
        self.rate.is_some()
    }
}

impl Fleet {
    pub(super) fn decide_alone(&self, charges: &[Charge]) -> Decision {
        let is_local = |charge: &Charge| charge.on_failure == OnFailure::Local;
        let is_closed =
            charges.iter().any(|charge| charge.blocks && charge.on_failure == OnFailure::Closed);
        let local: Vec<_> = charges.iter().copied().filter(is_local).collect();
        let decision = with_tabs(&local, |tabs| self.decide_from_shares(&local, tabs, !is_closed));
        let mut checked = decision.outcomes.iter().copied();
        let outcomes: Outcomes = charges
            .iter()
            .map(|charge| if is_local(charge) { checked.next().flatten() } else { None })
            .collect();
        Decision { outcomes, ..decision }
    }

    pub(super) fn adjust_alone(&self, charge: &Charge, change: i64, charged_at: Moment) {
        charge.with_tab(|tab| {
            memory::adjust(&self.share_of(charge), change, charged_at, self.link.clock().now());
            if let Some(alone) = &mut tab.alone {
                alone.units = alone.units.saturating_add_signed(change);
            }
        });
    }

    /// Charges Redis with what was admitted here and still counts. It is sent once, since a rate
    /// that is charged twice refuses a client who did nothing wrong.
    pub(crate) async fn add_rates_back(&self, counters: &[Arc<Counter>]) -> Result<(), Error> {
        if self.link.health().error.is_some() || !self.node.owes_rates.swap(false, Relaxed) {
            return Ok(());
        }
        for (counter, shard) in counters
            .iter()
            .flat_map(|counter| (0..memory::SHARDS).map(move |shard| (counter, shard)))
        {
            let owed: Vec<_> = counter
                .tabs
                .lock_nth(shard)
                .all()
                .filter_map(|tab| self.take_owed(counter, tab))
                .collect();
            self.link
                .run_all(owed)
                .await
                .inspect_err(|_| self.node.owes_rates.store(true, Relaxed))?;
        }
        Ok(())
    }

    fn take_owed(&self, counter: &Arc<Counter>, tab: &mut Tab) -> Option<Request> {
        let Alone { units, rate, .. } = *tab.alone.take_if(|alone| alone.is_owed())?;
        let ((subject, pace, share), now) = (rate?, self.link.clock().now());
        // It must not be the starting point of another outage too.
        tab.known.take_if(|_| tab.leased.is_none());
        let (rule, on_failure) = (Rule::Rate(share), OnFailure::Local);
        let charge = Charge {
            counter,
            subject: &subject,
            rule,
            cost: 0,
            blocks: false,
            on_failure,
            plan: None,
        };
        let cost = memory::peek(&charge, now)?.used.min(units).cast_signed();
        let line = Line { cost, ..Line::of(&charge, Terms::of(Rule::Rate(pace), now)) };
        (cost > 0).then(|| self.link.request(Operation::Adjust, [line]))
    }

    fn decide_from_shares(
        &self,
        charges: &[Charge],
        tabs: &mut [&mut Tab],
        mut admissible: bool,
    ) -> Decision {
        let now = self.link.clock().now();
        let shares: Vec<_> = charges.iter().map(|charge| self.share_of(charge)).collect();
        let mut quotas = Vec::new();
        for ((charge, share), tab) in charges.iter().zip(&shares).zip(&mut *tabs) {
            self.start_from_known(share, tab);
            let quota = self.quota_outcome(charge, tab, now);
            admissible &= !charge.blocks || quota.is_none_or(|outcome| outcome.fits);
            quotas.push(quota);
        }
        let mut decision = memory::decide(&shares, admissible, now);

        for (index, (charge, tab)) in charges.iter().zip(tabs).enumerate() {
            let Some(outcome) = &mut decision.outcomes[index] else { continue };
            let units =
                if decision.admitted && charge.was_taken(Some(*outcome)) { charge.cost } else { 0 };
            let rate = match (charge.rule, shares[index].rule) {
                (Rule::Rate(pace), Rule::Rate(share)) => Some((pace, share)),
                _ => None,
            };
            let alone = tab.alone.get_or_insert_with(|| {
                let rate = rate.map(|(pace, share)| (charge.subject.clone(), pace, share));
                self.node.owes_rates.fetch_or(rate.is_some(), Relaxed);
                Box::new(Alone { units: 0, until: now, rate })
            });
            (alone.units, alone.until) = (alone.units + units, outcome.reset_at);
            *outcome = match quotas[index] {
                Some(quota) => Outcome { used: quota.used + units, ..quota },
                // Callers are shown their own limit, and what this node has left of it.
                None => {
                    let limit = charge.rule.capacity();
                    Outcome { limit, used: limit.saturating_sub(outcome.remaining()), ..*outcome }
                }
            };
        }
        decision
    }

    /// The charge under this node's part of its limit. A quota is only counted, in full.
    fn share_of<'a>(&self, charge: &Charge<'a>) -> Charge<'a> {
        let peers = self.peers();
        let rule = match charge.rule {
            Rule::Quota { .. } => return Charge { blocks: false, ..*charge },
            Rule::Concurrency(slots) => Rule::Concurrency(slots.div_ceil(peers)),
            Rule::Rate(pace) => {
                let capacity = pace.capacity.div_ceil(peers).max(charge.cost.min(pace.capacity));
                // A bucket's period stretches, which shares 3/s among five nodes without rounding.
                let rate = match pace.algorithm.has_burst() {
                    true => {
                        Rate::new(pace.rate.count, Micros(pace.rate.period.0.saturating_mul(peers)))
                    }
                    false => Rate::new(capacity, pace.rate.period),
                };
                Rule::Rate(Pace { rate, capacity, ..pace })
            }
        };
        Charge { rule, ..*charge }
    }

    /// Starts a rate's share as full as the whole was, so that an outage is no fresh allowance.
    fn start_from_known(&self, share: &Charge, tab: &Tab) {
        let is_first = tab.alone.is_none() && matches!(share.rule, Rule::Rate(_));
        let Some(known) = tab.known.filter(|_| is_first) else { return };
        let used = tab.with_own_spending(known.outcome).used.div_ceil(self.peers());
        let missing =
            used.saturating_sub(memory::peek(share, known.at).map_or(0, |outcome| outcome.used));
        if missing > 0 {
            memory::adjust(share, missing.cast_signed(), known.at, known.at);
        }
    }

    /// For a quota, its outcome before the charge.
    fn quota_outcome(&self, charge: &Charge, tab: &Tab, now: Moment) -> Option<Outcome> {
        let Rule::Quota { size, calendar } = charge.rule else { return None };
        let reset_at = calendar.period(now).end;
        let (limit, used_before, used_alone) =
            match tab.known.filter(|known| known.outcome.reset_at == reset_at) {
                Some(known) => {
                    let granted = known.outcome.limit.saturating_sub(known.terms.limit);
                    let used_alone = tab.alone.as_ref().map_or(0, |alone| alone.units);
                    (
                        (size + granted).min(UNLIMITED),
                        tab.with_own_spending(known.outcome).used,
                        used_alone,
                    )
                }
                None => memory::peek(charge, now).map(|own| (own.limit, 0, own.used))?,
            };
        let (left, wanted) = (limit.saturating_sub(used_before), used_alone + charge.cost);
        let fits = limit == UNLIMITED || limit > 0 && wanted <= left.div_ceil(self.peers());
        let ready_at = match fits {
            true => now,
            // Only the share is spent, and Redis may be back at any moment.
            false if wanted <= left => now + Micros::SECOND,
            false => reset_at,
        };
        Some(Outcome { fits, limit, used: used_before + used_alone, ready_at, reset_at })
    }
}
