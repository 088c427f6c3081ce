//! Limits as a caller meets them.

mod algorithms;
mod budgets;
mod callers;
mod charging;
mod concurrency;
mod durability;
mod keys;
mod plans;
mod quotas;
mod replies;
mod throttling;
mod waiting;

use edge_limiter_e2e::{Gateway, Result};
use edge_limiter_testbed::http::Client;

/// How many of `count` requests are served. The others must be 429s.
fn served(client: &Client, target: &str, count: usize) -> Result<usize> {
    let statuses = client.statuses(target, count)?;
    assert!(statuses.iter().all(|status| matches!(status, 200 | 429)), "{statuses:?}");
    Ok(statuses.iter().filter(|&&status| status == 200).count())
}

/// What `usage` says that an org has used of a limit.
fn used(gateway: &Gateway, org: &str, limit: &str) -> Result<u64> {
    let usage = gateway.json(&format!("usage --org {org}"))?;
    let row =
        usage["limits"].as_array().and_then(|rows| rows.iter().find(|row| row["name"] == limit));
    row.and_then(|row| row["used"].as_u64()).ok_or_else(|| anyhow::anyhow!("no {limit} in {usage}"))
}

/// A client with a new API key, and the key's id.
fn with_new_key(gateway: &Gateway, options: &str) -> Result<(Client, String)> {
    let created = gateway.json(&format!("keys create {options}"))?;
    let [id, key] = ["id", "key"].map(|name| created[name].as_str().unwrap_or_default());
    Ok((gateway.client().header("x-api-key", key), id.to_owned()))
}
