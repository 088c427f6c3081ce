//! The time as the programs see it.

use std::time::Duration;

use aya::programs::{TestRun, TestRunOptions, Xdp};
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};
use xdp_limiter_common::{Nanos, SECOND, state::Clock};

use crate::{Error, error::Attempt};

/// The clock starts here, so that the programs can subtract a lifetime just after boot.
const AT_BOOT: Nanos = 7 * 86_400 * SECOND;

/// An expiry that never comes.
pub(crate) const FOREVER: Nanos = Nanos::MAX;

/// The length of a jiffy, which is also the resolution of the coarse clocks.
pub(crate) fn tick() -> Nanos {
    nanos(clock_getres(ClockId::MonotonicCoarse))
}

pub(crate) fn now() -> Nanos {
    AT_BOOT + nanos(clock_gettime(ClockId::Monotonic))
}

pub(crate) fn after(now: Nanos, duration: Duration) -> Nanos {
    now.saturating_add(duration.as_nanos().try_into().unwrap_or(FOREVER))
}

/// Lines jiffies up with [`now`], to within a tick.
pub(crate) fn calibrate(jiffies_reader: &Xdp) -> Result<Clock, Error> {
    let (frame, mut output) = ([0; 64], [0; 64]);
    // The thread may be descheduled around any one reading, so the tightest of a few is taken.
    let mut best = (Nanos::MAX, Clock { tick: tick(), base: 0 });
    for _ in 0..5 {
        let options = TestRunOptions {
            data_in: Some(&frame),
            data_out: Some(&mut output),
            ..TestRunOptions::new()
        };
        let before = now();
        jiffies_reader.test_run(options).to("read the kernel's clock")?;
        let uncertainty = now() - before;
        let jiffies = u64::from_ne_bytes(*output.first_chunk().to("read the kernel's clock")?);
        if uncertainty < best.0 {
            let base = before.wrapping_sub(jiffies.wrapping_mul(tick()));
            best = (uncertainty, Clock { tick: tick(), base });
        }
    }
    Ok(best.1)
}

fn nanos(time: Timespec) -> Nanos {
    time.tv_sec as Nanos * SECOND + time.tv_nsec as Nanos
}
