//! `set`, `unset` and `status`.

use std::{io::BufRead, io::BufReader, process::Stdio};

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores, json};
use edge_limiter_testbed::{
    eventually,
    instance::Setup,
    net::{Network, SERVER_DEVICE},
};

use crate::{PLANS, allowance, assert_has, caller, check_complaints, new_key, with_key};

in_both_stores!(changes_are_layered_live_and_outlast_a_reload_and_a_crash);

fn changes_are_layered_live_and_outlast_a_reload_and_a_crash(store: Store) -> Result<()> {
    let mut gateway = Gateway::on(store, PLANS)?;
    let keys = ["--org a", "--org b --plan pro", "--org c --plan pro"]
        .map(|options| new_key(&gateway, options).unwrap());
    let allowances =
        |gateway: &Gateway| keys.each_ref().map(|key| allowance(&with_key(gateway, key)).unwrap());
    assert_eq!(allowances(&gateway), [10, 50, 50]);

    assert_has(&gateway.run("set org-rate --rate 20/d")?, "keep their own numbers: pro");
    assert_eq!(allowances(&gateway), [20, 50, 50]);
    gateway.run("set org-rate --rate 60/d --plan pro")?;
    gateway.run("set org-rate --rate 70/d --org c --reason launch")?;
    assert_eq!(allowances(&gateway), [20, 60, 70]);

    gateway.reload(PLANS)?;
    gateway.kill();
    gateway.restart()?;
    assert_eq!(allowances(&gateway), [20, 60, 70]);
    let changes = &gateway.json("status")?["changes"];
    assert_eq!(changes.as_array().map(Vec::len), Some(3));
    assert_eq!([&changes[2]["org"], &changes[2]["reason"]], ["c", "launch"]);
    assert_has(&gateway.run("status")?, "DIFFERS FROM THE FILE");

    for (scope, left) in
        [("--org c", [20, 60, 60]), ("--plan pro", [20, 50, 50]), ("", [10, 50, 50])]
    {
        gateway.run(&format!("unset org-rate {scope}"))?;
        assert_eq!(allowances(&gateway), left);
    }
    assert_eq!(gateway.json("status")?["changes"], json!([]));
    Ok(())
}

#[test]
fn a_temporary_change_ends_in_the_change_before_it() -> Result<()> {
    let gateway = Gateway::start(PLANS)?;
    let client = caller(&gateway, "--org acme")?;
    for (scope, lasting) in [("", 700), ("--org acme", 800)] {
        gateway.run(&format!("set org-rate --rate {lasting}/d {scope}"))?;
        assert_has(
            &gateway.run(&format!("set org-rate --rate 900/d --for 1s {scope}"))?,
            "is now 900/d for 1s",
        );
        eventually("the change to end", || {
            Ok(gateway.json("status")?["changes"].to_string().matches("900/d").count() == 0)
        })?;
        eventually("the old number", || Ok(allowance(&client)? == lasting))?;
    }
    Ok(())
}

#[test]
fn the_latest_mode_holds_whether_it_was_set_for_all_or_for_one() -> Result<()> {
    let gateway = Gateway::start(
        "limits: {one: {per: ip, rate: 1/d}, two: {per: ip, rate: 1/d, mode: warn}}",
    )?;
    for (command, modes, status) in [
        ("set all --mode report", ["report", "report"], 200),
        ("set one --mode enforce", ["enforce", "report"], 429),
        ("set all --mode warn", ["warn", "warn"], 200),
        ("unset all", ["enforce", "warn"], 429),
    ] {
        gateway.run(command)?;
        let limits = &gateway.json("status")?["limits"];
        assert_eq!([&limits[0]["mode"], &limits[1]["mode"]], modes, "{command}");
        assert_eq!(gateway.client().statuses("/", 2)?[1], status, "{command}");
    }
    Ok(())
}

