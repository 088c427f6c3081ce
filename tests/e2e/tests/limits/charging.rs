//! A request is charged to all of its limits or to none.

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores};
use edge_limiter_testbed::instance::Setup;

use crate::{served, used};

in_both_stores!(
    a_refusal_spends_nothing,
    a_cost_applies_to_rates_and_quotas,
    a_request_stays_charged_when_its_client_hangs_up,
);

fn a_refusal_spends_nothing(store: Store) -> Result<()> {
    let gateway = Gateway::on(
        store,
        "
        auth: $JWT
        limits:
          address: {per: ip, rate: 8/day}
          user: {per: user, rate: 3/day}
          org: {per: org, rate: 5/day}
          monthly: {per: org, quota: 100/month}",
    )?;
    for (user, org, expected, refused_by) in [
        ("ada", "acme", 3, "user"),
        ("bob", "acme", 2, "org"),
        ("eve", "globex", 3, "user"),
        ("kim", "globex", 0, "address"),
    ] {
        let client = gateway.user(user, org);
        assert_eq!(served(&client, "/", 20)?, expected, "{user}");
        assert_eq!(client.get("/")?.error("limit"), refused_by, "{user}");
    }
    assert_eq!(served(&gateway.user("kim", "globex").from([127, 0, 0, 2]), "/", 20)?, 2);
    assert_eq!((used(&gateway, "acme", "monthly")?, gateway.api.requests()), (5, 10));
    Ok(())
}

fn a_cost_applies_to_rates_and_quotas(store: Store) -> Result<()> {
    let gateway = Gateway::on(
        store,
        "
        auth: $JWT
        routes:
          export: {match: {path: /export}, upstream: api, cost: 10}
          rest: {upstream: api}
        limits:
          rate: {per: org, rate: 25/day}
          monthly: {per: org, quota: 100/month}
          slots: {per: org, concurrency: 5}",
    )?;
    let ada = gateway.user("ada", "acme");
    assert_eq!(served(&ada, "/export", 5)?, 2);
    assert_eq!(served(&ada, "/", 10)?, 5);
    assert_eq!(used(&gateway, "acme", "monthly")?, 25);
    Ok(())
}

#[test]
fn a_cost_that_can_never_fit_is_an_error_and_not_a_wait() -> Result<()> {
    let config = |burst| {
        format!(
            "
            auth: $JWT
            routes: {{export: {{upstream: api, cost: 10}}}}
            limits: {{rate: {{per: org, rate: 100/min, burst: {burst}}}}}"
        )
    };
    let gateway = Gateway::start(&config(10))?;
    let told = gateway.json("set rate --rate 100/min --burst 9 --org acme")?;
    assert!(told["notes"].to_string().contains("costs 10"), "{told}");
    assert_eq!(gateway.user("ada", "acme").get("/")?.error("code"), "cost_exceeds_limit");
    let file = Setup::new(&edge_limiter_e2e::complete(&config(9), &gateway.api, None))?;
    assert!(file.complaint("check --config edge-limiter.yaml")?.contains("costs 10"));

    // An override can also be outgrown by a later file.
    gateway.run("set rate --rate 100/min --burst 10 --org acme")?;
    if gateway.reload(&config(50).replace("cost: 10", "cost: 20")).is_ok() {
        let reply = gateway.user("ada", "acme").get("/")?;
        assert!(reply.status != 200 && reply.header("retry-after").is_none(), "{reply:?}");
    }
    Ok(())
}

fn a_request_stays_charged_when_its_client_hangs_up(store: Store) -> Result<()> {
    let gateway = Gateway::on(
        store,
        "
        routes:
          login: {match: {path: /login}, upstream: api, group: auth}
          rest: {upstream: api}
        limits:
          plain: {per: ip, rate: 1/day, except_groups: auth}
          failures: {per: ip, rate: 1/day, count: 401, groups: auth}",
    )?;
    for path in ["/", "/login"] {
        let impatient = gateway.client().call("GET", &format!("{path}?hold=head")).start()?;
        gateway.api.wait_until_holding(1)?;
        drop(impatient);
        gateway.api.wait_until_holding(0)?;
        assert_eq!(gateway.client().statuses(path, 5)?, [429; 5], "{path}");
    }
    Ok(())
}

#[test]
fn a_limit_covers_its_groups_and_never_an_exempt_route() -> Result<()> {
    let gateway = Gateway::start(
        "
        listeners: [{address: '127.0.0.1:0', health: /healthz}]
        routes:
          search: {match: {path: /search}, upstream: api, group: search}
          suggest: {match: {path: /suggest}, upstream: api, group: search}
          login: {match: {path: /login}, upstream: api, group: auth}
          hook: {match: {path: /hook}, upstream: api, limits: none}
          rest: {upstream: api}
        limits:
          searches: {per: ip, rate: 2/day, groups: [search]}
          most: {per: ip, rate: 5/day, except_groups: [auth]}
          everything: {per: ip, rate: 9/day}",
    )?;
    for (path, expected) in
        [("/search", 2), ("/suggest", 0), ("/", 3), ("/login", 4), ("/hook", 10), ("/healthz", 10)]
    {
        assert_eq!(served(&gateway.client(), path, 10)?, expected, "{path}");
    }
    assert_eq!(gateway.client().get("/hook")?.header("ratelimit-limit"), None);
    Ok(())
}

#[test]
fn each_http2_stream_is_charged() -> Result<()> {
    let gateway = Gateway::start("limits: {address: {per: ip, rate: 7/day}}")?;
    let client = gateway.client().http2();
    let mut connection = client.connect()?;
    let streams: Vec<_> =
        (0..30).map(|_| connection.start(client.call("GET", "/"))).collect::<Result<_>>()?;
    let statuses: Vec<_> =
        streams.into_iter().map(|stream| Ok(stream.finish()?.status)).collect::<Result<_>>()?;
    assert_eq!([200, 429].map(|status| statuses.iter().filter(|&&s| s == status).count()), [7, 23]);
    Ok(())
}
