//! Puts each request before the store, and keeps the score.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use edge_limiter_config::Config;
use edge_limiter_limits::{Kind, Limit, Mode, Moment, Outcome, Over, Rule};
use edge_limiter_store::{Charge, Clock, Counter, Decision, Options, Store};
use foldhash::HashMap;
use smallvec::SmallVec;

use crate::{
    Error,
    callers::{CallerId, Callers},
    demand::Demand,
    request::{Item, Request},
};

pub(crate) struct Judge<'a> {
    store: Store,
    clock: Clock,
    pub(crate) limits: Vec<Judged<'a>>,
    /// What is yet to happen, by its time and then in the order in which it was put off.
    agenda: BTreeMap<(Moment, u64), Later>,
    put_off: u64,
    pub(crate) totals: Totals,
}

#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) span: Option<(Moment, Moment)>,
    pub(crate) requests: u64,
    pub(crate) refused: u64,
    pub(crate) would_refuse: u64,
    pub(crate) late: u64,
    /// Of those whose log has the decision of the time: refused only now, and only then.
    pub(crate) changed: Option<[u64; 2]>,
}

pub(crate) struct Judged<'a> {
    pub(crate) limit: &'a Limit,
    counter: Arc<Counter>,
    /// For callers on no plan, and then for each plan.
    rules: Vec<Option<Rule<'a>>>,
    pub(crate) scores: HashMap<CallerId, Score>,
    pub(crate) throttled: u64,
}

#[derive(Default)]
pub(crate) struct Score {
    pub(crate) plan: Option<usize>,
    pub(crate) requests: u64,
    /// Or that would have been, if the limit is not enforced.
    pub(crate) refused: u64,
    pub(crate) demand: Demand,
}

enum Later {
    /// A delayed request asks again. It may wait until the moment.
    Retry(Request, Moment),
    End(Request, Box<Decision>),
}

