//! The running state: the file plus saved changes. It applies them to the gateway and the kernel,
//! and carries bans between the two.
//!
//! A [`Command`] only writes records. Whatever changed a record (a command here, another node, an
//! expiry or a start), the same code then puts it in force.

mod account;
mod apply;
mod audit;
mod bans;
mod budgets;
pub mod commands;
mod control;
mod error;
mod guard;
mod history;
mod layers;
mod lists;
mod loaded;
mod name;
pub mod offline;
mod provenance;
mod saved;
mod store_options;
mod tenant;

pub use audit::Actor;
pub use commands::{Command, Done};
pub use control::{Control, Options};
pub use edge_limiter_limits::text::with_causes;
pub use error::Error;
pub use loaded::{Loaded, validate};
pub use name::Name;
pub use tenant::Tenant;
