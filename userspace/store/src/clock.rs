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

const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

/// A monotonic clock that is steered towards a reference: the system's, or Redis's.
#[derive(Clone, Debug)]
pub struct Clock {
    source: Source,
    /// What to add to the source's reading, modulo 2^64.
    offset: Arc<AtomicU64>,
}

#[derive(Clone, Debug)]
enum Source {
    /// The processor's counter. Asking the kernel would take as long as the rest of a decision.
    Counter(quanta::Clock),
    Kernel(Instant),
    Stopped,
}

impl Clock {
    pub fn system() -> Self {
        // The kernel uses the counter only where it has found it steady, and alike on every core.
        match std::fs::read_to_string(CLOCK_SOURCE).is_ok_and(|name| name.trim() == "tsc") {
            true => Self::new(Source::Counter(quanta::Clock::new()), SystemTime::now().into()),
            false => Self::of_runtime(),
        }
    }

    /// Runs as tokio's timers do, and stops when a test pauses them.
    pub(crate) fn of_runtime() -> Self {
        Self::new(Source::Kernel(Instant::now()), SystemTime::now().into())
    }

    /// Virtual time. A Redis store follows it too, in place of Redis's own clock.
    pub fn stopped_at(moment: Moment) -> Self {
        Self::new(Source::Stopped, moment)
    }

    fn new(source: Source, now: Moment) -> Self {
        let clock = Self { source, offset: Arc::default() };
        clock.set(now);
        clock
    }

    #[inline]
    pub fn now(&self) -> Moment {
        Moment(self.offset.load(Relaxed).wrapping_add(self.reading().0))
    }

    pub fn set(&self, now: Moment) {
        self.offset.store(now.0.wrapping_sub(self.reading().0), Relaxed);
    }

    #[inline]
    pub(crate) fn is_virtual(&self) -> bool {
        matches!(self.source, Source::Stopped)
    }

    /// Follows the system's clock: forwards at once, backwards in steps too small to stall a bucket.
    pub(crate) fn follow_system(&self) {
        if !self.is_virtual() {
            self.set(Moment::from(SystemTime::now()).max(self.now() - Micros::from_millis(50)));
        }
    }

    #[inline]
    fn reading(&self) -> Micros {
        match &self.source {
            Source::Counter(counter) => Micros(counter.delta_as_nanos(0, counter.raw()) / 1000),
            Source::Kernel(started) => started.elapsed().into(),
            Source::Stopped => Micros::ZERO,
        }
    }
}
