//! Bounded maps from subjects to their state, split up so that threads rarely meet.

use edge_limiter_limits::{
    Digest, Moment, Subject,
    meter::{Log, Slots, Tally, Usage},
};
use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard};

pub(crate) const SHARDS: usize = 64;
const SWEPT_A_TURN: usize = 4;

pub(crate) struct Shards<T>(Box<[Padded<T>; SHARDS]>);

/// Keeps each lock on a cache line of its own.
#[repr(align(64))]
struct Padded<T>(Mutex<T>);

/// A shard's subjects. It never forgets one that is in debt: when full, newcomers share a state.
pub(crate) struct Keyed<T> {
    states: HashMap<Digest, T>,
    max_keys: usize,
}

pub(crate) trait Idle: Default {
    /// Whether forgetting this state would change no decision.
    fn is_idle(&self, now: Moment) -> bool;
}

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

    pub(crate) fn part(&self, turn: usize) -> impl Iterator<Item = MutexGuard<'_, T>> {
        self.0[turn % (SHARDS / SWEPT_A_TURN) * SWEPT_A_TURN..][..SWEPT_A_TURN]
            .iter()
            .map(|shard| shard.0.lock())
    }
}

impl<T: Idle> Keyed<T> {
    pub(super) fn new(max_keys: usize) -> Self {
        Self { states: HashMap::new(), max_keys }
    }

    /// Runs `change` on the subject's state, and also returns the key that it is kept under.
    #[inline]
    pub(super) fn update<R>(
        &mut self,
        subject: &Subject,
        now: Moment,
        change: impl FnOnce(&mut T) -> R,
    ) -> (Digest, R) {
        match self.states.get_mut(&subject.digest) {
            Some(state) => (subject.digest, change(state)),
            None => self.update_newcomer(subject, now, change),
        }
    }

    fn update_newcomer<R>(
        &mut self,
        subject: &Subject,
        now: Moment,
        change: impl FnOnce(&mut T) -> R,
    ) -> (Digest, R) {
        // Keys that anyone can mint get half of the room, so they never crowd out verified ones.
        let room = if subject.verified { self.max_keys } else { self.max_keys / 2 };
        let key = if self.states.len() < room { subject.digest } else { shared_key(subject) };
        let mut state = self.states.remove(&key).unwrap_or_default();
        let result = change(&mut state);
        if !state.is_idle(now) {
            self.states.insert(key, state);
        }
        (key, result)
    }

    pub(super) fn get_mut(&mut self, key: Digest) -> Option<&mut T> {
        self.states.get_mut(&key)
    }

    pub(super) fn insert(&mut self, key: Digest, state: T) {
        self.states.insert(key, state);
    }

    pub(super) fn remove(&mut self, key: Digest) {
        self.states.remove(&key);
    }

    pub(super) fn sweep(&mut self, now: Moment) {
        self.states.retain(|_, state| !state.is_idle(now));
        if self.states.len() < self.states.capacity() / 4 {
            self.states.shrink_to_fit();
        }
    }

    pub(super) fn len(&self) -> usize {
        self.states.len()
    }
}

/// The state file's parts are these shards, so this is part of its format.
#[inline]
pub(crate) fn shard_of(digest: Digest) -> usize {
    digest.0[0] as usize % SHARDS
}

/// The first word picks the shard, as it does for the subjects that share the key.
fn shared_key(subject: &Subject) -> Digest {
    Digest([shard_of(subject.digest) as u64, subject.verified.into()])
}

impl Idle for Tally {
    fn is_idle(&self, now: Moment) -> bool {
        self.is_idle(now)
    }
}

impl Idle for Log {
    fn is_idle(&self, now: Moment) -> bool {
        self.is_idle(now)
    }
}

impl Idle for Slots {
    fn is_idle(&self, _: Moment) -> bool {
        self.is_idle()
    }
}

impl Idle for Usage {
    /// A period stays for a while after its end, for the requests that have yet to settle.
    fn is_idle(&self, now: Moment) -> bool {
        self.period().end + edge_limiter_limits::Micros::HOUR <= now
    }
}
