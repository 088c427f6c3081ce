//! What a node keeps about a key that is counted in Redis: its demand, Redis's last word on it, and
//! any lease.

use std::sync::Arc;

use edge_limiter_limits::{
    Algorithm, Digest, Micros, Moment, Outcome, Rule, Subject,
    lease::{Demand, Lease},
};
use hashbrown::HashMap;
use tokio::sync::Notify;

use super::stand_in::Alone;
use crate::{
    Account, Charge,
    memory::{SHARED_LABEL, room_for, shared_key},
    redis::{Answer, Line, Terms},
};

/// How long Redis's word is acted on, so that another node's grant or refund shows this soon.
const TRUSTED_FOR: Micros = Micros::SECOND;

/// One shard's tabs. Redis has the counts, so a verified key that finds no room only goes
/// without a lease.
pub(crate) struct Tabs {
    tabs: HashMap<Digest, Tab>,
    max_keys: usize,
    spare: Tab,
}

#[derive(Default)]
pub(super) struct Tab {
    pub(super) demand: Demand,
    pub(super) known: Option<Known>,
    pub(super) leased: Option<Box<Leased>>,
    /// In uptime.
    pub(super) no_lease_before: Moment,
    pub(super) alone: Option<Box<Alone>>,
}

#[derive(Clone, Copy)]
pub(super) struct Known {
    pub(super) terms: Terms,
    pub(super) outcome: Outcome,
    /// In Redis's time.
    pub(super) at: Moment,
    /// In uptime.
    asked: Moment,
    /// The cost that was refused, and the uptime until which it would be again.
    refused: (u64, Moment),
}

pub(super) struct Leased {
    pub(super) id: u64,
    pub(super) lease: Lease,
    pub(super) terms: Terms,
    pub(super) account: Account,
    /// From its first grant to its end, in Redis's time.
    pub(super) from: Moment,
    pub(super) until: Moment,
    /// Wakes the task that keeps it.
    pub(super) keeper: Arc<Notify>,
}

impl Tabs {
    pub(crate) fn new(max_keys: usize) -> Self {
        Self { tabs: HashMap::new(), max_keys, spare: Tab::default() }
    }

    #[inline]
    pub(super) fn of(&mut self, charge: &Charge) -> &mut Tab {
        if self.tabs.len() < room_for(charge.subject, self.max_keys) {
            return self.tabs.entry(charge.subject.digest).or_default();
        }
        self.spare = Tab::default();
        self.tabs.get_mut(&charge.subject.digest).unwrap_or(&mut self.spare)
    }

    fn has_room_for(&self, subject: &Subject) -> bool {
        self.tabs.len() < room_for(subject, self.max_keys)
            || self.tabs.contains_key(&subject.digest)
    }

    pub(super) fn get(&mut self, digest: Digest) -> Option<&mut Tab> {
        self.tabs.get_mut(&digest)
    }

    pub(super) fn all(&mut self) -> impl Iterator<Item = &mut Tab> {
        self.tabs.values_mut()
    }

    /// What is known stays until the allowance is whole again, since an outage starts from it.
    pub(crate) fn sweep(&mut self, now: Moment) {
        self.tabs.retain(|_, tab| {
            tab.leased.is_some()
                || tab.alone.as_ref().is_some_and(|alone| now < alone.until)
                || tab
                    .known
                    .is_some_and(|known| now < known.outcome.reset_at.max(known.at + TRUSTED_FOR))
        });
        if self.tabs.len() < self.tabs.capacity() / 4 {
            self.tabs.shrink_to_fit();
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.tabs.len()
    }
}

impl Charge<'_> {
    pub(super) fn with_tab<R>(&self, work: impl FnOnce(&mut Tab) -> R) -> R {
        work(self.counter.tabs.lock(self.subject.digest).of(self))
    }

    /// A key that anyone can mint, and that finds no room here, must fit a count that it shares with
    /// others too. A refusal writes nothing, so that count bounds how fast such keys fill Redis.
    pub(super) fn lines(&self, terms: Terms) -> impl Iterator<Item = Line<'_>> {
        let (own, digest) = (Line::of(self, terms), self.subject.digest);
        let has_room =
            self.subject.verified || self.counter.tabs.lock(digest).has_room_for(self.subject);
        let shared = (!has_room).then(|| shared_key(self.subject));
        let shared =
            shared.map(|key| Line { home: key, digest: key, label: SHARED_LABEL, plan: "", ..own });
        std::iter::once(own).chain(shared)
    }
}

