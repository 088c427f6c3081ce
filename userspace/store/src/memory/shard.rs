//! A limit's subjects, split up so that threads rarely meet.

use edge_limiter_limits::Digest;
use parking_lot::{Mutex, MutexGuard};

pub(crate) const SHARDS: usize = 64;
const SWEPT_A_TURN: usize = 4;

pub(crate) struct Shards<T>(Box<[Padded<T>; SHARDS]>);

/// Keeps each lock on a cache line of its own.
#[repr(align(64))]
struct Padded<T>(Mutex<T>);

impl<T> Shards<T> {
    pub(crate) fn new(max_keys: usize, shard: fn(usize) -> T) -> Self {
        Self(Box::new(std::array::from_fn(|_| {
            Padded(Mutex::new(shard(max_keys.div_ceil(SHARDS))))
        })))
    }

    #[inline]
    pub(crate) fn lock(&self, digest: Digest) -> MutexGuard<'_, T> {
        self.lock_nth(shard_of(digest))
    }

    #[inline]
    pub(crate) fn lock_nth(&self, shard: usize) -> MutexGuard<'_, T> {
        self.0[shard].0.lock()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = MutexGuard<'_, T>> {
        self.0.iter().map(|shard| shard.0.lock())
    }

    /// The shards that are swept in this turn.
    pub(crate) fn part(&self, turn: usize) -> impl Iterator<Item = MutexGuard<'_, T>> {
        let first = turn % (SHARDS / SWEPT_A_TURN) * SWEPT_A_TURN;
        (first..first + SWEPT_A_TURN).map(|shard| self.lock_nth(shard))
    }
}

/// The state file's parts are these shards, so this is part of its format.
#[inline]
pub(crate) fn shard_of(digest: Digest) -> usize {
    digest.0[0] as usize % SHARDS
}
