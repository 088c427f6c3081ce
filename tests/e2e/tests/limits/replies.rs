//! What a caller is told: the refusal, the headers, and the modes that tell less.

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores};
use edge_limiter_testbed::http::{Reply, unix_time};
use jiff::Timestamp;

use crate::served;

in_both_stores!(a_refusal_has_the_documented_shape, the_limit_with_the_longest_wait_is_named);

fn limit_and_remaining(reply: &Reply) -> Result<(u64, u64)> {
    Ok((reply.number("ratelimit-limit")?, reply.number("ratelimit-remaining")?))
}

fn a_refusal_has_the_documented_shape(store: Store) -> Result<()> {
    let gateway = Gateway::on(store, "auth: $JWT\nlimits: {org-rate: {per: org, rate: 2/2min}}")?;
    let (ada, start) = (gateway.user("ada", "acme"), unix_time());
    for remaining in [1, 0] {
        assert_eq!(limit_and_remaining(&ada.get("/")?)?, (2, remaining));
    }
    let refusal = ada.get("/")?;
    let (wait, end) = (refusal.number("retry-after")?, unix_time());
    assert_eq!((refusal.status, refusal.header("content-type")), (429, Some("application/json")));
    assert_eq!(limit_and_remaining(&refusal)?, (2, 0));
    assert!(wait <= 60 && wait + (end - start) >= 60, "{wait}");
    assert_eq!(refusal.number("ratelimit-reset")?, wait);

    let named = ["code", "limit_scope", "limit"].map(|field| refusal.error(field));
    assert_eq!(named, ["rate_limit_exceeded", "org", "org-rate"]);
    let message = refusal.error("message");
    assert!(message.starts_with("Rate limit exceeded for org acme. Try again in "), "{message}");
    assert_eq!(refusal.header("x-request-id"), Some(&*refusal.error("request_id")));
    let reset = refusal.error("reset_at");
    assert_eq!(reset.len(), "2027-01-17T12:34:56Z".len(), "{reset}");
    assert!((start + 60..=end + 61).contains(&(reset.parse::<Timestamp>()?.as_second() as u64)));
    Ok(())
}

fn the_limit_with_the_longest_wait_is_named(store: Store) -> Result<()> {
    let gateway = Gateway::on(
        store,
        "
        limits:
          a-short: {per: ip, rate: 1/10min}
          b-long: {per: ip, rate: 1/50min}
          c-middle: {per: global, rate: 1/20min}",
    )?;
    gateway.client().get("/")?;
    let refusal = gateway.client().get("/")?;
    assert_eq!(refusal.error("limit"), "b-long");
    assert!(refusal.number("retry-after")? > 2900);
    Ok(())
}

#[test]
fn the_headers_describe_the_tightest_limit_and_a_refusal_shows_nothing_left() -> Result<()> {
    let gateway = Gateway::start(
        "
        routes: {all: {upstream: api, cost: 3}}
        limits:
          loose: {per: ip, rate: 100/day}
          tight: {per: ip, rate: 5/day}
          unseen: {per: ip, rate: 3/day, mode: report}",
    )?;
    let admitted = gateway.client().get("/?header=ratelimit-limit:999&status=404")?;
    assert_eq!(admitted.headers.get_all("ratelimit-limit").iter().count(), 1);
    assert_eq!(limit_and_remaining(&admitted)?, (5, 2));
    assert!(admitted.number("ratelimit-reset")? > 0);
    for name in ["x-ratelimit-limit", "ratelimit", "ratelimit-policy", "retry-after"] {
        assert_eq!(admitted.header(name), None, "{name}");
    }
    assert_eq!(limit_and_remaining(&gateway.client().get("/")?)?, (5, 0));
    Ok(())
}

fn admitted_and_refused(headers: &str) -> Result<[Reply; 2]> {
    let limit = "limits: {address: {per: ip, rate: 1/10min}}";
    let gateway = Gateway::start(&format!("headers: {headers}\n{limit}"))?;
    Ok([gateway.client().get("/")?, gateway.client().get("/")?])
}

