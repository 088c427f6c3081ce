//! The store's chores: saving usage, freeing idle keys, renewing slots.

use std::{sync::Arc, time::Duration};

use tokio::time::MissedTickBehavior;

use super::{Shared, Store, off_thread};
use crate::{Counter, Error, UsageRow};

/// Usage is on disk within this long, plus the time that one write takes.
const TURN: Duration = Duration::from_millis(400);
const TURNS_A_DAY: usize = (86_400_000 / TURN.as_millis()) as usize;
const TURNS_A_RENEWAL: usize = 5;

impl Store {
    /// Does the chores for as long as it is polled.
    pub async fn maintain(self) {
        let mut turns = tokio::time::interval(TURN);
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut was_failing = false;
        for turn in 0.. {
            turns.tick().await;
            match self.take_turn(turn).await {
                Err(error) if !std::mem::replace(&mut was_failing, true) => {
                    let cause =
                        std::error::Error::source(&error).map(|cause| format!(" ({cause})"));
                    tracing::error!(
                        "quota usage is kept in memory only: {error}{}",
                        cause.unwrap_or_default()
                    );
                }
                Ok(()) if std::mem::take(&mut was_failing) => {
                    tracing::info!("quota usage is saved again")
                }
                _ => {}
            }
        }
    }

    /// One turn of chores. Sixteen in a row sweep every key.
    pub async fn take_turn(&self, turn: usize) -> Result<(), Error> {
        match &self.link {
            // The link reports its own failures.
            Some(link) if turn.is_multiple_of(TURNS_A_RENEWAL) => {
                drop(self.shared.leases.renew(link).await)
            }
            Some(_) => {}
            None => self.clock.follow_system(),
        }
        let (shared, now) = (self.shared.clone(), self.now());
        off_thread(move || {
            shared.all_counters().iter().for_each(|counter| counter.table.sweep(turn, now));
            shared.save_usage()?;
            if turn.is_multiple_of(TURNS_A_DAY) { shared.disk.prune_usage(now) } else { Ok(()) }
        })
        .await
    }

    /// Writes the usage that has changed since the last call to disk.
    pub async fn save_usage(&self) -> Result<(), Error> {
        let shared = self.shared.clone();
        off_thread(move || shared.save_usage()).await
    }
}

impl Shared {
    pub(super) fn all_counters(&self) -> Vec<Arc<Counter>> {
        self.counters.lock().values().cloned().collect()
    }

    fn save_usage(&self) -> Result<(), Error> {
        let _saving = self.saving.lock();
        let counters = self.all_counters();
        let quotas = || {
            counters.iter().filter_map(|counter| Some((&counter.name, counter.table.ledgers()?)))
        };
        let mut rows = Vec::new();
        for (limit, ledgers) in quotas() {
            let unsaved = ledgers.all().flat_map(|mut ledger| ledger.take_unsaved());
            rows.extend(unsaved.map(|(account, usage)| UsageRow {
                limit: limit.clone(),
                account,
                usage,
            }));
        }
        if rows.is_empty() {
            return Ok(());
        }
        // In key order, the tree's pages are each written once.
        rows.sort_unstable_by(|a, b| {
            (&a.limit, a.account.digest).cmp(&(&b.limit, b.account.digest))
        });
        let saved = self.disk.save_usage(&rows, false);
        if saved.is_err() {
            for (limit, ledgers) in quotas() {
                for row in rows.iter().filter(|row| row.limit == *limit) {
                    ledgers.lock(row.account.digest).keep_unsaved(row.account.clone(), row.usage);
                }
            }
        }
        saved
    }
}
