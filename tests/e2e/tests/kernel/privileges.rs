//! Which process may do what.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use edge_limiter_e2e::Result;
use edge_limiter_testbed::{
    eventually,
    instance::Setup,
    net::{SERVER_DEVICE, source},
};

use crate::host::Host;

const NONE: &str = "0000000000000000";
const NET_ADMIN: &str = "0000000000001000";

/// A line of a thread's `status` file.
fn field(thread: &Path, name: &str) -> Result<String> {
    let status = fs::read_to_string(thread.join("status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    Ok(value.with_context(|| format!("no {name}"))?.trim().to_owned())
}

/// The folder in `/proc` of the instance's only child.
pub(crate) fn keeper(host: &Host) -> Result<PathBuf> {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", host.instance.pid()))?;
    Ok(format!("/proc/{}", children.trim().parse::<u32>()?).into())
}

#[test]
fn no_thread_that_serves_has_root_or_a_capability_and_commands_still_work() -> Result<()> {
    let host = Host::with_gateway("")?;
    assert_eq!(host.client(source(1)).get("/")?.status, 200);
    for thread in fs::read_dir(format!("/proc/{}/task", host.instance.pid()))? {
        let thread = thread?.path();
        for name in ["Uid", "Gid", "Groups"] {
            assert!(field(&thread, name)?.split_whitespace().all(|id| id != "0"), "{name}");
        }
        for name in ["CapInh", "CapPrm", "CapEff", "CapAmb"] {
            assert_eq!(field(&thread, name)?, NONE, "{name}");
        }
        assert_eq!(field(&thread, "NoNewPrivs")?, "1");
    }
    host.instance.run("block 198.18.0.1")?;
    assert!(!host.hears(source(1))?);
    Ok(())
}

#[test]
fn the_keeper_has_one_capability_and_filters_an_interface_that_comes_back() -> Result<()> {
    let host = Host::start("block: [198.18.0.1]")?;
    assert_eq!(field(&keeper(&host)?, "CapPrm")?, NET_ADMIN);
    let wait_for = |mode| eventually(mode, || Ok(host.status()?["interfaces"][0]["mode"] == mode));

    host.network.server.ip(&format!("link delete {SERVER_DEVICE}"))?;
    wait_for("unfiltered")?;
    host.network.plug_in()?;
    wait_for("native")?;
    assert_eq!((host.hears(source(1))?, host.hears(source(2))?), (false, true));
    Ok(())
}

#[test]
fn without_privileges_the_kernel_tier_says_what_it_needs() -> Result<()> {
    let unprivileged = |setup: Setup| Ok(setup.under("setpriv --bounding-set -all"));
    let error = Host::prepared("", unprivileged).err().context("it started")?;
    assert!(format!("{error:#}").contains("needs root"), "{error:#}");
    Ok(())
}