#[test]
fn the_x_headers_give_the_reset_as_a_time_or_as_seconds() -> Result<()> {
    for (set, is_epoch) in [("x-ratelimit", true), ("x-ratelimit-seconds", false)] {
        let start = unix_time();
        for reply in admitted_and_refused(set)? {
            assert_eq!(reply.number("x-ratelimit-limit")?, 1);
            assert_eq!(reply.number("x-ratelimit-remaining")?, 0);
            let wait = reply.number("ratelimit-reset")?;
            let expected = if is_epoch { start + 600..=unix_time() + 601 } else { wait..=wait };
            assert!(expected.contains(&reply.number("x-ratelimit-reset")?), "{reply:?}");
        }
    }
    Ok(())
}

#[test]
fn the_drafts_headers_have_both_pairs_of_names() -> Result<()> {
    for reply in admitted_and_refused("[ietf]")? {
        let wait = reply.number("ratelimit-reset")?;
        let fields = |name| reply.header(name).unwrap_or_default().split(';').collect::<Vec<_>>();
        assert_eq!(fields("ratelimit-policy"), ["\"address\"", "q=1", "w=600"]);
        for field in ["\"address\"", "r=0", "a=0", &format!("t={wait}"), &format!("w={wait}")] {
            assert!(fields("ratelimit").contains(&field), "no {field} in {reply:?}");
        }
    }
    Ok(())
}

#[test]
fn a_limit_is_rolled_out_from_report_through_warn_to_enforce() -> Result<()> {
    let gateway = Gateway::start("limits: {address: {per: ip, rate: 2/day, mode: report}}")?;
    let client = gateway.client();
    for _ in 0..5 {
        let reply = client.get("/")?;
        assert_eq!(reply.status, 200);
        assert!(reply.headers.keys().all(|name| !name.as_str().contains("ratelimit")), "{reply:?}");
    }

    gateway.run("set address --mode warn")?;
    let (within, over) = (client.from([127, 0, 0, 2]).get("/")?, client.get("/")?);
    assert_eq!((within.status, within.header("ratelimit-warning")), (200, None));
    assert_eq!(over.status, 200);
    assert!(over.header("ratelimit-warning").is_some_and(|text| text.contains("address")));

    gateway.run("set address --mode enforce")?;
    assert_eq!(served(&client, "/", 3)?, 0);
    gateway.run("set all --mode report")?;
    assert_eq!(served(&client, "/", 3)?, 3);
    Ok(())
}

#[test]
fn a_services_own_429_keeps_its_headers() -> Result<()> {
    let gateway = Gateway::start("limits: {address: {per: ip, rate: 5/day}}")?;
    let refusal = gateway.client().get("/?status=429&header=ratelimit-remaining:0")?;
    assert_eq!((refusal.status, refusal.number("ratelimit-remaining")?), (429, 0));
    assert_eq!(refusal.header("ratelimit-limit"), None);
    assert_eq!(limit_and_remaining(&gateway.client().get("/?status=503")?)?, (5, 3));
    Ok(())
}

#[test]
fn routes_that_differ_in_one_setting_are_not_taken_for_each_other() -> Result<()> {
    let gateway = Gateway::start(
        "
        limits: {address: {per: [ip, route], rate: 5/day}}
        routes:
          plain: {upstream: api, match: {path: /plain}}
          twin: {upstream: api, match: {path: /twin}}
          costly: {upstream: api, match: {path: /costly}, cost: 3}
          free: {upstream: api, match: {path: /free}, limits: none}",
    )?;
    for (path, remaining) in
        [("/plain", Some("4")), ("/twin", Some("4")), ("/costly", Some("2")), ("/free", None)]
    {
        assert_eq!(gateway.client().get(path)?.header("ratelimit-remaining"), remaining, "{path}");
    }
    Ok(())
}