#[test]
fn a_mistake_names_its_remedy_and_changes_nothing() -> Result<()> {
    let gateway =
        Gateway::start(&format!("{PLANS}    routes: {{all: {{upstream: api, cost: 5}}}}"))?;
    check_complaints(
        &gateway,
        &[
            ("set org-rat --rate 5/s", "did you mean `org-rate`?"),
            ("set org-rate", "say what to change"),
            ("set org-rate --rate 5", "is not a rate such as 10/s"),
            ("set org-rate --quota 5/day", "takes `rate` and not `quota`"),
            ("set monthly --burst 5", "only token_bucket and leaky_bucket"),
            ("set org-rate --rate 9/s --plan prp", "did you mean `pro`?"),
            ("set org-rate --rate 9/s --plan pro --org acme", "not both"),
            ("set org-rate --rate 9/s --for 0s", "is not a duration"),
            ("set org-rate --mode report --org acme", "one mode for everyone"),
            ("set address --rate 9/s --org acme", "which orgs share"),
            ("set all --rate 9/s", "takes only --mode"),
            ("set kernel.udp --rate 9/s", "filters no interface"),
            ("set kernel.upd --rate 9/s", "neither a class of packet nor a port"),
            ("unset org-rate", "nothing is set for org-rate"),
            ("unset org-rat", "did you mean `org-rate`?"),
        ],
    )?;
    assert_eq!(gateway.json("status")?["changes"], json!([]));
    Ok(())
}

#[test]
fn a_change_that_the_file_no_longer_suits_is_set_aside_and_not_lost() -> Result<()> {
    let as_rate = "limits: {calls: {per: ip, rate: 10/d}}";
    let gateway = Gateway::start(as_rate)?;
    gateway.run("set calls --rate 20/d")?;
    gateway.reload("limits: {calls: {per: ip, quota: 30/day}}")?;
    assert_eq!(allowance(&gateway.client())?, 30);
    assert_has(&gateway.run("status")?, "it is a quota limit");
    gateway.reload(as_rate)?;
    assert_eq!(allowance(&gateway.client())?, 20);
    Ok(())
}

#[test]
fn kernel_budgets_are_set_by_class_level_and_port() -> Result<()> {
    let network = Network::new()?;
    let config = format!(
        "kernel: {{interfaces: {SERVER_DEVICE}, per_source: {{udp: {{rate: 70/s, burst: 90}}}}}}"
    );
    let mut instance = Setup::new(&config)?.inside(&network.server).start()?;
    for (command, reply) in [
        ("set kernel.udp --rate 500/s", "kernel.udp is now 500/s, burst 500."),
        ("set kernel.per_source.udp --burst 600", "kernel.udp is now 500/s, burst 600."),
        ("unset kernel.udp", "kernel.udp is now 70/s, burst 90."),
        ("set kernel.unverified.syn --rate unlimited", "kernel.unverified.syn is now unlimited."),
        ("set kernel.tcp/22 --rate 10/min", "kernel.tcp/22 is now 10/min, burst 10."),
        ("set kernel --mode report", "The kernel tier is now in report mode."),
    ] {
        assert_eq!(instance.run(command)?.trim(), reply);
    }
    check_complaints(
        &instance,
        &[
            ("set kernel.udp --rate 0/s", "must be at least 1"),
            ("set kernel.udp --mode report", "use `set kernel --mode`"),
            ("set kernel --mode warn", "packets cannot carry a warning"),
        ],
    )?;
    instance.restart()?;
    let kernel = &instance.json("status")?["kernel"];
    assert_eq!(
        [&kernel["mode"], &kernel["budgets"][6]["per_source"]["rate"]],
        ["report", "10/min"]
    );
    Ok(())
}

#[test]
fn watching_shows_new_totals_and_ends_with_its_reader() -> Result<()> {
    let gateway = Gateway::start("")?;
    let mut watch = gateway.command().args(["status", "--watch"]).stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines().map_while(Result::ok);
    let mut totals = lines.filter(|line| line.starts_with("Requests:")).take(60);
    assert_has(&totals.next().unwrap(), "0 forwarded");
    gateway.client().get("/")?;
    assert!(totals.any(|line| line.starts_with("Requests: 1 (")));
    drop(totals);
    assert!(watch.wait()?.success());
    Ok(())
}
