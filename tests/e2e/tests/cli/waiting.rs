//! Commands that take long keep no other waiting.

use std::{
    fs::{self, File},
    io::Write,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::ensure;
use edge_limiter_e2e::{Gateway, Result, Store, json};
use edge_limiter_testbed::{
    eventually,
    redis::{Redis, Relay},
};
use serde_json::Value;

use crate::{PLANS, caller};

const MANY: u64 = 20_000;

/// An instance whose Redis is far away, so that much work takes seconds however quick the machine.
struct Distant {
    gateway: Gateway,
    redis: Redis,
    _relay: Relay,
}

impl Distant {
    fn start() -> Result<Self> {
        let redis = Redis::start()?;
        let relay = Relay::to(&redis, Duration::from_millis(30))?;
        let store = format!("    store: {{redis: '{}', timeout: 30s}}", relay.url());
        Ok(Self { gateway: Gateway::start(&format!("{PLANS}{store}"))?, redis, _relay: relay })
    }

    /// Writes `many.json`: an export with copies of the first entry of `part`, each changed by `vary`.
    fn write_export(&self, part: &str, vary: impl Fn(&mut Value, u64)) -> Result<()> {
        let source = Gateway::start(PLANS)?;
        caller(&source, "--org acme")?.get("/")?;
        let mut export = source.json("state export")?;
        let copies = (0..MANY).map(|number| {
            let mut entry = export[part][0].clone();
            vary(&mut entry, number);
            entry
        });
        export[part] = copies.collect();
        self.gateway.write("many.json", export.to_string())
    }

    /// Checks that `status` is asked and answered while `command` is between a tenth and nine
    /// tenths done. `progress` counts up to [`MANY`].
    fn check_status_amid(&self, command: &str, progress: impl Fn() -> Result<u64>) -> Result<()> {
        let (mut running, mut answers) = (begin(&self.gateway, command)?, 0);
        while running.try_wait()?.is_none() {
            let before = progress()?;
            self.gateway.run("status")?;
            answers += u32::from(MANY / 10 < before && progress()? < MANY / 10 * 9);
        }
        ensure!(running.wait()?.success(), "`{command}` failed");
        ensure!(answers > 0, "`status` waited for `{command}`");
        Ok(())
    }
}

fn begin(gateway: &Gateway, command: &str) -> Result<Child> {
    Ok(gateway.command().args(command.split(' ')).stdout(Stdio::null()).spawn()?)
}

#[test]
fn status_answers_while_usage_is_imported_and_while_it_is_reported() -> Result<()> {
    let distant = Distant::start()?;
    distant.write_export("usage", |row, number| {
        let digest = json!(format!("{number:032x}"));
        (row["digest"], row["home"]) = (digest.clone(), digest);
    })?;
    distant.check_status_amid("state import many.json", || distant.redis.query("DBSIZE"))?;
    let before = distant.redis.calls("hmget")?;
    distant.check_status_amid("usage --all", || Ok(distant.redis.calls("hmget")? - before))
}

#[test]
fn status_answers_while_records_are_imported() -> Result<()> {
    let distant = Distant::start()?;
    distant.write_export("records", |key, number| {
        key["key"] = json!(format!("key/{number:032x}"));
    })?;
    let records: Vec<String> = distant.redis.query("KEYS *:meta")?;
    let count = format!("HLEN {}", records[0].replace(":meta", ":records"));
    distant.check_status_amid("state import many.json", || distant.redis.query(&count))?;
    assert_eq!(distant.gateway.json("keys list")?["keys"].as_array().unwrap().len() as u64, MANY);
    Ok(())
}

#[test]
fn commands_work_while_a_reload_reads_its_lists() -> Result<()> {
    let gateway =
        Gateway::prepared(Store::Embedded, "kernel: {block_files: [drop.txt]}", |setup| {
            setup.file("drop.txt", "")
        })?;
    let path = gateway.path("drop.txt");
    fs::remove_file(&path)?;
    assert!(Command::new("mkfifo").args(["-m", "644"]).arg(&path).status()?.success());
    let mut reload = begin(&gateway, "reload")?;
    // A pipe opens once the instance reads it, and does not end before it is closed here.
    let mut list = File::options().write(true).open(&path)?;
    for command in ["status", "block 127.0.9.2"] {
        let mut running = begin(&gateway, command)?;
        eventually(command, || Ok(running.try_wait()?.is_some()))?;
    }
    list.write_all(b"127.0.9.1")?;
    drop(list);
    assert!(reload.wait()?.success());
    let lists = gateway.json("list")?;
    assert_eq!(
        json!([lists["in_block_files"], lists["blocked"][0]["network"]]),
        json!([1, "127.0.9.2"])
    );
    Ok(())
}
