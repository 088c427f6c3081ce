//! One shard's subjects and their state, in a bounded table that never forgets a debt.
//!
//! With a million subjects a decision's time goes on cache misses. A general map has two, one after
//! the other; here a subject's key and state lie together, and where they lie is known beforehand,
//! so one request's limits are fetched side by side.

use edge_limiter_limits::{
    Digest, Micros, Moment, Subject,
    meter::{Log, Slots, Tally, Usage},
};

use super::shard_of;

/// The label of a [`shared_key`].
pub(crate) const SHARED_LABEL: &str = "others";
const FEWEST_PLACES: usize = 4;

/// Open addressing with linear probing. It is between half and seven tenths full as it grows.
pub(crate) struct Keyed<T> {
    places: Vec<Place<T>>,
    len: usize,
    max_keys: usize,
    /// Odd and random, so that nobody can search for names that crowd one place.
    multiplier: u64,
}

/// One cache line.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Place<T> {
    /// 95 bits of the digest that do not choose the shard. The first word is 0 in an empty place.
    tag: u64,
    rest_of_tag: u32,
    /// For the table's owner. It fills what would be padding.
    pub(super) note: u32,
    pub(super) state: T,
}

pub(crate) trait Idle: Default {
    /// Whether forgetting this state would change no decision.
    fn is_idle(&self, now: Moment) -> bool;
}

impl<T: Idle> Keyed<T> {
    pub(super) fn new(max_keys: usize) -> Self {
        Self { places: empty(FEWEST_PLACES), len: 0, max_keys, multiplier: fastrand::u64(..) | 1 }
    }

    /// Starts bringing a subject's place into the cache.
    #[inline]
    pub(super) fn fetch(&self, key: Digest) {
        std::hint::black_box(self.places[self.home(tag(key).0)].tag);
    }

    /// Runs `change` on the subject's place, and tells it the key that the place is kept under.
    #[inline(always)]
    pub(super) fn update<R>(
        &mut self,
        subject: &Subject,
        now: Moment,
        change: impl FnOnce(Digest, &mut Place<T>) -> R,
    ) -> R {
        let (key, index) = match self.find(tag(subject.digest)) {
            Ok(index) => (subject.digest, index),
            Err(_) => self.place_for_newcomer(subject),
        };
        let result = change(key, &mut self.places[index]);
        if self.places[index].tag == 0 {
            self.keep_unless_idle(key, index, now);
        }
        result
    }

    pub(super) fn get_mut(&mut self, key: Digest) -> Option<&mut Place<T>> {
        self.find(tag(key)).ok().map(|index| &mut self.places[index])
    }

    /// The key's place, made whether or not the table is full.
    pub(super) fn insert(&mut self, key: Digest) -> &mut Place<T> {
        let index = self.find_or_make_room(key);
        self.occupy(key, index);
        &mut self.places[index]
    }

    pub(super) fn clear(&mut self, key: Digest) {
        if let Some(place) = self.get_mut(key) {
            place.state = T::default();
        }
    }

    pub(super) fn sweep(&mut self, now: Moment) {
        let in_use = |place: &Place<T>| place.tag != 0 && !place.state.is_idle(now);
        let len = self.places.iter().filter(|place| in_use(place)).count();
        if len < self.len {
            self.len = len;
            self.rebuild(in_use);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// When the table is full, newcomers share a state.
    #[cold]
    fn place_for_newcomer(&mut self, subject: &Subject) -> (Digest, usize) {
        let room = room_for(subject, self.max_keys);
        let key = if self.len < room { subject.digest } else { shared_key(subject) };
        (key, self.find_or_make_room(key))
    }

    #[cold]
    fn keep_unless_idle(&mut self, key: Digest, index: usize, now: Moment) {
        match self.places[index].state.is_idle(now) {
            true => self.places[index] = Place::default(),
            false => self.occupy(key, index),
        }
    }

    fn occupy(&mut self, key: Digest, index: usize) {
        let place = &mut self.places[index];
        self.len += usize::from(place.tag == 0);
        (place.tag, place.rest_of_tag) = tag(key);
    }

    fn find_or_make_room(&mut self, key: Digest) -> usize {
        if (self.len + 1) * 10 > self.places.len() * 7 {
            self.rebuild(|place| place.tag != 0);
        }
        self.find(tag(key)).unwrap_or_else(|empty| empty)
    }

    /// `Err` has the empty place where the tag would go.
    #[inline]
    fn find(&self, tag: (u64, u32)) -> Result<usize, usize> {
        let mut index = self.home(tag.0);
        loop {
            match &self.places[index] {
                place if (place.tag, place.rest_of_tag) == tag => return Ok(index),
                place if place.tag == 0 => return Err(index),
                _ => index = if index + 1 == self.places.len() { 0 } else { index + 1 },
            }
        }
    }

    #[inline]
    fn home(&self, tag: u64) -> usize {
        ((u128::from(tag.wrapping_mul(self.multiplier)) * self.places.len() as u128) >> 64) as usize
    }

    fn rebuild(&mut self, keeps: impl Fn(&Place<T>) -> bool) {
        let old = std::mem::replace(&mut self.places, empty(2 * self.len + FEWEST_PLACES));
        for place in old.into_iter().filter(keeps) {
            let index = self.find((place.tag, place.rest_of_tag)).unwrap_or_else(|empty| empty);
            self.places[index] = place;
        }
    }
}

/// Keys that anyone can mint get half of the room, so they never crowd out verified ones.
#[inline]
pub(crate) fn room_for(subject: &Subject, max_keys: usize) -> usize {
    if subject.verified { max_keys } else { max_keys / 2 }
}

/// What a newcomer that finds no room is counted under.
pub(crate) fn shared_key(subject: &Subject) -> Digest {
    Digest([shard_of(subject.digest) as u64, u64::from(subject.verified) << 1])
}

#[inline]
fn tag(Digest([high, low]): Digest) -> (u64, u32) {
    (low | 1, (high >> 32) as u32)
}

fn empty<T: Default>(places: usize) -> Vec<Place<T>> {
    std::iter::repeat_with(Place::default).take(places).collect()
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
        self.period().end + Micros::HOUR <= now
    }
}
