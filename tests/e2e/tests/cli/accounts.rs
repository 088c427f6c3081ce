//! `orgs`, `keys`, `usage`, `grant` and `reset`.

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores, json};
use edge_limiter_testbed::eventually;
use serde_json::Value;

use crate::{PLANS, allowance, assert_has, caller, check_complaints, with_key};

in_both_stores!(
    usage_follows_requests_grants_overrides_and_resets,
    reset_frees_the_caller_whatever_the_limit_counts_by
);

/// The limit, what is used and what remains.
fn monthly(gateway: &Gateway, options: &str) -> Result<Value> {
    let line = &gateway.json(&format!("usage {options}"))?["limits"][0];
    assert_eq!([&line["name"], &line["org"]], ["monthly", "acme"]);
    Ok(json!([line["limit"], line["used"], line["remaining"]]))
}

fn usage_follows_requests_grants_overrides_and_resets(store: Store) -> Result<()> {
    let gateway = Gateway::on(store, PLANS)?;
    assert_eq!(monthly(&gateway, "--org acme")?, json!([1000, 0, 1000]));
    caller(&gateway, "--org acme --plan pro")?.statuses("/", 3)?;
    eventually("the usage", || Ok(monthly(&gateway, "--org acme")? == json!([5000, 3, 4997])))?;
    for (command, expected) in [
        ("grant monthly 500 --org acme", json!([5500, 3, 5497])),
        ("set monthly --quota 7000/month --org acme", json!([7500, 3, 7497])),
        ("reset monthly --org acme", json!([7500, 0, 7500])),
        ("set monthly --quota unlimited --org acme", json!([null, 0, null])),
    ] {
        gateway.run(command)?;
        assert_eq!(monthly(&gateway, "--org acme")?, expected, "{command}");
        assert_eq!(monthly(&gateway, "--all")?, expected, "{command}");
    }
    check_complaints(
        &gateway,
        &[
            ("grant monthly 5 --org acme", "is unlimited for org acme"),
            ("grant org-rate 5 --org acme", "is not a quota"),
            ("grant monthly 5", "give --org ORG"),
            ("usage", "either --org NAME or --all"),
            ("usage --all --period 2027-13", "not a month such as 2027-01"),
        ],
    )
}

fn reset_frees_the_caller_whatever_the_limit_counts_by(store: Store) -> Result<()> {
    let gateway = Gateway::on(store, "auth: {api_keys: {}}")?;
    let created = gateway.json("keys create --org acme --user ada")?;
    let client = with_key(&gateway, created["key"].as_str().unwrap());
    let cases = [
        ("org", "--org acme"),
        ("user", "--key ada --org acme"),
        ("api_key", &format!("--key {}", created["id"].as_str().unwrap())),
        ("ip", "--key 127.0.0.1"),
        ("global", ""),
        ("'body:email'", "--key Ada@Example.com"),
        ("'query:team'", "--key red"),
        ("[org, ip]", "--org acme --key 127.0.0.1"),
    ];
    for (per, whose) in cases {
        let limits = format!("{{once: {{per: {per}, rate: 1/d}}, wide: {{per: ip, rate: 999/d}}}}");
        gateway.reload(&format!("auth: {{api_keys: {{}}}}\nlimits: {limits}"))?;
        let status = || {
            client
                .call("POST", "/?team=red")
                .json(&json!({"email": "ada@example.com"}))
                .send()
                .unwrap()
                .status
        };
        assert_eq!([status(), status()], [200, 429], "{per}");
        assert_has(&gateway.run(&format!("reset once {whose}"))?, "Reset once for");
        assert_eq!([status(), status()], [200, 429], "{per}");
    }
    check_complaints(
        &gateway,
        &[("reset once --org acme", "counts per org+ip; give --org ORG --key ADDRESS")],
    )
}

