//! `init`, `check` and `reload`.

use std::{
    fs::{self, Permissions},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
};

use edge_limiter_e2e::{Gateway, Result, Store, complete};
use edge_limiter_testbed::{eventually, http::Authority, instance::Setup, process::Signal};

use crate::{PLANS, allowance, assert_has, check_complaints};

#[test]
fn init_writes_a_valid_file_and_never_replaces_one() -> Result<()> {
    let setup = Setup::new("")?;
    check_complaints(&setup, &[("init", "edge-limiter.yaml exists")])?;
    fs::remove_file(setup.config_path())?;
    check_complaints(
        &setup,
        &[("check", "name a file with --config"), ("run", "there is nothing to do")],
    )?;
    setup.run("init")?;
    assert_has(&setup.run("check")?, "Each address may make 60 requests a minute.");

    let written = fs::read_to_string(setup.config_path())?;
    let lines = written.lines().skip(1).filter(|line| !line.contains("##"));
    setup.write(
        "all.yaml",
        lines
            .map(|line| line.replacen("# ", "", usize::from(line.trim().starts_with('#'))) + "\n")
            .collect::<String>(),
    )?;
    assert_has(&setup.run("check --config all.yaml")?, "Plan pro");
    Ok(())
}

#[test]
fn check_says_what_each_plan_may_do_and_needs_no_secret_or_file() -> Result<()> {
    let extras = "    upstreams: {api: {endpoints: 'http://127.0.0.1:1'}}\n    store: {redis: '${UNSET_URL}'}\n    kernel: {block_files: [absent.txt]}";
    let setup = Setup::new(&format!("{PLANS}{extras}"))?;
    let printed = setup.run("check")?;
    for part in [
        "Plan free (the default)",
        "Each org may make 5,000 requests a month.",
        "warning: edge-limiter.yaml:12: absent.txt",
    ] {
        assert_has(&printed, part);
    }
    assert_eq!(
        setup.json("check")?["plans"][1]["limits"]["org-rate"],
        "Each org may make 50 requests a day."
    );
    assert!(!setup.state_dir().exists());
    Ok(())
}

#[test]
fn check_gives_the_file_and_line_of_a_mistake() -> Result<()> {
    let setup = Setup::new("")?.file("drop.txt", "192.0.2.1\n192.0.2\n")?;
    for (config, complaint) in [
        (
            "workers: 1\nlimts: {}",
            "edge-limiter.yaml:2: unknown key `limts`; did you mean `limits`?",
        ),
        (
            "kernel:\n  per_source:\n    syn: 5/s\n    udp: 0/s",
            "edge-limiter.yaml:4: kernel: udp: a rate and its burst",
        ),
        ("kernel: {block_files: [drop.txt]}", "drop.txt:2: \"192.0.2\" is not an address"),
    ] {
        setup.configure(config)?;
        check_complaints(&setup, &[("check", complaint)])?;
    }
    Ok(())
}

#[test]
fn sighup_reloads_and_a_bad_file_leaves_everything_as_it_was() -> Result<()> {
    let with_rate = |rate| {
        format!(
            "kernel: {{block_files: [drop.txt]}}\nlimits: {{calls: {{per: ip, rate: {rate}/d}}}}\n"
        )
    };
    let mut gateway =
        Gateway::prepared(Store::Embedded, &with_rate(1000), |setup| setup.file("drop.txt", ""))?;
    let address = gateway.address();
    gateway.configure(&complete(&with_rate(2000), &gateway.api, None))?;
    gateway.signal(Signal::HUP)?;
    eventually("the new limit", || Ok(allowance(&gateway.client())? == 2000))?;

    let taken = TcpListener::bind("127.0.0.1:0")?;
    let listeners =
        format!("listeners: [{{address: '127.0.0.1:0'}}, {{address: '{}'}}]", taken.local_addr()?);
    for (more, list, complaint) in [
        ("limts: {}", "127.0.0.1", "did you mean `limits`?"),
        (&listeners, "127.0.0.1", &taken.local_addr()?.to_string()),
        ("auth: {jwt: [{secret: '${UNSET_SECRET}'}]}", "127.0.0.1", "UNSET_SECRET is not set"),
        ("", "127.0.0.1\nnonsense", "drop.txt:2"),
    ] {
        gateway.write("drop.txt", list)?;
        assert_has(&gateway.reload(&(with_rate(3000) + more)).unwrap_err().to_string(), complaint);
        assert_eq!(allowance(&gateway.client())?, 2000, "{more}");
    }
    gateway.signal(Signal::HUP)?;
    gateway.wait_for_log("cannot reload, so nothing has changed: drop.txt:2")?;
    assert_eq!(gateway.json("status")?["listeners"][0], format!("http://{address}"));
    Ok(())
}

