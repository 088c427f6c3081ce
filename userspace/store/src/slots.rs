//! The concurrency slots that one request holds, and their return.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::task::JoinHandle;

use crate::{
    Counter, Error,
    fleet::Fleet,
    memory,
    redis::{Link, Operation, Request},
};

/// Gives its slots back when dropped. [`HeldSlots::release`] also waits until Redis has them.
pub struct HeldSlots(Option<Box<Held>>);

enum Held {
    Memory(Vec<(Arc<Counter>, memory::Seat)>),
    Redis { fleet: Fleet, id: u64 },
}

/// By the id of a request that has slots in Redis, what would release them. They lapse unless they
/// are renewed.
#[derive(Default)]
pub(crate) struct Occupied(Mutex<HashMap<u64, Vec<Request>>>);

impl HeldSlots {
    pub(crate) fn in_memory(seats: Vec<(Arc<Counter>, memory::Seat)>) -> Self {
        Self(Some(Box::new(Held::Memory(seats))))
    }

    pub(crate) fn in_redis(fleet: &Fleet, id: u64, releases: Vec<Request>) -> Self {
        fleet.node.slots.0.lock().insert(id, releases);
        Self(Some(Box::new(Held::Redis { fleet: fleet.clone(), id })))
    }

    pub async fn release(mut self) {
        // The tasks carry on if this future is dropped.
        futures_util::future::join_all(self.start_release()).await;
    }

    /// Lets go of slots that Redis turned out not to give.
    pub(crate) fn disown(mut self) {
        if let Some(Held::Redis { fleet, id }) = self.0.take().as_deref() {
            fleet.node.slots.0.lock().remove(id);
        }
    }

    fn start_release(&mut self) -> Vec<JoinHandle<()>> {
        match self.0.take().as_deref() {
            Some(Held::Redis { fleet, id }) => {
                let releases = fleet.node.slots.0.lock().remove(id);
                // If this fails, the slots lapse.
                return releases
                    .into_iter()
                    .flatten()
                    .filter_map(|release| fleet.link.post(release))
                    .collect();
            }
            Some(Held::Memory(seats)) => {
                seats.iter().for_each(|(counter, seat)| counter.table.release(*seat))
            }
            None => {}
        }
        Vec::new()
    }
}

impl Drop for HeldSlots {
    fn drop(&mut self) {
        self.start_release();
    }
}

impl Occupied {
    pub(crate) async fn renew(&self, link: &Link) -> Result<(), Error> {
        let releases: Vec<_> = self.0.lock().values().flatten().cloned().collect();
        link.run_all(releases.into_iter().map(|release| release.to(Operation::RenewSlot)).collect())
            .await
    }
}
