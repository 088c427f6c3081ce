//! The gateway as a proxy: who is calling, where a request goes, and what comes back.

mod addresses;
mod bodies;
mod breaker;
mod cors;
mod fingerprints;
mod grpc;
mod headers;
mod mistakes;
mod names;
mod paths;
mod pressure;
mod providers;
mod reloads;
mod routing;
mod tls;
mod tokens;
mod upstreams;
mod websockets;

/// The status in a raw HTTP/1 reply, or 0.
fn status_of(reply: &str) -> u16 {
    reply.split(' ').nth(1).and_then(|status| status.parse().ok()).unwrap_or(0)
}
