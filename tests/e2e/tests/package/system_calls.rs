//! Holds a process to a unit's `SystemCallFilter`, on a machine where systemd need not be running.

use std::{path::Path, process::Command};

use crate::output;

/// A command that runs another, and appends to `trace` each call that `filter` does not allow.
pub(crate) fn tracer(filter: &str, trace: &Path) -> String {
    // strace passes over a name after `?` if this architecture has no such call.
    let allowed: Vec<_> = filter.split(' ').flat_map(expand).map(|it| format!("?{it}")).collect();
    format!(
        "strace --daemonize --follow-forks --quiet=all --signal=none --output-append-mode \
         --output={} --trace=!{}",
        trace.display(),
        allowed.join(",")
    )
}

/// A call itself, or those of a group such as `@system-service`.
fn expand(name: &str) -> Vec<String> {
    if !name.starts_with('@') {
        return vec![name.to_owned()];
    }
    let listing = output(Command::new("systemd-analyze").args(["syscall-filter", name]));
    let members = listing.lines().skip(1).map(str::trim);
    members.filter(|line| !line.is_empty() && !line.starts_with('#')).flat_map(expand).collect()
}
