//! Limits in units that a reply reports, such as a model's tokens.

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores};
use edge_limiter_testbed::eventually;

use crate::used;

in_both_stores!(
    a_reservation_settles_to_what_the_reply_states,
    reservations_in_flight_hold_the_budget,
    a_reply_may_overdraw_but_the_next_request_is_refused,
);

const EVENTS: &str = "/chat?header=content-type:text/event-stream";

fn with_budget(store: Store) -> Result<Gateway> {
    Gateway::on(
        store,
        "
        auth: $JWT
        routes:
          embed:
            match: {path: /embed}
            upstream: api
            usage: {tokens: {reserve: 400, header: x-tokens}}
          chat:
            match: {path: /chat}
            upstream: api
            usage: {tokens: {reserve: 400, json: /usage/total_tokens}}
          rest: {upstream: api}
        limits: {budget: {per: org, quota: 1000/month, unit: tokens}}",
    )
}

/// A target at which the sample API sends these parts.
fn sending(start: &str, parts: &[&str]) -> String {
    let parts = parts.iter().map(|part| ("part", part));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parts).finish();
    format!("{start}&pause=5&{query}")
}

fn settles_at(gateway: &Gateway, org: &str, expected: u64) -> Result<()> {
    let mut last = 0;
    let settled = eventually("the usage to settle", || {
        last = used(gateway, org, "budget")?;
        Ok(last == expected)
    });
    settled.map_err(|error| error.context(format!("{org} used {last}, not {expected}")))
}

fn a_reservation_settles_to_what_the_reply_states(store: Store) -> Result<()> {
    let gateway = with_budget(store)?;
    let decoy =
        r#"{"text": "\"usage\": {\"total_tokens\": 1}", "a": {"usage": {"total_tokens": 2}}, "#;
    let stream = [
        ": comment\r\n\r\ndata: {\"usage\": null}\r\n\r\nevent: done\r\nda",
        "ta: {\"usage\": {\"total_tokens\": 7",
        "3}}\r\n\r\ndata: [DONE]\r\n\r\n",
    ];
    let running_total =
        [10, 25].map(|n| format!("data: {{\"usage\": {{\"total_tokens\": {n}}}}}\n\n"));
    for (org, target, expected) in [
        ("header", "/embed?header=x-tokens:120".to_owned(), 120),
        ("header-above", "/embed?header=x-tokens:650".to_owned(), 650),
        ("header-missing", "/embed".to_owned(), 400),
        ("header-negative", "/embed?header=x-tokens:-5".to_owned(), 400),
        ("json", sending("/chat?", &[r#"{"usage": {"total_tokens": 42}}"#]), 42),
        (
            "json-split",
            sending("/chat?", &[decoy, r#""usage": {"tot"#, r#"al_tokens": 5"#, "7}}"]),
            57,
        ),
        ("json-missing", sending("/chat?", &["{}"]), 400),
        ("events", sending(EVENTS, &stream), 73),
        ("events-total", sending(EVENTS, &[&running_total[0], &running_total[1]]), 25),
        ("failed", "/chat?status=500".to_owned(), 0),
        ("other-route", "/?header=x-tokens:120".to_owned(), 0),
    ] {
        gateway.user("ada", org).get(&target)?;
        settles_at(&gateway, org, expected)?;
    }
    Ok(())
}

fn reservations_in_flight_hold_the_budget(store: Store) -> Result<()> {
    let gateway = with_budget(store)?;
    let ada = gateway.user("ada", "acme");
    let events = ["data: {}\n\n", "data: {\"usage\": {\"total_tokens\": 30}}\n\n"];
    let target = sending(&format!("{EVENTS}&hold=body"), &events);
    let (mut finished, mut abandoned) =
        (ada.call("GET", &target).start()?, ada.call("GET", &target).start()?);
    // The first event arrives while the upstream holds the second, so nothing is buffered.
    for stream in [&mut finished, &mut abandoned] {
        assert_eq!(stream.part()?.as_deref(), Some(events[0].as_bytes()));
    }
    assert_eq!(ada.get("/chat")?.error("limit"), "budget");

    drop(abandoned);
    gateway.api.release();
    assert_eq!(finished.finish()?.body, events[1]);
    // Hanging up before the usage is stated changes nothing.
    settles_at(&gateway, "acme", 60)
}

fn a_reply_may_overdraw_but_the_next_request_is_refused(store: Store) -> Result<()> {
    let gateway = with_budget(store)?;
    let ada = gateway.user("ada", "acme");
    assert_eq!(ada.get("/embed?header=x-tokens:1500")?.status, 200);
    settles_at(&gateway, "acme", 1500)?;
    assert_eq!(ada.get("/embed")?.error("code"), "quota_exceeded");
    assert_eq!(ada.get("/")?.status, 200);
    Ok(())
}

#[test]
fn a_client_cannot_hide_its_usage_by_asking_for_compression() -> Result<()> {
    let gateway = with_budget(Store::Embedded)?;
    let client = gateway.user("ada", "acme").header("accept-encoding", "gzip, br");
    let accepted = client.get("/chat")?.echo()?.header("accept-encoding");
    assert!(matches!(accepted.as_deref(), None | Some("identity")), "{accepted:?}");
    Ok(())
}
