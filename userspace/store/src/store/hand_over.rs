//! Passing the quota usage that this node counted alone to Redis: during an outage, or before it
//! joined a fleet.
//!
//! The disk keeps this node's running total for each period, and Redis adds whatever it has not had
//! from this state file before. So a total may be sent any number of times, and each start sends all.

use std::collections::BTreeMap;

use edge_limiter_limits::Digest;
use parking_lot::Mutex;

use super::{Store, off_thread};
use crate::{
    Error, UsageRow,
    disk::{Disk, Fact, PARTS},
    redis::Operation,
};

pub(super) struct Outbox {
    /// Names the state file.
    sender: u64,
    /// Saved since they were last sent, by limit, subject and the start of the period.
    rows: Mutex<BTreeMap<(String, Digest, u32), UsageRow>>,
    /// The parts of the disk's usage that have not been sent since the start. It is held while
    /// sending, so that no older total arrives later.
    unsent: tokio::sync::Mutex<Vec<(String, u8)>>,
}

impl Outbox {
    pub(super) fn open(disk: &Disk) -> Result<Self, Error> {
        let sender = disk.fact(Fact::Id)?.unwrap_or_default();
        let limits = disk.limits_with_usage()?.into_iter();
        let unsent = limits.flat_map(|limit| (0..PARTS).map(move |part| (limit.clone(), part)));
        Ok(Self {
            sender,
            rows: Mutex::default(),
            unsent: tokio::sync::Mutex::new(unsent.collect()),
        })
    }

    pub(super) fn add(&self, rows: Vec<UsageRow>) {
        let keyed = rows
            .into_iter()
            .map(|row| ((row.limit.clone(), row.account.digest, row.usage.start), row));
        self.rows.lock().extend(keyed);
    }
}

impl Store {
    pub(super) async fn hand_over(&self) -> Result<(), Error> {
        let Some((fleet, membership)) = self.as_member() else { return Ok(()) };
        let outbox = &membership.outbox;
        let mut unsent = outbox.unsent.lock().await;
        if fleet.link.health().error.is_some() {
            return Ok(());
        }
        let send = |rows: &[UsageRow]| {
            fleet.link.run_all(fleet.link.bring(Operation::HandOver, rows, outbox.sender))
        };
        while let Some((limit, part)) = unsent.last().cloned() {
            let disk = self.shared.disk.clone();
            send(&off_thread(move || disk.usage_in_part(&limit, part)).await?).await?;
            unsent.pop();
        }
        let rows: Vec<_> = outbox.rows.lock().values().cloned().collect();
        send(&rows).await?;
        let mut waiting = outbox.rows.lock();
        for row in rows {
            let key = (row.limit, row.account.digest, row.usage.start);
            if waiting.get(&key).is_some_and(|waiting| waiting.usage == row.usage) {
                waiting.remove(&key);
            }
        }
        Ok(())
    }
}
