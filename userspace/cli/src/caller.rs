//! Where the operator is connected from, for the lock-out guard.

use std::{env, fs, net::IpAddr, os::unix::process::parent_id};

const VARIABLES: [&str; 2] = ["SSH_CONNECTION", "SSH_CLIENT"];

pub(crate) fn ssh_peer() -> Option<IpAddr> {
    let connection =
        VARIABLES.into_iter().find_map(|name| env::var(name).ok()).or_else(before_sudo)?;
    // A link-local address is followed by its interface.
    connection.split([' ', '%']).next()?.parse().ok()
}

/// sudo hides these variables from its command, but still has them itself.
fn before_sudo() -> Option<String> {
    env::var_os("SUDO_UID")?;
    let field = |pid: &str, name: &str| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
    };
    let mut ancestors =
        std::iter::successors(Some(parent_id().to_string()), |pid| field(pid, "PPid:"));
    let sudo = ancestors.find(|pid| field(pid, "Name:").is_some_and(|name| name == "sudo"))?;
    let variables = fs::read(format!("/proc/{sudo}/environ")).ok()?;
    let connection = variables
        .split(|&byte| byte == 0)
        .find_map(|entry| entry.strip_prefix(b"SSH_CONNECTION="))?;
    String::from_utf8(connection.to_vec()).ok()
}
