//! The admin API over TCP, and what an instance tells the outside about itself.

#![expect(clippy::unwrap_used, reason = "a helper that panics fails its test, as it should")]

mod access_log;
mod api;
mod browser;
mod dashboard;
mod metrics;
mod traces;
mod webhooks;

use anyhow::Context;
use edge_limiter_e2e::{Gateway, Result, Store};
use edge_limiter_testbed::{
    http::{Client, Reply},
    instance::{Setup, dedent},
};
use serde_json::Value;

const TOKEN: &str = "a-token-that-may-do-everything";
const READ_TOKEN: &str = "a-token-that-may-only-look";
const ADMIN: &str = "admin: {address: '127.0.0.1:0', token: '${ADMIN_TOKEN}', read_token: a-token-that-may-only-look}\n";

fn start(store: Store, config: &str) -> Result<Gateway> {
    Gateway::prepared(store, &(dedent(config) + ADMIN), |setup| Ok(setup.env("ADMIN_TOKEN", TOKEN)))
}

fn url(setup: &Setup) -> Result<String> {
    Ok(setup.json("status")?["admin"].as_str().context("status has no admin address")?.to_owned())
}

/// A client of the admin address, with no token yet.
fn stranger(setup: &Setup) -> Result<Client> {
    Ok(Client::new(url(setup)?.trim_start_matches("http://").parse()?))
}

fn post(client: &Client, command: &str, arguments: Value) -> Result<Reply> {
    client.call("POST", &format!("/v1/{command}")).json(&arguments).send()
}

fn text(reply: &Reply) -> String {
    String::from_utf8_lossy(reply.body.as_ref()).into_owned()
}
