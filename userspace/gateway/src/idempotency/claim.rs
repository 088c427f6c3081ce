//! One attempt's hold on a key.

use std::{convert::Infallible, pin::Pin, rc::Rc, time::Duration};

use edge_limiter_config::Idempotency;
use edge_limiter_limits::{Digest, Micros, text::with_causes};
use edge_limiter_store::{Swap, Swapped};
use tokio::{
    task::spawn_local,
    time::{Instant, sleep, sleep_until},
};

use super::entry::{Entry, State};
use crate::{
    refusal::{Code, Refusal},
    request::Exchange,
    worker::Worker,
};

/// An outcome that the store cannot take is offered again this often, a second apart.
const OFFERS: u32 = 60;

/// If it is dropped before it is concluded, the key stays taken.
pub(super) struct Claim {
    worker: Rc<Worker>,
    fingerprint: Digest,
    attempt: u128,
    /// How long the key counts as running without word from this attempt.
    patience: Micros,
    renew_at: Instant,
    keep_for: Micros,
    /// Expects what this attempt wrote, so that it never disturbs a later one.
    swap: Swap,
}

pub(super) enum Claimed {
    First(Claim),
    Before(Entry),
}

impl Claim {
    pub(super) async fn take(
        exchange: &Exchange,
        settings: &Idempotency,
        owner: Digest,
        key: Digest,
        fingerprint: Digest,
        patience: Micros,
    ) -> Result<Claimed, Refusal> {
        let (worker, now) = (exchange.worker().clone(), exchange.worker().store.now());
        let (keep_for, budget) = (settings.keep_for, settings.max_stored.0);
        let mut claim = Self {
            worker,
            fingerprint,
            attempt: u128::from_str_radix(exchange.id.as_str(), 16).unwrap_or_default(),
            patience,
            renew_at: Instant::now(),
            keep_for,
            swap: Swap { owner, key, expected: None, new: None, keep_for, budget },
        };
        claim.propose_running();
        let swapped = claim.worker.store.swap(&claim.swap).await;
        claim.swap.expected = claim.swap.new.take();
        match swapped {
            Ok(Swapped::Done) => Ok(Claimed::First(claim)),
            // The store was asked twice, having lost its first answer.
            Ok(Swapped::Found(found)) if Some(&found) == claim.swap.expected.as_ref() => {
                Ok(Claimed::First(claim))
            }
            Ok(Swapped::Found(found)) => Ok(Claimed::Before(
                Entry::parse(found.into()).unwrap_or(Entry { fingerprint, state: State::Unknown }),
            )),
            Ok(Swapped::Full(wait)) => Err(Code::QuotaExceeded
                .because("Too much is stored under this caller's idempotency keys.")
                .until(now + wait, now)),
            Err(error) => {
                tracing::debug!("cannot take an idempotency key: {}", with_causes(&*error));
                // The store may yet carry it out, and nothing was sent.
                claim.propose(None, keep_for);
                spawn_local(async move { claim.offer().await });
                Err(Code::IdempotencyUnavailable
                    .because(
                        "The Idempotency-Key cannot be checked, so the request was not sent on.",
                    )
                    .until(now, now))
            }
        }
    }

    /// Keeps the key marked as running while `work` goes on: a stream can outlast any timeout.
    pub(super) async fn during<T>(&mut self, work: Pin<&mut impl Future<Output = T>>) -> T {
        tokio::select! {
            biased;
            result = work => result,
            never = self.keep_renewing() => match never {},
        }
    }

    /// Records the outcome. With `None`, the key is free again.
    pub(super) async fn conclude(mut self, state: Option<State>) {
        self.propose(state, self.keep_for);
        if self.offer().await {
            return;
        }
        spawn_local(async move {
            for _ in 0..OFFERS {
                sleep(Duration::from_secs(1)).await;
                if self.offer().await {
                    return;
                }
            }
            tracing::warn!("the store did not take a write's outcome; repeats of it will get 409");
        });
    }

    async fn keep_renewing(&mut self) -> Infallible {
        loop {
            sleep_until(self.renew_at).await;
            self.propose_running();
            self.offer().await;
        }
    }

    /// Two renewals in a row may fail before the mark runs out.
    fn propose_running(&mut self) {
        self.renew_at = Instant::now() + Duration::from(self.patience) / 3;
        let until = self.worker.store.now() + self.patience;
        let running = State::Running { until, attempt: self.attempt };
        self.propose(Some(running), self.keep_for.max(self.patience));
    }

    fn propose(&mut self, state: Option<State>, keep_for: Micros) {
        self.swap.new =
            state.map(|state| Entry { fingerprint: self.fingerprint, state }.to_bytes());
        self.swap.keep_for = keep_for;
    }

    /// Asks the store to take what was proposed, and returns whether it answered.
    async fn offer(&mut self) -> bool {
        loop {
            match self.worker.store.swap(&self.swap).await {
                // A renewal was carried out, though its answer never came.
                Ok(Swapped::Found(found)) if self.is_own(&found) => {
                    self.swap.expected = Some(found)
                }
                Ok(Swapped::Done) => {
                    self.swap.expected = self.swap.new.take();
                    return true;
                }
                swapped => return swapped.is_ok(),
            }
        }
    }

    fn is_own(&self, stored: &[u8]) -> bool {
        let state = Entry::parse(stored.to_vec().into()).map(|entry| entry.state);
        matches!(state, Some(State::Running { attempt, .. }) if attempt == self.attempt)
    }
}
