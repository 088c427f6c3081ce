//! The steady load, and what it was told.

use std::{
    mem,
    sync::{
        Mutex, MutexGuard, PoisonError, RwLock, RwLockWriteGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use edge_limiter_testbed::http::{Client, Key, unix_time};
use serde_json::json;

use crate::{
    fleet::{Fleet, Life, NODES},
    protocol::{Outcome, Protocol, Visit},
};

const USERS: usize = 50;
const FOREVER: usize = usize::MAX;

/// What each node is sent.
const HABITS: [Habit; 7] = [
    Habit { org: Org::Busy, protocol: Protocol::Http1, per_second: 30, visit: 100 },
    Habit { org: Org::Busy, protocol: Protocol::Http2, per_second: 20, visit: 20 },
    Habit { org: Org::Busy, protocol: Protocol::Grpc, per_second: 20, visit: FOREVER },
    Habit { org: Org::Quiet, protocol: Protocol::Http1, per_second: 5, visit: 1 },
    Habit { org: Org::Quiet, protocol: Protocol::Streamed, per_second: 3, visit: FOREVER },
    Habit { org: Org::Quiet, protocol: Protocol::WebSocket, per_second: 3, visit: 10 },
    Habit { org: Org::Greedy, protocol: Protocol::Overrunning, per_second: 8, visit: 50 },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Org {
    /// Fast enough to be served from leases.
    Busy,
    Quiet,
    /// Mostly refused, which must cost it nothing.
    Greedy,
}

#[derive(Clone, Copy)]
struct Habit {
    org: Org,
    protocol: Protocol,
    per_second: u32,
    /// The requests on one connection.
    visit: usize,
}

/// What an org's callers saw.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) served: u64,
    pub(crate) refused: u64,
    /// Sent to a node as it went away, which may or may not have counted them.
    pub(crate) unanswered: u64,
    /// What went wrong at a node that was up.
    pub(crate) failures: Vec<String>,
}

pub(crate) struct Callers {
    callers: Vec<Caller>,
    tallies: [Mutex<Tally>; Org::ALL.len()],
    /// Held for reading through each exchange.
    gate: RwLock<()>,
    is_over: AtomicBool,
}

struct Caller {
    habit: Habit,
    node: usize,
    life: Life,
    client: Client,
    tokens: Vec<String>,
}

impl Org {
    pub(crate) const ALL: [Self; 3] = [Self::Busy, Self::Quiet, Self::Greedy];

    /// The most requests that it has under way at one node.
    pub(crate) fn in_flight(self) -> u64 {
        self.habits().count() as u64
    }

    /// The most that one node's lease holds for it: 0.4 s of traffic, from 40 requests a second.
    pub(crate) fn leased(self) -> u64 {
        let per_second: u64 = self.habits().map(|habit| u64::from(habit.per_second)).sum();
        if per_second < 40 { 0 } else { per_second * 4 / 10 }
    }

    fn habits(self) -> impl Iterator<Item = Habit> {
        HABITS.into_iter().filter(move |habit| habit.org == self)
    }
}

impl Callers {
    pub(crate) fn new(fleet: &Fleet) -> Result<Self> {
        let (key, expiry) = (Key::from_secret(&fleet.secret), unix_time() + 30 * 86_400);
        let mut callers = Vec::new();
        for (node, habit) in (0..NODES).flat_map(|node| HABITS.map(|habit| (node, habit))) {
            let org = format!("{:?}", habit.org);
            let token = |user| key.token(json!({"sub": user, "org": org, "exp": expiry}));
            let client = match habit.protocol {
                Protocol::Http2 => fleet.tls_client(node)?,
                _ => fleet.client(node),
            };
            let (life, tokens) = (fleet.lives[node].clone(), (0..USERS).map(token).collect());
            callers.push(Caller { habit, node, life, client, tokens });
        }
        Ok(Self { callers, tallies: <_>::default(), gate: <_>::default(), is_over: false.into() })
    }

    /// Keeps the load up for the length of `work`.
    pub(crate) fn during(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        thread::scope(|scope| {
            for caller in &self.callers {
                scope.spawn(|| self.keep_calling(caller));
            }
            let result = work();
            self.is_over.store(true, Relaxed);
            result
        })
    }

    /// No request is under way while the result lives. Connections stay open.
    pub(crate) fn pause(&self) -> RwLockWriteGuard<'_, ()> {
        self.gate.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// What each org has seen since the last call.
    pub(crate) fn tallies(&self) -> [(Org, Tally); Org::ALL.len()] {
        Org::ALL.map(|org| (org, mem::take(&mut *self.tally(org))))
    }

    fn tally(&self, org: Org) -> MutexGuard<'_, Tally> {
        self.tallies[org as usize].lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep_calling(&self, caller: &Caller) {
        let Habit { org, protocol, .. } = caller.habit;
        while !self.is_over.load(Relaxed) {
            let stage = caller.life.stage();
            if let Err(error) = self.visit(caller, stage) {
                if !caller.life.has_been_away(stage) {
                    let failure = format!("{protocol:?} at node {}: {error:#}", caller.node);
                    self.tally(org).failures.push(failure);
                }
                thread::sleep(Duration::from_millis(100));
            }
        }
    }

    fn visit(&self, caller: &Caller, stage: u64) -> Result<()> {
        let Habit { org, protocol, per_second, visit: requests } = caller.habit;
        let token = &caller.tokens[fastrand::usize(..USERS)];
        let mut visit = Visit::begin(protocol, &caller.client, token)?;
        for _ in (0..requests).take_while(|_| !self.is_over.load(Relaxed)) {
            let turn = self.gate.read();
            // It never catches up after a stall, so its rate has a known ceiling.
            let next = Instant::now() + Duration::from_secs(1) / per_second;
            match visit.exchange() {
                Ok(Outcome::Served) => self.tally(org).served += 1,
                Ok(Outcome::Refused) => self.tally(org).refused += 1,
                Err(error) => {
                    self.tally(org).unanswered += u64::from(caller.life.has_been_away(stage));
                    return Err(error);
                }
            }
            drop(turn);
            thread::sleep(next.saturating_duration_since(Instant::now()));
        }
        Ok(())
    }
}
