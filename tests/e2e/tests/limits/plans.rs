//! Which numbers apply to a caller.

use edge_limiter_e2e::{Gateway, Result, SECRET, Store, in_both_stores, json};
use edge_limiter_testbed::{eventually, http::Client};

use crate::with_new_key;

in_both_stores!(the_plan_is_the_first_that_is_stated, an_override_beats_the_plan_until_it_ends);

fn with_plans(store: Store) -> Result<Gateway> {
    Gateway::on(
        store,
        &format!(
            "
            auth: {{jwt: [secret: {SECRET}], api_keys: {{}}}}
            routes:
              export: {{match: {{path: /export}}, upstream: api, group: export}}
              rest: {{upstream: api}}
            limits:
              rate: {{per: org, rate: 10000/day}}
              exports: {{per: org, concurrency: 2, groups: export}}
            default_plan: free
            plans:
              free:
                exports: {{concurrency: 0}}
                advice: The Pro plan has exports.
                link: https://example.com/pricing
              pro: {{rate: {{rate: 20000/day}}}}
              enterprise: {{rate: {{rate: 30000/day}}}}"
        ),
    )
}

/// The plan that the upstream is told, and the size of `rate`.
fn terms(client: &Client) -> Result<String> {
    let reply = client.get("/")?;
    let plan = reply.echo()?.header("x-plan").unwrap_or_default();
    Ok(format!("{plan} {}", reply.number("ratelimit-limit")?))
}

fn the_plan_is_the_first_that_is_stated(store: Store) -> Result<()> {
    let gateway = with_plans(store)?;
    let claiming = |plan| gateway.with_claims(json!({"sub": "ada", "org": "acme", "plan": plan}));
    let (key, _) = with_new_key(&gateway, "--org acme --plan pro")?;
    assert_eq!(terms(&gateway.user("ada", "acme"))?, "free 10000");
    assert_eq!(terms(&claiming("no-such-plan"))?, "free 10000");
    assert_eq!(terms(&with_new_key(&gateway, "--org acme")?.0)?, "free 10000");
    let pro = claiming("pro");
    for client in [&pro, &key] {
        assert_eq!(terms(client)?, "pro 20000");
    }
    gateway.run("orgs set acme --plan enterprise")?;
    for client in [&pro, &key] {
        assert_eq!(terms(client)?, "enterprise 30000");
    }
    Ok(())
}

fn an_override_beats_the_plan_until_it_ends(store: Store) -> Result<()> {
    let gateway = with_plans(store)?;
    let (ada, eve) = (gateway.user("ada", "acme"), gateway.user("eve", "globex"));
    for (command, adas, eves) in [
        ("set rate --rate 11000/day", "free 11000", "free 11000"),
        ("set rate --rate 12000/day --plan free", "free 12000", "free 12000"),
        ("set rate --rate 13000/day --org acme --reason launch", "free 13000", "free 12000"),
        ("orgs set acme --plan pro", "pro 13000", "free 12000"),
        ("reload", "pro 13000", "free 12000"),
        ("unset rate --org acme", "pro 20000", "free 12000"),
        ("unset rate --plan free", "pro 20000", "free 11000"),
        ("unset rate", "pro 20000", "free 10000"),
    ] {
        gateway.run(command)?;
        assert_eq!([terms(&ada)?, terms(&eve)?], [adas, eves], "after `{command}`");
    }

    let start = std::time::Instant::now();
    gateway.run("set rate --rate 14000/day --org acme --for 2s")?;
    eventually("the override to end", || Ok(terms(&ada)? == "pro 20000"))?;
    assert!(start.elapsed().as_secs() >= 1, "it never applied");
    Ok(())
}

#[test]
fn a_limit_of_zero_is_not_in_the_plan_and_the_plan_says_what_to_do() -> Result<()> {
    let gateway = with_plans(Store::Embedded)?;
    let reply = gateway.user("ada", "acme").get("/export")?;
    assert_eq!((reply.status, &*reply.error("code")), (403, "not_in_plan"));
    assert_eq!((&*reply.error("limit"), reply.header("retry-after")), ("exports", None));
    assert!(reply.error("message").contains("The Pro plan has exports."), "{reply:?}");
    assert!(reply.body.contains("https://example.com/pricing"), "{reply:?}");

    let pro = gateway.with_claims(json!({"sub": "ada", "org": "acme", "plan": "pro"}));
    assert_eq!(pro.get("/export")?.status, 200);
    Ok(())
}
