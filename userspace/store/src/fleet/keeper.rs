//! The task that opens, renews and closes one lease. No request waits for it: while the lease cannot
//! pay, requests go to Redis as they would without one.

use std::sync::Arc;

use edge_limiter_limits::{
    Algorithm, Digest, Micros, Moment, Outcome, Rule,
    lease::{Grant, Lease, Step, Wish},
};
use tokio::sync::Notify;

use super::{
    Fleet,
    tab::{Leased, Tab},
};
use crate::{
    Account, Charge, Counter, Error,
    charge::Family,
    redis::{Answer, Line, Operation, Reply, Request, Terms},
};

struct Keeper {
    fleet: Fleet,
    counter: Arc<Counter>,
    digest: Digest,
    life: Micros,
}

impl Fleet {
    pub(super) fn lease_if_busy(
        &self,
        tab: &mut Tab,
        charge: &Charge,
        terms: Terms,
        uptime: Moment,
    ) {
        // A leaky bucket orders its queue and a log keeps each instant, which only Redis can do.
        let is_leasable = match charge.rule {
            Rule::Rate(pace) => {
                !matches!(pace.algorithm, Algorithm::LeakyBucket | Algorithm::SlidingLog)
            }
            Rule::Quota { .. } => true,
            Rule::Concurrency(_) => false,
        };
        let Some(life) = self.node.life.filter(|_| is_leasable && tab.leased.is_none()) else {
            return;
        };
        let Some((wish, known)) = tab.demand.wish(uptime, life).zip(tab.known) else { return };
        // Redis gives one node an eighth of what is left, at most.
        if uptime < tab.no_lease_before || known.outcome.remaining() / 8 < wish.least {
            return;
        }
        let (account, wake) = (Account::new(charge.subject, charge.plan), Arc::new(Notify::new()));
        let (id, lease, never) = (fastrand::u64(..1 << 53), Lease::default(), Moment::default());
        tab.leased = Some(Box::new(Leased {
            id,
            lease,
            terms,
            account,
            from: never,
            until: never,
            keeper: wake.clone(),
        }));
        let keeper = Keeper {
            fleet: self.clone(),
            counter: charge.counter.clone(),
            digest: charge.subject.digest,
            life,
        };
        tokio::spawn(keeper.run(wake));
    }

    /// Sends the closing reports that failed, having first closed every lease of `counters`.
    pub(crate) async fn return_leases(&self, counters: &[Arc<Counter>]) -> Result<(), Error> {
        for counter in counters {
            for mut tabs in counter.tabs.all() {
                let closings = tabs.all().filter_map(|tab| {
                    let spent = tab.leased.as_mut()?.lease.close();
                    self.report(counter, tab, Step::Close { spent }, Micros::ZERO)
                });
                self.node.unreturned.lock().extend(closings);
            }
        }
        let (ids, reports): (Vec<_>, Vec<_>) =
            self.node.unreturned.lock().clone().into_iter().unzip();
        self.link.run_all(reports).await?;
        let mut unreturned = self.node.unreturned.lock();
        ids.iter().for_each(|id| drop(unreturned.remove(id)));
        Ok(())
    }

    /// The lease's id, and the request that tells Redis of `step`.
    fn report(
        &self,
        counter: &Counter,
        tab: &Tab,
        step: Step,
        life: Micros,
    ) -> Option<(u64, Request)> {
        let leased = tab.leased.as_ref()?;
        let (terms, is_new, spent, wish) = match step {
            Step::Ask { is_new, spent, wish } => (leased.terms, is_new, spent, wish),
            Step::Close { spent } => {
                (closing_terms(counter, tab)?.undated(), false, spent, Wish::default())
            }
            Step::WaitUntil(_) | Step::Drain => return None,
        };
        let numbers =
            &[leased.id, is_new.into(), spent, wish.least, wish.wanted.min(1 << 52), life.0];
        let line = Line {
            numbers,
            ..Line::of_account(counter.family, &counter.name, &leased.account, terms)
        };
        Some((leased.id, self.link.request(Operation::Lease, [line])))
    }
}

impl Keeper {
    async fn run(self, wake: Arc<Notify>) -> Option<()> {
        loop {
            let uptime = self.fleet.uptime();
            let (step, report) = self.with_tab(|tab| {
                let step =
                    tab.leased.as_mut()?.lease.next(tab.demand.wish(uptime, self.life), uptime);
                Some((step, self.fleet.report(&self.counter, tab, step, self.life)))
            })?;
            let Some((id, request)) = report else {
                let Step::WaitUntil(then) = step else {
                    wake.notified().await;
                    continue;
                };
                // Either way, it is time to look again.
                let _ = tokio::time::timeout((then - uptime).into(), wake.notified()).await;
                continue;
            };
            let deadline = tokio::time::Instant::now() + self.fleet.node.timeout;
            let reply = self
                .fleet
                .link
                .send(request.clone(), deadline)
                .await
                .ok()
                .filter(|reply| !reply.is_stale);
            if matches!(step, Step::Ask { .. }) {
                self.with_tab(|tab| self.take_answer(tab, reply, uptime))?;
                continue;
            }
            if reply.is_none() {
                self.fleet.node.unreturned.lock().insert(id, request);
            }
            return self.with_tab(|tab| self.finish(tab, reply, uptime));
        }
    }

    fn take_answer(&self, tab: &mut Tab, reply: Option<Reply>, asked: Moment) -> Option<()> {
        let answer = reply.and_then(|reply| Some((reply.at, *reply.answers.first()?)));
        let leased = tab.leased.as_mut()?;
        let grant = answer.filter(|(_, answer)| answer.outcome.fits).map(
            |(at, Answer { outcome, held })| {
                leased.from = if leased.until == Moment::default() { at } else { leased.from };
                leased.until = outcome.ready_at;
                Grant {
                    total: held,
                    lasts: leased.until - at,
                    is_final: leased.until - at < self.life,
                }
            },
        );
        leased.lease.answer(grant, asked);
        if leased.until == Moment::default() {
            tab.no_lease_before = asked + self.life;
        }
        // After a refusal, the closing report brings the count.
        if let Some((at, answer)) = answer.filter(|_| grant.is_some()) {
            let terms = leased.terms;
            learn_count(tab, terms, answer, at, asked);
        }
        Some(())
    }

    fn finish(&self, tab: &mut Tab, reply: Option<Reply>, asked: Moment) -> Option<()> {
        let terms = closing_terms(&self.counter, tab)?;
        let leased = tab.leased.take()?;
        match reply.and_then(|reply| Some((reply.at, *reply.answers.first()?))) {
            Some((at, answer)) => learn_count(tab, terms, answer, at, asked),
            None => tab.known.as_mut()?.outcome.used += leased.lease.unconfirmed(),
        }
        Some(())
    }

    fn with_tab<R>(&self, work: impl FnOnce(&mut Tab) -> Option<R>) -> Option<R> {
        work(self.counter.tabs.lock(self.digest).get(self.digest)?)
    }
}

fn learn_count(tab: &mut Tab, terms: Terms, answer: Answer, at: Moment, asked: Moment) {
    tab.learn(
        terms,
        0,
        Answer { outcome: Outcome { fits: true, ready_at: at, ..answer.outcome }, held: 0 },
        at,
        asked,
    );
}

/// A rate's newest numbers, since its state is read under the numbers that come with a request.
fn closing_terms(counter: &Counter, tab: &Tab) -> Option<Terms> {
    match tab.known.filter(|_| counter.family != Family::Quota) {
        Some(known) => Some(known.terms),
        None => Some(tab.leased.as_ref()?.terms),
    }
}
