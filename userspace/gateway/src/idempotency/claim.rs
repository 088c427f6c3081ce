//! One attempt's hold on a key.

use std::{rc::Rc, time::Duration};

use edge_limiter_config::Idempotency;
use edge_limiter_limits::{Digest, Micros, text::with_causes};
use edge_limiter_store::{Swap, Swapped};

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
    /// Expects what this attempt wrote, so that it never disturbs a later one.
    swap: Swap,
}

pub(super) enum Claimed {
    First(Claim),
    Before(Entry),
}

impl Claim {
    /// `patience` is how long the attempt may take.
    pub(super) async fn take(
        exchange: &Exchange,
        settings: &Idempotency,
        owner: Digest,
        key: Digest,
        fingerprint: Digest,
        patience: Micros,
    ) -> Result<Claimed, Refusal> {
        let (worker, now) = (exchange.worker().clone(), exchange.worker().store.now());
        let attempt = u128::from_str_radix(exchange.id.as_str(), 16).unwrap_or_default();
        let state = State::Running { until: now + patience, attempt };
        let running = Some(Entry { fingerprint, state }.to_bytes());
        let swap = Swap {
            owner,
            key,
            expected: None,
            new: running.clone(),
            keep_for: settings.keep_for.max(patience),
            budget: settings.max_stored.0,
        };
        let swapped = worker.store.swap(&swap).await;
        let swap = Swap { expected: running, new: None, keep_for: settings.keep_for, ..swap };
        let claim = Self { worker, fingerprint, swap };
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
                tokio::task::spawn_local(async move { claim.offer().await });
                Err(Code::IdempotencyUnavailable
                    .because(
                        "The Idempotency-Key cannot be checked, so the request was not sent on.",
                    )
                    .until(now, now))
            }
        }
    }

    /// Records the outcome. With `None`, the key is free again.
    pub(super) async fn conclude(mut self, state: Option<State>) {
        self.swap.new =
            state.map(|state| Entry { fingerprint: self.fingerprint, state }.to_bytes());
        if self.offer().await {
            return;
        }
        tokio::task::spawn_local(async move {
            for _ in 0..OFFERS {
                tokio::time::sleep(Duration::from_secs(1)).await;
                if self.offer().await {
                    return;
                }
            }
            tracing::warn!("the store did not take a write's outcome; repeats of it will get 409");
        });
    }

    async fn offer(&self) -> bool {
        self.worker.store.swap(&self.swap).await.is_ok()
    }
}
