//! The headers that an upstream receives, and those that it never does.

use edge_limiter_e2e::{Gateway, Result, json};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const SIGNED_IN: &str = "
    auth: $JWT
    routes:
      open: {match: {path: /open}, upstream: api, auth: none}
      optional: {upstream: api, auth: optional}
    plans: {free: {}, pro: {}}
    default_plan: free";

#[test]
fn an_upstream_learns_who_is_calling_and_from_where() -> Result<()> {
    let gateway = Gateway::start(SIGNED_IN)?;
    let client = gateway.with_claims(json!({"sub": "ada", "org": "acme", "plan": "pro"}));
    let reply =
        client.from([127, 0, 0, 9]).header("host", "api.example.com").get("/orders?page=2")?;
    let (echo, id) = (reply.echo()?, reply.header("x-request-id").unwrap_or("missing"));
    assert_eq!(echo.target, "/orders?page=2");
    for (name, value) in [
        ("x-user-id", "ada"),
        ("x-org-id", "acme"),
        ("x-plan", "pro"),
        ("x-request-id", id),
        ("x-correlation-id", id),
        ("x-forwarded-for", "127.0.0.9"),
        ("x-forwarded-proto", "http"),
        ("x-forwarded-host", "api.example.com"),
    ] {
        assert_eq!(echo.header(name).as_deref(), Some(value), "{name}");
    }
    assert!(echo.header("via").is_some_and(|via| via.starts_with("1.1 ")));
    assert!(echo.header("traceparent").is_some());
    Ok(())
}

#[test]
fn a_client_cannot_supply_identity_or_forwarding_headers_in_any_spelling() -> Result<()> {
    let gateway = Gateway::start(SIGNED_IN)?;
    let names = "X-User-Id X-Org-Id X-Plan X-Request-Id X-Forwarded-For X-Forwarded-Proto \
                 X-Forwarded-Host X-Real-IP Forwarded";
    let spellings = names.split_whitespace().flat_map(|name| {
        [name.to_owned(), name.replace('-', "_"), name.replacen('-', "_", 1), name.to_owned()]
    });
    for (client, path) in [
        (gateway.user("ada", "acme"), "/"),
        (gateway.user("ada", "acme").http2(), "/"),
        (gateway.with_claims(json!({"sub": "ada"})), "/"),
        (gateway.client(), "/"),
        (gateway.client(), "/open"),
    ] {
        let client = spellings.clone().fold(client, |client, name| client.header(&name, "forged"));
        let reply = client.get(path)?;
        let forged: Vec<_> = reply
            .echo()?
            .headers
            .into_iter()
            .filter(|(_, value)| value.contains("forged"))
            .collect();
        assert_eq!(forged, []);
        assert_ne!(reply.header("x-request-id"), Some("forged"));
    }
    Ok(())
}

#[test]
fn hop_by_hop_headers_go_before_identity_is_added() -> Result<()> {
    let gateway = Gateway::start(SIGNED_IN)?;
    let reply = (gateway.user("ada", "acme"))
        .header("connection", "keep-alive, X-User-Id, x-org-id")
        .header("connection", "X-Private, X-Forwarded-For")
        .header("x-private", "1")
        .header("keep-alive", "timeout=5")
        .header("proxy-authorization", "Basic YTpi")
        .header("proxy-connection", "keep-alive")
        .header("x-kept", "1")
        .get("/?header=connection:x-secret&header=x-secret:1&header=keep-alive:timeout=5")?;
    let echo = reply.echo()?;
    for name in ["x-private", "keep-alive", "proxy-authorization", "proxy-connection"] {
        assert_eq!(echo.header(name), None, "{name}");
    }
    for name in ["x-user-id", "x-org-id", "x-forwarded-for", "x-kept"] {
        assert!(echo.header(name).is_some(), "{name}");
    }
    assert_eq!((reply.header("x-secret"), reply.header("keep-alive")), (None, None));
    Ok(())
}

#[test]
fn a_claim_stays_text_in_a_header() -> Result<()> {
    let gateway = Gateway::start(SIGNED_IN)?;
    let reply = gateway.user("ada\r\nx-admin: yes", "acme").get("/")?;
    assert!(matches!(reply.status, 200 | 401), "{reply:?}");
    assert!(gateway.api.received().iter().all(|echo| echo.header("x-admin").is_none()));
    let echo = gateway.user("zoë", "Åland 株式会社").get("/")?.echo()?;
    assert_eq!(echo.header("x-org-id").as_deref(), Some("Åland 株式会社"));
    Ok(())
}

#[test]
fn request_ids_are_the_gateways_own_and_never_repeat() -> Result<()> {
    let gateway = Gateway::start("")?;
    let mut seen = std::collections::HashSet::from(["theirs".to_owned()]);
    for _ in 0..50 {
        let reply = gateway.client().get("/?header=x-request-id:theirs")?;
        assert_eq!(reply.headers.get_all("x-request-id").iter().count(), 1);
        assert!(seen.insert(reply.header("x-request-id").unwrap_or("theirs").to_owned()));
    }
    Ok(())
}

#[test]
fn a_correlation_id_is_kept_only_if_well_formed() -> Result<()> {
    let gateway = Gateway::start("")?;
    for (given, kept) in [
        ("0b0e7d1c-5f0a-4c3e-9a51-3f6f1d2c8e77", true),
        ("order_17.retry", true),
        ("", false),
        ("two words\t\"<b>", false),
        (&"x".repeat(2000), false),
    ] {
        let reply = gateway.client().header("x-correlation-id", given).get("/")?;
        let expected = if kept { Some(given) } else { reply.header("x-request-id") };
        assert_eq!(reply.echo()?.header("x-correlation-id").as_deref(), expected);
    }
    Ok(())
}

#[test]
fn a_valid_trace_continues_and_an_invalid_one_starts_anew() -> Result<()> {
    let gateway = Gateway::start("")?;
    for (given, continues) in [
        (format!("00-{TRACE}-00f067aa0ba902b7-01"), true),
        (format!("00-{TRACE}-0000000000000000-01"), false),
        (format!("ff-{TRACE}-00f067aa0ba902b7-01"), false),
        (format!("00-{TRACE}-00f067aa0ba902b7"), false),
        (format!("00-{}-00f067aa0ba902b7-01", TRACE.to_uppercase()), false),
        (format!("00-{}-00f067aa0ba902b7-01", "0".repeat(32)), false),
    ] {
        let client = gateway.client().header("traceparent", &given).header("tracestate", "a=1");
        let echo = client.get("/")?.echo()?;
        let received = echo.header("traceparent").unwrap_or_default();
        let fields: Vec<_> = received.split('-').collect();
        assert_eq!(fields.iter().map(|field| field.len()).collect::<Vec<_>>(), [2, 32, 16, 2]);
        assert_eq!(given.to_lowercase().contains(fields[1]), continues, "{given} -> {received}");
        assert_eq!(echo.header("tracestate").is_some(), continues, "{given}");
    }
    Ok(())
}

#[test]
fn split_cookies_are_joined_for_http1_and_set_cookies_stay_apart() -> Result<()> {
    let gateway = Gateway::start("")?;
    let client = gateway.client().http2().header("cookie", "a=1").header("cookie", "b=2");
    let reply = client.get("/?header=set-cookie:c=3&header=set-cookie:d=4")?;
    let echo = reply.echo()?;
    assert_eq!((&*echo.version, echo.header("cookie").as_deref()), ("HTTP/1.1", Some("a=1; b=2")));
    assert_eq!(reply.headers.get_all("set-cookie").iter().collect::<Vec<_>>(), ["c=3", "d=4"]);
    Ok(())
}
