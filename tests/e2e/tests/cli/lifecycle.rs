//! `run`: its flags, its state folder, and how it starts and stops.

use std::{
    fs,
    os::unix::{fs::MetadataExt, fs::symlink, net::UnixDatagram},
    process::Command,
    time::Duration,
};

use edge_limiter_e2e::{Gateway, Result, Store};
use edge_limiter_testbed::{
    http::Api,
    instance::{Setup, binary},
    process::Signal,
};

use crate::{PLANS, allowance, assert_has, check_complaints, new_key, with_key};

#[test]
fn flags_alone_serve_without_a_file_or_root() -> Result<()> {
    let (api, home) = (Api::start()?, Setup::new("")?);
    std::os::unix::fs::chown(home.path(""), Some(1234), None)?;
    // The checkout may be out of that user's reach.
    Command::new("cp").arg(binary()?).arg(home.path("edge-limiter")).status()?;
    let mut setup = Setup::of(&home.path("edge-limiter"), "")?
        .with_state_dir(home.path(".local/state/edge-limiter"));
    fs::remove_file(setup.config_path())?;
    let flags = format!("--listen 127.0.0.1:0 --upstream {} --limit 2/d", api.url());
    setup.arguments = flags.split(' ').map(str::to_owned).collect();
    let user =
        "setpriv --reuid 1234 --clear-groups env -u EDGE_LIMITER_STATE_DIR -u XDG_STATE_HOME";
    let instance = setup.under(&format!("{user} HOME={}", home.path("").display())).start()?;
    assert_eq!(instance.client().statuses("/", 3)?, [200, 200, 429]);
    assert_eq!(instance.json("status")?["gateway"]["refused"], 1);
    check_complaints(&instance, &[("reload", "started without a configuration file")])
}

#[test]
fn the_state_is_private_to_the_user_and_to_one_instance() -> Result<()> {
    let long = "a-folder-whose-path-is-too-long-for-a-socket/".repeat(4);
    let gateway = Gateway::prepared(Store::Embedded, "user: daemon", |setup| {
        let folder = setup.path(&long);
        Ok(setup.with_state_dir(folder))
    })?;
    for (name, mode) in [("", 0o700), ("control.sock", 0o600), ("state.redb", 0o600)] {
        let file = fs::metadata(gateway.state_dir().join(name))?;
        assert_eq!((file.uid(), file.mode() & 0o777), (1, mode), "{name}");
    }
    check_complaints(&gateway, &[("run", "is in use by another edge-limiter")])?;
    assert_eq!(gateway.json("status")?["pid"], gateway.pid());
    Ok(())
}

#[test]
fn root_gives_away_nothing_but_the_state() -> Result<()> {
    let mut gateway = Gateway::prepared(Store::Embedded, "", |setup| {
        let folder = setup.path("");
        Ok(setup.with_state_dir(folder))
    })?;
    assert_eq!(fs::metadata(gateway.state_dir())?.uid(), 0);
    gateway.stop()?;
    fs::remove_file(gateway.path("state.redb"))?;
    gateway.write("precious", "")?;
    symlink(gateway.path("precious"), gateway.path("state.redb"))?;
    check_complaints(&gateway, &[("run", "cannot read or write")])?;
    let precious = fs::metadata(gateway.path("precious"))?;
    assert_eq!((precious.uid(), precious.len()), (0, 0));
    Ok(())
}

#[test]
fn commands_find_the_state_folder_that_the_file_names() -> Result<()> {
    let gateway = Gateway::start("state_dir: state")?;
    let status = gateway.command().env_remove("EDGE_LIMITER_STATE_DIR").arg("status").output()?;
    assert_has(&String::from_utf8(status.stdout)?, &format!("(pid {})", gateway.pid()));
    Ok(())
}

#[test]
fn ignore_saved_starts_from_the_file_and_deletes_nothing() -> Result<()> {
    let mut gateway = Gateway::start(PLANS)?;
    let key = new_key(&gateway, "--org acme")?;
    gateway.run("set org-rate --rate 20/d")?;
    gateway.run("block 127.0.0.1")?;
    gateway.arguments.push("--ignore-saved".into());
    gateway.restart()?;
    assert_eq!(allowance(&with_key(&gateway, &key))?, 10);
    gateway.run("set org-rate --rate 30/d --for 1h")?;
    assert_eq!(allowance(&with_key(&gateway, &key))?, 30);

    gateway.arguments.pop();
    gateway.restart()?;
    let status = gateway.json("status")?;
    assert_eq!(status["changes"][0]["numbers"]["rate"], "20/d");
    assert_eq!(status["blocked"], 1);
    Ok(())
}

#[test]
fn a_stop_waits_for_requests_and_keeps_the_service_manager_informed() -> Result<()> {
    let folder = Setup::new("")?;
    let manager = UnixDatagram::bind(folder.path("notify"))?;
    manager.set_read_timeout(Some(Duration::from_secs(60)))?;
    let socket = folder.path("notify").display().to_string();
    let mut gateway = Gateway::prepared(Store::Embedded, "user: root", |setup| {
        Ok(setup.env("NOTIFY_SOCKET", &socket))
    })?;
    let hear = || {
        let mut message = [0; 64];
        manager
            .recv(&mut message)
            .map(|length| String::from_utf8_lossy(&message[..length]).into_owned())
    };
    assert_eq!(hear()?, "READY=1\n");
    let request = gateway.client().call("GET", "/?hold=head").start()?;
    gateway.api.wait_until_holding(1)?;
    gateway.signal(Signal::TERM)?;
    assert_eq!(hear()?, "STOPPING=1\n");
    gateway.api.release();
    assert_eq!(request.finish()?.status, 200);
    assert!(gateway.wait()?.success());
    Ok(())
}

#[test]
fn a_second_signal_stops_at_once_and_still_saves_usage() -> Result<()> {
    let mut gateway = Gateway::start(PLANS)?;
    let _request =
        with_key(&gateway, &new_key(&gateway, "--org acme")?).call("GET", "/?hold=head").start()?;
    gateway.api.wait_until_holding(1)?;
    gateway.signal(Signal::INT)?;
    gateway.wait_for_log("a second signal")?;
    assert!(gateway.stop()?.success());
    gateway.restart()?;
    assert_eq!(gateway.json("usage --all")?["limits"][0]["used"], 1);
    Ok(())
}

#[test]
fn a_reload_that_fails_or_loses_a_plan_says_so() -> Result<()> {
    let gateway = Gateway::start("plans: {pro: {}}\nlimits: {monthly: {per: ip, quota: 5/month}}")?;
    assert!(gateway.reload("plans: {pro: {}}\nlimts: {}").is_err());
    assert!(gateway.json("status")?["warnings"].to_string().contains("the last reload failed"));

    gateway.configure(&edge_limiter_e2e::complete("plans: {team: {}}", &gateway.api, None))?;
    let notes = gateway.json("reload")?["notes"].to_string();
    assert!(
        notes.contains("plan `pro` is gone") && notes.contains("quota `monthly` is gone"),
        "{notes}"
    );
    assert_eq!(gateway.json("status")?["warnings"].to_string(), "[]");
    Ok(())
}
