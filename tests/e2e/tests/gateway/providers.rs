//! Keys and answers that come from an identity provider.

use edge_limiter_e2e::{Gateway, Result, json};
use edge_limiter_testbed::{
    eventually,
    http::{Algorithm, Key, Provider},
};

fn keys<const N: usize>() -> [Key; N] {
    std::array::from_fn(|_| Key::generate(Algorithm::ES256).expect("a key can be made"))
}

fn discovering(provider: &Provider) -> Result<Gateway> {
    Gateway::start(&format!("auth: {{jwt: [{{issuer: '{}'}}]}}", provider.url()))
}

/// Each token is new, so that no cache of tokens can answer for the keys.
fn status(gateway: &Gateway, provider: &Provider, key: &Key) -> Result<u16> {
    let token = key.token(json!({"iss": provider.url(), "sub": "ada", "jti": fastrand::u64(..)}));
    Ok(gateway.client().bearer(&token).get("/")?.status)
}

#[test]
fn a_provider_that_rotates_keys_and_then_goes_down_causes_no_wrong_401() -> Result<()> {
    let [old, new, stranger] = keys();
    let mut provider = Provider::start(&[&old])?;
    let gateway = discovering(&provider)?;
    assert_eq!(status(&gateway, &provider, &old)?, 200);

    provider.publish(&[&old, &new]);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(status(&gateway, &provider, &new).ok(), Some(200)));
        }
    });

    provider.server.stop();
    assert_ne!(status(&gateway, &provider, &stranger)?, 200);
    gateway.run("reload")?;
    for key in [&old, &new] {
        assert_eq!(status(&gateway, &provider, key)?, 200);
    }
    Ok(())
}

#[test]
fn a_withdrawn_key_takes_its_tokens_with_it() -> Result<()> {
    let [old, new] = keys();
    let provider = Provider::start(&[&old])?;
    let config = format!("auth: {{jwt: [{{jwks_url: '{}/keys'}}]}}", provider.url());
    let gateway = Gateway::start(&config)?;
    let client = gateway.client().bearer(&old.token(json!({"sub": "ada"})));
    let mut connection = client.connect()?;
    assert_eq!(connection.send(client.call("GET", "/"))?.status, 200);

    provider.publish(&[&new]);
    assert_eq!(status(&gateway, &provider, &new)?, 200);
    assert_eq!(connection.send(client.call("GET", "/"))?.status, 401);
    Ok(())
}

#[test]
fn unknown_key_ids_do_not_each_cost_the_provider_a_request() -> Result<()> {
    let [known, strangers @ ..] = keys::<41>();
    let provider = Provider::start(&[&known])?;
    let gateway = discovering(&provider)?;
    assert_eq!(status(&gateway, &provider, &known)?, 200);
    let (before, start) = (provider.requests("/keys"), std::time::Instant::now());
    std::thread::scope(|scope| {
        for stranger in &strangers {
            scope.spawn(|| assert_eq!(status(&gateway, &provider, stranger).ok(), Some(401)));
        }
    });
    let fetches = provider.requests("/keys") - before;
    assert!((1..=2 + start.elapsed().as_secs()).contains(&fetches), "{fetches} fetches");
    Ok(())
}

#[test]
fn a_provider_that_is_down_at_the_start_is_not_blamed_on_the_caller() -> Result<()> {
    let [key] = keys();
    let mut provider = Provider::start(&[&key])?;
    provider.server.stop();
    let gateway = discovering(&provider)?;
    assert_eq!(status(&gateway, &provider, &key)?, 503);
    provider.server.resume()?;
    eventually("the keys to load", || {
        let status = status(&gateway, &provider, &key)?;
        assert_ne!(status, 401);
        Ok(status == 200)
    })
}

#[test]
fn one_issuer_cannot_sign_for_another() -> Result<()> {
    let [first_key, mut second_key] = keys();
    second_key.id.clone_from(&first_key.id);
    let (first, second) = (Provider::start(&[&first_key])?, Provider::start(&[&second_key])?);
    let config = format!("auth: {{jwt: [issuer: '{}', issuer: '{}']}}", first.url(), second.url());
    let gateway = Gateway::start(&config)?;
    assert_eq!(status(&gateway, &first, &first_key)?, 200);
    assert_eq!(status(&gateway, &second, &second_key)?, 200);
    assert_eq!(status(&gateway, &first, &second_key)?, 401);
    assert_eq!(status(&gateway, &second, &first_key)?, 401);
    Ok(())
}

fn introspecting(provider: &Provider, cache: &str) -> Result<Gateway> {
    Gateway::start(&format!(
        "
        auth:
          introspection:
            url: {}/introspect
            client_id: {}
            client_secret: {}
            audience: api
            cache: {cache}",
        provider.url(),
        Provider::CLIENT_ID,
        Provider::CLIENT_SECRET,
    ))
}

#[test]
fn an_opaque_token_is_introspected_once() -> Result<()> {
    let mut provider = Provider::start(&[])?;
    provider.activate("op+aque/=", json!({"sub": "ada", "org": "acme", "aud": "api"}));
    provider.activate("for-billing", json!({"sub": "ada", "aud": "billing"}));
    for (name, kind) in
        [("token_type", "refresh_token"), ("token_use", "refresh"), ("typ", "Offline")]
    {
        provider.activate(name, json!({"sub": "ada", "aud": "api", name: kind}));
    }
    let gateway = introspecting(&provider, "1h")?;
    for _ in 0..10 {
        let echo = gateway.client().bearer("op+aque/=").get("/")?.echo()?;
        assert_eq!(echo.header("x-org-id").as_deref(), Some("acme"));
    }
    assert_eq!(provider.requests("/introspect"), 1);
    for token in ["unknown", "for-billing", "token_type", "token_use", "typ"] {
        assert_eq!(gateway.client().bearer(token).get("/")?.status, 401, "{token}");
    }

    provider.server.stop();
    assert_eq!(gateway.client().bearer("op+aque/=").get("/")?.status, 200);
    assert_eq!(gateway.client().bearer("never-seen").get("/")?.status, 503);
    Ok(())
}

#[test]
fn a_revoked_token_stops_working_when_the_cache_ends() -> Result<()> {
    let provider = Provider::start(&[])?;
    provider.activate("opaque", json!({"sub": "ada", "aud": "api"}));
    let gateway = introspecting(&provider, "1s")?;
    let client = gateway.client().bearer("opaque");
    assert_eq!(client.get("/")?.status, 200);
    provider.revoke("opaque");
    eventually("a 401", || Ok(client.get("/")?.status == 401))
}

#[test]
fn with_no_audience_an_opaque_token_for_another_api_is_refused() -> Result<()> {
    let provider = Provider::start(&[])?;
    provider.activate("for-any", json!({"sub": "ada"}));
    provider.activate("for-billing", json!({"sub": "ada", "aud": "billing"}));
    let (url, id, secret) = (provider.url(), Provider::CLIENT_ID, Provider::CLIENT_SECRET);
    let gateway = Gateway::start(&format!(
        "auth: {{introspection: {{url: '{url}/introspect', client_id: {id}, client_secret: {secret}}}}}"
    ))?;
    for (token, status) in [("for-any", 200), ("for-billing", 401)] {
        assert_eq!(gateway.client().bearer(token).get("/")?.status, status, "{token}");
    }
    Ok(())
}
