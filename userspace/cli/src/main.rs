//! The `edge-limiter` binary: commands and wiring.

mod arguments;
mod backup;
mod caller;
mod check;
mod client;
mod generate;
mod import;
mod init;
mod replay;
mod rescue;
mod run;
mod show;
mod state_dir;
mod watch;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::Parser;
use edge_limiter_control::commands::{Allow, Block, Disallow, Status};
use edge_limiter_kernel::Keeper;

use crate::arguments::{Action, Arguments, KeysAction, OrgsAction, StateAction};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    Keeper::run_if_requested();
    run::opener::run_if_requested();
    match act(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has seen enough.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}", show::plain(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn act(Arguments { action, common }: Arguments) -> Result<()> {
    match action {
        Action::Init => init::init(&common),
        Action::Run(arguments) => run::run(&common, arguments),
        Action::Check => check::check(&common),
        Action::Reload(command) => common.ask(command),
        Action::Status { watch: false } => common.ask(Status {}),
        Action::Status { watch: true } => watch::watch(&common),
        Action::Set(command) => common.ask(command),
        Action::Unset(command) => common.ask(command),
        Action::Block(command) => common.ask(Block { caller: caller::ssh_peer(), ..command }),
        Action::Unblock(command) => rescue::unblock(&common, command),
        Action::Allow(command) => common.ask(Allow(command)),
        Action::Disallow(command) => common.ask(Disallow(command)),
        Action::List(command) => common.ask(command),
        Action::Orgs(OrgsAction::Set(command)) => common.ask(command),
        Action::Orgs(OrgsAction::Show(command)) => common.ask(command),
        Action::Orgs(OrgsAction::List(command)) => common.ask(command),
        Action::Keys(KeysAction::Create(command)) => common.ask(command),
        Action::Keys(KeysAction::List(command)) => common.ask(command),
        Action::Keys(KeysAction::Revoke(command)) => common.ask(command),
        Action::Usage { command, csv } => show::usage(&common, command, csv),
        Action::Grant(command) => common.ask(command),
        Action::Reset(command) => common.ask(command),
        Action::Explain(command) => common.ask(command),
        Action::Refusals(command) => common.ask(command),
        Action::Audit(command) => common.ask(command),
        Action::Replay { logs } => replay::replay(&common, &logs),
        Action::State(StateAction::Export { file }) => backup::export(&common, file.as_deref()),
        Action::State(StateAction::Import { file }) => backup::import(&common, file.as_deref()),
        Action::Import(format) => import::import(&common, format),
        Action::Schema => generate::schema(),
        Action::Completions { shell } => generate::completions(shell),
        Action::Man { folder } => generate::man(&folder),
        Action::Detach { interfaces } => rescue::detach(&common, &interfaces),
    }
}
