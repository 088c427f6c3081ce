//! `unblock` and `detach`, which must work when no instance does.

use anyhow::{Result, ensure};
use edge_limiter_config::{Config, Flags};
use edge_limiter_control::{
    Done,
    commands::{Status, Unblock},
    offline,
};

use crate::{arguments::Common, client::Client, run::STATE_FILE};

pub(crate) fn unblock(common: &Common, command: Unblock) -> Result<()> {
    let folder = common.state_dir()?;
    if let Some(client) = Client::connect(&folder)? {
        return common.print(&client.call(&command)?);
    }
    ensure!(
        folder.join(STATE_FILE).exists(),
        "no instance has run in {}; name its folder with --state-dir",
        folder.display()
    );
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    common.print(&runtime.block_on(offline::unblock(&folder, command))?)
}

pub(crate) fn detach(common: &Common, named: &[String]) -> Result<()> {
    let interfaces = match named {
        [] => Config::load(common.config_file(), Flags::default())?.kernel.interfaces,
        _ => named.to_vec(),
    };
    ensure!(!interfaces.is_empty(), "say which interface with --iface NAME");
    // Its keeper would put the filter back within seconds.
    if let Some(client) =
        common.state_dir().ok().and_then(|folder| Client::connect(&folder).ok()?)
    {
        let filtered =
            client.call(&Status {})?.kernel.into_iter().flat_map(|kernel| kernel.interfaces);
        for name in filtered.map(|interface| interface.name) {
            ensure!(
                !interfaces.contains(&name),
                "a running instance filters {name}; stop it, or let everything pass with `set kernel --mode report`"
            );
        }
    }
    let mut sentences = Vec::new();
    for interface in interfaces {
        sentences.push(match edge_limiter_kernel::offline::detach(&interface)? {
            true => format!("Detached from {interface}."),
            false => format!("{interface} had no filter."),
        });
    }
    common.print(&Done { message: sentences.join(" "), notes: Vec::new() })
}
