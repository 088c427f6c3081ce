//! Reloads, shutdowns and restarts that fail no request.

use std::{
    io::Read,
    net::TcpListener,
    os::fd::OwnedFd,
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use edge_limiter_e2e::{Gateway, Result, complete};
use edge_limiter_testbed::{
    eventually,
    http::{Api, Client},
    instance::{Setup, binary},
    process::{Process, Signal},
};

fn version(number: u32) -> String {
    format!(
        "
        auth: $JWT
        routes: {{all: {{upstream: api, response_headers: {{set: {{x-version: '{number}'}}}}}}}}
        limits:
          rate: {{per: user, rate: {}/day}}
          monthly: {{per: org, quota: 100000000/month}}",
        10_000_000 + number
    )
}

#[test]
fn fifteen_reloads_under_load_fail_no_request_and_lose_no_count() -> Result<()> {
    let gateway = Gateway::start(&version(0))?;
    gateway.api.close_after(5);
    let (ada, done) = (gateway.user("ada", "acme"), AtomicBool::new(false));
    let load = |client: Client, method: &str, keeps_alive: bool| {
        let mut connection = client.connect()?;
        while !done.load(Relaxed) {
            let call = client.call(method, "/").body("order");
            let reply = if keeps_alive { connection.send(call) } else { call.send() }?;
            anyhow::ensure!(reply.echo()?.body == "order");
        }
        Ok(())
    };
    thread::scope(|scope| {
        let callers = [
            scope.spawn(|| load(ada.clone(), "POST", true)),
            scope.spawn(|| load(ada.clone(), "PUT", true)),
            scope.spawn(|| load(ada.clone(), "POST", false)),
            scope.spawn(|| load(ada.http2(), "POST", true)),
        ];
        let reloaded = (1..=15).try_for_each(|number| {
            let before = gateway.api.requests();
            gateway.reload(&version(number))?;
            anyhow::ensure!(ada.get("/")?.number("x-version")? == u64::from(number));
            eventually("more load", || Ok(gateway.api.requests() > before + 100))
        });
        done.store(true, Relaxed);
        callers.into_iter().try_for_each(|caller| caller.join().expect("no panic")).and(reloaded)
    })?;
    let usage = gateway.json("usage --org acme")?;
    let monthly = usage["limits"]
        .as_array()
        .and_then(|rows| rows.iter().find(|row| row["name"] == "monthly"));
    assert_eq!(monthly.and_then(|row| row["used"].as_u64()), Some(gateway.api.requests()));
    Ok(())
}

#[test]
fn a_bad_file_leaves_the_old_configuration_running() -> Result<()> {
    let mut gateway = Gateway::start(&version(1))?;
    let ada = gateway.user("ada", "acme");
    let mut open = ada.connect()?;
    for bad in [
        version(2).replace("/day", "/fortnight"),
        version(2).replace("$JWT", "{jwt: [key_file: missing.pem]}"),
        "routes: [".to_owned(),
    ] {
        assert!(gateway.reload(&bad).is_err());
        gateway.signal(Signal::HUP)?;
        assert_eq!(ada.get("/")?.number("x-version")?, 1);
    }
    gateway.configure(&complete(&version(3), &gateway.api, None))?;
    gateway.signal(Signal::HUP)?;
    eventually("the new file, on a connection that was open before", || {
        Ok(open.send(ada.call("GET", "/"))?.number("x-version")? == 3)
    })
}

#[test]
fn a_shutdown_warns_the_load_balancer_and_finishes_what_is_under_way() -> Result<()> {
    let mut gateway = Gateway::start(
        "
        auth: $JWT
        listeners: [{address: '127.0.0.1:0', health: /healthz, drain_notice: 3s}]",
    )?;
    let (balancer, ada) = (gateway.client(), gateway.user("ada", "acme"));
    assert_eq!((balancer.get("/healthz")?.status, gateway.api.requests()), (200, 0));
    let (mut idle, _idle_http2) = (balancer.socket()?, ada.http2().connect()?);
    let under_way = [
        ada.call("GET", "/?hold=head&part=ab").start()?,
        ada.call("GET", "/?hold=body&part=a&part=b").start()?,
        ada.http2().call("GET", "/?hold=body&part=a&part=b").start()?,
    ];
    gateway.api.wait_until_holding(3)?;

    gateway.signal(Signal::TERM)?;
    eventually("the health path to say so", || Ok(balancer.get("/healthz")?.status == 503))?;
    assert_eq!(ada.get("/")?.status, 200);
    assert_eq!(idle.read(&mut [0])?, 0, "an idle connection is closed once the notice is over");
    gateway.api.release();
    for call in under_way {
        assert_eq!(call.finish()?.body, "ab");
    }
    assert!(gateway.wait()?.success());
    Ok(())
}

/// As systemd does it: the socket is descriptor 3, and outlives each process.
#[test]
fn with_socket_activation_a_restart_refuses_no_connection() -> Result<()> {
    let (api, socket) = (Api::start()?, TcpListener::bind("127.0.0.1:0")?);
    let (address, client) = (socket.local_addr()?, Client::new(socket.local_addr()?));
    let setup = Setup::new(&complete(&format!("listeners: [address: '{address}']"), &api, None))?;
    for _run in 0..2 {
        let waiting = client.call("GET", "/").start()?;
        let mut command = Command::new("sh");
        command.args(["-c", "LISTEN_PID=$$ LISTEN_FDS=1 exec \"$@\" 3<&0 </dev/null", "sh"]);
        command.arg(binary()?).arg("run").arg("--config").arg(setup.config_path());
        command.arg("--state-dir").arg(setup.state_dir());
        command.stdin(Stdio::from(OwnedFd::from(socket.try_clone()?)));
        let mut instance = Process::start(&mut command, &setup.path("log"))?;
        instance.wait_until("it to be ready", |process| process.log().find("ready"))?;
        assert_eq!(waiting.finish()?.status, 200);
        instance.signal(Signal::TERM)?;
        assert!(instance.wait()?.success());
    }
    Ok(())
}
