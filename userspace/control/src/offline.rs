//! The way out of a lock-out when no instance is running.

use std::path::Path;

use edge_limiter_kernel as kernel;
use edge_limiter_limits::Moment;
use edge_limiter_store::Records;

use crate::{
    Done, Error,
    commands::Unblock,
    error::refuse,
    guard::overlap,
    saved::{Ban, RecordKey, Saved},
};

/// Removes blocks and bans from the saved state, and from a filter that was left attached.
pub async fn unblock(state_dir: &Path, command: Unblock) -> Result<Done, Error> {
    let mut saved = Saved { records: Records::open(state_dir)?, since: Moment::default() };
    let (mut done, mut removals) = (Done::default(), Vec::new());
    for network in command.networks {
        let (prefix, before) = (network.prefix(), removals.len());
        let block = crate::lists::Side::Block.key(prefix);
        removals.extend(saved.records.get(&block.to_string()).map(|_| block.removal()));
        removals.extend(saved.under::<Ban>("ban/").filter_map(|(key, _)| {
            matches!(key, RecordKey::Ban(source) if overlap(source.network(), prefix))
                .then(|| key.removal())
        }));
        let was_filtered = match kernel::offline::unblock(state_dir, prefix) {
            Err(kernel::Error::NotPrivileged) => {
                done.notes = vec![
                    "If a filter was left attached, run this with sudo to change it too.".into(),
                ];
                false
            }
            removed => removed?,
        };
        if !was_filtered && removals.len() == before {
            refuse!(
                "no instance is running, and {network} has no saved block or ban in {}",
                state_dir.display()
            );
        }
        done.message += &format!("Unblocked {network}. ");
    }
    saved.records.write(removals).await?;
    done.message += "No instance is running.";
    Ok(done)
}
