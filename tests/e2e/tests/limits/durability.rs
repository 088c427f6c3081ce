//! What callers find after the gateway has been stopped or killed.

use std::{thread, time::Duration};

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores};

use crate::{served, used};

in_both_stores!(a_kill_loses_no_key_or_override, usage_outlives_a_stop_and_a_kill);

fn a_kill_loses_no_key_or_override(store: Store) -> Result<()> {
    let config = "auth: {api_keys: {}}\nlimits: {monthly: {per: org, quota: 2/month}}";
    let mut gateway = Gateway::on(store, config)?;
    let (kept, revoked) =
        (gateway.json("keys create --org acme")?, gateway.json("keys create --org acme")?);
    let revoke = format!("keys revoke {}", revoked["id"].as_str().unwrap_or_default());
    for command in ["set monthly --quota 5/month --org acme", "grant monthly 2 --org acme", &revoke]
    {
        gateway.run(command)?;
        gateway.kill();
        gateway.restart()?;
    }
    let [kept, revoked] = [kept, revoked].map(|created| {
        gateway.client().header("x-api-key", created["key"].as_str().unwrap_or_default())
    });
    assert_eq!(revoked.get("/")?.status, 401);
    assert_eq!(served(&kept, "/", 10)?, 7);
    Ok(())
}

fn usage_outlives_a_stop_and_a_kill(store: Store) -> Result<()> {
    let mut gateway =
        Gateway::on(store, "auth: $JWT\nlimits: {monthly: {per: org, quota: 30/month}}")?;
    assert_eq!(served(&gateway.user("ada", "acme"), "/", 10)?, 10);
    gateway.restart()?;
    assert_eq!(used(&gateway, "acme", "monthly")?, 10);

    assert_eq!(served(&gateway.user("ada", "acme"), "/", 10)?, 10);
    // The promised second, and as much again for a busy disk.
    thread::sleep(Duration::from_secs(2));
    gateway.kill();
    gateway.restart()?;
    assert_eq!(served(&gateway.user("ada", "acme"), "/", 30)?, 10);
    Ok(())
}
