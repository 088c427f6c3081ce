//! The demonstration, as a new user runs it.

use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use edge_limiter_testbed::{
    http::Client,
    instance::{Setup, binary},
    process::{Process, Signal},
};

#[test]
fn it_shows_the_flood_offers_commands_that_work_and_leaves_nothing_behind() -> Result<()> {
    let control = Setup::new("")?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_edge-limiter-demo"));
    command.arg("--binary").arg(binary()?).arg("--state-dir").arg(control.state_dir());
    let mut demo = Process::start(command.stdin(Stdio::null()), &control.path("shown"))?;
    demo.wait_until("the first round", |demo| demo.log().find("Ctrl-C"))?;

    let shown = demo.log();
    let line = |start| shown.lines().map(str::trim).find(|line| line.starts_with(start));
    let line = |start| line(start).with_context(|| format!("no {start:?} in {shown}"));
    assert!(line("Ada")?.ends_with(" served") && line("Bob at")?.contains(" served"), "{shown}");
    assert!(!line("UDP")?.contains(" 0 stopped"), "{shown}");

    let curl: Vec<_> = line("curl")?.split(['\'', ' ']).collect();
    let address = curl[7].trim_start_matches("http://").trim_end_matches("/orders");
    assert_eq!(
        Client::new(address.parse()?).header("x-api-key", curl[5]).get("/orders")?.status,
        200
    );
    for words in shown.lines().filter_map(|line| line.trim().strip_prefix("cargo xtask ctl ")) {
        control.run(words.trim_end_matches("--watch"))?;
    }

    demo.signal(Signal::INT)?;
    assert!(demo.wait()?.success() && !control.state_dir().exists());
    assert!(!std::fs::exists(format!("/run/netns/edge-{}-0-server", demo.pid()))?);
    Ok(())
}
