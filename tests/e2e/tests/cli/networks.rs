//! `block`, `unblock`, `allow`, `disallow`, `list` and the lock-out guard.

use std::{net::Ipv4Addr, process::Command};

use edge_limiter_e2e::{Gateway, Result, Store, json};
use edge_limiter_testbed::{
    eventually,
    instance::{Setup, binary},
    net::{CLIENT, Network, SERVER_DEVICE},
};

use crate::{assert_has, check_complaints};

fn is_served(gateway: &Gateway, host: u8) -> bool {
    gateway
        .client()
        .from(Ipv4Addr::new(127, 0, 9, host))
        .get("/")
        .is_ok_and(|reply| reply.status == 200)
}

#[test]
fn blocks_and_allows_are_live_and_outlast_a_crash() -> Result<()> {
    let mut gateway = Gateway::start("kernel: {block: [127.0.9.200]}")?;
    let served = |gateway: &Gateway| [1, 2, 130, 200].map(|host| is_served(gateway, host));
    assert_eq!(served(&gateway), [true, true, true, false]);
    gateway.run("allow 127.0.9.2")?;
    assert_has(
        &gateway.run("block 127.0.9.0/25 --reason scraper")?,
        "127.0.9.2 is allowed, which beats a block",
    );
    assert_eq!(served(&gateway), [false, true, true, false]);

    gateway.kill();
    gateway.restart()?;
    assert_eq!(served(&gateway), [false, true, true, false]);
    assert_eq!(
        gateway.json("list")?["blocked"],
        json!([
            {"network": "127.0.9.200", "from": "file", "reason": null, "until": null},
            {"network": "127.0.9.0/25", "from": "command", "reason": "scraper", "until": null},
        ])
    );
    check_complaints(
        &gateway,
        &[
            ("unblock 127.0.9.1", "run `unblock 127.0.9.0/25`"),
            ("unblock 127.0.9.200", "remove it there and run `reload`"),
            ("unblock 127.0.9.130", "is not blocked"),
            ("disallow 127.0.9.130", "is not allowed"),
        ],
    )?;
    gateway.run("disallow 127.0.9.2")?;
    assert_eq!(served(&gateway), [false, false, true, false]);
    gateway.run("unblock 127.0.9.0/25")?;
    assert_eq!(served(&gateway), [true, true, true, false]);
    Ok(())
}

#[test]
fn a_block_ends_by_itself() -> Result<()> {
    let gateway = Gateway::start("")?;
    gateway.run("block 127.0.9.1 127.0.9.2 --for 1h")?;
    gateway.run("block 127.0.9.2 --for 300ms")?;
    eventually("the short block to end", || Ok(is_served(&gateway, 2)))?;
    assert!(!is_served(&gateway, 1));
    assert_eq!(gateway.json("status")?["blocked"], 1);
    Ok(())
}

#[test]
fn no_typo_locks_the_operator_out() -> Result<()> {
    let network = Network::new()?;
    let config = format!(
        "kernel: {{interfaces: {SERVER_DEVICE}}}\ntrusted_proxies: {{networks: 203.0.113.0/24}}"
    );
    let setup = Setup::new(&config)?
        .inside(&network.server)
        .env("SSH_CONNECTION", "198.51.100.7 50000 192.0.2.1 22");
    let instance = setup.start()?;
    let cases = [
        (
            "block 198.18.0.7/16",
            "write 198.18.0.0/16 for the network or 198.18.0.7 for the address",
        ),
        ("block 4.0.0.0/7", "wider than /8"),
        ("block 3000::/15", "wider than /16"),
        (
            "block 198.18.0.1 198.51.100.0/24",
            "the address that you are connected from, 198.51.100.7",
        ),
        ("block ::ffff:198.51.100.7", "the address that you are connected from"),
        (&format!("block {CLIENT}"), "this host's router"),
        ("block 203.0.113.9", "a trusted proxy, 203.0.113.0/24"),
        ("allow 0.0.0.0/0", "wider than /8"),
    ];
    check_complaints(&instance, &cases)?;
    assert_has(&instance.run("list")?, "Nothing is allowed, blocked or banned.");
    for (command, _) in cases {
        instance.run(&format!("{command} --force"))?;
    }
    assert_has(&instance.run("list")?, "198.18.0.0/16");
    Ok(())
}

#[test]
fn redis_is_not_blocked_by_mistake() -> Result<()> {
    let gateway = Gateway::on(Store::Redis, "")?;
    check_complaints(&gateway, &[("block 127.0.0.0/24", "covers Redis, 127.0.0.1")])
}

#[test]
fn unblock_needs_no_instance() -> Result<()> {
    let mut gateway = Gateway::start("")?;
    gateway.run("block 127.0.9.1 127.0.9.2")?;
    gateway.kill();
    assert_has(&gateway.run("unblock 127.0.9.1")?, "No instance is running");
    check_complaints(
        &gateway,
        &[("unblock 127.0.9.1", "has no saved block"), ("list", "no instance is running")],
    )?;
    gateway.restart()?;
    assert_eq!([1, 2].map(|host| is_served(&gateway, host)), [true, false]);
    Ok(())
}

#[test]
fn the_gateway_alone_refuses_a_block_file_but_spares_the_hosts_own_networks() -> Result<()> {
    let list = "127.0.0.0/8 ; as public lists have it\r\n127.0.9.2\r\n";
    let gateway =
        Gateway::prepared(Store::Embedded, "kernel: {block_files: [drop.txt]}", |setup| {
            setup.file("drop.txt", list)
        })?;
    assert_eq!([1, 2].map(|host| is_served(&gateway, host)), [true, false]);
    check_complaints(&gateway, &[("unblock 127.0.9.2", "run `allow 127.0.9.2`")])
}

#[test]
fn the_ssh_peer_is_found_although_sudo_hides_it() -> Result<()> {
    let gateway = Gateway::start("")?;
    // A shell of that name stands in: like sudo, it has the variable and its command does not.
    std::os::unix::fs::symlink("/bin/sh", gateway.path("sudo"))?;
    let script =
        r#"env -u SSH_CONNECTION SUDO_UID=1000 "$0" block 198.51.100.7 --state-dir "$1"; exit $?"#;
    let mut sudo = Command::new(gateway.path("sudo"));
    sudo.args(["-c", script]).arg(binary()?).arg(gateway.state_dir());
    let complaint = sudo.env("SSH_CONNECTION", "198.51.100.7 50000 192.0.2.1 22").output()?.stderr;
    assert_has(&String::from_utf8(complaint)?, "the address that you are connected from");
    Ok(())
}
