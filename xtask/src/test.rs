//! Tests and lints.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    ebpf,
    host::{self, Tool},
};

const TOOLS: [Tool; 4] = [
    ("cc", "build-essential"),
    ("curl", "curl"),
    ("nft", "nftables"),
    ("redis-server", "redis-server"),
];

/// Cargo builds as the calling user; only the test executables run as root.
pub(crate) fn test(shell: &Shell, arguments: &[String]) -> Result<()> {
    host::install(shell, &[&TOOLS[..], &host::NETWORK_TOOLS].concat())?;
    ebpf::rebuild_if_stale(shell)?;
    let target = host::target_dir(shell);
    cmd!(shell, "cargo build --package edge-limiter --target-dir {target}").run()?;
    let mut cargo = cmd!(shell, "cargo test --workspace --no-fail-fast")
        .env("EDGE_LIMITER_BINARY", target.join("debug/edge-limiter"));
    if let [sudo, ..] = host::root_prefix()? {
        eprintln!(
            "The tests make network namespaces and load BPF programs, so they run with sudo."
        );
        cargo = cargo.arg("--config").arg(format!("target.'cfg(unix)'.runner=['{sudo}', '-E']"));
    }
    Ok(cargo.args(arguments).run()?)
}

pub(crate) fn lint(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo clippy --workspace --all-targets --locked -- --deny warnings").run()?;

    ebpf::install_core_sources(shell)?;
    let target = ebpf::target_dir(shell);
    let _folder = shell.push_dir("xdp-limiter");
    cmd!(shell, "cargo fmt --check").run()?;
    Ok(ebpf::cargo(shell, "clippy", &target).args(["--", "--deny", "warnings"]).run()?)
}
