//! Every command, as an operator uses it.

#![expect(clippy::unwrap_used, reason = "a helper that panics fails its test, as it should")]

mod accounts;
mod changes;
mod explaining;
mod files;
mod importing;
mod lifecycle;
mod networks;
mod replaying;
mod state;
mod users;
mod waiting;

use edge_limiter_e2e::{Gateway, Result};
use edge_limiter_testbed::{http::Client, instance::Setup};

/// Slow enough that nothing refills during a test.
const PLANS: &str = "
    auth: {api_keys: {}}
    limits:
      org-rate: {per: org, rate: 10/d}
      monthly: {per: org, quota: 1000/month}
      address: {per: ip, rate: 100000/d}
    default_plan: free
    plans:
      free: {}
      pro: {org-rate: {rate: 50/d}, monthly: {quota: 5000/month}}
";

/// A client with a new API key.
fn caller(gateway: &Gateway, options: &str) -> Result<Client> {
    Ok(with_key(gateway, &new_key(gateway, options)?))
}

fn new_key(gateway: &Gateway, options: &str) -> Result<String> {
    Ok(gateway.json(&format!("keys create {options}"))?["key"].as_str().unwrap_or_default().into())
}

fn with_key(gateway: &Gateway, key: &str) -> Client {
    gateway.client().header("x-api-key", key)
}

/// The size of the tightest limit that the client meets.
fn allowance(client: &Client) -> Result<u64> {
    client.get("/")?.number("ratelimit-limit")
}

/// Each command must fail, with a complaint that holds the text beside it.
fn check_complaints(setup: &Setup, cases: &[(&str, &str)]) -> Result<()> {
    for (command, expected) in cases {
        assert_has(&setup.complaint(command)?, expected);
    }
    Ok(())
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
