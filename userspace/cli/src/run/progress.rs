//! Progress while a long list loads.

use std::io::{self, IsTerminal};

use edge_limiter_limits::text::grouped;
use indicatif::{ProgressBar, ProgressStyle};

/// A shorter list is in the kernel before anyone wonders.
const LONG: usize = 100_000;

/// A bar on a terminal, and a line for each quarter in a log.
pub(super) fn of_block_list() -> impl FnMut(usize, usize) {
    let (mut bar, mut quarters) = (None, 0);
    move |written, total| {
        if total < LONG {
            return;
        }
        if io::stderr().is_terminal() {
            let style = ProgressStyle::with_template(
                "loading the block list {wide_bar} {human_pos} of {human_len}",
            );
            let new = || {
                ProgressBar::new(total as u64)
                    .with_style(style.unwrap_or(ProgressStyle::default_bar()))
            };
            bar.get_or_insert_with(new).set_position(written as u64);
        } else if 4 * written / total > quarters {
            quarters = 4 * written / total;
            tracing::info!(
                "loading the block list: {} of {}",
                grouped(written as u64),
                grouped(total as u64)
            );
        }
    }
}
