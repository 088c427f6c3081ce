//! Handshakes, HTTP/2, gRPC and WebSocket, with no policy.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use edge_limiter_testbed::http::{Client, Server, Site, grpc_echo, websocket_echo};
use rustls::{
    ClientConfig, ClientConnection, StreamOwned,
    client::Resumption,
    crypto::{CryptoProvider, aws_lc_rs},
};
use tungstenite::Message;

use crate::{
    bench::Bench,
    load::{CONNECTIONS, Pace, exchange, from_threads, request},
    peers::{Contender, Door, Nginx},
};

/// Only X25519 is offered, since the peers' OpenSSL has no post-quantum key exchange.
pub(super) fn tls_client(bench: &Bench) -> Result<Arc<ClientConfig>> {
    let kx_groups = vec![aws_lc_rs::kx_group::X25519];
    let provider = CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() };
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(bench.authority.roots()?)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(config.into())
}

pub(super) fn handshakes(bench: &Bench) -> Result<()> {
    let contenders = bench.plain_proxies(Door { tls: true, ..bench.door() })?;
    let (config, request) = (tls_client(bench)?, request(&["Connection: close".to_owned()]));
    let load = |contender: &Contender, length| {
        from_threads(vec![Client::new(contender.address); 16], Pace::Flat, length, |client| {
            let session =
                ClientConnection::new(Arc::clone(&config), contender.address.ip().into())?;
            exchange(&mut StreamOwned::new(session, client.socket()?), &request)
        })
    };
    bench
        .compare("A full TLS 1.3 handshake (P-256, X25519) and one request", &contenders, load)
        .map(drop)
}

pub(super) fn http2(bench: &Bench) -> Result<()> {
    let contenders =
        bench.plain_proxies_and_alike(Door { tls: true, http2: true, ..bench.door() })?;
    let load = |contender: &Contender, length| {
        bench.h2load(&[&format!("https://{}/orders/1042", contender.address)], length)
    };
    bench.compare("HTTP/2 with TLS, to an HTTP/1.1 upstream", &contenders, load).map(drop)
}

pub(super) fn grpc(bench: &Bench) -> Result<()> {
    let service = Server::start(Site::default(), grpc_echo)?;
    let door = Door { http2: true, upstream: service.address(), ..bench.door() };
    let contenders = [
        bench.edge("edge-limiter", door, "")?,
        bench.nginx(
            "nginx",
            door,
            Nginx { location: "grpc_pass grpc://api;", ..Nginx::default() },
        )?,
        bench.haproxy("HAProxy", door, "")?,
    ];
    let message = [&[0, 0, 0, 0, 64][..], &[b'x'; 64]].concat();
    let file = format!("-d{}", bench.write("message", &message)?.display());
    let load = |contender: &Contender, length| {
        // A failed call has status 200 too, so h2load would count it as served.
        let client = Client::new(contender.address).http2().header("te", "trailers");
        let call = client.call("POST", "/Echo/Once").header("content-type", "application/grpc");
        let reply = call.body(message.clone()).send()?;
        ensure!(reply.trailers.get("grpc-status").is_some_and(|status| status == "0"), "{reply:?}");
        let url = format!("http://{}/Echo/Once", contender.address);
        bench.h2load(&[&file, "-Hcontent-type: application/grpc", "-Hte: trailers", &url], length)
    };
    bench.compare("Unary gRPC calls, in cleartext", &contenders, load).map(drop)
}

pub(super) fn websocket(bench: &Bench) -> Result<()> {
    let service = Server::start(Site::default(), websocket_echo)?;
    let door = Door { upstream: service.address(), ..bench.door() };
    let location = "proxy_pass http://api; proxy_http_version 1.1; \
                    proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;";
    let contenders = [
        bench.edge("edge-limiter", door, "")?,
        bench.nginx("nginx", door, Nginx { location, ..Nginx::default() })?,
        bench.haproxy("HAProxy", door, "")?,
    ];
    let message = Message::binary(vec![b'x'; 64]);
    let load = |contender: &Contender, length| {
        let open = |_| {
            let opened = tungstenite::client(
                "ws://api.example.com/",
                Client::new(contender.address).socket()?,
            );
            Ok(opened.map_err(|error| anyhow!("{error}"))?.0)
        };
        let sockets = (0..CONNECTIONS).map(open).collect::<Result<_>>()?;
        from_threads(sockets, Pace::Flat, length, |socket| {
            socket.send(message.clone())?;
            ensure!(socket.read()? == message, "another message came back");
            Ok(())
        })
    };
    bench.compare("A WebSocket message and its echo", &contenders, load).map(drop)
}
