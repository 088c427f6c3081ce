//! The endurance run, which is too long for CI.

use anyhow::Result;
use xshell::Shell;

use crate::host;

pub(crate) fn soak(shell: &Shell, arguments: &[String]) -> Result<()> {
    let tools = [&host::NETWORK_TOOLS[..], &[("redis-server", "redis-server")]];
    host::install(shell, &tools.concat())?;
    let binary = host::build_release(shell, "edge-limiter")?;
    let soak = host::build_release(shell, "edge-limiter-soak")?;
    Ok(host::as_root(shell, soak)?.arg("--binary").arg(binary).args(arguments).quiet().run()?)
}
