//! A scenario starts its contenders and hands them, with a load, to [`Bench::compare`].

mod commands;
mod composing;
mod faults;
mod fleet;
mod flooding;
mod idle;
mod latency;
mod many_tokens;
mod operating;
mod policy;
mod protocols;
mod proxying;
mod refusals;

use anyhow::Result;

use crate::bench::Bench;

type Scenario = fn(&Bench) -> Result<()>;

pub(crate) const SCENARIOS: &[(&str, Scenario)] = &[
    ("real-job", policy::real_job),
    ("many-tokens", many_tokens::run),
    ("embedded", policy::embedded),
    ("busy-key", fleet::busy_key),
    ("quiet-keys", fleet::quiet_keys),
    ("distant-redis", fleet::distant_redis),
    ("accuracy", fleet::accuracy),
    ("spreading", fleet::spreading),
    ("faults", faults::run),
    ("plain", proxying::plain),
    ("refusal", refusals::run),
    ("fixed-rate", latency::fixed_rate),
    ("neighbour", latency::neighbour),
    ("reconnecting", flooding::run),
    ("tls", proxying::tls),
    ("handshakes", protocols::handshakes),
    ("http2", protocols::http2),
    ("large", proxying::large),
    ("grpc", protocols::grpc),
    ("websocket", protocols::websocket),
    ("routes", proxying::routes),
    ("aggregate", composing::aggregate),
    ("transcode", composing::transcode),
    ("idempotency", composing::idempotency),
    ("idle", idle::run),
    ("telemetry", operating::telemetry),
    ("replay", operating::replay),
    ("many-orgs", commands::many_orgs),
    ("many-users", commands::many_users),
];
