//! Deciding as one node of a fleet: from leases where it can, in Redis where it must, and alone
//! while Redis is out of reach.

mod ask;
mod claim;
mod keeper;
#[cfg(test)]
mod simulation;
mod stand_in;
mod tab;

use std::{
    collections::HashMap,
    ops::ControlFlow,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use claim::Claim;
use edge_limiter_limits::{Micros, Moment};
use futures_util::future::join_all;
use parking_lot::Mutex;
pub(crate) use tab::Tabs;
use tokio::time::Instant;

use crate::{
    Charge, Clock, Decision, Error, Receipt, RedisOptions,
    charge::{Family, Place},
    redis::{LONGEST_LEASE, Line, Link, Operation, REPORTED_AFTER, Reply, Request, Terms},
    slots::Occupied,
};

/// How often a request that only leases stand against asks again.
const POLL: Duration = Duration::from_millis(10);

/// One thread's handle.
#[derive(Clone)]
pub(crate) struct Fleet {
    pub(crate) link: Link,
    pub(crate) node: Arc<Member>,
}

/// What the threads of a node have in common, apart from its counters.
pub(crate) struct Member {
    started: Instant,
    timeout: Duration,
    /// How long a lease lasts, or `None` if every decision is made in Redis.
    life: Option<Micros>,
    /// The number of nodes, when Redis last said.
    pub(crate) peers: AtomicU64,
    pub(crate) slots: Occupied,
    /// By lease, the closing reports that Redis has yet to confirm.
    unreturned: Mutex<HashMap<u64, Request>>,
    /// Whether any rate has been charged here that Redis has not heard of.
    owes_rates: AtomicBool,
}

impl Fleet {
    pub(crate) fn new(options: &RedisOptions, clock: Clock, peers: u64) -> Result<Self, Error> {
        // A request that waits for other nodes' leases to end must still meet its deadline.
        let life = Micros::from(options.timeout * 4 / 5).min(LONGEST_LEASE);
        let node = Member {
            started: Instant::now(),
            timeout: options.timeout,
            life: (options.leases && !clock.is_virtual()).then_some(life),
            peers: peers.max(1).into(),
            slots: Occupied::default(),
            unreturned: Mutex::default(),
            owes_rates: AtomicBool::new(false),
        };
        Ok(Self { link: Link::new(options, clock)?, node: Arc::new(node) })
    }

    pub(crate) fn for_another_thread(&self) -> Self {
        Self { link: self.link.for_another_thread(), node: self.node.clone() }
    }

    /// Decides from what this node holds and knows, or says what is left to ask.
    pub(crate) fn try_decide<'a>(
        &self,
        charges: &'a [Charge<'a>],
    ) -> ControlFlow<Decision, Claim<'a>> {
        Claim::stake(self, charges, true)
    }

    pub(crate) async fn decide<'a>(&self, mut claim: Claim<'a>) -> Decision {
        let (charges, started, timeout) = (claim.charges, Instant::now(), self.node.timeout);
        let last_try = started + (timeout - timeout / 16).min(REPORTED_AFTER + 2 * POLL);
        let mut refusal = None;
        loop {
            let asked = self.uptime();
            match self.ask(&claim, started + timeout).await {
                Ok(Some(verdict)) => {
                    let is_contended = verdict.is_contended(charges);
                    let decision = claim.settle(self, verdict, asked);
                    if !is_contended || Instant::now() + POLL > last_try {
                        return decision;
                    }
                    refusal = Some(decision);
                    tokio::time::sleep(POLL).await;
                }
                Ok(None) => drop(claim),
                Err(_) => {
                    drop(claim);
                    return refusal.unwrap_or_else(|| self.decide_alone(charges));
                }
            }
            claim = match Claim::stake(self, charges, false) {
                ControlFlow::Break(decision) => return decision,
                ControlFlow::Continue(claim) => claim,
            };
        }
    }

    pub(crate) async fn adjust(&self, charges: &[Charge<'_>], changes: &[i64], receipt: Receipt) {
        let changed = charges.iter().zip(changes.iter().copied());
        let changed = changed
            .filter(|(charge, change)| *change != 0 && charge.counter.family != Family::Slots);
        if receipt.place == Place::Memory {
            return changed
                .for_each(|(charge, change)| self.adjust_alone(charge, change, receipt.at));
        }
        let (now, uptime) = (self.link.clock().now(), self.uptime());
        let lines = changed.flat_map(|(charge, change)| {
            let terms = Terms::of(charge.rule, now);
            let cost = charge.with_tab(|tab| tab.adjust(terms, change, receipt.at, uptime));
            charge.lines(terms.undated()).map(move |line| Line { cost, ..line })
        });
        let requests = lines
            .filter(|line| line.cost != 0)
            .map(|line| self.link.request(Operation::Adjust, [line]).charged_at(receipt.at));
        let requests: Vec<_> = requests.collect();
        // The first charge stands if this fails; the link reports the failure.
        join_all(requests.iter().map(|request| self.link.run(|_| request.clone()))).await;
    }

    /// Runs an operator's operation on one key, and forgets any refusal that it may have undone.
    pub(crate) async fn operate(
        &self,
        operation: Operation,
        charge: &Charge<'_>,
    ) -> Result<Reply, Error> {
        let request =
            |now| self.link.request(operation, [Line::of(charge, Terms::of(charge.rule, now))]);
        let reply = self.link.run(request).await?;
        if operation != Operation::Peek {
            charge.with_tab(tab::Tab::forget_refusal);
        }
        Ok(reply)
    }

    /// Time that no setting of any clock moves. Leases are measured in it.
    #[inline]
    fn uptime(&self) -> Moment {
        Moment::default() + Micros::DAY + self.node.started.elapsed().into()
    }

    fn peers(&self) -> u64 {
        self.node.peers.load(Relaxed)
    }
}
