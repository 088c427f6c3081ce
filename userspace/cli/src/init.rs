//! `init`.

use std::{fs::File, io, io::Write, path::Path};

use anyhow::{Context, Result, bail};
use edge_limiter_control::Done;

use crate::arguments::{Common, DEFAULT_FILE};

pub(crate) fn init(common: &Common) -> Result<()> {
    let file = common.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE));
    let name = file.display();
    match File::create_new(file)
        .and_then(|mut output| output.write_all(include_bytes!("init.yaml")))
    {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            bail!("{name} exists, and is left as it is; name another file with --config")
        }
        written => written.with_context(|| format!("cannot write {name}"))?,
    }
    let flag = common.config.as_ref().map(|_| format!(" --config {name}")).unwrap_or_default();
    let message = format!(
        "Wrote {name}. Put your service's address in it, then start with `edge-limiter run{flag}`."
    );
    common.print(&Done { message, notes: Vec::new() })
}
