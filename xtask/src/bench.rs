//! Benchmarks, each beside what it is compared with.

use anyhow::{Result, bail};
use xshell::Shell;

use crate::host;

pub(crate) fn bench(shell: &Shell, arguments: &[String]) -> Result<()> {
    match arguments.split_first() {
        None => packets(shell, &[]).and_then(|()| http(shell, &[])),
        Some((name, rest)) if name == "packets" => packets(shell, rest),
        Some((name, rest)) if name == "http" => http(shell, rest),
        Some((name, _)) => bail!("there is no benchmark `{name}`; choose `packets` or `http`"),
    }
}

fn packets(shell: &Shell, arguments: &[String]) -> Result<()> {
    host::install(
        shell,
        &[&host::NETWORK_TOOLS[..], &[("nft", "nftables"), ("iperf3", "iperf3")]].concat(),
    )?;
    let bench = host::build_release(shell, "edge-limiter-bench-packets")?;
    Ok(host::as_root(shell, bench)?.args(arguments).quiet().run()?)
}

fn http(shell: &Shell, arguments: &[String]) -> Result<()> {
    host::install(shell, &[("nginx", "nginx"), ("wrk", "wrk"), ("haproxy", "haproxy")])?;
    let binary = host::build_release(shell, "edge-limiter")?;
    let bench = host::build_release(shell, "edge-limiter-bench-http")?;
    Ok(shell.cmd(bench).arg("--binary").arg(binary).args(arguments).quiet().run()?)
}
