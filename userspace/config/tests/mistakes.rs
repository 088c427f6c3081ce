//! Each mistake is reported with its line, its cause and a remedy.

use std::path::Path;

use edge_limiter_config::{Config, Flags, Problem};

/// Stands on line 1, so that a row's own text starts on line 2.
const UPSTREAM: &str = "upstreams: {api: {endpoints: http://127.0.0.1:1}}\n";

fn parse(text: &str) -> Result<Config, Problem> {
    Config::parse(&format!("{UPSTREAM}{text}"), Path::new("/nowhere"), Flags::default())
}

#[test]
fn a_mistake_names_its_line_and_its_remedy() {
    let rows = [
        ("limts: {}", 2, "did you mean `limits`?"),
        ("workers:\u{a0}2\nuser: a", 2, "no-break"),
        ("plans:\n  pro:\n    advice:", 4, "has no value"),
        ("workers: \"2\"", 2, "no quotes"),
        ("limits:\n  a: {per: user, rte: 1/s}", 3, "did you mean `rate`?"),
        ("limits:\n  a: {per: user, rate: 10/fortnight}", 3, "a rate such as 10/s"),
        ("limits:\n  a: {per: user, rate: 1.5/s}", 3, "whole count"),
        ("limits:\n  a: {per: usr, rate: 1/s}", 3, "one of user, org"),
        ("limits:\n  a: {rate: 1/s}", 3, "say what it counts by"),
        ("limits:\n  a: {per: ip, rate: 1/s, quota: 1/day}", 3, "exactly one of"),
        ("limits:\n  a: {per: ip, rate: 1/s, burst: -1}", 3, "whole number"),
        ("limits:\n  a: {per: ip, rate: 1/s, burst: 2, algorithm: sliding_log}", 3, "remove it"),
        ("limits:\n  a: {per: ip, quota: 1/day, time_zone: Mars/Base}", 3, "a time zone such as"),
        ("limits:\n  a: {per: ip, rate: 1/s, over: trickle}", 3, "`bandwidth`"),
        ("limits:\n  a: {per: ip, rate: 1/s, groups: [none]}", 3, "no route group"),
        ("limits:\n  a: {per: \"header:x\", rate: 1/s}", 3, "add a wider enforced limit"),
        ("limits:\n  a: {per: [ip, ja4], rate: 1/s}", 3, "add a wider enforced limit"),
        ("limits:\n  a: {per: ip, rate: 1/s}\n  a: {per: ip, rate: 2/s}", 4, "duplicate"),
        ("limits:\n  all: {per: ip, rate: 1/s}", 3, "reserved"),
        ("limits:\n  \"a b\": {per: ip, rate: 1/s}", 3, "letters, digits"),
        (
            "limits: {rate: {per: ip, rate: 1/s}}\nplans:\n  pro:\n    rat: {rate: 2/s}",
            5,
            "did you mean `rate`?",
        ),
        (
            "limits: {a: {per: ip, rate: 1/s}}\nplans:\n  pro:\n    a: {quota: 2/day}",
            5,
            "it takes `rate`",
        ),
        ("plans: {free: {}}\ndefault_plan: fre", 3, "did you mean `free`?"),
        ("routes:\n  a: {upstream: apj}", 3, "did you mean `api`?"),
        ("routes:\n  a: {match: {path: /a}}", 3, "`upstream`"),
        ("routes:\n  a: {upstream: {api: 0}}", 3, "weight above 0"),
        ("routes:\n  a: {upstream: api, match: {path: /a/*}}", 3, "`path_prefix`"),
        ("routes:\n  a: {upstream: api, match: {path: \"/a/:id\"}}", 3, "{name}"),
        ("routes:\n  a: {upstream: api, match: {host: \"a.example:80\"}}", 3, "no port"),
        ("routes:\n  a: {upstream: api}\n  b: {upstream: api}", 4, "same requests as `a`"),
        ("routes:\n  a: {upstream: api, auth: required}", 3, "no `auth` section"),
        ("routes:\n  a: {upstream: api, rewrite: {path: \"/{id}\"}}", 3, "uses {id}"),
        (
            "routes:\n  a: {upstream: api, request_headers: {set: {host: b}}}",
            3,
            "`rewrite: {host: NAME}`",
        ),
        ("routes:\n  a: {redirect: {status: 301}}", 3, "leads to itself"),
        (
            "routes:\n  a: {upstream: api, cost: 5}\nlimits:\n  b: {per: ip, rate: 2/s}",
            5,
            "costs 5",
        ),
        ("cors: {origins: [\"*\"], credentials: true}", 2, "list the origins"),
        ("cors: {origins: [app.example.com]}", 2, "an origin such as"),
        ("listeners:\n  - address: 8080", 3, "an address and port"),
        ("listeners:\n  - {address: \"0.0.0.0:1\", proxy_protocol: true}", 3, "`trusted_proxies`"),
        ("listeners:\n  - {address: \"0.0.0.0:1\", max_body: 10}", 3, "a size such as"),
        ("auth:\n  jwt:\n    - {audience: api}", 4, "has no keys"),
        ("kernel:\n  block: [192.0.2.7/2]", 3, "host bits"),
        ("escalation: {after: 0/s}", 2, "`escalation: off`"),
    ];
    let wrong: Vec<_> = rows
        .into_iter()
        .map(|(text, line, remedy)| (text, line, remedy, parse(text).err()))
        .filter(|(_, line, remedy, problem)| {
            problem.as_ref().is_none_or(|problem| {
                problem.line != Some(*line) || !problem.message.contains(remedy)
            })
        })
        .map(|(text, .., problem)| format!("{text:?}: {problem:?}"))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn what_is_valid_but_unlikely_is_a_warning() {
    let rows = [
        ("auth: {jwt: [{secret: short}]}", "short enough to guess"),
        ("trusted_proxies: {networks: 0.0.0.0/0}", "any client can choose its address"),
        ("limits: {a: {per: user, rate: 1/s}}", "counts each address"),
        ("auth: {jwt: [{key_file: absent.pem}]}", "/nowhere/absent.pem does not exist"),
        (
            "limits: {a: {per: org, rate: 1/min}, b: {per: org, quota: 5000/day}}",
            "cannot be reached",
        ),
    ];
    for (text, expected) in rows {
        let warnings = parse(text).expect(text).warnings;
        assert!(
            warnings.iter().any(|warning| warning.message.contains(expected)),
            "{text}: {warnings:?}"
        );
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = format!("{UPSTREAM}limits:\n  a:\n    per: ip\n    rate: 60/min\n");
    let read = |text: &str| {
        let config = Config::parse(text, Path::new(""), Flags::default()).expect(text);
        (config.upstreams.len(), config.limits[0].numbers)
    };
    let forms = [
        format!("\u{feff}{clean}"),
        format!("---\n{clean}...\n"),
        clean.replace('\n', " \r\n"),
        clean.replace("60/min", "\"60 / minute\""),
        clean.trim_end().to_owned(),
    ];
    for form in forms {
        assert_eq!(read(&form), read(&clean), "{form:?}");
    }
}

#[test]
fn the_state_folder_is_found_in_a_file_that_has_a_mistake() {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("state-folder.yaml");
    let rows = [
        ("limts: [\nstate_dir: state # here\n", Some("state")),
        ("{\"state_dir\": \"state\", \"limts\": {}}", Some("state")),
        ("limts: [\n", None),
    ];
    for (text, expected) in rows {
        std::fs::write(&file, text).unwrap();
        assert_eq!(Config::state_dir_in(&file), Ok(expected.map(|name| file.with_file_name(name))));
    }
}
