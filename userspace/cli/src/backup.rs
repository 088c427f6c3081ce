//! `state export` and `state import`.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, Result};
use edge_limiter_control::{
    Done,
    commands::{Export, Import},
};
use edge_limiter_limits::text::without_bom;
use serde::{Deserialize, de::IgnoredAny};

use crate::arguments::Common;

#[derive(Deserialize)]
struct Outline {
    #[serde(rename = "records")]
    _records: IgnoredAny,
}

pub(crate) fn export(common: &Common, file: Option<&Path>) -> Result<()> {
    let mut json = common.client()?.send::<Export>(Vec::new())?;
    json.push(b'\n');
    let Some(file) = file.filter(|file| *file != "-") else {
        return Ok(io::stdout().write_all(&json)?);
    };

    // Written aside first, so that a full disk does not cost the last backup.
    let aside = file.with_added_extension(format!("{}.part", std::process::id()));
    let write = || {
        let mut output = File::options().write(true).create_new(true).mode(0o600).open(&aside)?;
        output
            .write_all(&json)
            .and_then(|()| output.sync_all())
            .and_then(|()| fs::rename(&aside, file))
    };
    let is_special = fs::symlink_metadata(file).is_ok_and(|existing| !existing.is_file());
    let written = if is_special {
        fs::write(file, &json)
    } else {
        write().inspect_err(|_| drop(fs::remove_file(&aside)))
    };
    written.with_context(|| format!("cannot write {}", file.display()))?;
    common.print(&Done { message: format!("Wrote {}.", file.display()), notes: Vec::new() })
}

pub(crate) fn import(common: &Common, file: Option<&Path>) -> Result<()> {
    let file = file.filter(|file| *file != "-");
    let name = file.map_or("standard input".into(), Path::to_string_lossy);
    let mut json = Vec::new();
    let read = match file {
        Some(file) => File::open(file).and_then(|mut file| file.read_to_end(&mut json)),
        None => io::stdin().read_to_end(&mut json),
    };
    read.with_context(|| format!("cannot read {name}"))?;
    // The instance checks the rest, but only this end knows the file's name.
    let json = without_bom(&json);
    serde_json::from_slice::<Outline>(json)
        .with_context(|| format!("{name} is not a whole file from `state export`, in UTF-8"))?;
    let reply = common.client()?.send::<Import>(json.to_vec())?;
    common.print(&serde_json::from_slice::<Done>(&reply)?)
}