impl<'a> Judge<'a> {
    pub(crate) fn new(config: &'a Config, scratch: &Path) -> Result<Self, Error> {
        let clock = Clock::stopped_at(Moment::default());
        let options = Options {
            state_dir: scratch.to_owned(),
            redis: None,
            max_keys: u32::MAX as usize,
            clock: clock.clone(),
        };
        let (store, _) = Store::open(options)?;
        let judged = |limit: &'a Limit| {
            let plans =
                [None].into_iter().chain(config.plans.keys().map(|plan| Some(plan.as_str())));
            let rules = plans.map(|plan| limit.rule(&limit.numbers_on(plan), None, None)).collect();
            Ok(Judged {
                limit,
                counter: store.counter(&limit.name, limit.kind)?,
                rules,
                scores: HashMap::default(),
                throttled: 0,
            })
        };
        let limits =
            config.limits.iter().map(|limit| judged(limit)).collect::<Result<_, Error>>()?;
        Ok(Self {
            store,
            clock,
            limits,
            agenda: BTreeMap::new(),
            put_off: 0,
            totals: Totals::default(),
        })
    }

    pub(crate) async fn hear(&mut self, mut request: Request, callers: &Callers) {
        let (first, last) = *self.totals.span.get_or_insert((request.at, request.at));
        self.totals.late += u64::from(request.at < last);
        request.at = request.at.max(last);
        self.totals.span = Some((first, request.at));
        self.totals.requests += 1;
        self.catch_up(request.at, callers).await;

        request.items.retain(|item| self.limits[item.limit as usize].rule(request.plan).is_some());
        for item in &request.items {
            let judged = &mut self.limits[item.limit as usize];
            let (rule, score) =
                (judged.rule(request.plan), judged.scores.entry(item.caller).or_default());
            (score.plan, score.requests) = (request.plan, score.requests + 1);
            rule.iter()
                .for_each(|rule| score.demand.add(rule, item.cost, item.settled, request.at));
        }
        self.decide(request, None, callers).await;
    }

    pub(crate) async fn finish(&mut self, callers: &Callers) {
        self.catch_up(Moment(u64::MAX), callers).await;
    }

    async fn catch_up(&mut self, until: Moment, callers: &Callers) {
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= until) {
            match next.remove_entry() {
                (_, Later::Retry(request, deadline)) => {
                    self.decide(request, Some(deadline), callers).await
                }
                ((at, _), Later::End(request, decision)) => {
                    self.settle(&request, *decision, at, callers).await
                }
            }
        }
    }

    async fn decide(&mut self, mut request: Request, deadline: Option<Moment>, callers: &Callers) {
        let now = request.at;
        self.clock.set(now);
        let decision = self.store.decide(&self.charges(&request, callers), now).await;
        let outcomes = request
            .items
            .iter()
            .zip(&decision.outcomes)
            .filter_map(|(&item, &outcome)| Some((item, outcome?)));
        let limit_of = |item: &Item| self.limits[item.limit as usize].limit;
        let refusing =
            outcomes.clone().filter(|(item, outcome)| !outcome.fits && limit_of(item).blocks());

        if let Some((item, outcome)) =
            refusing.max_by_key(|(item, outcome)| (outcome.limit < item.cost, outcome.ready_at))
        {
            let limit = limit_of(&item);
            let deadline = deadline.unwrap_or(now + limit.throttle.hold);
            if let Some(at) = self.next_chance(limit, outcome, now).filter(|&at| at <= deadline) {
                request.at = at;
                return self.schedule(at, Later::Retry(request, deadline));
            }
            self.blame(item);
            self.totals.refused += 1;
        } else {
            let mut would_refuse = false;
            for (item, outcome) in outcomes {
                let judged = &mut self.limits[item.limit as usize];
                let was_delayed = deadline.is_some() && judged.limit.over == Over::Delay;
                if judged.limit.mode == Mode::Enforce {
                    let is_beyond = !outcome.fits && judged.limit.over != Over::Allow;
                    judged.throttled += u64::from(
                        was_delayed || is_beyond || outcome.fits && outcome.ready_at > now,
                    );
                } else if !outcome.fits {
                    self.blame(item);
                    would_refuse = true;
                }
            }
            self.totals.would_refuse += u64::from(would_refuse);
        }
        if let Some(then) = request.was_admitted {
            self.totals.changed.get_or_insert_default()[usize::from(!then)] +=
                u64::from(then != decision.admitted);
        }
        let lingers = |item: &Item| {
            item.settled != item.cost
                || self.limits[item.limit as usize].limit.kind == Kind::Concurrency
        };
        if request.items.iter().any(lingers) {
            self.schedule(now + request.lasted, Later::End(request, decision.into()));
        }
    }

    /// When a request that `limit` delays should ask again.
    fn next_chance(&self, limit: &Limit, outcome: Outcome, now: Moment) -> Option<Moment> {
        let at = match limit.kind {
            _ if limit.over != Over::Delay => return None,
            Kind::Concurrency => {
                self.agenda.iter().find(|(_, later)| matches!(later, Later::End(..)))?.0.0
            }
            _ => outcome.ready_at,
        };
        Some(at).filter(|&at| at > now || limit.kind == Kind::Concurrency)
    }

    async fn settle(
        &mut self,
        request: &Request,
        decision: Decision,
        now: Moment,
        callers: &Callers,
    ) {
        self.clock.set(now);
        if decision.admitted {
            let charges = self.charges(request, callers);
            let owed = request.items.iter().zip(&charges).zip(&decision.outcomes).map(
                |((item, charge), &outcome)| {
                    if charge.was_taken(outcome) {
                        item.settled.cast_signed() - item.cost.cast_signed()
                    } else {
                        0
                    }
                },
            );
            self.store
                .adjust(&charges, &owed.collect::<SmallVec<[_; 4]>>(), decision.receipt)
                .await;
        }
        for item in &request.items {
            let judged = &mut self.limits[item.limit as usize];
            if judged.limit.kind == Kind::Concurrency {
                judged.scores.entry(item.caller).and_modify(|score| score.demand.leave());
            }
        }
    }

    fn charges<'b>(&'b self, request: &Request, callers: &'b Callers) -> SmallVec<[Charge<'b>; 4]> {
        let charge = |item: &Item| {
            let judged = &self.limits[item.limit as usize];
            let (limit, counter, subject) = (judged.limit, &judged.counter, &callers[item.caller]);
            let (rule, blocks) = (judged.rule(request.plan)?, limit.blocks());
            Some(Charge {
                counter,
                subject,
                rule,
                cost: item.cost,
                blocks,
                on_failure: limit.on_failure,
                plan: None,
            })
        };
        request.items.iter().filter_map(charge).collect()
    }

    fn blame(&mut self, item: Item) {
        self.limits[item.limit as usize].scores.entry(item.caller).or_default().refused += 1;
    }

    fn schedule(&mut self, at: Moment, later: Later) {
        self.put_off += 1;
        self.agenda.insert((at, self.put_off), later);
    }
}

impl<'a> Judged<'a> {
    pub(crate) fn rule(&self, plan: Option<usize>) -> Option<Rule<'a>> {
        self.rules[plan.map_or(0, |plan| plan + 1)]
    }
}
