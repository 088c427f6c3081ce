//! `telemetry.access_log`.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    process::Command,
    thread,
};

use edge_limiter_e2e::{Gateway, Result, Store, complete, json, token};
use edge_limiter_testbed::{eventually, instance::Setup};
use serde_json::Value;

use crate::{ADMIN, TOKEN, stranger, text};

const LOGGING: &str = "telemetry: {access_log: access.log}\n";

fn lines(setup: &Setup, name: &str) -> Result<Vec<Value>> {
    let text = fs::read_to_string(setup.path(name)).unwrap_or_default();
    assert!(text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')), "{text}");
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    Ok(whole.map(serde_json::from_str).collect::<Result<_, _>>()?)
}

#[test]
fn each_request_is_one_line_of_text_with_its_decision_and_no_secret() -> Result<()> {
    let limits =
        "limits: {once: {per: org, rate: 1/d}, by-token: {per: 'header:x-token', rate: 9/d}}";
    let mut gateway = Gateway::start(&format!("{LOGGING}auth: $JWT\n{limits}"))?;
    let org = "\"}\\ Müller \u{202e}😀";
    let bearer = token(json!({"sub": "ada", "org": org}));
    let client = gateway
        .client()
        .bearer(&bearer)
        .header("x-token", "hush-header")
        .header("cookie", "id=hush-cookie");
    let replies =
        [client.get("/a%22%1B?key=hush-query")?, client.get("/b")?, gateway.client().get("/c")?];
    gateway.stop()?;

    let logged = lines(&gateway, "access.log")?;
    assert_eq!(logged.len(), 3);
    let summaries = replies.each_ref().map(|reply| {
        let line =
            logged.iter().find(|line| line["id"].as_str() == reply.header("x-request-id")).unwrap();
        assert_eq!(
            (&line["bytes"], &line["address"]),
            (&reply.body.len().into(), &json!("127.0.0.1"))
        );
        line["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        ["path", "status", "org", "code", "limit", "admitted"].map(|name| line[name].clone())
    });
    assert_eq!(
        json!(summaries),
        json!([
            ["/a%22%1B", 200, org, null, null, true],
            ["/b", 429, org, "rate_limit_exceeded", "once", false],
            ["/c", 401, null, "missing_credentials", null, null],
        ])
    );
    let whole = fs::read_to_string(gateway.path("access.log"))?;
    assert!(!whole.contains("hush") && !whole.contains(&bearer[bearer.len() - 20..]));
    Ok(())
}

#[test]
fn it_follows_a_rotation_unasked_and_root_follows_no_link() -> Result<()> {
    let mut gateway = Gateway::start(&format!("{LOGGING}user: root"))?;
    for name in ["access.log.2", "access.log.1"] {
        gateway.client().get("/")?;
        eventually("the line", || Ok(lines(&gateway, "access.log")?.len() == 1))?;
        fs::rename(gateway.path("access.log"), gateway.path(name))?;
    }
    gateway.stop()?;
    symlink(gateway.path("access.log.1"), gateway.path("access.log"))?;
    assert!(gateway.complaint("run")?.contains("cannot write the access log"));

    gateway.configure(&complete("telemetry: {access_log: stdout}", &gateway.api, None))?;
    gateway.restart()?;
    gateway.client().get("/shown")?;
    gateway.wait_for_log(r#""path":"/shown""#)
}

#[test]
fn a_reader_that_stalls_loses_lines_and_holds_up_no_request() -> Result<()> {
    let mut reader = None;
    let mut gateway =
        Gateway::prepared(Store::Embedded, &format!("{LOGGING}{ADMIN}workers: 1"), |setup| {
            let pipe = setup.path("access.log");
            Command::new("mkfifo").arg(&pipe).status()?;
            reader = Some(thread::spawn(|| File::open(pipe)));
            Ok(setup.env("ADMIN_TOKEN", TOKEN))
        })?;
    let (admin, long) = (stranger(&gateway)?.bearer(TOKEN), format!("/{}", "x".repeat(15_000)));
    eventually("lines to be dropped", || {
        assert_eq!(gateway.client().statuses(&long, 200)?, [200; 200]);
        Ok(!text(&admin.get("/metrics")?).contains("access_log_dropped_total 0"))
    })?;
    assert!(gateway.stop()?.success());
    drop(reader);
    Ok(())
}
