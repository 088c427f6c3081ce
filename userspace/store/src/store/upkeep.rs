//! The store's chores: saving usage, freeing idle keys, and keeping up with the fleet.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::MissedTickBehavior;

use super::{Shared, Store, off_thread};
use crate::{
    Counter, Error,
    disk::{Fact, PARTS},
};

/// Usage is on disk within this long, plus the time that one write takes.
const TURN: Duration = Duration::from_millis(400);
const TURNS_A_DAY: usize = (86_400_000 / TURN.as_millis()) as usize;
const TURNS_A_RENEWAL: usize = 5;
/// After an outage, the other nodes get this long to show up again before they count as gone.
const TURNS_TO_RETURN: usize = 10;

impl Store {
    /// Does the chores for as long as it is polled.
    pub async fn maintain(self) {
        // Each goes at its own pace, so that a slow Redis does not hold up the disk, nor a large
        // hand-over the renewal of slots. The link reports its own failures.
        let presence = each_turn(|turn| self.stay_present(turn), drop);
        let debts = each_turn(|_| self.settle_debts(), drop);
        let mut was_failing = false;
        let report = |saved: Result<(), Error>| match saved {
            Err(error) if !std::mem::replace(&mut was_failing, true) => {
                let cause = std::error::Error::source(&error).map(|cause| format!(" ({cause})"));
                tracing::error!(
                    "quota usage is kept in memory only: {error}{}",
                    cause.unwrap_or_default()
                );
            }
            Ok(()) if std::mem::take(&mut was_failing) => {
                tracing::info!("quota usage is saved again")
            }
            _ => {}
        };
        tokio::join!(each_turn(|turn| self.tend_disk(turn), report), presence, debts);
    }

    /// One turn of chores. Sixteen in a row sweep every key. Only the disk's errors are returned.
    pub async fn take_turn(&self, turn: usize) -> Result<(), Error> {
        drop(self.stay_present(turn).await);
        let saved = self.tend_disk(turn).await;
        drop(self.settle_debts().await);
        saved
    }

    /// Writes the usage that has changed since the last call to disk.
    pub async fn save_usage(&self) -> Result<(), Error> {
        let shared = self.shared.clone();
        off_thread(move || shared.save_usage()).await
    }

    /// Saves usage, gives leases back and leaves the fleet. Call it once no more is decided.
    pub async fn close(&self) -> Result<(), Error> {
        let saved = self.save_usage().await;
        if let Some((fleet, membership)) = self.as_member() {
            let leave = async {
                fleet.return_leases(&self.shared.all_counters()).await?;
                self.settle_debts().await?;
                fleet.link.roll_call(&membership.node, false).await
            };
            if let Err(error) = leave.await {
                tracing::warn!("open leases will count as spent: {error}");
            }
        }
        saved
    }

    async fn tend_disk(&self, turn: usize) -> Result<(), Error> {
        if self.fleet.is_none() {
            self.clock.follow_system();
        }
        let (shared, now) = (self.shared.clone(), self.now());
        off_thread(move || {
            shared.all_counters().iter().for_each(|counter| counter.sweep(turn, now));
            shared.save_usage()?;
            shared.disk.sweep_keys(now)?;
            match u8::try_from(turn % TURNS_A_DAY) {
                Ok(part @ ..PARTS) => shared.disk.prune_usage(part, now),
                _ => Ok(()),
            }
        })
        .await
    }

    async fn stay_present(&self, turn: usize) -> Result<(), Error> {
        let Some((fleet, membership)) = self.as_member() else { return Ok(()) };
        fleet.link.refresh_soon();
        let renewal = async {
            if turn.is_multiple_of(TURNS_A_RENEWAL) {
                fleet.node.slots.renew(&fleet.link).await
            } else {
                Ok(())
            }
        };
        let (renewed, nodes) = tokio::join!(renewal, self.nodes());
        let answered = {
            let mut answered = membership.answered.lock();
            *answered = if nodes.is_ok() { *answered + 1 } else { 0 };
            *answered
        };
        // At the start, and after each outage, since another server may have taken over.
        if answered == 1
            && let Some(warning) = self.eviction_warning().await
        {
            tracing::warn!("{warning}");
        }
        let (peers, before) = (nodes?.len() as u64, fleet.node.peers.load(Relaxed));
        if peers > before || peers < before && answered > TURNS_TO_RETURN {
            fleet.node.peers.store(peers, Relaxed);
            // For a start while Redis is down.
            let disk = self.shared.disk.clone();
            off_thread(move || disk.set_fact(Fact::Peers, peers)).await?;
        }
        renewed
    }

    /// Tells Redis what it missed while it was out of reach.
    async fn settle_debts(&self) -> Result<(), Error> {
        let Some(fleet) = &self.fleet else { return Ok(()) };
        fleet.return_leases(&[]).await?;
        self.hand_over().await?;
        fleet.add_rates_back(&self.shared.all_counters()).await
    }
}

impl Shared {
    pub(super) fn all_counters(&self) -> Vec<Arc<Counter>> {
        self.counters.lock().values().cloned().collect()
    }

    pub(super) fn save_usage(&self) -> Result<(), Error> {
        let _saving = self.saving.lock();
        let counters = self.all_counters();
        let quotas =
            counters.iter().filter_map(|counter| Some((&*counter.name, counter.table.ledgers()?)));
        let mut unsaved = Vec::new();
        for (limit, ledgers) in quotas {
            let parts = (0..).zip(ledgers.all().map(|mut ledger| ledger.take_unsaved()));
            unsaved.extend(
                parts
                    .filter(|(_, rows)| !rows.bytes().is_empty())
                    .map(|(part, rows)| (limit, part, rows, ledgers)),
            );
        }
        if unsaved.is_empty() {
            return Ok(());
        }
        let saved = self
            .disk
            .save_usage(unsaved.iter().map(|(limit, part, rows, _)| (*limit, *part, rows)));
        for (limit, part, rows, ledgers) in unsaved {
            if let Some(membership) = &self.membership {
                membership.outbox.add(rows.iter().map(|row| row.unpack(limit)).collect());
            }
            if saved.is_err() {
                ledgers.lock_nth(part.into()).keep_unsaved(rows);
            }
        }
        saved
    }
}

async fn each_turn<Chore: Future>(
    chore: impl Fn(usize) -> Chore,
    mut report: impl FnMut(Chore::Output),
) {
    let mut turns = tokio::time::interval(TURN);
    turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for turn in 0.. {
        turns.tick().await;
        report(chore(turn).await);
    }
}
