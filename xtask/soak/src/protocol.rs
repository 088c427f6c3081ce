//! One exchange in each protocol, checked to its last byte.

use anyhow::{Result, anyhow, bail, ensure};
use edge_limiter_testbed::http::{Client, Connection};
use tungstenite::{Message, client::IntoClientRequest};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Protocol {
    Http1,
    /// Over TLS.
    Http2,
    Grpc,
    /// An upload, answered in parts.
    Streamed,
    WebSocket,
    /// HTTP/1.1 to a route whose limit it overruns.
    Overrunning,
}

pub(crate) enum Outcome {
    Served,
    Refused,
}

/// One user's connection.
pub(crate) struct Visit {
    protocol: Protocol,
    client: Client,
    token: String,
    connection: Connection,
}

impl Visit {
    pub(crate) fn begin(protocol: Protocol, client: &Client, token: &str) -> Result<Self> {
        // No two visits share this key, so the nodes must forget them to stay flat.
        let client = client.bearer(token).header("x-visit", &fastrand::u64(..).to_string());
        let client = match protocol {
            Protocol::Http2 | Protocol::Grpc => client.http2(),
            _ => client,
        };
        Ok(Self { protocol, connection: client.connect()?, client, token: token.to_owned() })
    }

    pub(crate) fn exchange(&mut self) -> Result<Outcome> {
        let text = format!("{:016x}", fastrand::u64(..));
        let get = |path| self.client.call("GET", &format!("{path}?part={text}"));
        let (call, expected) = match self.protocol {
            Protocol::WebSocket => return self.chat(&text),
            Protocol::Http1 | Protocol::Http2 => (get("/api"), text.clone()),
            Protocol::Overrunning => (get("/scarce"), text.clone()),
            Protocol::Streamed => {
                let call = self.client.call("POST", &format!("/api?part={text}&part={text}"));
                (call.body(vec![b'x'; fastrand::usize(..100_000)]), text.repeat(2))
            }
            Protocol::Grpc => {
                let message = format!("\0\0\0\0\x10{text}");
                let call = self.client.call("POST", "/Echo/Thrice").body(message.clone());
                let call = call.header("content-type", "application/grpc");
                (call.header("te", "trailers"), message.repeat(3))
            }
        };
        let reply = self.connection.send(call)?;
        match (self.protocol, reply.status) {
            (Protocol::Overrunning, 429) => Ok(Outcome::Refused),
            (_, 200) if reply.body == expected => Ok(Outcome::Served),
            (_, status) => bail!("the reply was {status}: {:?}", reply.body),
        }
    }

    fn chat(&self, text: &str) -> Result<Outcome> {
        let mut request = "ws://api.example.com/socket".into_client_request()?;
        request.headers_mut().insert("authorization", format!("Bearer {}", self.token).parse()?);
        let opened = tungstenite::client(request, self.client.socket()?);
        let (mut socket, _) = opened.map_err(|error| anyhow!("{error}"))?;
        for message in [Message::text(text), Message::binary(vec![7; 20_000])] {
            socket.send(message.clone())?;
            ensure!(socket.read()? == message, "another message came back");
        }
        // Half of them just hang up.
        if fastrand::bool() {
            socket.close(None)?;
        }
        Ok(Outcome::Served)
    }
}
