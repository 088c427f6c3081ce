//! The time that decisions are made at.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

use edge_limiter_limits::{Micros, Moment};
use tokio::time::Instant;

/// A monotonic clock that is steered towards a reference: the system's, or Redis's.
#[derive(Clone, Debug)]
pub struct Clock {
    /// When it started running, unless it only moves by [`Clock::set`].
    started: Option<Instant>,
    origin: Arc<AtomicU64>,
}

impl Clock {
    pub fn system() -> Self {
        Self { started: Some(Instant::now()), ..Self::stopped_at(SystemTime::now().into()) }
    }

    /// Virtual time. A Redis store follows it too, in place of Redis's own clock.
    pub fn stopped_at(moment: Moment) -> Self {
        Self { started: None, origin: Arc::new(AtomicU64::new(moment.0)) }
    }

    #[inline]
    pub fn now(&self) -> Moment {
        Moment(self.origin.load(Relaxed)) + self.elapsed()
    }

    pub fn set(&self, now: Moment) {
        self.origin.store((now - self.elapsed()).0, Relaxed);
    }

    pub(crate) fn is_virtual(&self) -> bool {
        self.started.is_none()
    }

    /// Follows the system's clock: forwards at once, backwards in steps too small to stall a bucket.
    pub(crate) fn follow_system(&self) {
        if !self.is_virtual() {
            self.set(Moment::from(SystemTime::now()).max(self.now() - Micros::from_millis(50)));
        }
    }

    #[inline]
    fn elapsed(&self) -> Micros {
        self.started.map_or(Micros::ZERO, |started| started.elapsed().into())
    }
}