#[test]
fn a_reload_of_an_emptied_file_closes_no_listener() -> Result<()> {
    let gateway = Gateway::start("")?;
    gateway.configure("")?;
    assert_has(&gateway.run("check")?, "warning: it serves and filters nothing");
    check_complaints(&gateway, &[("reload", "there is nothing to do")])?;
    assert_eq!(gateway.client().get("/")?.status, 200);
    Ok(())
}

#[test]
fn a_reload_reads_each_key_afresh_or_fails() -> Result<()> {
    let config = "
        user: daemon
        listeners: [{address: '127.0.0.1:0', tls: {certificates: [{cert: a.crt, key: a.key}]}}]";
    let site = Authority::new()?.server(&["localhost"])?;
    let close =
        |setup: &Setup, name| fs::set_permissions(setup.path(name), Permissions::from_mode(0o600));
    let gateway = Gateway::prepared(Store::Embedded, config, |setup| {
        let setup = setup.file("a.crt", &site.certificate)?.file("a.key", &site.key)?;
        close(&setup, "a.key")?;
        Ok(setup)
    })?;
    gateway.run("reload")?;
    // The opener knows only the files that were closed at the start.
    close(&gateway, "a.crt")?;
    check_complaints(&gateway, &[("reload", "cannot read a.crt: Permission denied")])
}

#[test]
fn a_reload_says_what_needs_a_restart() -> Result<()> {
    let gateway = Gateway::start("")?;
    gateway.reload("workers: 1")?;
    assert_has(&gateway.run("status")?, "the change to `workers` takes effect at the next restart");
    Ok(())
}

#[test]
fn files_that_only_root_can_read_are_reloaded_unless_the_user_could_redirect_them() -> Result<()> {
    let with_rate = |rate| {
        format!(
            "user: daemon\nkernel: {{block_files: [drop.txt]}}\nlimits: {{calls: {{per: ip, rate: {rate}/d}}}}"
        )
    };
    let mut gateway = Gateway::prepared(Store::Embedded, &with_rate(1000), |setup| {
        fs::set_permissions(setup.path(""), Permissions::from_mode(0o700))?;
        setup.file("drop.txt", "")?.file("other.txt", "")
    })?;
    gateway.write("drop.txt", "127.0.9.1")?;
    gateway.reload(&with_rate(2000))?;
    assert_eq!(
        (allowance(&gateway.client())?, &gateway.json("list")?["in_block_files"]),
        (2000, &1.into())
    );
    assert_eq!(gateway.json("status")?["warnings"].to_string(), "[]");
    let unknown = gateway.reload(&with_rate(3000).replace("drop.txt", "other.txt")).unwrap_err();
    assert_has(&unknown.to_string(), "cannot read other.txt: Permission denied");

    let opener = fs::read_to_string(format!("/proc/{0}/task/{0}/children", gateway.pid()))?;
    let status = || {
        fs::read_to_string(format!("/proc/{}/status", opener.trim())).unwrap_or("State:\tZ".into())
    };
    assert_has(&status(), "CapPrm:\t0000000000000004");
    gateway.kill();
    eventually("the opener to end", || Ok(status().contains("State:\tZ")))?;

    // The user owns the folder now, and could put a link to any file in the configuration's place.
    std::os::unix::fs::chown(gateway.path(""), Some(1), None)?;
    fs::set_permissions(gateway.config_path(), Permissions::from_mode(0o600))?;
    gateway.restart()?;
    check_complaints(&gateway, &[("reload", "Permission denied")])
}
