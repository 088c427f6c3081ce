//! The part of a decision that a node makes by itself, before and after it asks Redis.

use std::ops::ControlFlow::{self, Break, Continue};

use edge_limiter_limits::{Micros, Moment};
use smallvec::SmallVec;

use super::{Fleet, ask::Verdict, tab::Tab};
use crate::{
    Charge, Decision, Outcomes, Receipt,
    charge::{Family, Place},
    redis::Terms,
};

/// A request that Redis must be asked about, with the leased units that are set aside for it.
/// Dropping it gives them back.
pub(crate) struct Claim<'a> {
    pub(super) charges: &'a [Charge<'a>],
    pub(super) parts: SmallVec<[Part; 4]>,
    /// When the first of those leases ends. Redis must admit the request before then, so that it is
    /// charged to all of its limits at one instant.
    pub(super) not_after: Moment,
}

#[derive(Clone, Copy)]
pub(super) struct Part {
    pub(super) terms: Terms,
    /// The lease that pays for this charge.
    pub(super) lease: Option<u64>,
}

/// Runs `work` with every charge's tab locked. Charges come in name order, which rules out deadlock.
#[inline]
pub(super) fn with_tabs<R>(charges: &[Charge], work: impl FnOnce(&mut [&mut Tab]) -> R) -> R {
    let mut shards: SmallVec<[_; 4]> =
        charges.iter().map(|charge| charge.counter.tabs.lock(charge.subject.digest)).collect();
    let mut tabs: SmallVec<[_; 4]> =
        shards.iter_mut().zip(charges).map(|(tabs, charge)| tabs.of(charge)).collect();
    work(&mut tabs)
}

impl<'a> Claim<'a> {
    /// Admits a request that leases cover, and refuses one that Redis has just refused.
    pub(super) fn stake(
        fleet: &Fleet,
        charges: &'a [Charge<'a>],
        is_new: bool,
    ) -> ControlFlow<Decision, Self> {
        let now = fleet.link.clock().now();
        let parts =
            charges.iter().map(|charge| Part { terms: Terms::of(charge.rule, now), lease: None });
        let mut claim = Self { charges, parts: parts.collect(), not_after: Moment(u64::MAX) };
        let Some(life) = fleet.node.life else { return Continue(claim) };
        let uptime = fleet.uptime();
        let decision = with_tabs(charges, |tabs| {
            if is_new {
                tabs.iter_mut()
                    .zip(charges)
                    .for_each(|(tab, charge)| tab.demand.note(charge.cost, uptime, life));
            }
            let decision =
                claim.admit(tabs, now, uptime).or_else(|| claim.refuse(tabs, now, uptime));
            if decision.is_none() {
                claim.reserve(tabs, uptime);
            }
            decision
        });
        decision.map_or_else(|| Continue(claim), Break)
    }

    /// Completes the decision with Redis's answer to what was asked at the uptime `asked`.
    pub(super) fn settle(mut self, fleet: &Fleet, verdict: Verdict, asked: Moment) -> Decision {
        let Verdict { at, admitted, answers, slots } = verdict;
        let outcomes = self.charges.iter().zip(&mut self.parts).zip(answers).map(
            |((charge, part), answer)| {
                charge.with_tab(|tab| {
                    let Some(mut answer) = answer else {
                        resolve(tab, charge, part, admitted);
                        return tab.leased_outcome(charge.rule, at);
                    };
                    // Another node may free a slot at any moment.
                    answer.held += u64::from(charge.counter.family == Family::Slots);
                    tab.learn(part.terms, charge.cost, answer, at, asked);
                    if admitted {
                        fleet.lease_if_busy(tab, charge, part.terms, asked);
                    }
                    Some(tab.with_own_spending(answer.outcome))
                })
            },
        );
        Decision {
            admitted,
            outcomes: outcomes.collect(),
            receipt: Receipt { at, place: Place::Redis },
            slots,
        }
    }

    #[inline]
    fn admit(&self, tabs: &mut [&mut Tab], mut at: Moment, uptime: Moment) -> Option<Decision> {
        for ((tab, charge), part) in tabs.iter_mut().zip(self.charges).zip(&self.parts) {
            let leased = tab.cover(part.terms, charge.cost, uptime)?;
            // A correction must find the window that the lease is in, even if the clock is off.
            at = at.max(leased.from).min(leased.until - Micros(1));
        }
        let outcomes = tabs.iter_mut().zip(self.charges).map(|(tab, charge)| {
            tab.leased.as_mut()?.spend(charge.cost);
            tab.leased_outcome(charge.rule, at)
        });
        Some(local(true, outcomes.collect(), at))
    }

    /// Every limit must be accounted for, or the wait that the caller is told could be too short.
    fn refuse(&self, tabs: &mut [&mut Tab], now: Moment, uptime: Moment) -> Option<Decision> {
        let (mut outcomes, mut is_refused) = (Outcomes::new(), false);
        for ((tab, charge), part) in tabs.iter().zip(self.charges).zip(&self.parts) {
            let outcome = tab.recall(part.terms, charge, now, uptime)?;
            is_refused |= charge.blocks && !outcome.fits;
            outcomes.push(Some(outcome));
        }
        is_refused.then(|| local(false, outcomes, now))
    }

    fn reserve(&mut self, tabs: &mut [&mut Tab], uptime: Moment) {
        for ((tab, charge), part) in tabs.iter_mut().zip(self.charges).zip(&mut self.parts) {
            if let Some(leased) = tab.cover(part.terms, charge.cost, uptime) {
                leased.lease.reserve(charge.cost);
                leased.nudge();
                part.lease = Some(leased.id);
                self.not_after = self.not_after.min(leased.until);
            }
        }
    }
}

impl Drop for Claim<'_> {
    #[inline]
    fn drop(&mut self) {
        for (charge, part) in
            self.charges.iter().zip(&mut self.parts).filter(|(_, part)| part.lease.is_some())
        {
            charge.with_tab(|tab| resolve(tab, charge, part, false));
        }
    }
}

fn resolve(tab: &mut Tab, charge: &Charge, part: &mut Part, is_spent: bool) {
    let id = part.lease.take();
    if let Some(leased) = tab.leased.as_mut().filter(|leased| Some(leased.id) == id) {
        leased.lease.resolve(charge.cost, is_spent);
        leased.nudge();
    }
}

fn local(admitted: bool, outcomes: Outcomes, at: Moment) -> Decision {
    Decision { admitted, outcomes, receipt: Receipt { at, place: Place::Node }, slots: None }
}
