//! Everything that one request is judged by: a site and the numbers in force.

use std::{rc::Rc, sync::Arc};

use edge_limiter_limits::{Limit, Numbers, Rule};
use edge_limiter_store::{Counter, Store};

use crate::{Error, Org, admission::Holding, site::Site, stats::LimitTally};

/// A worker's own count of references, so that requests on different threads write no shared cache line.
pub(crate) type LocalTerms = Rc<Arc<Terms>>;

pub(crate) struct Terms {
    pub(crate) site: Arc<Site>,
    /// In the order of their names.
    pub(crate) limits: Vec<ActiveLimit>,
}

pub(crate) struct ActiveLimit {
    pub(crate) limit: Limit,
    pub(crate) scope: String,
    pub(crate) counter: Arc<Counter>,
    pub(crate) holding: Arc<Holding>,
    pub(crate) tally: Arc<LimitTally>,
    by_plan: Vec<Numbers>,
    is_within_org: bool,
}

impl Terms {
    pub(crate) fn new(
        site: Arc<Site>,
        limits: Vec<Limit>,
        store: &Store,
        earlier: Option<&Self>,
    ) -> Result<Self, Error> {
        let activate = |limit: Limit| {
            let before = earlier.and_then(|terms| terms.limit_named(&limit.name));
            Ok(ActiveLimit {
                scope: limit.scope(),
                counter: store.counter(&limit.name, limit.kind)?,
                holding: before.map(|before| before.holding.clone()).unwrap_or_default(),
                tally: before.map(|before| before.tally.clone()).unwrap_or_default(),
                by_plan: site.plans.iter().map(|plan| limit.numbers_on(Some(plan))).collect(),
                is_within_org: limit.is_within_org(),
                limit,
            })
        };
        Ok(Self { limits: limits.into_iter().map(activate).collect::<Result<_, Error>>()?, site })
    }

    fn limit_named(&self, name: &str) -> Option<&ActiveLimit> {
        let index = self.limits.binary_search_by(|active| active.limit.name.as_str().cmp(name));
        self.limits.get(index.ok()?)
    }
}

impl ActiveLimit {
    pub(crate) fn numbers(&self, plan: Option<usize>, org: Option<&Org>) -> Numbers {
        let usual = plan.map_or(self.limit.numbers, |plan| self.by_plan[plan]);
        self.own_terms(org).map_or(usual, |org| org.numbers(&self.limit.name, usual))
    }

    /// `None` if the numbers leave it unlimited.
    pub(crate) fn rule<'a>(&'a self, numbers: &Numbers, org: Option<&'a Org>) -> Option<Rule<'a>> {
        let org = self.own_terms(org);
        self.limit.rule(
            numbers,
            org.and_then(|org| org.zone.as_ref()),
            org.and_then(|org| org.billing_day),
        )
    }

    /// Whether a plan has any say in it, and so any advice to give.
    pub(crate) fn is_part_of_plans(&self) -> bool {
        self.is_within_org || !self.limit.plans.is_empty()
    }

    /// An org's settings do not apply to a counter that it shares with others.
    pub(crate) fn own_terms<'a>(&self, org: Option<&'a Org>) -> Option<&'a Org> {
        org.filter(|_| self.is_within_org)
    }
}
