//! `state export` and `state import`, earlier periods, and a full disk.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores, json};
use edge_limiter_testbed::{eventually, instance::Setup, process::Process};
use serde_json::Value;

use crate::{PLANS, allowance, assert_has, caller, check_complaints, new_key, with_key};

in_both_stores!(
    an_export_moves_everything_to_another_store,
    an_earlier_month_is_reported_as_it_was
);

fn an_export_moves_everything_to_another_store(store: Store) -> Result<()> {
    let (old, new) = (Gateway::start(PLANS)?, Gateway::on(store, PLANS)?);
    let key = new_key(&old, "--org acme")?;
    with_key(&old, &key).statuses("/", 4)?;
    for command in [
        "orgs set acme --plan pro",
        "set org-rate --rate 77/d --org acme",
        "block 127.0.9.1",
        "grant monthly 5 --org acme",
    ] {
        old.run(command)?;
    }
    let file = new.path("backup.json");
    old.run(&format!("state export {}", file.display()))?;
    assert_eq!(fs::metadata(&file)?.permissions().mode() & 0o777, 0o600);

    for _ in 0..2 {
        assert_has(&new.run("state import backup.json")?, "Imported 4 records and 1 usage count.");
    }
    for command in ["usage --all", "keys list", "orgs list", "list"] {
        assert_eq!(new.json(command)?, old.json(command)?, "{command}");
    }
    assert_eq!(allowance(&with_key(&new, &key))?, 77);

    new.run(&format!("keys revoke {key}"))?;
    new.run("state import backup.json")?;
    assert_eq!(with_key(&new, &key).get("/")?.status, 401);
    Ok(())
}

fn an_earlier_month_is_reported_as_it_was(store: Store) -> Result<()> {
    let gateway = Gateway::on(store, PLANS)?;
    caller(&gateway, "--org acme")?.get("/")?;
    eventually("the usage", || Ok(gateway.json("usage --all")?["limits"][0]["used"] == 1))?;
    let mut export = gateway.json("state export")?;
    let row = &mut export["usage"][0];
    let this_month = row["start"].as_i64().unwrap();
    let month_before = jiff::Timestamp::from_second(this_month - 1)?.strftime("%Y-%m").to_string();
    let start = format!("{month_before}-01T00:00:00Z").parse::<jiff::Timestamp>()?.as_second();
    for (name, value) in
        [("start", start), ("changed", start), ("end", this_month), ("size", 600), ("used", 555)]
    {
        row[name] = value.into();
    }
    gateway.write("earlier.json", export.to_string())?;
    gateway.run("state import earlier.json")?;

    for who in ["--all", "--org acme"] {
        let lines = &gateway.json(&format!("usage {who} --period {month_before}"))?["limits"];
        assert_eq!(json!([lines[0]["used"], lines[0]["limit"], lines[1]]), json!([555, 600, null]));
        assert_eq!(gateway.json(&format!("usage {who}"))?["limits"][0]["used"], 1);
    }
    Ok(())
}

#[test]
fn a_damaged_export_imports_nothing() -> Result<()> {
    let gateway = Gateway::start(PLANS)?;
    gateway.run("block 127.0.9.1 127.0.9.2")?;
    let export = gateway.json("state export")?;
    gateway.run("unblock 127.0.9.1 127.0.9.2")?;
    let with = |pointer: &str, value: Value| {
        let mut export = export.clone();
        *export.pointer_mut(pointer).unwrap() = value;
        export.to_string()
    };
    for (text, complaint) in [
        (export.to_string()[..100].to_owned(), "is not a whole file from `state export`"),
        (with("/format", json!(99)), "has format 99"),
        (
            with("/records/1/key", json!("block/nonsense")),
            "nothing was imported: record \"block/nonsense\"",
        ),
        (with("/records/1/value", json!({"at": 5})), "nothing was imported"),
    ] {
        gateway.write("backup.json", text)?;
        check_complaints(&gateway, &[("state import backup.json", complaint)])?;
        assert_eq!(gateway.json("status")?["blocked"], 0);
    }
    gateway.write("backup.json", format!("\u{feff}{export:#}").replace('\n', "\r\n"))?;
    gateway.run("state import backup.json")?;
    assert_eq!(gateway.json("status")?["blocked"], 2);
    Ok(())
}

/// A small file system that only the returned process has mounted, and a way into it.
fn small_disk(folder: &Setup) -> Result<(Process, PathBuf)> {
    let place = folder.path("disk");
    fs::create_dir(&place)?;
    let script = "mount -t tmpfs -o size=8m none \"$0\" && echo mounted && exec sleep 600";
    let mut command = Command::new("unshare");
    let mut holder = Process::start(
        command.args(["--mount", "sh", "-c", script]).arg(&place),
        &folder.path("mount.log"),
    )?;
    holder.wait_until("the mount", |holder| holder.log().contains("mounted").then_some(()))?;
    let inside = format!("/proc/{}/root{}", holder.pid(), place.display());
    Ok((holder, inside.into()))
}

#[test]
fn a_full_disk_is_a_clear_error_and_corrupts_nothing() -> Result<()> {
    let folder = Setup::new("")?;
    let (_holder, disk) = small_disk(&folder)?;
    let mut gateway = Gateway::prepared(Store::Embedded, PLANS, |setup| {
        Ok(setup.with_state_dir(disk.join("state")))
    })?;
    let key = new_key(&gateway, "--org acme")?;
    assert!(fs::write(disk.join("filler"), vec![0; 8 << 20]).is_err());

    // The file has some room of its own, which these use up.
    let block = |round| {
        let networks: Vec<_> = (0..250).map(|host| format!("198.18.{round}.{host}")).collect();
        gateway.run(&format!("block {} --reason {}", networks.join(" "), "x".repeat(900)))
    };
    let (saved, error) =
        (0..100).find_map(|round| Some((round * 250, block(round).err()?))).unwrap();
    assert_has(&error.to_string(), "check the disk's free space");
    assert_eq!(gateway.json("status")?["blocked"], saved);
    assert_eq!(with_key(&gateway, &key).get("/")?.status, 200);

    fs::remove_file(disk.join("filler"))?;
    gateway.run("set org-rate --rate 33/d")?;
    gateway.kill();
    gateway.restart()?;
    assert_eq!(gateway.json("status")?["blocked"], saved);
    assert_eq!(allowance(&with_key(&gateway, &key))?, 33);
    Ok(())
}
