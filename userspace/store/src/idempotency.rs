//! What is known under each idempotency key: bytes that expire, changed only by compare-and-swap.

use std::sync::Arc;

use edge_limiter_limits::{Digest, Micros, Moment};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{Error, disk::Disk, store::off_thread};

/// Replaces what stands under a key, if that is `expected`.
#[derive(Clone, Debug)]
pub struct Swap {
    /// Whose keys share a budget, and a hash slot.
    pub owner: Digest,
    pub key: Digest,
    /// `None` for a key that must be new.
    pub expected: Option<Vec<u8>>,
    /// `None` removes the key.
    pub new: Option<Vec<u8>>,
    pub keep_for: Micros,
    /// An owner that has stored this many bytes gets no new key until `keep_for` after its first.
    pub budget: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Swapped {
    Done,
    /// Nothing changed, because this stands under the key.
    Found(Vec<u8>),
    /// Nothing changed, because the owner's budget is spent for this long.
    Full(Micros),
}

/// Swaps that wait for the disk. Those that arrive during one commit share the next.
#[derive(Default)]
pub(crate) struct Queue {
    waiting: Mutex<Vec<(Swap, oneshot::Sender<Answer>)>>,
    committing: tokio::sync::Mutex<()>,
}

type Answer = Result<Swapped, Arc<Error>>;

impl Swap {
    /// What a key is taken to cost besides its value.
    const OVERHEAD: u64 = 200;

    /// The change to what its owner has stored.
    pub(crate) fn growth(&self) -> i64 {
        let size = |value: &Option<Vec<u8>>| {
            value.as_ref().map_or(0, |value| value.len() as u64 + Self::OVERHEAD).cast_signed()
        };
        size(&self.new) - size(&self.expected)
    }
}

impl Queue {
    pub(crate) async fn swap(&self, disk: &Arc<Disk>, swap: Swap, now: Moment) -> Answer {
        let (answer, mut answered) = oneshot::channel();
        self.waiting.lock().push((swap, answer));
        tokio::select! {
            biased;
            Ok(answer) = &mut answered => return answer,
            _turn = self.committing.lock() => {
                let batch = std::mem::take(&mut *self.waiting.lock());
                let disk = disk.clone();
                off_thread(move || commit(&disk, batch, now)).await;
            }
        }
        match answered.await {
            Ok(answer) => answer,
            // The thread that took this swap is shutting down, and so is this one.
            Err(_) => std::future::pending().await,
        }
    }
}

fn commit(disk: &Disk, batch: Vec<(Swap, oneshot::Sender<Answer>)>, now: Moment) {
    if batch.is_empty() {
        return;
    }
    let (swaps, answers): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
    let results = match disk.swap_keys(&swaps, now) {
        Ok(results) => results.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(Arc::new(error)); swaps.len()],
    };
    for (answer, result) in answers.into_iter().zip(results) {
        drop(answer.send(result));
    }
}
