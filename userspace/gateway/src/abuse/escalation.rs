//! What each address has done lately, shared by the workers.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use edge_limiter_limits::{
    Digest, Micros, Moment, Source,
    escalation::{Address, Offence, Settings, Step},
};
use tokio::sync::mpsc;

use super::Event;
use crate::{
    Map,
    admission::{Holding, Seat},
    request::Client,
    stats::Count,
};

const MOST_ADDRESSES: u64 = 1_000_000;
const MOST_HELD: u32 = 20_000;
const EVENTS_WAITING: usize = 65_536;
/// The kernel hears of a served address once in each such span.
const VOUCH_EVERY: Micros = Micros::MINUTE;
/// A caller that a full table could not note may be behind any address for this long.
const DOUBT: Micros = Micros::from_seconds(600);

pub(crate) struct Escalation {
    addresses: Map<Source, Box<Address>>,
    size: Count,
    doubtful_until: AtomicU64,
    held: Arc<Holding>,
    events: mpsc::Sender<Event>,
}

impl Escalation {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Event>) {
        let (events, receiver) = mpsc::channel(EVENTS_WAITING);
        let (size, doubtful_until, held) = Default::default();
        // Pruning locks a shard at a time, so small ones keep requests from waiting on it.
        let addresses = Map::with_hasher_and_shard_amount(Default::default(), 512);
        (Self { addresses, size, doubtful_until, held, events }, receiver)
    }

    pub(super) fn serve(&self, client: &Client, caller: Digest, now: Moment) {
        let seen = self.with_address(client.source, |address| {
            (address.last_served(), address.serve(caller, now))
        });
        let (before, must_loosen) = seen.unwrap_or_else(|| {
            self.doubtful_until.store((now + DOUBT).0, Relaxed);
            (Moment::default(), false)
        });
        if must_loosen {
            self.tell(Event::Loosen(client.source));
        }
        // A crowd of new addresses must leave room in the queue for bans.
        let is_due = before.0 / VOUCH_EVERY.0 != now.0 / VOUCH_EVERY.0;
        if is_due && !client.is_behind_proxy && self.events.capacity() > EVENTS_WAITING / 2 {
            self.tell(Event::Served(client.source));
        }
    }

    pub(super) fn offend(
        &self,
        source: Source,
        offence: Offence,
        settings: &Settings,
        now: Moment,
    ) -> Step {
        match self.with_address(source, |address| address.offend(offence, settings, now)) {
            Some(Step::Ban | Step::Tighten(_)) if now.0 < self.doubtful_until.load(Relaxed) => {
                Step::Slow
            }
            step => step.unwrap_or(Step::Nothing),
        }
    }

    pub(super) fn seat(&self, address: Digest) -> Option<Seat> {
        self.held.seat(address, MOST_HELD)
    }

    /// If the queue is full, a caller that keeps pressing earns the same step again.
    pub(super) fn tell(&self, event: Event) {
        drop(self.events.try_send(event));
    }

    pub(crate) fn prune(&self, settings: Option<&Settings>, now: Moment) {
        let usual = Settings::default();
        self.addresses.retain(|_, address| {
            let stays = address.prune(settings.unwrap_or(&usual), now);
            if !stays {
                self.size.lower();
            }
            stays
        });
    }

    /// `None` if the address is new and the table is full.
    fn with_address<T>(&self, source: Source, work: impl FnOnce(&mut Address) -> T) -> Option<T> {
        let make = || self.size.raise_below(MOST_ADDRESSES).then(Box::default).ok_or(());
        self.addresses
            .entry(source)
            .or_try_insert_with(make)
            .ok()
            .map(|mut address| work(&mut address))
    }
}