#[test]
fn an_orgs_settings_add_up_and_can_be_cleared() -> Result<()> {
    let gateway = Gateway::start(PLANS)?;
    let client = caller(&gateway, "--org acme")?;
    gateway.run("orgs set acme --plan pro")?;
    let reply = gateway.run("orgs set acme --billing-day 17 --time-zone Asia/Tokyo")?;
    assert_has(&reply, "plan pro, billing day 17, time zone Asia/Tokyo");
    assert_eq!(allowance(&client)?, 50);
    assert_has(
        &gateway.json("usage --org acme")?["limits"][0]["reset_at"].to_string(),
        "-16T15:00:00Z",
    );

    gateway.run("set monthly --quota 9000/month --org acme --reason pilot")?;
    let shown = gateway.run("orgs show acme")?;
    ["9,000 requests a month", "Asia/Tokyo time", ": pilot", "50 requests a day"]
        .iter()
        .for_each(|part| assert_has(&shown, part));
    gateway.run("orgs set acme --clear")?;
    assert_eq!(allowance(&client)?, 10);
    assert_eq!(
        gateway.json("orgs list")?["orgs"][0]["overrides"],
        json!({"monthly": {"quota": "9000/month"}})
    );
    check_complaints(
        &gateway,
        &[
            ("orgs set acme", "say what to change"),
            ("orgs set acme --plan gold", "there is no plan \"gold\""),
            ("orgs set acme --billing-day 32", "from 1 to 31"),
            ("orgs set acme --time-zone Mars/Olympus", "is not a time zone"),
        ],
    )
}

#[test]
fn a_key_is_shown_once_saved_as_a_hash_and_ends_when_told() -> Result<()> {
    let gateway = Gateway::start(PLANS)?;
    let [first, second] =
        [(); 2].map(|()| gateway.json("keys create --org acme --note ci").unwrap());
    let [secret, other_secret, id] =
        [&first["key"], &second["key"], &first["id"]].map(|text| text.as_str().unwrap());
    let state = String::from_utf8_lossy(&std::fs::read(gateway.state_dir().join("state.redb"))?)
        .into_owned();
    for text in [
        gateway.run("keys list")?,
        gateway.run("keys list --json")?,
        gateway.run("state export")?,
        state,
    ] {
        assert!(text.contains(id) && !text.contains(secret));
    }
    assert!(!gateway.log().contains(secret));

    let statuses =
        || [secret, other_secret].map(|key| with_key(&gateway, key).get("/").unwrap().status);
    gateway.run(&format!("keys revoke {id}"))?;
    assert_eq!(statuses(), [401, 200]);
    gateway.run(&format!("keys revoke {other_secret}"))?;
    assert_eq!(statuses(), [401, 401]);
    assert_eq!(gateway.run("keys list --org acme")?.matches("revoked").count(), 2);
    assert_eq!(gateway.json("keys list --org other")?["keys"], json!([]));
    check_complaints(&gateway, &[(&format!("keys revoke {}", &id[..4]), "there is no such key")])?;

    let brief = caller(&gateway, "--org acme --for 200ms")?;
    eventually("the key to expire", || Ok(brief.get("/")?.status == 401))
}

#[test]
fn hostile_text_stays_text_in_the_terminal_and_in_csv() -> Result<()> {
    let gateway = Gateway::start(PLANS)?;
    let org = "=cmd|\"a,b\"\u{202e}";
    caller(&gateway, &format!("--org {org}"))?.get("/")?;
    let reason = "\x1b[2J\nforged line";
    assert!(
        gateway
            .attempt(["set", "monthly", "--quota", "9/day", "--org", org, "--reason", reason])?
            .status
            .success()
    );
    for command in [
        "status",
        "usage --all",
        "usage --all --csv",
        "keys list",
        "orgs list",
        &format!("orgs show {org}"),
    ] {
        let printed = gateway.run(command)?;
        assert!(
            !printed.contains(['\x1b', '\u{202e}']) && !printed.contains("\nforged"),
            "{printed}"
        );
        assert_has(&printed, "\\u{202e}");
    }
    assert_has(&gateway.run("usage --all --csv")?, "\nmonthly,\"'=cmd|\"\"a,b\"\"\\u{202e}\",");
    for name in ["", " acme", "ac\r\nX-Plan: pro"] {
        assert_has(&gateway.attempt(["keys", "create", "--org", name])?.stderr, "is not a name");
    }
    Ok(())
}
