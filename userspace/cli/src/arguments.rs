//! The command line.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use edge_limiter_config::{Config, Flags};
use edge_limiter_control::commands::*;

use crate::run::RunArguments;

/// Used when it is in the current folder and no other file is named.
pub(crate) const DEFAULT_FILE: &str = "edge-limiter.yaml";

#[derive(Parser)]
#[command(bin_name = "edge-limiter", version, about)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) action: Action,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Options for every command")]
pub(crate) struct Common {
    /// The configuration [default: edge-limiter.yaml, if it is here]
    #[arg(short, long, global = true, value_name = "FILE", env = "EDGE_LIMITER_CONFIG")]
    pub(crate) config: Option<PathBuf>,
    /// Where the instance keeps its state and its socket
    #[arg(long, global = true, value_name = "FOLDER", env = "EDGE_LIMITER_STATE_DIR")]
    pub(crate) state_dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Action {
    /// Write a short, commented configuration
    Init,
    Run(RunArguments),
    /// Validate a configuration, and say what each plan may do
    Check,
    Reload(Reload),
    /// Show what the instance is doing, and how it differs from its file
    Status {
        /// Refresh every second, with rates
        #[arg(long)]
        watch: bool,
    },
    Set(Set),
    Unset(Unset),
    Block(Block),
    Unblock(Unblock),
    /// Exempt addresses or prefixes from blocks, bans and packet budgets
    Allow(Block),
    /// Undo `allow`
    Disallow(Unblock),
    List(List),
    /// Set or show an org's plan, billing day and time zone
    #[command(subcommand)]
    Orgs(OrgsAction),
    /// Create, list or revoke API keys
    #[command(subcommand)]
    Keys(KeysAction),
    /// Show what has been used of the limits
    #[group(skip)]
    Usage {
        #[command(flatten)]
        command: Usage,
        /// Print CSV
        #[arg(long, conflicts_with = "json")]
        csv: bool,
    },
    Grant(Grant),
    Reset(Reset),
    Explain(Explain),
    Refusals(ListRefusals),
    Audit(Audit),
    /// Run access logs through a configuration, and say who would be refused
    Replay {
        /// Common, combined or JSON, gzipped or not; - is standard input
        #[arg(required = true, value_name = "LOG")]
        logs: Vec<PathBuf>,
    },
    /// Back up or restore what commands have saved, and quota usage
    #[command(subcommand)]
    State(StateAction),
    /// Turn another gateway's routes into a configuration
    #[command(subcommand)]
    Import(crate::import::Format),
    /// Take the filter off interfaces; works with no instance running
    Detach {
        /// Repeat it for more [default: those of the configuration]
        #[arg(long = "iface", value_name = "NAME")]
        interfaces: Vec<String>,
    },
    /// Print the configuration's JSON Schema, for editors
    Schema,
    /// Print completions for a shell
    Completions {
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man {
        folder: PathBuf,
    },
}

#[derive(Subcommand)]
pub(crate) enum OrgsAction {
    Set(SetOrg),
    Show(ShowOrg),
    List(ListOrgs),
}

#[derive(Subcommand)]
pub(crate) enum KeysAction {
    Create(CreateKey),
    List(ListKeys),
    Revoke(RevokeKey),
}

#[derive(Subcommand)]
pub(crate) enum StateAction {
    /// Write out saved changes, orgs, key hashes, bans and quota usage
    Export {
        /// A file to create [default: standard output]
        file: Option<PathBuf>,
    },
    /// Take in an export; what it does not mention stays
    Import {
        /// [default: standard input]
        file: Option<PathBuf>,
    },
}

impl Common {
    pub(crate) fn required_config(&self) -> Result<Config> {
        let file = self.config_file().with_context(|| {
            format!("there is no {DEFAULT_FILE} here; name a file with --config")
        })?;
        Ok(Config::load(Some(file), Flags::default())?)
    }

    pub(crate) fn config_file(&self) -> Option<&Path> {
        self.config.as_deref().or(Some(Path::new(DEFAULT_FILE)).filter(|file| file.exists()))
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_command_is_well_formed() {
        super::Arguments::command().debug_assert();
    }
}
