//! WebSockets.

use std::{net::TcpStream, process::Command, thread, time::Duration};

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores, output};
use edge_limiter_testbed::{
    eventually,
    http::{Client, Server, Site, websocket_echo},
};
use tungstenite::{Message, WebSocket, client::IntoClientRequest};

use crate::tls::{LISTENER, secured};

in_both_stores!(a_websocket_holds_its_slot_until_it_ends);

fn upstream(echo: &Server) -> String {
    format!("upstreams: {{api: {{endpoints: '{}', timeout: 1s}}}}", echo.url())
}

fn open(client: &Client) -> Result<WebSocket<TcpStream>> {
    let mut request = "ws://api.example.com/chat".into_client_request()?;
    // As Firefox sends it.
    request.headers_mut().insert("connection", "keep-alive, Upgrade".parse()?);
    Ok(tungstenite::client(request, client.socket()?)
        .map_err(|error| anyhow::anyhow!("{error}"))?
        .0)
}

fn assert_echoes(socket: &mut WebSocket<TcpStream>, message: Message) -> Result<()> {
    socket.send(message.clone())?;
    assert!(socket.read()? == message);
    Ok(())
}

#[test]
fn a_websocket_outlasts_timeouts_and_reloads() -> Result<()> {
    let echo = Server::start(Site::default(), websocket_echo)?;
    let listener = "listeners: [{address: '127.0.0.1:0', timeout: 1s, idle_timeout: 1s}]";
    let gateway = Gateway::start(&format!("{}\n{listener}", upstream(&echo)))?;
    let mut socket = open(&gateway.client())?;
    assert_echoes(&mut socket, Message::text("hello"))?;
    gateway.run("reload")?;
    thread::sleep(Duration::from_millis(2200));
    assert_echoes(&mut socket, Message::binary(vec![7; 3_000_000]))?;
    socket.close(None)?;
    assert!(socket.read()?.is_close());
    Ok(())
}

#[test]
fn a_shutdown_refuses_new_connections_and_does_not_wait_for_a_websocket() -> Result<()> {
    let echo = Server::start(Site::default(), websocket_echo)?;
    let mut gateway = Gateway::start(&upstream(&echo))?;
    let (mut socket, address) = (open(&gateway.client())?, gateway.address());
    gateway.signal(rustix::process::Signal::TERM)?;
    eventually("the port to close", || Ok(TcpStream::connect(address).is_err()))?;
    // Shorter than the 30 seconds that requests are given.
    socket.get_ref().set_read_timeout(Some(Duration::from_secs(20)))?;
    assert!(matches!(socket.read()?, Message::Close(Some(frame)) if u16::from(frame.code) == 1001));
    assert!(gateway.wait()?.success());
    Ok(())
}

fn a_websocket_holds_its_slot_until_it_ends(store: Store) -> Result<()> {
    let echo = Server::start(Site::default(), websocket_echo)?;
    let limit = "limits: {sockets: {per: ip, concurrency: 1}}";
    let gateway = Gateway::on(store, &format!("{}\n{limit}", upstream(&echo)))?;
    let mut first = open(&gateway.client())?;
    assert_echoes(&mut first, Message::text("hello"))?;
    assert!(open(&gateway.client()).is_err_and(|error| error.to_string().contains("429")));
    drop(first);
    eventually("the slot", || Ok(open(&gateway.client()).is_ok()))
}

#[test]
fn pythons_client_works_over_tls() -> Result<()> {
    let echo = Server::start(Site::default(), websocket_echo)?;
    let (gateway, _) = secured(&format!("{}\n{LISTENER}", upstream(&echo)))?;
    let script = "
import asyncio, ssl, sys, websockets
async def main():
    async with websockets.connect(sys.argv[1], ssl=ssl.create_default_context(cafile=sys.argv[2])) as socket:
        await socket.send('hello')
        print(await socket.recv())
asyncio.run(main())";
    let url = format!("wss://{}/", gateway.address());
    let mut python = Command::new("/usr/bin/python3");
    assert_eq!(output(python.args(["-c", script, &url]).arg(gateway.path("ca.pem")))?, "hello\n");
    Ok(())
}

/// Past such an upgrade, requests would reach the upstream with no checks at all.
#[test]
fn no_other_upgrade_is_passed_on() -> Result<()> {
    let gateway = Gateway::start("")?;
    let asking =
        |protocol| gateway.client().header("connection", "Upgrade").header("upgrade", protocol);
    assert_eq!(asking("h2c").get("/")?.echo()?.header("upgrade"), None);
    assert_eq!(gateway.client().get("/?status=101&header=upgrade:websocket")?.status, 502);
    // An upstream that declines leaves an ordinary connection.
    assert_eq!(asking("websocket").statuses("/?status=426", 2)?, [426; 2]);
    Ok(())
}
