//! One Redis server, and one thread's connection to it.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo,
    IntoConnectionInfo, Pipeline, RedisResult, TlsCertificates, Value, aio::MultiplexedConnection,
    io::tcp::TcpSettings,
};

use super::Tls;
use crate::Error;

/// Stands in for the network in a simulation.
#[cfg(test)]
pub(crate) type Wire = Arc<
    dyn Fn(Pipeline) -> futures_util::future::BoxFuture<'static, RedisResult<Vec<Value>>>
        + Send
        + Sync,
>;

pub(super) struct Server {
    client: Client,
    /// The breaker. While it is set, calls fail at once and one probe waits for the server.
    is_down: AtomicBool,
    #[cfg(test)]
    pub(super) wire: std::sync::OnceLock<Wire>,
}

/// Keeps a server marked as down for as long as it lives.
pub(super) struct Outage(pub(super) Arc<Server>);

#[derive(Default)]
pub(super) struct Connection(tokio::sync::Mutex<Option<(MultiplexedConnection, Origin)>>);

/// Names one connection. Behind another, there may be a server with other data.
pub(super) type Origin = u64;

impl Server {
    pub(super) fn parse(url: &str, tls: &Tls) -> Result<Arc<Self>, Error> {
        let parse = || {
            let info = url
                .into_connection_info()?
                .set_tcp_settings(TcpSettings::default().set_nodelay(true));
            if !matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
                return Client::open(info);
            }
            let identity = tls.identity.clone();
            let client_tls = identity
                .map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
            Client::build_with_tls(info, TlsCertificates { client_tls, root_cert: tls.ca.clone() })
        };
        parse().map(Self::new).map_err(Error::Settings)
    }

    /// The server at another address that is reached in the same way as `like`.
    pub(super) fn at(
        new_host: &str,
        new_port: u16,
        like: &ConnectionInfo,
    ) -> Result<Arc<Self>, Error> {
        let mut address = like.addr().clone();
        match &mut address {
            ConnectionAddr::TcpTls { host, port, .. } => {
                (*host, *port) = (new_host.to_owned(), new_port)
            }
            plain => *plain = ConnectionAddr::Tcp(new_host.to_owned(), new_port),
        }
        Ok(Self::new(Client::open(like.clone().set_addr(address))?))
    }

    fn new(client: Client) -> Arc<Self> {
        Arc::new(Self {
            client,
            is_down: AtomicBool::new(false),
            #[cfg(test)]
            wire: Default::default(),
        })
    }

    pub(super) fn info(&self) -> &ConnectionInfo {
        self.client.get_connection_info()
    }

    pub(super) fn address(&self) -> String {
        self.info().addr().to_string()
    }

    pub(super) fn host(&self) -> &str {
        match self.info().addr() {
            ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host,
            _ => "localhost",
        }
    }

    pub(super) fn is_down(&self) -> bool {
        self.is_down.load(Relaxed)
    }

    /// `None` if it is marked already.
    pub(super) fn mark_down(self: &Arc<Self>) -> Option<Outage> {
        (!self.is_down.swap(true, Relaxed)).then(|| Outage(self.clone()))
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        self.0.is_down.store(false, Relaxed);
    }
}

impl Connection {
    /// Sends `commands` at most once. What the server refuses comes back as a value.
    pub(super) async fn send(
        &self,
        server: &Server,
        commands: &Pipeline,
        deadline: Duration,
    ) -> Result<(Vec<Value>, Origin), Error> {
        let exchange = tokio::time::timeout(deadline, self.exchange(server, commands));
        Ok(exchange.await.map_err(|_| Error::Timeout(deadline))??)
    }

    pub(super) async fn close(&self) {
        *self.0.lock().await = None;
    }

    /// A connection goes back in its place only after an answer, so nothing queues on a dead one.
    async fn exchange(
        &self,
        server: &Server,
        commands: &Pipeline,
    ) -> RedisResult<(Vec<Value>, Origin)> {
        #[cfg(test)]
        if let Some(wire) = server.wire.get() {
            return Ok((wire(commands.clone()).await?, 0));
        }
        let mut place = self.0.lock().await;
        loop {
            let is_new = place.is_none();
            let (mut connection, origin) = match place.take() {
                Some(open) => open,
                None => {
                    let untimed = AsyncConnectionConfig::new()
                        .set_connection_timeout(None)
                        .set_response_timeout(None);
                    (
                        server
                            .client
                            .get_multiplexed_async_connection_with_config(&untimed)
                            .await?,
                        fastrand::u64(..),
                    )
                }
            };
            let values = {
                let mut sending =
                    pin!(connection.send_packed_commands(commands, 0, commands.len()));
                match futures_util::poll!(&mut sending) {
                    // It failed before anything could be written: the server closed it while idle.
                    Poll::Ready(Err(_)) if !is_new => continue,
                    Poll::Ready(values) => values?,
                    Poll::Pending => sending.await?,
                }
            };
            *place = Some((connection, origin));
            return Ok((values, origin));
        }
    }
}
