//! gRPC and WebSocket services for [`Server::start`](super::Server::start).

use anyhow::{Context, Error, Result, ensure};
use bytes::{Buf, Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::{BodyExt, Channel, channel::Sender};
use hyper::{HeaderMap, Request, Response, body::Incoming};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{handshake::server::create_response_with_body, protocol::Role},
};

use super::{Body, whole};

/// A flag and a length come before each gRPC message.
const PREFIX: usize = 5;

/// The service `Echo`, for messages of any type: `Once` and `Each` return every message, `Thrice`
/// returns each three times, and `Last` only the last.
pub async fn grpc_echo(request: Request<Incoming>) -> Result<Response<Body>> {
    ensure!(request.headers().get("te").is_some_and(|te| te == "trailers"), "no `te: trailers`");
    let reply = Response::builder().header("content-type", "application/grpc");
    let copies = match request.uri().path() {
        "/Echo/Once" | "/Echo/Each" => 1,
        "/Echo/Thrice" => 3,
        "/Echo/Last" => 0,
        _ => {
            let reply = reply.header("grpc-status", "12").header("grpc-message", "no such method");
            return Ok(reply.body(whole(""))?);
        }
    };
    let (sender, body) = Channel::new(1);
    tokio::spawn(return_messages(request.into_body(), copies, sender));
    Ok(reply.body(body.boxed())?)
}

async fn return_messages(
    mut incoming: Incoming,
    copies: usize,
    mut sender: Sender<Bytes, Error>,
) -> Result<()> {
    let (mut received, mut last) = (BytesMut::new(), Bytes::new());
    while let Some(frame) = incoming.frame().await {
        received.extend(frame?.into_data().unwrap_or_default());
        while let Some(end) = message_end(&received) {
            last = received.split_to(end).freeze();
            for _ in 0..copies {
                sender.send_data(last.clone()).await?;
            }
        }
    }
    if copies == 0 {
        sender.send_data(last).await?;
    }
    let status = ("grpc-status".parse()?, 0.into());
    Ok(sender.send_trailers(HeaderMap::from_iter([status])).await?)
}

fn message_end(received: &[u8]) -> Option<usize> {
    let end = PREFIX + received.get(1..PREFIX)?.get_u32() as usize;
    (end <= received.len()).then_some(end)
}

/// Sends each message back.
pub async fn websocket_echo(mut request: Request<Incoming>) -> Result<Response<Body>> {
    let reply = create_response_with_body(&request, || whole("")).context("not a WebSocket")?;
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async {
        let socket =
            WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await?), Role::Server, None);
        let (replies, messages) = socket.await.split();
        let data = messages
            .try_filter(|message| std::future::ready(message.is_text() || message.is_binary()));
        anyhow::Ok(data.forward(replies).await?)
    });
    Ok(reply)
}
