//! Loads and attaches the XDP program, and gives typed access to its maps.
//!
//! A process starts in this order, so that an interface is never filtered by half a policy:
//!
//! 1. [`Keeper::run_if_requested`], first thing in `main`.
//! 2. [`Kernel::load`], which adopts the state that an earlier process left attached.
//! 3. [`Kernel::apply`], [`Kernel::replace_entries`] and [`Kernel::replace_block_list`].
//! 4. [`Kernel::attach`], then [`Keeper::start`].
//! 5. Give up root. Every other method of [`Kernel`] works without a capability.
//! 6. [`Keeper::follow`] and [`Kernel::forward_log`], which start threads.

mod attach;
mod block_list;
mod clock;
mod entries;
mod error;
mod host;
mod instance;
mod interface;
mod keeper;
mod kernel;
mod log;
mod netlink;
pub mod offline;
mod penalties;
mod policy;
mod program;
mod rehearsal;
mod settings;
mod shared;
mod stats;

pub use attach::Attachments;
pub use block_list::ListSummary;
pub use entries::{Entry, List};
pub use error::Error;
pub use host::{host_warnings, own_networks, routers};
pub use interface::{AttachState, InterfaceStatus};
pub use keeper::Keeper;
pub use kernel::{Kernel, Options};
pub use penalties::{ActivePenalty, Penalty};
pub use policy::{Budget, Budgets, Class, Limits, Mode, Policy, Port, PortPolicy};
pub use rehearsal::{Action, Rehearsal};
pub use stats::{Count, Outcome, Stats, TopSource};
pub use xdp_limiter_common::{
    lists::{MAX_BLOCK_LIST, MAX_ENTRIES, MAX_PENALTIES},
    packet::Framing,
};
