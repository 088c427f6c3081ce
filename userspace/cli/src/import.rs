//! `import`.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Subcommand;
use edge_limiter_config::{Endpoint, read_text};
use edge_limiter_import::{Imported, Options};

use crate::{
    arguments::Common,
    show::{Page, Show, plain},
};

const MAX_MEBIBYTES: usize = 32;

#[derive(Subcommand)]
pub(crate) enum Format {
    /// Print the configuration for Gateway, HTTPRoute and GRPCRoute manifests
    GatewayApi {
        /// YAML or JSON; `-` is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The Gateway to import, if there are several
        #[arg(long, value_name = "NAME")]
        gateway: Option<String>,
        /// Import only this listener; repeat it for more
        #[arg(long = "listener", value_name = "NAME")]
        listeners: Vec<String>,
        /// Where a Service is, in place of its name in the cluster; repeat it for more
        #[arg(long = "backend", value_name = "SERVICE=URL", value_parser = backend)]
        backends: Vec<(String, Endpoint)>,
    },
}

pub(crate) fn import(common: &Common, format: Format) -> Result<()> {
    let Format::GatewayApi { files, gateway, listeners, backends } = format;
    let files = files.into_iter().map(|file| {
        let text = read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        Ok((file, text))
    });
    let files = files.collect::<Result<Vec<_>>>()?;
    let imported =
        edge_limiter_import::gateway_api(&files, &Options { gateway, listeners, backends })?;
    common.print(&imported)?;
    for note in imported.notes.iter().filter(|_| !common.json) {
        eprintln!("warning: {}", plain(&note.to_string()));
    }
    Ok(())
}

fn read(file: &Path) -> io::Result<String> {
    if file == "-" {
        return read_text(io::stdin(), MAX_MEBIBYTES);
    }
    read_text(File::open(file)?, MAX_MEBIBYTES)
}

fn backend(text: &str) -> Result<(String, Endpoint)> {
    let (service, url) =
        text.split_once('=').context("write it as orders=http://127.0.0.1:3000")?;
    Ok((service.to_owned(), url.parse()?))
}

impl Show for Imported {
    fn show(&self, page: &mut Page) {
        self.config.lines().for_each(|line| page.line(line));
    }
}
