//! One caller's state under one limit, for each algorithm.
//!
//! Every meter keeps *units*, never a timestamp that stands for them, so what was spent stays spent
//! when the numbers change. Each `decide` asks `take` once, telling it whether the cost fits, and
//! charges only if it agrees: that lets a store check every limit before it charges any.
//!
//! The store's Lua script repeats this arithmetic, and its contract suite holds the two together.

mod bucket;
mod log;
mod slots;
mod tally;
mod usage;
mod window;

pub use log::Log;
pub use slots::Slots;
pub use tally::Tally;
pub use usage::Usage;

use crate::UNLIMITED;

/// The quotient and remainder of `(a × b + extra) / divisor`. The quotient stops at [`UNLIMITED`].
#[inline]
fn scale(a: u64, b: u64, extra: u64, divisor: u64) -> (u64, u64) {
    let wide = u128::from(a) * u128::from(b) + u128::from(extra);
    match u64::try_from(wide) {
        Ok(narrow) if narrow < divisor => (0, narrow),
        Ok(narrow) => ((narrow / divisor).min(UNLIMITED), narrow % divisor),
        Err(_) => {
            let divisor = u128::from(divisor);
            ((wide / divisor).min(UNLIMITED.into()) as u64, (wide % divisor) as u64)
        }
    }
}

fn add(used: u64, change: i64) -> u64 {
    used.saturating_add_signed(change).min(UNLIMITED)
}
