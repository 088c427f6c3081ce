//! The HTTP tier: listeners, routing, identity, admission and upstreams.
//!
//! Each worker is one thread with its own runtime and upstream connections, so a request never
//! changes threads. `request::phases` is the place to start reading.

mod abuse;
mod admission;
mod aggregate;
mod chores;
mod directory;
mod error;
mod gateway;
mod idempotency;
mod identity;
mod json;
mod listen;
mod memory;
mod observe;
mod refusal;
mod reply;
mod request;
mod route;
mod routing;
mod setup;
mod site;
mod stats;
mod terms;
mod tls;
mod transcode;
mod transport;
mod upstream;
mod worker;

pub use abuse::{Cause, Event, Lists};
pub use admission::fold;
pub use directory::{API_KEY_ISSUER, ApiKey, Org};
pub use error::Error;
pub use gateway::Gateway;
pub use observe::{Breach, Busiest, Episode, Histogram, Measures, QuotaNotice, Span, Volume};
pub use request::listed_hops;
pub use routing::{Routed, Routes};
pub use setup::Setup;
pub use stats::{LimitStats, Stats, UpstreamStats};
pub use transcode::check_protos;
pub use worker::Workers;

type Map<K, V> = dashmap::DashMap<K, V, foldhash::fast::RandomState>;
