//! Aggregates, idempotency keys, JSON to gRPC, and imported routes.

mod aggregate;
mod idempotency;
mod import;
mod shop;
mod transcode;
