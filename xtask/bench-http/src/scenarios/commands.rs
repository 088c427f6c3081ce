//! How long commands take on a large instance, in either store.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use edge_limiter_limits::{Calendar, Every, Moment, Subject, Zone};
use edge_limiter_testbed::{instance::Setup, process::Usage, redis::Redis};
use serde_json::json;

use super::operating::time;
use crate::bench::Bench;

const ORGS: usize = 100_000;
const ROUTES: usize = 10_000;
const SECTIONS: &str = "
listeners: [{address: '127.0.0.1:0'}]
upstreams: {api: {endpoints: 'http://127.0.0.1:1'}}
auth: {api_keys: {}}
limits:
  burst: {per: ip, rate: 10/s}
  monthly: {per: org, quota: 100000/month}
";
const FOR_EACH_USER: &str = "  personal: {per: user, quota: 100000/month}\n";
const COMMANDS: [&str; 9] = [
    "status",
    "set monthly --quota 5/month --org org-7",
    "reload",
    "keys list",
    "usage --org org-7",
    "usage --all --csv",
    "usage --all --json",
    "usage --all",
    "state export",
];

pub(super) fn many_orgs(bench: &Bench) -> Result<()> {
    run(bench, 0)
}

pub(super) fn many_users(bench: &Bench) -> Result<()> {
    run(bench, 10 * ORGS)
}

fn run(bench: &Bench, users: usize) -> Result<()> {
    let route = |n| format!("  r{n}: {{match: {{path: '/service-{n}/{{id}}'}}, upstream: api}}\n");
    let routes: String = (0..ROUTES).map(route).collect();
    let config =
        format!("{SECTIONS}{}routes:\n{routes}", if users > 0 { FOR_EACH_USER } else { "" });
    let (export, redis) = (export(users), Redis::start()?);
    let stores =
        [("embedded", String::new()), ("Redis", format!("store: {{redis: '{}'}}", redis.url()))];
    for (name, store) in stores.iter().filter(|(name, _)| name.contains(&bench.options.only)) {
        println!(
            "\n{ROUTES} routes, {ORGS} orgs with a key and an override, {users} users: {name}"
        );
        let mut setup = Setup::of(&bench.options.binary, &format!("{config}{store}"))?;
        setup.prints_log = false;
        let mut instance = setup.file("export.json", &export)?.start()?;
        time(bench, "state import", || instance.run("state import export.json").map(drop))?;
        time(bench, "a restart", || instance.restart())?;
        println!("{:>8} MB after it", Usage::of(instance.pid())?.memory / 1_000_000);
        for command in COMMANDS {
            time(bench, command, || {
                let lines = instance.run(command)?.lines().count();
                ensure!(!command.ends_with("--csv") || lines == 1 + ORGS + users, "{lines} lines");
                Ok(())
            })?;
        }
    }
    Ok(())
}

fn export(users: usize) -> String {
    let now = Moment::from(SystemTime::now());
    let period =
        Calendar { zone: &Zone::default(), every: Every::Month, billing_day: 1 }.period(now);
    let row = |limit: &str, Subject { digest, home, label, .. }| {
        let row = json!({
            "limit": limit, "digest": digest, "home": home, "label": label,
            "start": period.start.seconds(), "end": period.end.seconds(), "changed": now.seconds(),
            "size": 500_000, "used": 1234, "granted": 0, "overage": 0,
        });
        row.to_string()
    };
    let org = |number: usize| format!("org-{}", number % ORGS);
    let of_orgs = (0..ORGS).map(|n| row("monthly", Subject::org(&org(n))));
    let of_users =
        (0..users).map(|n| row("personal", Subject::user("", Some(&org(n)), &format!("user-{n}"))));
    let usage = of_orgs.chain(of_users).collect::<Vec<_>>().join(",");

    let records = (0..ORGS).map(org).flat_map(|org| {
        let digest = Subject::org(&org).digest;
        let numbers = json!([{"numbers": {"quota": "500000/month"}, "at": now}]);
        let key =
            json!({"id": digest.to_string()[..16], "org": org, "scopes": [], "created_at": now});
        let values = [
            (format!("org/{org}"), json!({"billing_day": 1})),
            (format!("override/monthly/{org}"), numbers),
            (format!("key/{digest}"), key),
        ];
        values.map(|(key, value)| json!({"key": key, "value": value, "changed": now}).to_string())
    });
    let records = records.collect::<Vec<_>>().join(",");
    format!(
        r#"{{"format": 1, "exported_at": "{now}", "records": [{records}], "usage": [{usage}]}}"#
    )
}
