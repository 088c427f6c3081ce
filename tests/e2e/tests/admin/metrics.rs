//! `/metrics`, and the rules and the dashboard that read them.

use std::{fs::File, process::Command};

use edge_limiter_e2e::{Result, Store, complete};
use edge_limiter_testbed::{
    eventually,
    http::{Api, Client},
    instance::Setup,
    net::{self, Network, SERVER, SERVER_DEVICE},
    redis::Redis,
};

use crate::{ADMIN, READ_TOKEN, TOKEN, start, stranger, text};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/monitoring");

fn promtool(command: &mut Command) {
    let verdict = command.output().unwrap();
    assert!(
        verdict.status.success(),
        "{}{}",
        String::from_utf8_lossy(&verdict.stdout),
        String::from_utf8_lossy(&verdict.stderr)
    );
}

fn wait_for_samples(admin: &Client, samples: &[&str]) -> Result<String> {
    for sample in samples {
        eventually(sample, || {
            Ok(text(&admin.get("/metrics")?)
                .lines()
                .any(|line| line.strip_prefix("edge_limiter_") == Some(sample)))
        })?;
    }
    Ok(text(&admin.get("/metrics")?))
}

#[test]
fn counts_are_exact_outlast_a_reload_and_take_no_label_from_a_caller() -> Result<()> {
    let config = "
        routes: {orders: {match: {path_prefix: /orders}, upstream: api, group: shop}}
        limits: {strict: {per: ip, rate: 3/d}, trial: {per: ip, rate: 1/d, mode: report}}";
    let gateway = start(Store::Embedded, config)?;
    for number in 0..5 {
        gateway.client().get(&format!("/orders/{number}"))?;
    }
    gateway.client().call("MADE-UP", "/made-up").send()?;
    gateway.run("reload")?;
    let metrics = wait_for_samples(
        &stranger(&gateway)?.bearer(READ_TOKEN),
        &[
            r#"requests_total{route="orders",status="200"} 3"#,
            r#"requests_total{route="orders",status="429"} 2"#,
            r#"requests_total{route="",status="404"} 1"#,
            r#"refusals_total{limit="strict",group="shop"} 2"#,
            r#"would_refuse_total{limit="trial"} 2"#,
            r#"added_delay_seconds_bucket{le="+Inf"} 5"#,
            "request_duration_seconds_count 6",
        ],
    )?;
    assert!(!metrics.to_lowercase().contains("made-up") && !metrics.contains("127.0.0.1"));
    Ok(())
}

#[test]
fn promtool_accepts_the_metrics_of_every_part_and_the_examples_use_no_others() -> Result<()> {
    let network = Network::new()?;
    let (api, mut redis) = (network.server.enter(Api::start)?, network.server.enter(Redis::start)?);
    let config = format!(
        "{ADMIN}kernel: {{interfaces: {SERVER_DEVICE}, block: [{}]}}\nlimits: {{any: {{per: ip, rate: 0}}}}",
        net::source(1)
    );
    let setup = Setup::new(&complete(&config, &api, Some(&redis)))?.inside(&network.server);
    let instance = setup.env("ADMIN_TOKEN", TOKEN).start()?;
    let admin = stranger(&instance)?.inside(&network.server).bearer(TOKEN);
    network.udp_from(net::source(1))?.send_to(b"blocked", (SERVER, 9))?;
    instance.client().get("/")?;
    wait_for_samples(&admin, &["store_up 1", r#"interface_filtered{interface="edge0"} 1"#])?;
    redis.kill();
    let metrics = wait_for_samples(
        &admin,
        &["store_up 0", r#"packets_total{outcome="dropped",reason="blocked",class="udp"} 1"#],
    )?;

    instance.write("metrics.txt", &metrics)?;
    promtool(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(File::open(instance.path("metrics.txt"))?),
    );
    for file in ["alerts.yaml", "grafana.json"] {
        let example = std::fs::read_to_string(format!("{EXAMPLES}/{file}"))?;
        let words = example.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
        for name in words.filter(|word| word.starts_with("edge_limiter_")) {
            assert!(
                metrics.contains(&format!("\n{name} ")) || metrics.contains(&format!("\n{name}{{")),
                "{file} reads {name}"
            );
        }
    }
    Ok(())
}

#[test]
fn promtool_accepts_the_rules_and_the_dashboards_queries() -> Result<()> {
    let dashboard: serde_json::Value =
        serde_json::from_reader(File::open(format!("{EXAMPLES}/grafana.json"))?)?;
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules: String = targets
        .map(|target| format!("  - {{record: query, expr: {}}}\n", target["expr"]))
        .collect();
    let folder = Setup::new(&format!(
        "groups:\n- name: panels\n  rules:\n{}",
        rules.replace("$__rate_interval", "1m")
    ))?;
    promtool(
        Command::new("promtool").args(["check", "rules", "--lint=none"]).arg(folder.config_path()),
    );
    promtool(
        Command::new("promtool")
            .args(["check", "rules", "--lint-fatal", "alerts.yaml"])
            .current_dir(EXAMPLES),
    );
    Ok(())
}
