//! `schema`, `completions` and `man`: files for editors, shells and packages.

use std::{
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::arguments::Arguments;

pub(crate) fn schema() -> Result<()> {
    Ok(writeln!(io::stdout(), "{:#}", edge_limiter_config::schema())?)
}

pub(crate) fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "edge-limiter", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub(crate) fn man(folder: &Path) -> Result<()> {
    clap_mangen::generate_to(Arguments::command(), folder)
        .with_context(|| format!("cannot write to {}", folder.display()))
}
