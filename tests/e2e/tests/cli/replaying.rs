//! `replay`.

use std::{fs, process::Command, thread};

use edge_limiter_e2e::{Gateway, Result, json};
use edge_limiter_testbed::instance::Setup;
use serde_json::Value;

use crate::{assert_has, check_complaints};

const UPSTREAM: &str = "upstreams: {api: {endpoints: 'http://127.0.0.1:1'}}\n";

/// A line in the combined format, `second` seconds into 17 January 2027.
fn line(address: &str, second: u32, request: &str, status: u16) -> String {
    let time = format!(
        "17/Jan/2027:{:02}:{:02}:{:02} +0000",
        second / 3600,
        second / 60 % 60,
        second % 60
    );
    format!("{address} - - [{time}] \"{request} HTTP/1.1\" {status} 12 \"-\" \"curl/8\"\n")
}

fn replay(config: &str, log: &str) -> Result<Value> {
    Setup::new(&format!("{UPSTREAM}{config}"))?.file("access.log", log)?.json("replay access.log")
}

#[test]
fn the_gateways_own_log_gives_the_decisions_that_it_made() -> Result<()> {
    let mut gateway = Gateway::start("
        telemetry: {access_log: access.log}
        escalation: off
        auth: $JWT
        routes:
          login: {match: {path: /login}, upstream: api, auth: none, group: auth}
          chat: {match: {path: /chat}, upstream: api, group: ai, usage: {tokens: {reserve: 5, header: content-length}}}
          item: {match: {path: '/items/{id}'}, upstream: api, cost: 2, group: shop}
          beta: {match: {path: '/items/{id}', headers: {x-beta: 'yes'}}, upstream: api, group: shop}
        limits:
          bucket: {per: user, rate: 20/50ms, burst: 6, groups: shop}
          window: {per: org, rate: 40/200ms, algorithm: sliding_window, groups: shop}
          item: {per: [org, 'param:id'], rate: 9/100ms, algorithm: fixed_window, groups: shop}
          daily: {per: org, quota: 300/day, groups: shop}
          trial: {per: user, rate: 30/d, mode: report, groups: shop}
          tokens: {per: org, quota: 900/day, unit: tokens, groups: ai}
          address: {per: ip, rate: 9999/d}
          login: {per: 'body:email', rate: 3/h, count: 401, algorithm: sliding_log, groups: auth}
        default_plan: free
        plans: {free: {}, pro: {bucket: {burst: 12}, daily: {quota: 500/day}}}")?;
    // Each thread has counters of its own, so that the order of its lines is that of its decisions.
    thread::scope(|scope| {
        for (org, plan) in [("acme", "free"), ("globex", "pro")] {
            let gateway = &gateway;
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(org.len() as u64);
                let users = ["ada", "bob"].map(|user| {
                    gateway.with_claims(json!({"sub": user, "org": org, "plan": plan}))
                });
                let mut connection = users[0].connect().unwrap();
                for _ in 0..900 {
                    let user = &users[random.usize(..2)];
                    let call = match random.u8(..10) {
                        0 => user
                            .call(
                                "POST",
                                &format!("/login?status={}", [200, 401][random.usize(..2)]),
                            )
                            .json(&json!({"email": format!("{}@{org}", random.u8(..5))})),
                        1 => user.call("GET", &format!("/chat?bytes={}", random.u8(1..40))),
                        2 => gateway.client().call("GET", "/items/1"),
                        3 => user.call("GET", "/items/1").header("x-beta", "yes"),
                        _ => user.call("GET", &format!("/items/{}", random.u8(..3))),
                    };
                    connection.send(call).unwrap();
                }
            });
        }
    });
    let live = gateway.json("status")?["gateway"].take();
    gateway.stop()?;

    let replayed = gateway.json("replay access.log")?;
    assert_eq!(
        [&replayed["newly_refused"], &replayed["newly_admitted"], &replayed["unreadable"]],
        [0, 0, 0]
    );
    assert_eq!(
        [&replayed["refused"], &replayed["skipped"]],
        [&live["refused"], &live["unauthorized"]]
    );
    for (then, now) in
        live["limits"].as_array().unwrap().iter().zip(replayed["limits"].as_array().unwrap())
    {
        assert_eq!(
            then[if now["mode"] == "enforce" { "refused" } else { "would_refuse" }],
            now["refused"],
            "{}",
            now["name"]
        );
        assert!(
            now["refused"] != 0
                || !matches!(now["name"].as_str(), Some("login" | "tokens" | "trial"))
        );
    }

    gateway.configure(
        &fs::read_to_string(gateway.config_path())?.replace("rate: 3/h", "rate: 999/h"),
    )?;
    let eased = gateway.json("replay access.log")?;
    assert_eq!(
        [&eased["newly_admitted"], &eased["newly_refused"]],
        [&replayed["limits"][4]["refused"], &json!(0)]
    );
    Ok(())
}

#[test]
fn the_logs_clock_decides_across_files_in_any_order_and_packed_or_not() -> Result<()> {
    let burst = |second| line("198.51.100.7", second, "GET /", 200).repeat(100);
    for (algorithm, refused) in [("fixed_window", 0), ("sliding_log", 100)] {
        let config = format!(
            "{UPSTREAM}limits: {{minute: {{per: ip, rate: 100/min, algorithm: {algorithm}}}}}"
        );
        let setup = Setup::new(&config)?
            .file("access.log.1", burst(59))?
            .file("access.log", burst(61).replace('\n', "\r\n"))?;
        assert!(Command::new("gzip").arg(setup.path("access.log.1")).status()?.success());
        let report = setup.json("replay access.log access.log.1.gz")?;
        assert_eq!(
            json!([report["requests"], report["refused"], report["from"]]),
            json!([200, refused, "2027-01-17T00:00:59Z"])
        );
    }
    Ok(())
}

