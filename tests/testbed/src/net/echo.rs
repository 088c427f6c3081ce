//! A TCP service that sends back what it receives.

use std::{
    io,
    net::{Ipv6Addr, Shutdown, SocketAddr},
    sync::Arc,
    thread,
};

use anyhow::Result;
use socket2::{Domain, Socket, Type};

use super::Namespace;

/// What nginx and most servers ask for.
const BACKLOG: i32 = 511;

/// Listens on both families until dropped.
pub struct EchoServer(Arc<Socket>);

impl EchoServer {
    pub fn start(namespace: &Namespace, port: u16) -> Result<Self> {
        let listener = Arc::new(namespace.enter(|| Socket::new(Domain::IPV6, Type::STREAM, None))?);
        listener.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into())?;
        listener.listen(BACKLOG)?;
        let accepting = Arc::clone(&listener);
        thread::spawn(move || {
            while let Ok((stream, _)) = accepting.accept() {
                thread::spawn(move || io::copy(&mut &stream, &mut &stream));
            }
        });
        Ok(Self(listener))
    }
}

impl Drop for EchoServer {
    fn drop(&mut self) {
        // This wakes the thread in `accept`.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}
