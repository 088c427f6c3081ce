//! How much memory this process has, and may have.

use std::{fs, path::Path};

/// Resident bytes, or 0 where `/proc` is not mounted.
pub(crate) fn in_use() -> u64 {
    let pages = fs::read_to_string("/proc/self/statm")
        .ok()
        .and_then(|text| text.split(' ').nth(1)?.parse::<u64>().ok());
    pages.unwrap_or(0) * rustix::param::page_size() as u64
}

/// The host's memory, or less if a control group says so.
pub(crate) fn available() -> u64 {
    let host = rustix::system::sysinfo();
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    // Version 2, and version 1.
    let versions = [("::", "", "memory.max"), (":memory:", "/memory", "memory.limit_in_bytes")];
    let limits = versions.into_iter().flat_map(|(marker, mount, name)| {
        let own =
            groups.lines().find_map(|line| line.split_once(marker)).map_or("/", |(_, own)| own);
        Path::new(own).ancestors().filter_map(move |group| {
            let file = format!("/sys/fs/cgroup{mount}{}/{name}", group.display());
            fs::read_to_string(file).ok()?.trim().parse::<u64>().ok()
        })
    });
    limits.fold(host.totalram * u64::from(host.mem_unit), u64::min)
}
