//! The configuration file, read into validated types. It needs no secrets, network or privileges.

mod admin;
mod auth;
mod checks;
mod config;
mod cors;
mod describe;
mod document;
mod escalation;
mod kernel;
mod limit;
mod lines;
mod list_file;
mod listener;
mod network;
mod open;
mod plan;
mod problem;
mod route;
mod schema;
mod secret;
mod shapes;
mod store;
mod telemetry;
mod units;
mod upstream;

pub use admin::Admin;
pub use auth::{ApiKeys, Auth, Claim, Claims, Introspection, Issuer, KeySource};
pub use config::{Config, Flags, HeaderSet};
pub use cors::Cors;
pub use describe::{PlanSummary, describe};
pub use kernel::{Kernel, KernelBudget, KernelMode, KernelPort, PacketClass, Port};
pub use lines::Lines;
pub use listener::{Certificate, ClientAuth, Listener, Tls, TrustedProxies};
pub use network::Network;
pub use open::{open_through, read_text};
pub use plan::Plan;
pub use problem::{Located, Problem};
pub use route::{
    Aggregate, Fallback, FixedReply, Grpc, GrpcCall, GrpcMethod, HeaderChanges, Idempotency,
    JsonStyle, Mapping, Match, Measure, NewPath, Part, PartSource, PathPattern, Redirect, Rewrite,
    Route, RouteAuth, Scheme, Segment, Shape, Split, Sticky, Template, UsageSource,
};
pub use schema::schema;
pub use secret::Secret;
pub use store::{Sentinel, Store};
pub use telemetry::{History, LogTarget, Otlp, Share, Telemetry, Webhook, WebhookEvent};
pub use units::Size;
pub use upstream::{Endpoint, HealthCheck, Protocol, Retries, Upstream};
