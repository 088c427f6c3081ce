//! Tests and lints.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    ebpf,
    host::{self, Tool},
};

const TOOLS: &[Tool] = &[
    ("cc", "build-essential"),
    ("chromium", "chromium"),
    ("curl", "curl"),
    ("h2load", "nghttp2-client"),
    ("nft", "nftables"),
    ("promtool", "prometheus"),
    ("redis-server", "redis-server"),
    ("strace", "strace"),
    ("systemd-analyze", "systemd"),
    ("tshark", "tshark"),
    ("/usr/lib/python3/dist-packages/jsonschema/__init__.py", "python3-jsonschema"),
    ("/usr/lib/python3/dist-packages/urllib3/__init__.py", "python3-urllib3"),
    ("/usr/lib/python3/dist-packages/websockets/__init__.py", "python3-websockets"),
    ("/usr/lib/python3/dist-packages/yaml/__init__.py", "python3-yaml"),
];

/// Cargo builds as the calling user; only the test executables run as root.
pub(crate) fn test(shell: &Shell, arguments: &[String]) -> Result<()> {
    host::install(shell, &[TOOLS, &host::NETWORK_TOOLS].concat())?;
    host::install_recent(shell, ("valkey-check-rdb", "valkey-tools"))?;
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
    cargo = cargo.args(arguments);
    if host::find_or_fetch(shell, "grpcurl")?.is_some() {
        return Ok(cargo.run()?);
    }
    let separator = arguments.iter().all(|argument| argument != "--").then_some("--");
    cargo.args(separator).args(["--skip", "grpcurl"]).run()?;
    eprintln!("The tests that use grpcurl were left out. To run them, install it or micromamba.");
    Ok(())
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
