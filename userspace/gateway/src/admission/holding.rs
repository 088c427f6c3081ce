//! The requests that one limit holds back or serves slowly, and the cap on them.

use std::{sync::Arc, time::Duration};

use edge_limiter_limits::Digest;
use tokio::time::Instant;

use crate::{Map, stats::Count};

#[derive(Default)]
pub(crate) struct Holding {
    held: Count,
    /// Each subject that has a seat, and how many.
    lanes: Map<Digest, (Arc<Lane>, u32)>,
}

/// What one subject's held requests share.
#[derive(Default)]
struct Lane {
    /// Tokio's mutex is first come, first served.
    turn: tokio::sync::Mutex<()>,
    /// When the bytes that were already promised will have trickled out.
    busy_until: parking_lot::Mutex<Option<Instant>>,
}

pub(crate) struct Seat {
    holding: Arc<Holding>,
    subject: Digest,
    lane: Arc<Lane>,
}

impl Holding {
    pub(crate) fn seat(self: &Arc<Self>, subject: Digest, most: u32) -> Option<Seat> {
        self.held.raise_below(most.into()).then(|| {
            let mut entry = self.lanes.entry(subject).or_default();
            entry.1 += 1;
            Seat { holding: self.clone(), subject, lane: entry.0.clone() }
        })
    }

    pub(super) fn holds(&self, subject: Digest) -> bool {
        self.lanes.contains_key(&subject)
    }
}

impl Seat {
    pub(super) async fn turn(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.lane.turn.lock().await
    }

    /// Takes the next `span` of the subject's bandwidth, and says when it ends.
    pub(crate) fn book(&self, span: Duration) -> Instant {
        let mut busy_until = self.lane.busy_until.lock();
        let start = busy_until.unwrap_or_else(Instant::now).max(Instant::now());
        *busy_until.insert(start + span)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.holding.held.lower();
        self.holding.lanes.remove_if_mut(&self.subject, |_, (_, seats)| {
            *seats -= 1;
            *seats == 0
        });
    }
}
