//! What a limit counts by.

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores, json};
use edge_limiter_testbed::http::{Call, Client};

in_both_stores!(each_key_tells_its_callers_apart, only_failed_logins_count);

const FORM: &str = "application/x-www-form-urlencoded";

fn one_a_day(store: Store, per: &str) -> Result<Gateway> {
    Gateway::on(
        store,
        &format!(
            "
            auth: $JWT
            routes:
              team: {{match: {{path: '/teams/{{team}}'}}, upstream: api, auth: optional}}
              rest: {{upstream: api, auth: optional}}
            limits:
              one: {{per: {per}, rate: 1/day}}
              wide: {{per: ip, rate: 1000/day}}"
        ),
    )
}

fn post(client: &Client, content_type: &str, body: &str) -> Call {
    client.call("POST", "/").header("content-type", content_type).body(body.to_owned())
}

fn each_key_tells_its_callers_apart(store: Store) -> Result<()> {
    type Caller = fn(&Gateway, &Client, &str) -> Call;
    let rows: [(&str, Caller); 7] = [
        ("'header:x-team'", |_, client, team| client.header("X-Team", team).call("GET", "/")),
        ("'query:team'", |_, client, team| client.call("GET", &format!("/?a=1&team={team}"))),
        ("'param:team'", |_, client, team| client.call("GET", &format!("/teams/{team}"))),
        ("'body:team'", |_, client, team| client.call("POST", "/").json(&json!({"team": team}))),
        ("'body:team'", |_, client, team| post(client, FORM, &format!("a=1&team={team}"))),
        ("'claim:team'", |gateway, _, team| {
            gateway.with_claims(json!({"sub": fastrand::u32(..), "team": team})).call("GET", "/")
        }),
        ("route", |_, client, team| {
            client.call("GET", if team == "red" { "/teams/x" } else { "/" })
        }),
    ];
    for (per, call) in rows {
        let gateway = one_a_day(store, per)?;
        for (address, team, expected) in [(1, "red", 200), (1, "blue", 200), (2, "red", 429)] {
            let client = gateway.client().from([127, 0, 0, address]);
            assert_eq!(call(&gateway, &client, team).send()?.status, expected, "{per} {team}");
        }
    }
    Ok(())
}

#[test]
fn a_list_of_keys_counts_each_combination_and_global_counts_everyone() -> Result<()> {
    for (per, expected) in
        [("[ip, 'query:team']", [200, 200, 200, 429]), ("global", [200, 429, 429, 429])]
    {
        let gateway = one_a_day(Store::Embedded, per)?;
        let statuses = [(1, "red"), (1, "blue"), (2, "red"), (1, "red")].map(|(address, team)| {
            let reply = gateway.client().from([127, 0, 0, address]).get(&format!("/?team={team}"));
            reply.map_or(0, |reply| reply.status)
        });
        assert_eq!(statuses, expected, "{per}");
    }
    Ok(())
}

#[test]
fn callers_who_lack_the_key_neither_escape_nor_share_a_bucket() -> Result<()> {
    for per in ["'header:x-team'", "'query:team'", "'body:team'", "'claim:team'", "api_key", "ja4"]
    {
        let gateway = one_a_day(Store::Embedded, per)?;
        for client in [
            gateway.client(),
            gateway.client().from([127, 0, 0, 2]),
            gateway.user("ada", "acme").from([127, 0, 0, 3]),
            gateway.user("bob", "globex").from([127, 0, 0, 4]),
        ] {
            assert_eq!(client.statuses("/", 2)?, [200, 429], "{per}");
        }
    }
    Ok(())
}

#[test]
fn another_spelling_of_a_field_does_not_start_a_new_count() -> Result<()> {
    let gateway = one_a_day(Store::Embedded, "'body:email'")?;
    let first = r#"{"email": "ada@example.com", "password": "one"}"#;
    assert_eq!(post(&gateway.client(), "application/json", first).send()?.echo()?.body, first);
    let padded = format!(r#"{{"pad": "{}", "email": "ada@example.com"}}"#, "x".repeat(300_000));
    for (row, (content_type, body)) in [
        ("application/json; charset=utf-8", r#"{"\u0065mail": "ada\u0040example.com"}"#),
        ("Application/JSON", r#"{"a": {"email": "x"}, "email": "ada@example.com"}"#),
        ("application/json", r#"{"email": "x1", "email": "ada@example.com"}"#),
        ("application/json", r#"{"email": "ada@example.com", "email": "x2"}"#),
        ("application/json", r#"{"email": " Ada@Example.com "}"#),
        ("application/json", &padded),
        ("text/plain", first),
        (FORM, "%65mail=ada%40example.com"),
        (FORM, "email=x3&email=ada@example.com"),
    ]
    .into_iter()
    .enumerate()
    {
        let client = gateway.client().from([127, 0, 1, row as u8]);
        let status = post(&client, content_type, body).send()?.status;
        assert!(matches!(status, 400 | 413 | 429), "row {row} got {status}");
    }
    Ok(())
}

fn only_failed_logins_count(store: Store) -> Result<()> {
    let gateway = Gateway::on(
        store,
        "
        limits:
          login: {per: 'body:email', rate: 3/day, count: [401], algorithm: sliding_log}
          wide: {per: ip, rate: 1000/day}",
    )?;
    let (client, ada) = (gateway.client(), json!({"email": "ada@example.com"}));
    let login = |query: &str| client.call("POST", &format!("/?{query}")).json(&ada);
    for status in [200, 200, 200, 200, 500, 401] {
        assert_eq!(login(&format!("status={status}")).send()?.status, status);
    }

    // Attempts in flight count, so guesses sent side by side cannot pass the limit.
    let (right, wrong) = (login("hold=head").start()?, login("hold=head&status=401").start()?);
    gateway.api.wait_until_holding(2)?;
    assert_eq!(login("").send()?.status, 429);
    gateway.api.release();
    assert_eq!((right.finish()?.status, wrong.finish()?.status), (200, 401));

    assert_eq!(login("status=401").send()?.status, 401);
    assert_eq!(login("").send()?.status, 429);
    gateway.run("reset login --key ada@example.com")?;
    assert_eq!(login("").send()?.status, 200);
    Ok(())
}

#[test]
fn made_up_keys_do_not_free_a_caller_who_is_in_debt() -> Result<()> {
    let gateway = Gateway::start(
        "
        store: {max_keys: 64}
        escalation: off
        limits:
          one: {per: 'query:team', rate: 1/day}
          wide: {per: ip, rate: 100000/day}",
    )?;
    let client = gateway.client();
    let mut connection = client.connect()?;
    assert_eq!(client.get("/?team=red")?.status, 200);
    for team in 0..2000 {
        connection.send(client.call("GET", &format!("/?team={team}")))?;
    }
    assert!(gateway.api.requests() < 1000, "the table has no cap");
    assert_eq!(client.get("/?team=red")?.status, 429);
    Ok(())
}
