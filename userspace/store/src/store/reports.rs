//! What operators ask of the counters: to read, grant, reset and restore.

use edge_limiter_limits::{Outcome, Period};

use super::{Store, off_thread};
use crate::{
    Charge, Error, Node, UsageRow, Whose,
    charge::Family,
    fleet::Fleet,
    memory,
    redis::{Operation, REPORTED_AFTER},
};

impl Store {
    /// The outcome that `charge` would have now. Nothing is charged. For a busy key in a fleet it
    /// takes a moment, so that the count includes all that leases had spent when it was called.
    pub async fn peek(&self, charge: &Charge<'_>) -> Result<Outcome, Error> {
        let Some(fleet) = self.caught_up().await? else {
            return memory::peek(charge, self.now()).ok_or(Error::Reply);
        };
        let peek = async || {
            fleet.operate(Operation::Peek, charge).await?.answers.pop().ok_or(Error::Reply)
        };
        let answer = peek().await?;
        if answer.held == 0 {
            return Ok(answer.outcome);
        }
        tokio::time::sleep(REPORTED_AFTER).await;
        Ok(peek().await?.outcome)
    }

    /// Adds the charge's cost to a quota's allowance, for this period only.
    pub async fn grant(&self, charge: &Charge<'_>) -> Result<(), Error> {
        if let Some(fleet) = &self.fleet {
            return fleet.operate(Operation::Grant, charge).await.map(drop);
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
        if let Some(fleet) = &self.fleet {
            // What leases have spent must be in the count before it is cleared.
            self.peek(charge).await?;
            return fleet.operate(Operation::Reset, charge).await.map(drop);
        }
        memory::reset(charge, self.now());
        self.save_usage().await
    }

    /// A quota's latest period for some subjects, and the earlier ones that start in `starts`.
    pub async fn usage(
        &self,
        limit: &str,
        whose: Whose<'_>,
        starts: Option<Period>,
    ) -> Result<Vec<UsageRow>, Error> {
        if let Some(Fleet { link, .. }) = self.caught_up().await? {
            let (mut rows, leased) =
                link.usage(limit, &link.holders(limit, whose).await?, starts).await?;
            if !leased.is_empty() {
                tokio::time::sleep(REPORTED_AFTER).await;
                let is_leased =
                    |row: &mut UsageRow| leased.contains(&(row.account.home, row.account.digest));
                // A look makes Redis count the leases of nodes that have crashed.
                let stale: Vec<_> = rows.extract_if(.., is_leased).collect();
                link.run_all(link.bring(Operation::Peek, &stale, 0)).await?;
                rows.extend(link.usage(limit, &Vec::from_iter(leased), starts).await?.0);
            }
            return Ok(rows);
        }
        self.save_usage().await?;
        let (disk, limit) = (self.shared.disk.clone(), limit.to_owned());
        let (digest, home) = match whose {
            Whose::All => (None, None),
            Whose::One(subject) => (Some(subject.digest), None),
            Whose::Within(home) => (None, Some(home.digest)),
        };
        let mut rows = off_thread(move || disk.usage(&limit, digest, starts)).await?;
        rows.retain(|row| home.is_none_or(|home| row.account.home == home));
        Ok(rows)
    }

    /// Takes in exported usage. For each period the larger count wins, so doing it twice is safe.
    pub async fn restore(&self, rows: Vec<UsageRow>) -> Result<(), Error> {
        if let Some(Fleet { link, .. }) = self.caught_up().await? {
            return link.run_all(link.bring(Operation::Restore, &rows, 0)).await;
        }
        let (shared, now) = (self.shared.clone(), self.now());
        off_thread(move || {
            shared.save_usage()?;
            let _saving = shared.saving.lock();
            shared.disk.restore_usage(&rows)?;
            for row in rows.into_iter().filter(|row| now < row.usage.period().end) {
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

    /// The nodes that share this Redis, oldest first. The embedded store has none.
    pub async fn nodes(&self) -> Result<Vec<Node>, Error> {
        match self.as_member() {
            Some((fleet, membership)) => fleet.link.roll_call(&membership.node, true).await,
            None => Ok(Vec::new()),
        }
    }

    /// How many subjects this node tracks in memory.
    pub fn tracked_keys(&self) -> usize {
        self.shared.all_counters().iter().map(|counter| counter.len()).sum()
    }

    /// Says what is wrong with a Redis that may delete quotas to free memory.
    pub async fn eviction_warning(&self) -> Option<String> {
        self.fleet.as_ref()?.link.eviction_warning().await
    }

    /// The fleet, once Redis has the usage that this node counted alone.
    async fn caught_up(&self) -> Result<Option<&Fleet>, Error> {
        if self.fleet.is_some() {
            // Redis is given it even if the disk cannot keep it, which the chores report.
            let _ = self.save_usage().await;
            self.hand_over().await?;
        }
        Ok(self.fleet.as_ref())
    }
}
