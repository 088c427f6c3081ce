//! Finds or builds the binary under test.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

const BINARY_VARIABLE: &str = "EDGE_LIMITER_BINARY";

/// The binary that `EDGE_LIMITER_BINARY` names, as `cargo xtask test` does, or else a fresh build.
pub fn binary() -> Result<&'static Path> {
    static BINARY: LazyLock<Result<PathBuf>> =
        LazyLock::new(|| match env::var_os(BINARY_VARIABLE) {
            Some(path) => Ok(path.into()),
            None => build(),
        });
    BINARY.as_deref().map_err(|error| anyhow!("{error:#}"))
}

fn build() -> Result<PathBuf> {
    let remedy = format!("run `cargo xtask test`, or name a binary in {BINARY_VARIABLE}");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--package", "edge-limiter", "--message-format=json-render-diagnostics"]);
    // Cargo set these for the test, and build scripts that watch them would all run again.
    for (name, _) in env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().context(remedy.clone())?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "cannot build edge-limiter; {remedy}\n{complaint}");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let built = messages.flatten().filter_map(|m| m["executable"].as_str().map(PathBuf::from));
    built.last().context(remedy)
}
