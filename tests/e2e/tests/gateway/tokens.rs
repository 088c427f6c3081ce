//! Which tokens get in.

use edge_limiter_e2e::{Gateway, Result, Store, json};
use edge_limiter_testbed::http::{Algorithm, Client, Key, Provider, key_set, unix_time};
use serde_json::Value;

const ISSUER: &str = "https://id.example.com/";

fn with_key_file(setting: &str, contents: &str) -> Result<Gateway> {
    let config = format!("auth: {{jwt: [{{issuer: '{ISSUER}', audience: api, {setting}: keys}}]}}");
    Gateway::prepared(Store::Embedded, &config, |setup| setup.file("keys", contents))
}

fn claims() -> Value {
    json!({"iss": ISSUER, "aud": "api", "sub": "ada"})
}

fn claims_with(name: &str, value: impl Into<Value>) -> Value {
    let mut claims = claims();
    claims[name] = value.into();
    claims
}

fn status(gateway: &Gateway, token: &str) -> Result<u16> {
    Ok(gateway.client().bearer(token).get("/")?.status)
}

#[test]
fn every_algorithm_works_from_a_secret_or_a_key_file() -> Result<()> {
    for algorithm in Algorithm::ALL {
        let key = Key::generate(algorithm)?;
        let gateway = match key.verifier() {
            pem if pem.starts_with("-----") => with_key_file("key_file", &pem)?,
            secret => Gateway::prepared(
                Store::Embedded,
                "auth: {jwt: [{audience: api, secret: '${JWT_SECRET}'}]}",
                |setup| Ok(setup.env("JWT_SECRET", &secret)),
            )?,
        };
        assert_eq!(status(&gateway, &key.token(claims()))?, 200, "{algorithm:?}");
        let stranger = Key::generate(algorithm)?.token_with(json!({"kid": key.id}), claims());
        assert_eq!(status(&gateway, &stranger)?, 401, "{algorithm:?}");
    }
    Ok(())
}

#[test]
fn a_key_set_can_hold_every_kind_of_key() -> Result<()> {
    let algorithms =
        [Algorithm::RS256, Algorithm::PS384, Algorithm::ES256, Algorithm::ES384, Algorithm::EdDSA];
    let keys: Vec<_> = algorithms.into_iter().map(Key::generate).collect::<Result<_>>()?;
    let gateway = with_key_file("jwks_file", &key_set(&keys))?;
    for key in &keys {
        assert_eq!(status(&gateway, &key.token(claims()))?, 200, "{:?}", key.algorithm);
    }
    Ok(())
}

#[test]
fn an_untidy_key_set_loses_only_its_unusable_keys() -> Result<()> {
    use base64::{Engine, prelude::*};
    let key = Key::generate(Algorithm::RS256)?;
    let modulus = BASE64_URL_SAFE_NO_PAD.decode(key.jwk()["n"].as_str().unwrap_or_default())?;
    let rsa = |id: &str, n: String| json!({"kty": "RSA", "kid": id, "n": n, "e": "AQAB"});
    let mut encryption = rsa("encryption", BASE64_URL_SAFE_NO_PAD.encode(&modulus));
    encryption["use"] = "enc".into();
    let set = json!({"keys": [
        {"kty": "from-the-future", "kid": "unknown"},
        {"kty": "EC", "kid": "incomplete", "crv": "P-256"},
        rsa("short", BASE64_URL_SAFE_NO_PAD.encode(&modulus[..64])),
        encryption,
        rsa("bare", BASE64_URL_SAFE_NO_PAD.encode(&modulus)),
        rsa("padded", BASE64_URL_SAFE.encode(&modulus)),
        rsa("zero-prefixed", BASE64_URL_SAFE_NO_PAD.encode([&[0], &modulus[..]].concat())),
    ]});
    let gateway = with_key_file("jwks_file", &set.to_string())?;
    for (id, expected) in [
        ("bare", 200),
        ("padded", 200),
        ("zero-prefixed", 200),
        ("encryption", 401),
        ("short", 401),
    ] {
        let token = key.token_with(json!({"kid": id}), claims());
        assert_eq!(status(&gateway, &token)?, expected, "{id}");
    }
    Ok(())
}