#[test]
fn the_suggested_number_spares_all_but_one_caller_in_a_thousand() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(8);
    let mut log = String::new();
    for caller in 0..2000_u32 {
        let (address, start) =
            (format!("198.18.{}.{}", caller / 256, caller % 256), random.u32(..3000));
        let count = if caller < 2 { 500 } else { random.u32(1..20) };
        log.extend((0..count).map(|_| line(&address, start + random.u32(..100), "GET /", 200)));
    }
    let kinds = ["token_bucket", "leaky_bucket", "fixed_window", "sliding_log", "sliding_window"];
    let limits = kinds.map(|algorithm| ("rate", "2/min", format!("algorithm: {algorithm}")));
    for (kind, tight, more) in limits.into_iter().chain([("quota", "2/day", String::new())]) {
        let need = |number: &str| {
            let config = format!("limits: {{calls: {{per: ip, {kind}: {number}, {more}}}}}");
            replay(&config, &log).unwrap()["limits"][0]["plans"][0].take()
        };
        let first = need(tight);
        assert!(
            first["callers"] == 2000 && first["callers_refused"].as_u64() > Some(1000),
            "{first}"
        );
        let suggested = first["spares_nearly_all"][kind].as_str().unwrap();
        assert!(suggested.split('/').next().unwrap().parse::<u64>()? < 20, "{suggested}");
        assert_eq!(need(suggested)["callers_refused"], 2, "{more}");
    }
    Ok(())
}

#[test]
fn routes_proxies_counted_statuses_and_delays_apply_to_another_servers_log() -> Result<()> {
    let config = "
trusted_proxies: {networks: 10.0.0.0/8}
routes: {login: {match: {path: /login, methods: POST}, upstream: api, group: auth}, slow: {match: {path: /slow}, upstream: api, group: slow}}
limits:
  login: {per: ip, rate: 2/h, count: 401, groups: auth}
  slow: {per: ip, rate: 1/s, over: delay, hold: 3s, groups: slow}";
    let through_proxy = |client: &str, request, status| {
        line("10.0.0.1", 0, request, status).replace('\n', &format!(" \"6.6.6.6, {client}\"\n"))
    };
    let log = [
        through_proxy("198.51.100.1", "POST /login", 200).repeat(5),
        through_proxy("198.51.100.2", "POST /a/../%6Cogin?x", 401).repeat(5),
        line("198.51.100.3", 0, "GET /slow", 200).repeat(6),
        line("198.51.100.3", 0, "GET /login", 405),
        line("198.51.100.3", 0, "\\x16\\x03\\x01", 400),
    ];
    let report = replay(config, &log.concat())?;
    assert_eq!(
        [
            &report["requests"],
            &report["skipped"],
            &report["limits"][1]["throttled"],
            &report["limits"][1]["refused"]
        ],
        [16, 2, 3, 2]
    );
    assert_eq!(
        report["limits"][0]["most_refused"],
        json!([{"subject": "address 198.51.100.2", "requests": 5, "refused": 3}])
    );
    Ok(())
}

#[test]
fn lines_that_cannot_be_read_are_counted_and_shown_as_text() -> Result<()> {
    let good = line("198.51.100.7", 0, "GET /", 200);
    let setup = Setup::new(&format!("{UPSTREAM}limits: {{calls: {{per: ip, rate: 1/s}}}}"))?
        .file(
            "mixed.log",
            format!("\u{feff}{good}\x1b[2J nonsense\n\n{}\n{good}", "x".repeat(1 << 20)),
        )?
        .file("other.log", "not a log\n")?
        .file("cut.gz", b"\x1f\x8b\x08\0")?;
    let printed = setup.run("replay mixed.log")?;
    for part in [
        "Of 2 requests",
        "1 (50.00%) would be refused",
        "2 lines could not be read",
        "mixed.log:2: \\u{1b}[2J nonsense",
        "mixed.log:4: xxx",
    ] {
        assert_has(&printed, part);
    }
    check_complaints(
        &setup,
        &[
            (
                "replay other.log",
                "no line is in the common, combined or JSON format; other.log:1: not a log",
            ),
            ("replay mixed.log cut.gz", "cannot read cut.gz"),
            ("replay absent.log", "cannot read absent.log"),
        ],
    )
}

#[test]
fn nginxs_durations_fill_concurrency_slots() -> Result<()> {
    let ended = |second: u32, lasted: f32| {
        let line = json!({"remote_addr": "198.51.100.7", "msec": 1_800_000_000 + second, "request_time": lasted, "request": "GET / HTTP/1.1"});
        format!("{line}\n")
    };
    // Three run at once from second 8 to 9, and the last has the slots to itself.
    let log = [ended(9, 1.0), ended(10, 5.0), ended(11, 10.0), ended(20, 1.0)].concat();
    let report = replay("limits: {slots: {per: ip, concurrency: 2}}", &log)?;
    assert_eq!(report["refused"], 1);
    assert_eq!(report["limits"][0]["plans"][0]["spares_nearly_all"], json!({"concurrency": "3"}));
    Ok(())
}

#[test]
fn lines_may_end_in_lf_crlf_or_cr_alone() -> Result<()> {
    let log = line("198.51.100.7", 0, "GET /", 200).repeat(3) + "nonsense\n";
    for ending in ["\n", "\r\n", "\r"] {
        let report = replay("limits: {two: {per: ip, rate: 2/min}}", &log.replace('\n', ending))?;
        let found =
            [&report["requests"], &report["refused"], &report["unreadable_examples"][0]["line"]];
        assert_eq!(found, [3, 1, 4], "{ending:?}");
    }
    Ok(())
}
