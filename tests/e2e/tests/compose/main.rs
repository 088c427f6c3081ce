//! Aggregates, idempotency keys, JSON to gRPC, and imported routes.

mod aggregate;
mod idempotency;
mod shop;
mod transcode;
