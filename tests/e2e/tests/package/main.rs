//! What is handed to others: the .deb, its unit, and the examples.

#![expect(clippy::unwrap_used, reason = "a helper that panics fails its test, as it should")]

mod examples;
mod system_calls;

use std::{fs, process::Command, time::Duration};

use edge_limiter_e2e::{Result, complete};
use edge_limiter_testbed::{
    http::{Api, Client},
    instance::{Setup, binary},
    net::{self, Flood, FloodKind, Network, SERVER, SERVER_DEVICE},
};

const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{command:?}: {stdout}{stderr}");
    stdout + &stderr
}

/// Runs both tiers, twice over the same state, through the command `wrapper` and with no
/// capability but those named.
fn check_main_job(setup: Setup, wrapper: &str, capabilities: &str) -> Result<()> {
    let network = Network::new()?;
    let api = network.server.enter(Api::start)?;
    let config = format!(
        "kernel: {{interfaces: {SERVER_DEVICE}, per_source: {{udp: 10/min}}}}\nlisteners: [{{address: '{SERVER}:8080'}}]\n\
         limits: {{few: {{per: ip, quota: 3/month}}}}"
    );
    setup.configure(&complete(&config, &api, None))?;
    let names = capabilities.to_lowercase().replace("cap_", "");
    let bounds: String = names
        .split([' ', ','])
        .filter(|name| !name.is_empty())
        .map(|name| format!(",+{name}"))
        .collect();
    let mut setup = setup
        .inside(&network.server)
        .under(&format!("{wrapper} setpriv --no-new-privs --bounding-set -all{bounds}"));
    setup.arguments.push("--keep-attached".into());
    let mut instance = setup.start()?;

    let client = Client::new(instance.address()).inside(&network.client);
    assert_eq!(client.statuses("/", 2)?, [200, 200]);
    instance.restart()?;
    instance.wait_for_log("adopted the filter")?;
    instance.run("reload")?;
    assert_eq!(client.statuses("/", 2)?, [200, 429]);
    let (kind, duration) = (FloodKind::Udp(9), Duration::from_millis(300));
    Flood { kind, sources: vec![net::source(1)], packets_per_second: 5000, duration }
        .run(&network)?;
    assert!(instance.json("status")?["kernel"]["dropped"].as_u64() > Some(0));
    Ok(())
}

#[test]
fn the_deb_has_its_parts_and_does_the_main_job_within_its_units_bounds() -> Result<()> {
    let folder = Setup::new("")?;
    let mut build = Command::new(format!("{PROJECT}/packaging/deb/build.sh"));
    let package = output(build.arg(binary()?).arg(folder.path("")));
    output(
        Command::new("dpkg-deb").args(["--raw-extract", package.trim()]).arg(folder.path("root")),
    );
    let read = |path: &str| fs::read_to_string(folder.path(&format!("root/{path}"))).unwrap();
    assert!(read("DEBIAN/control").contains("Depends: libc6 (>= 2."));
    assert!(read("DEBIAN/conffiles").contains("/etc/edge-limiter/edge-limiter.yaml"));
    assert!(read("usr/share/bash-completion/completions/edge-limiter").contains("--ignore-saved"));
    let page = folder.path("root/usr/share/man/man1/edge-limiter-keys-create.1.gz");
    assert!(output(Command::new("zcat").arg(page)).contains("Create an API key"));

    let installed = folder.path("root/usr/bin/edge-limiter");
    let setup = Setup::of(&installed, &read("etc/edge-limiter/edge-limiter.yaml"))?;
    setup.run("check")?;
    let unit = read("lib/systemd/system/edge-limiter.service");
    setup.write(
        "edge-limiter.service",
        unit.replace("/usr/bin/edge-limiter", &installed.to_string_lossy()),
    )?;
    let verdict = output(
        Command::new("systemd-analyze")
            .args(["verify", "--man=no"])
            .arg(setup.path("edge-limiter.service")),
    );
    assert!(!verdict.contains("edge-limiter"), "{verdict}");
    let setting = |name| unit.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    let trace = folder.path("trace");
    let tracer = system_calls::tracer(setting("SystemCallFilter="), &trace);
    check_main_job(setup, &tracer, setting("CapabilityBoundingSet="))?;
    assert_eq!(fs::read_to_string(trace)?, "", "the unit forbids these calls");
    Ok(())
}

#[test]
fn the_daemon_sets_configuration_is_valid_and_its_capabilities_are_enough() -> Result<()> {
    let manifest = fs::read_to_string(format!("{PROJECT}/packaging/kubernetes/daemonset.yaml"))?;
    let between =
        |start: &str, end: &str| manifest.split_once(start).unwrap().1.split_once(end).unwrap().0;
    let setup = Setup::new(between("edge-limiter.yaml: |", "---"))?;
    setup.run("check")?;
    check_main_job(setup, "", between("add: [", "]"))
}
