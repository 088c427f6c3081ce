//! Quotas by day and month.

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores};
use jiff::{Timestamp, ToSpan};

use crate::{served, used};

in_both_stores!(
    an_org_at_its_quota_is_told_so_and_nobody_else_is_blamed,
    a_soft_quota_warns_and_counts_the_overage,
);

fn an_org_at_its_quota_is_told_so_and_nobody_else_is_blamed(store: Store) -> Result<()> {
    let gateway = Gateway::on(
        store,
        "
        auth: $JWT
        limits:
          address: {per: ip, rate: 12/day}
          user: {per: user, rate: 8/day}
          monthly: {per: org, quota: 5/month}",
    )?;
    let ada = gateway.user("ada", "acme");
    assert_eq!(served(&ada, "/", 50)?, 5);
    let refusal = gateway.user("bob", "acme").get("/")?;
    let named = ["code", "limit", "limit_scope"].map(|field| refusal.error(field));
    assert_eq!(named, ["quota_exceeded", "monthly", "org"]);
    let message = refusal.error("message");
    assert!(message.contains("org acme") && !message.contains("bob"), "{message}");

    // The 45 refusals cost neither Ada nor her address anything.
    gateway.run("grant monthly 3 --org acme")?;
    assert_eq!(served(&ada, "/", 10)?, 3);
    assert_eq!(served(&gateway.user("eve", "globex"), "/", 10)?, 4);
    Ok(())
}

fn a_soft_quota_warns_and_counts_the_overage(store: Store) -> Result<()> {
    let gateway = Gateway::on(
        store,
        "auth: $JWT\nlimits: {monthly: {per: org, quota: 10/month, warn_at: 80%, over: allow}}",
    )?;
    let ada = gateway.user("ada", "acme");
    for request in 1..=13 {
        let reply = ada.get("/")?;
        assert_eq!(reply.status, 200);
        let warning = reply.header("ratelimit-warning");
        assert_eq!(warning.is_some_and(|text| text.contains("monthly")), request >= 8, "{request}");
    }
    assert_eq!(used(&gateway, "acme", "monthly")?, 13);
    Ok(())
}

#[test]
fn an_unlimited_quota_is_still_counted() -> Result<()> {
    let gateway = Gateway::start("auth: $JWT\nlimits: {monthly: {per: org, quota: unlimited}}")?;
    assert_eq!(served(&gateway.user("ada", "acme"), "/", 7)?, 7);
    assert_eq!(gateway.user("eve", "globex").get("/")?.header("ratelimit-limit"), None);
    assert_eq!(used(&gateway, "acme", "monthly")?, 7);
    Ok(())
}

#[test]
fn a_quota_ends_at_midnight_on_the_orgs_own_day_and_in_its_own_zone() -> Result<()> {
    let gateway = Gateway::start(
        "auth: $JWT\nlimits: {monthly: {per: org, quota: 1/month, time_zone: Europe/Istanbul}}",
    )?;
    gateway.run("orgs set globex --billing-day 17 --time-zone Asia/Tokyo")?;
    for (org, zone, day) in [("acme", "Europe/Istanbul", 1), ("globex", "Asia/Tokyo", 17)] {
        let (client, before) = (gateway.user("ada", org), Timestamp::now());
        served(&client, "/", 3)?;
        let refusal = client.get("/")?;
        let reset = refusal.error("reset_at").parse::<Timestamp>()?.in_tz(zone)?;
        assert_eq!((reset.day(), reset.hour(), reset.minute()), (day, 0, 0), "{reset}");
        assert!(before < reset.timestamp() && reset.timestamp() < before + (31 * 24).hours());

        // Client libraries would sleep for a longer `Retry-After`.
        let wait = refusal.number("ratelimit-reset")?;
        assert!(wait.abs_diff(before.duration_until(reset.timestamp()).as_secs() as u64) < 60);
        assert_eq!(refusal.header("retry-after").is_some(), wait <= 3600);
    }
    Ok(())
}
