//! Users with no org, each of whom is an org of one.

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores, json};
use edge_limiter_testbed::eventually;
use serde_json::Value;

use crate::{PLANS, allowance, assert_has, check_complaints};

in_both_stores!(a_users_usage_follows_grants_overrides_and_resets);

fn start(store: Store) -> Result<Gateway> {
    let auth = format!("{{api_keys: {{}}, jwt: [{{secret: {}}}]}}", edge_limiter_e2e::SECRET);
    Gateway::on(store, &PLANS.replace("{api_keys: {}}", &auth))
}

#[test]
fn a_user_has_terms_of_its_own_that_no_namesake_shares() -> Result<()> {
    let mut gateway = start(Store::Embedded)?;
    // The user alone, an org of the same name, and a user of the same name in another org.
    let allowances = |gateway: &Gateway| {
        [
            json!({"sub": "ada"}),
            json!({"sub": "bo", "org": "ada"}),
            json!({"sub": "ada", "org": "c"}),
        ]
        .map(|claims| allowance(&gateway.with_claims(claims)).unwrap())
    };
    for (command, expected) in [
        ("set org-rate --rate 20/d --org ada", [10, 20, 10]),
        ("orgs set --user ada --plan pro", [50, 20, 10]),
        ("set org-rate --rate 30/d --user ada", [30, 20, 10]),
    ] {
        gateway.run(command)?;
        assert_eq!(allowances(&gateway), expected, "{command}");
    }
    gateway.restart()?;
    assert_eq!(allowances(&gateway), [30, 20, 10]);
    assert_has(&gateway.run("status")?, "user ada");
    assert_has(&gateway.run("orgs show --user ada")?, "30 requests a day");
    let listed = &gateway.json("orgs list")?["orgs"];
    assert_eq!([&listed[0]["org"], &listed[1]["user"], &listed[1]["plan"]], ["ada", "ada", "pro"]);
    gateway.run("unset org-rate --user ada")?;
    assert_eq!(allowances(&gateway), [50, 20, 10]);

    gateway.run("set org-rate --rate 1/d --user ada --reason abuse")?;
    assert_eq!(gateway.with_claims(json!({"sub": "ada"})).get("/")?.status, 429);
    let refusals = &gateway.json("refusals --user ada")?["refusals"];
    let explained =
        gateway.run(&format!("explain {}", refusals[0]["request_id"].as_str().unwrap()))?;
    assert_has(&explained, "1/d from an override for user ada");
    check_complaints(
        &gateway,
        &[
            ("set org-rate --rate 9/d --user ada --org c", "is for a user with no org"),
            ("grant monthly 5 --user ada --org c", "counts per org; give --org ORG"),
            ("set address --rate 9/d --user ada", "which orgs share"),
        ],
    )
}

fn a_users_usage_follows_grants_overrides_and_resets(store: Store) -> Result<()> {
    let gateway = start(store)?;
    // The limit and what is used of it.
    let counts = |options: &str, line: usize| -> Result<Value> {
        let line = &gateway.json(&format!("usage {options}"))?["limits"][line];
        Ok(json!([line["limit"], line["used"]]))
    };
    gateway.run("grant monthly 7 --user new")?;
    assert_eq!(counts("--user new", 0)?, json!([1007, 0]));

    gateway.with_claims(json!({"sub": "ada", "plan": "pro"})).statuses("/", 3)?;
    gateway.user("bo", "ada").statuses("/", 2)?;
    eventually("the usage", || Ok(counts("--user ada", 0)? == json!([5000, 3])))?;
    assert_eq!(counts("--user ada", 1)?, json!([50, 3]));
    for (command, expected) in [
        ("grant monthly 500 --user ada", json!([5500, 3])),
        ("set monthly --quota 7000/month --user ada", json!([7500, 3])),
        ("reset monthly --user ada", json!([7500, 0])),
    ] {
        gateway.run(command)?;
        assert_eq!(counts("--user ada", 0)?, expected, "{command}");
        assert_eq!(counts("--all", 1)?, expected, "{command}");
    }
    eventually("the org's own usage", || Ok(counts("--org ada", 0)? == json!([1000, 2])))
}
