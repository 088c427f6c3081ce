//! The JSON Schema, and the client that the manual recommends.

use std::process::Command;

use edge_limiter_e2e::{Gateway, Result};
use edge_limiter_testbed::instance::Setup;

use crate::{PROJECT, output};

/// Prints how many of the manual's configurations pass, and fails on one that does not.
const VALIDATE: &str = r#"
import glob, json, jsonschema, re, sys, yaml
schema = json.load(open(sys.argv[1]))
jsonschema.Draft7Validator.check_schema(schema)
validator = jsonschema.Draft7Validator(schema)
pages = [open(page).read() for page in glob.glob('docs/*.md') + ['README.md']]
blocks = [block for page in pages for block in re.findall(r'```yaml\n(.*?)```', page, re.S)]
for block in blocks + [open('userspace/cli/src/init.yaml').read(), 'escalation: off']:
    validator.validate(yaml.safe_load(block))
for wrong in ['limts: {}', 'limits: {a: {per: ip, rat: 1/s}}', 'limits: {a: {algorithm: leaky}}', 'plans: {pro: {a: {brust: 1}}}',
              'workers: many', 'listeners: [{}]', 'routes: {a: {match: {pth: /}}}', 'kernel: {per_source: {udp: {rte: 1/s}}}']:
    assert not validator.is_valid(yaml.safe_load(wrong)), wrong
print(len(blocks))
"#;

#[test]
fn the_schema_accepts_the_manuals_configurations_and_no_typo() -> Result<()> {
    let setup = Setup::new("")?;
    setup.write("schema.json", setup.run("schema")?)?;
    let mut python = Command::new("/usr/bin/python3");
    let passed =
        output(python.args(["-c", VALIDATE]).arg(setup.path("schema.json")).current_dir(PROJECT));
    assert!(passed.trim().parse::<u32>()? > 20);
    Ok(())
}

#[test]
fn the_example_client_waits_retries_a_write_safely_and_gives_up_on_a_quota() -> Result<()> {
    let gateway = Gateway::start(
        "
        auth: $JWT
        routes: {all: {upstream: api, idempotency: required}}
        limits:
          pace: {per: user, rate: 1/2s}
          monthly: {per: org, quota: 3/month}",
    )?;
    let token = edge_limiter_e2e::token(edge_limiter_e2e::json!({"sub": "ada"}));
    let script = "import client, sys\n\
                  for number in range(4): print(client.call(sys.argv[1], sys.argv[2], {'number': number})[0])";
    let mut python = Command::new("/usr/bin/python3");
    python.args(["-B", "-c", script, &format!("http://{}/orders", gateway.address()), &token]);
    let statuses = output(python.current_dir(format!("{PROJECT}/examples")).env("no_proxy", "*"));
    assert_eq!(statuses, "200\n200\n200\n429\n");
    assert_eq!(gateway.api.requests(), 3);
    // One refusal for each wait at most: it never asks before its time.
    assert!(gateway.json("status")?["gateway"]["refused"].as_u64() <= Some(4));
    Ok(())
}
