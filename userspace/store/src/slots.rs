//! The concurrency slots that one request holds, and their return.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    Counter, memory,
    redis::{self, Link},
};

/// Gives its slots back when dropped. [`HeldSlots::release`] also waits until Redis has them.
pub struct HeldSlots(Option<Held>);

enum Held {
    Memory(Vec<(Arc<Counter>, memory::Seat)>),
    Redis { link: Link, id: u128, leases: Arc<Leases> },
}

/// The slots that this node holds in Redis, by request. They lapse unless they are renewed.
#[derive(Default)]
pub(crate) struct Leases(Mutex<HashMap<u128, Vec<redis::Seat>>>);

impl HeldSlots {
    pub(crate) fn in_memory(seats: Vec<(Arc<Counter>, memory::Seat)>) -> Self {
        Self(Some(Held::Memory(seats)))
    }

    pub(crate) fn in_redis(
        link: &Link,
        leases: &Arc<Leases>,
        id: u128,
        seats: Vec<redis::Seat>,
    ) -> Self {
        leases.0.lock().insert(id, seats);
        Self(Some(Held::Redis { link: link.clone(), id, leases: leases.clone() }))
    }

    pub async fn release(mut self) {
        if let Some(release) = self.start_release() {
            // The task carries on if this future is dropped.
            let _ = release.await;
        }
    }

    /// Lets go of slots that Redis turned out not to give.
    pub(crate) fn disown(mut self) {
        if let Some(Held::Redis { id, leases, .. }) = self.0.take() {
            leases.0.lock().remove(&id);
        }
    }

    fn start_release(&mut self) -> Option<tokio::task::JoinHandle<()>> {
        match self.0.take()? {
            Held::Memory(seats) => {
                seats.into_iter().for_each(|(counter, seat)| counter.table.release(seat));
                None
            }
            Held::Redis { link, id, leases } => {
                let seats = leases.0.lock().remove(&id)?;
                let runtime = tokio::runtime::Handle::try_current().ok()?;
                // If this fails, the leases lapse.
                Some(runtime.spawn(async move { drop(link.tend_slots(&seats, false).await) }))
            }
        }
    }
}

impl Drop for HeldSlots {
    fn drop(&mut self) {
        self.start_release();
    }
}

impl Leases {
    pub(crate) async fn renew(&self, link: &Link) -> Result<(), crate::Error> {
        let seats: Vec<_> = self.0.lock().values().flatten().cloned().collect();
        for seats in seats.chunks(Link::RECORDS_A_CALL) {
            link.tend_slots(seats, true).await?;
        }
        Ok(())
    }
}
