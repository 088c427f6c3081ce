//! The Debian package.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::host;

pub(crate) fn package(shell: &Shell) -> Result<()> {
    let binary = host::build_release(shell, "edge-limiter")?;
    let folder = host::target_dir(shell).join("package");
    Ok(cmd!(shell, "sh packaging/deb/build.sh {binary} {folder}").quiet().run()?)
}
