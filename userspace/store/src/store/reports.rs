//! What operators ask of the counters: to read, grant, reset and restore.

use std::slice;

use edge_limiter_limits::{Outcome, Period, Subject};

use super::{Store, off_thread};
use crate::{Charge, Error, UsageRow, charge::Family, memory, redis::Operation};

impl Store {
    /// The outcome that `charge` would have now. Nothing is charged.
    pub async fn peek(&self, charge: &Charge<'_>) -> Result<Outcome, Error> {
        let outcome = match &self.link {
            Some(link) => {
                link.run(Operation::Peek, slice::from_ref(charge)).await?.outcomes.pop().flatten()
            }
            None => memory::peek(charge, self.now()),
        };
        outcome.ok_or(Error::Reply)
    }

    /// Adds the charge's cost to a quota's allowance, for this period only.
    pub async fn grant(&self, charge: &Charge<'_>) -> Result<(), Error> {
        if let Some(link) = &self.link {
            return link.run(Operation::Grant, slice::from_ref(charge)).await.map(drop);
        }
        memory::change_usage(charge, self.now(), |usage| usage.grant(charge.cost));
        // A grant that cannot be saved is taken back, so that trying again does not double it.
        self.save_usage().await.inspect_err(|_| {
            memory::change_usage(charge, self.now(), |usage| {
                usage.granted = usage.granted.saturating_sub(charge.cost);
            });
        })
    }

    /// Forgets what the charge's subject has spent.
    pub async fn reset(&self, charge: &Charge<'_>) -> Result<(), Error> {
        if let Some(link) = &self.link {
            return link.run(Operation::Reset, slice::from_ref(charge)).await.map(drop);
        }
        memory::reset(charge, self.now());
        self.save_usage().await
    }

    /// A quota's latest period for one subject or all, and the earlier ones that start in `starts`.
    pub async fn usage(
        &self,
        limit: &str,
        subject: Option<&Subject>,
        starts: Option<Period>,
    ) -> Result<Vec<UsageRow>, Error> {
        if let Some(link) = &self.link {
            return link.usage(limit, subject, starts).await;
        }
        self.save_usage().await?;
        let (disk, limit) = (self.shared.disk.clone(), limit.to_owned());
        let digest = subject.map(|subject| subject.digest);
        off_thread(move || disk.usage(&limit, digest, starts)).await
    }

    /// Takes in exported usage. For each period the larger count wins, so doing it twice is safe.
    pub async fn restore(&self, rows: Vec<UsageRow>) -> Result<(), Error> {
        if let Some(link) = &self.link {
            return link.restore(&rows).await;
        }
        let shared = self.shared.clone();
        off_thread(move || {
            let _saving = shared.saving.lock();
            shared.disk.save_usage(&rows, true)?;
            for row in rows {
                let counter = shared.counters.lock().get(&(row.limit, Family::Quota)).cloned();
                if let Some(ledgers) = counter.as_ref().and_then(|counter| counter.table.ledgers())
                {
                    ledgers.lock(row.account.digest).load(row.account.digest, row.usage);
                }
            }
            Ok(())
        })
        .await
    }

    /// How many subjects this node tracks in memory.
    pub fn tracked_keys(&self) -> usize {
        self.shared.all_counters().iter().map(|counter| counter.table.len()).sum()
    }

    /// Says what is wrong with a Redis that may delete quotas to free memory.
    pub async fn eviction_warning(&self) -> Option<String> {
        self.link.as_ref()?.eviction_warning().await
    }
}
