//! Charges a packet to its budgets: to all of them, or to none.

use xdp_limiter_common::{
    Nanos,
    address::Source,
    bucket::Rule,
    counters::Reason,
    hash::mix,
    packet::Class,
    state::{Budgets, State},
    word::Word,
};

/// One source's view of the buckets at one instant.
#[derive(Clone, Copy)]
pub struct Meter<'a> {
    pub state: &'a State,
    pub source: Source,
    pub now: Nanos,
}

impl<'a> Meter<'a> {
    #[inline(always)]
    pub fn budgets(self, row: u8) -> &'a Budgets {
        &self.state.settings.budgets[usize::from(row)]
    }

    /// Charges a packet whose source may be forged.
    #[inline(always)]
    pub fn unverified(self, row: u8) -> Reason {
        self.unverified_in(self.budgets(row), &self.state.traffic.unverified[usize::from(row)].0)
    }

    /// The shared bucket is read first: under a forged flood it is empty and in the cache, and
    /// the packet is refused without touching the big table.
    #[inline(always)]
    pub fn unverified_in(self, budgets: &Budgets, shared: &Word) -> Reason {
        let has_room = budgets.unverified.admits(shared, self.now);
        if !has_room && !self.is_vouched() {
            return Reason::UnverifiedRate;
        }
        let reason = self.own(&budgets.source, &budgets.prefix);
        if reason == Reason::WithinBudget && !self.is_vouched() {
            budgets.unverified.charge(shared, self.now);
        }
        reason
    }

    /// Charges a packet of a known flow.
    #[inline(always)]
    pub fn established(self) -> Reason {
        if self.budgets(Class::Established as u8).is_unlimited() {
            return Reason::Established;
        }
        match self.unverified(Class::Established as u8) {
            Reason::WithinBudget => Reason::Established,
            refusal => refusal,
        }
    }

    /// Charges a completed handshake. It has the rules of a SYN but buckets of its own, which
    /// forged packets cannot reach.
    #[inline(always)]
    pub fn connection(self, row: u8) -> bool {
        let Budgets { source, prefix, .. } = self.budgets(row);
        self.own(&source.for_proven_sources(), &prefix.for_proven_sources()) == Reason::WithinBudget
    }

    #[inline(always)]
    pub fn admits(self, rule: &Rule) -> bool {
        self.state.traffic.buckets.admits(rule, self.source.0, self.now)
    }

    #[inline(always)]
    pub fn charge(self, rule: &Rule) {
        self.state.traffic.buckets.charge(rule, self.source.0, self.now);
    }

    #[inline(always)]
    fn own(self, source: &Rule, prefix: &Rule) -> Reason {
        let buckets = &self.state.traffic.buckets;
        if !self.admits(source) {
            return Reason::SourceRate;
        }
        if !buckets.admits(prefix, self.source.prefix(), self.now) {
            return Reason::PrefixRate;
        }
        self.charge(source);
        buckets.charge(prefix, self.source.prefix(), self.now);
        Reason::WithinBudget
    }

    #[inline(always)]
    fn is_vouched(self) -> bool {
        self.state
            .traffic
            .vouched
            .seen_after(mix(self.state.settings.seed, self.source.0), self.now)
    }
}
