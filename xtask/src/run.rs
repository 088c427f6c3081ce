//! Starts the product, or the demonstration, and talks to it.

use std::{
    os::unix::{net::UnixStream, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use xshell::{Cmd, Shell};

use crate::host;

const STATE_DIR_VARIABLE: &str = "EDGE_LIMITER_STATE_DIR";

pub(crate) fn run(shell: &Shell, arguments: &[String]) -> Result<()> {
    let binary = host::build_release(shell, "edge-limiter")?;
    if arguments.iter().any(|argument| argument.split('=').next() == Some("--iface")) {
        let state_dir = format!("{STATE_DIR_VARIABLE}={}", state_dir(shell).display());
        return hand_over(
            host::as_root(shell, "env")?.arg(state_dir).arg(binary).arg("run").args(arguments),
        );
    }
    host::install(shell, &host::NETWORK_TOOLS)?;
    let demo = host::as_root(shell, host::build_release(shell, "edge-limiter-demo")?)?;
    let state_dir = demo_state_dir(shell);
    hand_over(demo.arg("--binary").arg(binary).arg("--state-dir").arg(state_dir).args(arguments))
}

pub(crate) fn control(shell: &Shell, arguments: &[String]) -> Result<()> {
    // An instance runs the binary as it was built, and a rebuild would only delay the command.
    let binary = host::target_dir(shell).join("release/edge-limiter");
    let binary = if binary.exists() { binary } else { host::build_release(shell, "edge-limiter")? };
    let demo = demo_state_dir(shell);
    let state_dir = if has_live_socket(&demo) { demo } else { state_dir(shell) };
    hand_over(shell.cmd(binary).args(arguments).env(STATE_DIR_VARIABLE, state_dir))
}

fn has_live_socket(folder: &Path) -> bool {
    let mut files = folder.read_dir().into_iter().flatten().flatten();
    files.any(|file| UnixStream::connect(file.path()).is_ok())
}

/// Apart from the other, so that the demonstration's keys and bans never reach a real instance.
fn demo_state_dir(shell: &Shell) -> PathBuf {
    state_dir(shell).with_extension("demo")
}

/// One for each checkout. It is outside the checkout because a Unix socket's path must be short,
/// and because the user that the instance becomes may not be able to enter the caller's home.
fn state_dir(shell: &Shell) -> PathBuf {
    let checkout = Sha256::digest(shell.current_dir().as_os_str().as_encoded_bytes());
    format!("/var/tmp/edge-limiter-{:02x}{:02x}{:02x}", checkout[0], checkout[1], checkout[2])
        .into()
}

/// Replaces this process, so that signals and the exit status are the command's own.
fn hand_over(command: Cmd<'_>) -> Result<()> {
    let description = command.to_string();
    let error = Command::from(command).current_dir(std::env::current_dir()?).exec();
    Err(error).with_context(|| format!("cannot start `{description}`"))
}