impl Tab {
    /// The lease, if it can pay `cost` now.
    #[inline]
    pub(super) fn cover(&mut self, terms: Terms, cost: u64, uptime: Moment) -> Option<&mut Leased> {
        self.leased
            .as_deref_mut()
            .filter(|leased| leased.terms == terms && leased.lease.covers(cost, uptime))
    }

    /// Takes in what Redis said at `at` about a cost, having been asked at the uptime `asked`.
    pub(super) fn learn(
        &mut self,
        terms: Terms,
        cost: u64,
        answer: Answer,
        at: Moment,
        asked: Moment,
    ) {
        let Answer { outcome, held } = answer;
        // While leases are out, units may come back at any moment.
        let stands_for = if outcome.fits || held > 0 {
            Micros::ZERO
        } else {
            (outcome.ready_at - at).min(TRUSTED_FOR)
        };
        if self.known.is_none_or(|known| known.asked <= asked) {
            self.known =
                Some(Known { terms, outcome, at, asked, refused: (cost, asked + stands_for) });
        }
        self.alone.take_if(|alone| !alone.is_owed());
    }

    /// What Redis would very likely say, if it has spoken lately enough.
    pub(super) fn recall(
        &self,
        terms: Terms,
        charge: &Charge,
        now: Moment,
        uptime: Moment,
    ) -> Option<Outcome> {
        let known = self
            .known
            .filter(|known| known.terms == terms && uptime < known.asked + TRUSTED_FOR)?;
        let (refused_cost, refused_until) = known.refused;
        if refused_cost == charge.cost && uptime < refused_until {
            return Some(known.outcome);
        }
        let outcome = self.with_own_spending(known.outcome);
        let fits = charge.cost <= outcome.remaining();
        (fits || !charge.blocks).then_some(Outcome { fits, ready_at: now, ..outcome })
    }

    pub(super) fn forget_refusal(&mut self) {
        if let Some(known) = &mut self.known {
            known.refused = Default::default();
        }
    }

    /// Redis's count, with what this node has spent of its lease since it last reported.
    #[inline]
    pub(super) fn with_own_spending(&self, outcome: Outcome) -> Outcome {
        let unconfirmed = self.leased.as_ref().map_or(0, |leased| leased.lease.unconfirmed());
        Outcome { used: outcome.used + unconfirmed, ..outcome }
    }

    /// The outcome of a charge that the lease covers.
    #[inline]
    pub(super) fn leased_outcome(&self, rule: Rule, now: Moment) -> Option<Outcome> {
        let known = self.known?;
        let outcome = self.with_own_spending(known.outcome);
        let Rule::Rate(pace) = rule else {
            return Some(Outcome { fits: true, ready_at: now, ..outcome });
        };
        let (period, count) = (pace.rate.period, pace.rate.count);
        let window_end = || Moment(now.0 - now.0 % period.0) + period;
        let reset_at = match pace.algorithm {
            Algorithm::FixedWindow => window_end(),
            Algorithm::SlidingWindow => window_end() + period,
            _ => now.max(
                outcome.reset_at
                    + Micros((outcome.used - known.outcome.used).saturating_mul(period.0) / count),
            ),
        };
        Some(Outcome {
            fits: true,
            limit: pace.capacity,
            used: outcome.used,
            ready_at: now,
            reset_at,
        })
    }

    /// Makes as much of a correction as it can within the lease, and returns the rest.
    pub(super) fn adjust(
        &mut self,
        terms: Terms,
        change: i64,
        charged_at: Moment,
        uptime: Moment,
    ) -> i64 {
        let units = change.unsigned_abs();
        if change > 0 {
            let Some(leased) =
                self.cover(terms, units, uptime).filter(|leased| leased.from <= charged_at)
            else {
                return change;
            };
            leased.spend(units);
            return 0;
        }
        self.forget_refusal();
        let leased =
            self.leased.as_mut().filter(|leased| (leased.from..leased.until).contains(&charged_at));
        change + leased.map_or(0, |leased| leased.lease.refund(units)).cast_signed()
    }
}

impl Leased {
    #[inline]
    pub(super) fn spend(&mut self, cost: u64) {
        self.lease.spend(cost);
        self.nudge();
    }

    #[inline]
    pub(super) fn nudge(&self) {
        if self.lease.is_low() {
            self.keeper.notify_one();
        }
    }
}
