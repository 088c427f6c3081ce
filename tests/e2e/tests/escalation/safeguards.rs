//! A wrong ban is an outage for a customer.

use std::net::IpAddr;

use edge_limiter_e2e::{Result, json, token};
use edge_limiter_testbed::{eventually, net::source};

use crate::rig::{Abuser, QUICK, Rig};

#[test]
fn an_address_that_a_well_behaved_caller_shares_is_never_banned() -> Result<()> {
    let rig = Rig::new("bans: 10min, signed_in: ban")?;
    let office = rig.client(source(1));
    let [ada, eve] = ["ada", "eve"].map(|user| office.bearer(&token(json!({"sub": user}))));
    assert_eq!(ada.get("/")?.status, 200);
    let abusers = [&office, &eve, &office.bearer("a.b.c")].map(|client| Abuser::start(client, "/"));
    rig.assert_never_banned(&abusers)?;
    for _ in 0..30 {
        assert_eq!(ada.get("/free")?.status, 200);
    }
    assert_eq!(rig.listed("slowed")?, Vec::<String>::new());
    Ok(())
}

#[test]
fn only_enforced_rate_refusals_count() -> Result<()> {
    let rig = Rig::new("bans: 10min")?;
    let _slot = rig.client(source(2)).call("GET", "/slots?hold=head").start()?;
    rig.gateway.api.wait_until_holding(1)?;
    let targets = ["/quota", "/slots", "/report", "/warn", "/free?status=429", "/free?status=401"];
    let abusers: Vec<_> = (targets.into_iter().zip(1..))
        .map(|(target, index)| Abuser::start(&rig.client(source(index)), target))
        .collect();
    rig.assert_never_banned(&abusers)?;
    assert_eq!(rig.listed("slowed")?, Vec::<String>::new());
    Ok(())
}

#[test]
fn what_may_be_a_customer_or_a_load_balancer_is_never_banned() -> Result<()> {
    let rig = Rig::new("bans: 10min")?;
    let mut clients = vec![
        rig.gateway.client(),
        rig.client(source(1)).bearer(&token(json!({"sub": "ada"}))),
        rig.client(source(2)).header("x-forwarded-for", "198.51.100.1"),
        rig.client(source(3)).header("forwarded", "for=198.51.100.1"),
    ];
    for address in ["10.8.0.1", "172.16.0.1", "192.168.0.1", "100.64.0.1", "169.254.7.7", "fd00::1"]
    {
        rig.network.client.ip(&format!("route add local {address} dev lo"))?;
        clients.push(rig.client(address.parse()?));
    }
    let abusers: Vec<_> = clients.iter().map(|client| Abuser::start(client, "/")).collect();
    rig.assert_never_banned(&abusers)
}

#[test]
fn an_allowed_address_is_never_dropped() -> Result<()> {
    let rig = Rig::new("bans: 10min")?;
    rig.gateway.run(&format!("allow {}", source(1)))?;
    rig.assert_never_banned(&[Abuser::start(&rig.client(source(1)), "/")])?;
    assert_eq!(rig.client(source(1)).get("/free")?.status, 200);
    Ok(())
}

#[test]
fn a_client_behind_a_trusted_proxy_is_refused_in_the_gateway() -> Result<()> {
    let proxy = IpAddr::from([203, 0, 113, 1]);
    let rig = Rig::with(&format!(
        "
        kernel: {{interfaces: edge0, per_source: {{syn: 1/min}}}}
        trusted_proxies: {{networks: {proxy}}}
        escalation: {{{QUICK}, bans: 10min}}"
    ))?;
    let behind = |address| rig.client(proxy).header("x-forwarded-for", address);
    // Its own refusals, such as a health check's, get the proxy no ban either.
    let _proxy_itself = Abuser::start(&rig.client(proxy), "/");
    for address in ["198.51.100.1", "198.51.100.2"] {
        rig.earn_ban(&behind(address), address)?;
        eventually("a refusal", || Ok(matches!(behind(address).get("/free")?.status, 403 | 429)))?;
    }
    assert_eq!(behind("198.51.100.3").get("/free")?.status, 200);
    assert!(!rig.is_banned(proxy)?);
    let kernel = &rig.gateway.json("status")?["kernel"];
    assert_eq!((&kernel["dropped"], &kernel["answered"]), (&json!(0), &json!(0)));
    Ok(())
}

#[test]
fn escalation_can_be_turned_off() -> Result<()> {
    let rig = Rig::with("kernel: {interfaces: edge0}\nescalation: off")?;
    // Five times what gets a caller slowed by default.
    rig.client(source(1)).statuses("/", 5000)?;
    assert_eq!([rig.listed("banned")?, rig.listed("slowed")?].concat(), Vec::<String>::new());
    Ok(())
}