#[test]
fn a_wrong_token_gets_a_clear_401_and_reaches_nothing() -> Result<()> {
    let (key, stranger) = (Key::generate(Algorithm::RS256)?, Key::generate(Algorithm::RS256)?);
    let elsewhere = Provider::start(&[&stranger])?;
    let keys_url = format!("{}/keys", elsewhere.url());
    let gateway = with_key_file("key_file", &key.verifier())?;
    let good = key.token(claims());
    assert_eq!(status(&gateway, &good)?, 200);

    let unsigned = |token: &str| token[..=token.rfind('.').unwrap_or(0)].to_owned();
    let signature = &good[unsigned(&good).len()..];
    for (why, token) in [
        ("expired", key.token(claims_with("exp", unix_time() - 600))),
        ("never expires", key.token(claims_with("exp", Value::Null))),
        ("expiry in words", key.token(claims_with("exp", "never"))),
        ("not yet valid", key.token(claims_with("nbf", unix_time() + 600))),
        ("another issuer", key.token(claims_with("iss", "https://id.example.org/"))),
        ("no issuer", key.token(claims_with("iss", Value::Null))),
        ("another audience", key.token(claims_with("aud", "billing"))),
        ("other audiences", key.token(claims_with("aud", json!(["billing", "mail"])))),
        ("no audience", key.token(claims_with("aud", Value::Null))),
        ("another key", stranger.token_with(json!({"kid": key.id}), claims())),
        ("changed claims", unsigned(&key.token(claims_with("sub", "root"))) + signature),
        ("no signature", unsigned(&good)),
        ("algorithm none", unsigned(&key.token_with(json!({"alg": "none"}), claims()))),
        ("public key as a secret", Key::from_secret(&key.verifier()).token(claims())),
        ("its own key", stranger.token_with(json!({"jwk": stranger.jwk()}), claims())),
        ("its own key set", stranger.token_with(json!({"jku": keys_url}), claims())),
        ("its own certificate", stranger.token_with(json!({"x5u": keys_url}), claims())),
        ("no token at all", "a.b.c".to_owned()),
    ] {
        assert_unauthorised(&gateway.client().bearer(&token), why)?;
    }
    assert_unauthorised(&gateway.client(), "no credentials")?;
    assert_unauthorised(&gateway.client().header("authorization", "Basic YTpi"), "basic")?;
    assert_eq!(gateway.api.requests(), 1);
    assert_eq!(elsewhere.server.connections(), 0);
    Ok(())
}

fn assert_unauthorised(client: &Client, why: &str) -> Result<()> {
    let reply = client.get("/")?;
    assert_eq!(reply.status, 401, "{why}: {reply:?}");
    assert!(reply.header("www-authenticate").is_some_and(|c| c.starts_with("Bearer")), "{why}");
    assert!(!reply.error("code").is_empty() && !reply.error("message").is_empty(), "{why}");
    assert_eq!(reply.header("x-request-id"), Some(&*reply.error("request_id")), "{why}");
    Ok(())
}

#[test]
fn harmless_variations_are_accepted() -> Result<()> {
    let key = Key::generate(Algorithm::ES256)?;
    let gateway = with_key_file("jwks_file", &key_set([&key]))?;
    for (why, token) in [
        ("audience in a list", key.token(claims_with("aud", json!(["billing", "api"])))),
        ("fractional expiry", key.token(claims_with("exp", unix_time() as f64 + 600.5))),
        ("no key id", key.token_with(json!({"kid": null}), claims())),
        ("an access token's type", key.token_with(json!({"typ": "at+jwt"}), claims())),
    ] {
        assert_eq!(status(&gateway, &token)?, 200, "{why}");
    }
    let lower_case = format!("bearer {}", key.token(claims()));
    assert_eq!(gateway.client().header("authorization", &lower_case).get("/")?.status, 200);
    Ok(())
}

#[test]
fn a_token_stops_working_when_it_expires_even_on_an_open_connection() -> Result<()> {
    let gateway = Gateway::start("auth: $JWT")?;
    let expiry = unix_time() + 2;
    let client = gateway.with_claims(json!({"sub": "ada", "exp": expiry}));
    let mut connection = client.connect()?;
    loop {
        let sent_at = unix_time();
        let status = connection.send(client.call("GET", "/"))?.status;
        if status == 401 {
            assert!(unix_time() >= expiry, "it was refused early");
            return Ok(());
        }
        assert!(status == 200 && sent_at <= expiry, "{status} at {sent_at}, past {expiry}");
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

#[test]
fn a_route_says_whether_it_needs_credentials_and_which_scopes() -> Result<()> {
    let gateway = Gateway::start(
        "
        auth: $JWT
        routes:
          usual: {match: {path: /usual}, upstream: api}
          open: {match: {path: /open}, upstream: api, auth: none}
          optional: {match: {path: /optional}, upstream: api, auth: optional}
          export: {match: {path: /export}, upstream: api, scopes: [orders:read, orders:export]}",
    )?;
    let (anonymous, wrong) = (gateway.client(), gateway.client().bearer("a.b.c"));
    let scoped =
        |name: &str, scopes: Value| gateway.with_claims(json!({"sub": "ada", name: scopes}));
    for (row, (client, path, expected)) in [
        (&anonymous, "/usual", 401),
        (&anonymous, "/open", 200),
        (&wrong, "/open", 200),
        (&anonymous, "/optional", 200),
        (&wrong, "/optional", 401),
        (&anonymous, "/export", 401),
        (&gateway.user("ada", "acme"), "/export", 403),
        (&scoped("scope", json!("orders:read")), "/export", 403),
        (&scoped("scope", json!("orders:read orders:exports")), "/export", 403),
        (&scoped("scope", json!("orders:export mail orders:read")), "/export", 200),
        (&scoped("scp", json!(["orders:export", "orders:read"])), "/export", 200),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(client.get(path)?.status, expected, "row {row}");
    }
    let refusal = gateway.user("ada", "acme").get("/export")?;
    assert!(refusal.header("www-authenticate").is_some_and(|c| c.contains("insufficient_scope")));
    Ok(())
}
