//! Calls to the counter script: one atomic call for each decision.

use std::sync::LazyLock;

use edge_limiter_limits::{Algorithm, Digest, Micros, Moment, Outcome, Rule};
use redis::{Script, ScriptInvocation};

use super::Link;
use crate::{Charge, Error, Outcomes, charge::Family, usage::RETENTION};

/// How long a concurrency slot outlives its last renewal, and so the node that held it.
const SLOT_LEASE: Micros = Micros::from_seconds(10);

static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    let constants = format!(
        "local UNLIMITED, LONGEST, RETENTION, SLOT_LEASE = {}, {}, {}, {}\n",
        edge_limiter_limits::UNLIMITED,
        Micros::MAX.0,
        RETENTION.0,
        SLOT_LEASE.0,
    );
    let parts = [
        &constants,
        include_str!("lua/prelude.lua"),
        include_str!("lua/tally.lua"),
        include_str!("lua/log.lua"),
        include_str!("lua/quota.lua"),
        include_str!("lua/slots.lua"),
        include_str!("lua/main.lua"),
    ];
    Script::new(&parts.concat())
});

#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    /// Any slots are taken under this id.
    Decide(u128),
    Peek,
    /// Changes each charge made at this moment by its number.
    Adjust(Moment, &'a [i64]),
    Grant,
    Reset,
}

/// A concurrency slot in Redis: its key and its id.
pub(crate) type Seat = (String, u128);

pub(crate) struct Reply {
    pub(crate) at: Moment,
    pub(crate) admitted: bool,
    pub(crate) outcomes: Outcomes,
}

impl Link {
    pub(crate) async fn run(
        &self,
        operation: Operation<'_>,
        charges: &[Charge<'_>],
    ) -> Result<Reply, Error> {
        // Quota periods are worked out here, by a clock that may be wrong. The script refuses one
        // that does not hold Redis's time, and the clock is then set from its reply.
        for _ in 0..3 {
            let invocation = self.invocation(operation, charges);
            let work =
                |mut connection| async move { invocation.invoke_async(&mut connection).await };
            let reply: Vec<u64> = self.call(self.server.timeout, work).await?;
            match reply[..] {
                [now] => self.server.clock.set(Moment(now)),
                [now, admitted, ref outcomes @ ..] => {
                    let outcomes = outcomes.as_chunks().0.iter().map(outcome).collect();
                    return Ok(Reply { at: Moment(now), admitted: admitted == 1, outcomes });
                }
                [] => break,
            }
        }
        Err(Error::Reply)
    }

    /// Frees slots or, with `renew`, extends their lease.
    pub(crate) async fn tend_slots(&self, seats: &[Seat], renew: bool) -> Result<(), Error> {
        let mut invocation = self.begin(if renew { "renew" } else { "release" });
        invocation.arg(0);
        for (key, id) in seats {
            invocation.key(key).arg(("slots", 0, 0, 0, 0, 0)).arg(id.to_string()).arg("");
        }
        let work =
            |mut connection| async move { invocation.invoke_async::<()>(&mut connection).await };
        self.call(self.server.timeout, work).await
    }

    /// The braces put an org's keys in one hash slot.
    pub(crate) fn key(&self, family: Family, limit: &str, home: Digest, digest: Digest) -> String {
        format!("{}:{{{home}}}:{}:{limit}:{digest}", self.server.prefix, family.name())
    }

    pub(crate) fn key_of(&self, charge: &Charge) -> String {
        self.key(
            charge.counter.family,
            &charge.counter.name,
            charge.subject.home,
            charge.subject.digest,
        )
    }

    pub(super) fn begin(&self, operation: &str) -> ScriptInvocation<'static> {
        let clock = &self.server.clock;
        let mut invocation = SCRIPT.prepare_invoke();
        invocation.arg(operation).arg(if clock.is_virtual() { clock.now().0 } else { 0 });
        invocation
    }

    fn invocation(&self, operation: Operation, charges: &[Charge]) -> ScriptInvocation<'static> {
        let (name, charged_at) = match operation {
            Operation::Decide(_) => ("decide", 0),
            Operation::Peek => ("peek", 0),
            Operation::Adjust(charged_at, _) => ("adjust", charged_at.0),
            Operation::Grant => ("grant", 0),
            Operation::Reset => ("reset", 0),
        };
        let mut invocation = self.begin(name);
        invocation.arg(charged_at);
        for (index, charge) in charges.iter().enumerate() {
            let cost = match operation {
                Operation::Adjust(_, changes) => changes[index],
                _ => charge.cost.cast_signed(),
            };
            let (kind, a, b) = match charge.rule {
                Rule::Rate(pace) => {
                    (algorithm_name(pace.algorithm), pace.rate.count, pace.rate.period.0)
                }
                Rule::Concurrency(_) => ("slots", 0, 0),
                Rule::Quota { calendar, .. } => {
                    let period = calendar.period(self.server.clock.now());
                    ("quota", period.start.seconds(), period.end.seconds())
                }
            };
            invocation.key(self.key_of(charge));
            invocation.arg((kind, u8::from(charge.blocks), cost, charge.rule.capacity(), a, b));
            match (charge.rule, operation) {
                (Rule::Quota { .. }, _) => {
                    invocation.arg(&*charge.subject.label).arg(charge.plan.map_or("", |plan| plan))
                }
                (Rule::Concurrency(_), Operation::Decide(id)) => {
                    invocation.arg(id.to_string()).arg("")
                }
                _ => invocation.arg("").arg(""),
            };
        }
        invocation
    }
}

fn algorithm_name(algorithm: Algorithm) -> &'static str {
    match algorithm {
        Algorithm::TokenBucket => "token",
        Algorithm::LeakyBucket => "leaky",
        Algorithm::FixedWindow => "fixed",
        Algorithm::SlidingWindow => "sliding",
        Algorithm::SlidingLog => "log",
    }
}

fn outcome(&[fits, limit, used, ready_at, reset_at]: &[u64; 5]) -> Option<Outcome> {
    Some(Outcome {
        fits: fits == 1,
        limit,
        used,
        ready_at: Moment(ready_at),
        reset_at: Moment(reset_at),
    })
}
