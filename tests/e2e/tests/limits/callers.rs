//! Who counts as the same user, and as the same org.

use edge_limiter_e2e::{Gateway, Result, SECRET, Store, in_both_stores, json};
use serde_json::Value;

use crate::{served, with_new_key};

in_both_stores!(
    fifty_users_behind_one_address_do_not_limit_one_another,
    a_user_is_counted_within_its_issuer_and_org,
    a_caller_without_an_org_is_an_org_of_one,
    an_api_key_works_until_it_is_revoked,
);

fn fifty_users_behind_one_address_do_not_limit_one_another(store: Store) -> Result<()> {
    let gateway = Gateway::on(store, "auth: $JWT\nlimits: {user: {per: user, rate: 3/day}}")?;
    for user in 0..50 {
        assert_eq!(served(&gateway.user(&format!("user-{user}"), "acme"), "/", 5)?, 3);
    }
    Ok(())
}

fn a_user_is_counted_within_its_issuer_and_org(store: Store) -> Result<()> {
    let gateway = Gateway::on(
        store,
        &format!(
            "
            auth: {{jwt: [{{issuer: a, secret: {SECRET}}}, {{issuer: 'a:b', secret: {SECRET}}}]}}
            limits: {{user: {{per: user, rate: 1/day}}}}"
        ),
    )?;
    let callers = [
        ("a", "acme", "ada"),
        ("a:b", "acme", "ada"),
        ("a", "globex", "ada"),
        ("a", "b:c", "d"),
        ("a", "b", "c:d"),
        ("a:b", "c", "d"),
        ("a", "{acme}", "ada"),
        ("a", "acme}", "{ada"),
    ];
    for (issuer, org, user) in callers {
        let claims = |token: u8| json!({"iss": issuer, "org": org, "sub": user, "jti": token});
        assert_eq!(gateway.with_claims(claims(1)).get("/")?.status, 200, "{}", claims(1));
        let elsewhere = gateway.with_claims(claims(2)).from([127, 0, 0, 2]);
        assert_eq!(elsewhere.get("/")?.status, 429, "{}", claims(2));
    }
    Ok(())
}

fn a_caller_without_an_org_is_an_org_of_one(store: Store) -> Result<()> {
    let gateway = Gateway::on(
        store,
        "
        auth: $JWT
        trusted_proxies: {networks: 127.0.0.1}
        routes: {all: {upstream: api, auth: optional}}
        limits: {org: {per: org, rate: 2/day}}",
    )?;
    let anonymous = |address| gateway.client().header("x-forwarded-for", address);
    for (who, client, expected) in [
        ("an org", gateway.user("bob", "ada"), 2),
        ("a user named like it", gateway.with_claims(json!({"sub": "ada"})), 2),
        ("another lone user", gateway.with_claims(json!({"sub": "eve"})), 2),
        ("an address", anonymous("198.51.100.1"), 2),
        ("its neighbour", anonymous("198.51.100.2"), 2),
        ("an org named like it", gateway.user("bob", "198.51.100.2"), 2),
        ("a /64", anonymous("2001:db8:0:1::1"), 2),
        ("the same /64", anonymous("2001:db8:0:1:ffff::2"), 0),
        ("the next /64", anonymous("2001:db8:0:2::1"), 2),
    ] {
        assert_eq!(served(&client, "/", 3)?, expected, "{who}");
    }
    Ok(())
}

#[test]
fn a_claim_is_a_literal_key_or_a_path_and_has_several_shapes() -> Result<()> {
    let gateway = Gateway::start(&format!(
        "
        auth:
          jwt:
            - secret: {SECRET}
              claims: {{user: [profile, id], org: 'https://example.com/org.id'}}"
    ))?;
    let identity = |user: Value, org: Value| {
        let claims =
            json!({"sub": "other", "profile": {"id": user}, "https://example.com/org.id": org});
        let echo = gateway.with_claims(claims).get("/")?.echo()?;
        anyhow::Ok(["x-user-id", "x-org-id"].map(|name| echo.header(name).unwrap_or_default()))
    };
    assert_eq!(identity(json!("ada"), json!("acme"))?, ["ada", "acme"]);
    assert_eq!(identity(json!(9_007_199_254_740_993_u64), json!(17))?, ["9007199254740993", "17"]);
    assert_eq!(identity(json!(["ada"]), json!(["acme"]))?, ["ada", "acme"]);
    assert_eq!(identity(json!("ada"), json!({"acme": {"id": "42"}}))?, ["ada", "acme"]);
    // Of two orgs, neither may be picked and billed.
    let [_, org] = identity(json!("ada"), json!(["acme", "globex"])).unwrap_or_default();
    assert!(!org.contains("acme") && !org.contains("globex"), "{org}");
    Ok(())
}

fn an_api_key_works_until_it_is_revoked(store: Store) -> Result<()> {
    let gateway = Gateway::on(
        store,
        "
        auth: {api_keys: {}}
        limits:
          key: {per: api_key, rate: 2/day}
          org: {per: org, rate: 5/day}",
    )?;
    let (first, id) = with_new_key(&gateway, "--org acme --user ada")?;
    let mut connection = first.connect()?;
    let echo = connection.send(first.call("GET", "/"))?.echo()?;
    let identity = ["x-user-id", "x-org-id"].map(|name| echo.header(name).unwrap_or_default());
    assert_eq!(identity, ["ada", "acme"]);
    for expected in [2, 2, 0] {
        assert_eq!(served(&with_new_key(&gateway, "--org acme")?.0, "/", 3)?, expected);
    }

    gateway.run(&format!("keys revoke {id}"))?;
    assert_eq!(connection.send(first.call("GET", "/"))?.status, 401);
    for wrong in ["", "guess", &id] {
        assert_eq!(gateway.client().header("x-api-key", wrong).get("/")?.status, 401, "{wrong}");
    }
    Ok(())
}

#[test]
fn a_key_in_authorization_reaches_no_upstream_and_other_credentials_do() -> Result<()> {
    let gateway = Gateway::start(
        "
        auth: {api_keys: {header: authorization}}
        routes: {open: {upstream: api, match: {path: /open}, auth: none}, rest: {upstream: api}}",
    )?;
    let created = gateway.json("keys create --org acme")?;
    let holder = gateway.client().bearer(created["key"].as_str().unwrap_or_default());
    for path in ["/", "/open"] {
        assert_eq!(holder.get(path)?.echo()?.header("authorization"), None, "{path}");
    }
    let echo = gateway.client().bearer("for-the-service").get("/open")?.echo()?;
    assert_eq!(echo.header("authorization").as_deref(), Some("Bearer for-the-service"));
    Ok(())
}
