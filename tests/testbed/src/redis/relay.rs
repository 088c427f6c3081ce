//! A slow or lossy network in front of a server on loopback.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use anyhow::Result;

use super::Redis;

/// Takes no new connections once it is dropped.
pub struct Relay {
    address: SocketAddr,
    loses_replies: Arc<AtomicBool>,
}

impl Relay {
    /// Each reply is held for `delay`.
    pub fn to(redis: &Redis, delay: Duration) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let relay = Self { address: listener.local_addr()?, loses_replies: Arc::default() };
        let (target, loses_replies) = (redis.address(), Arc::downgrade(&relay.loses_replies));
        thread::spawn(move || -> Result<()> {
            for client in listener.incoming() {
                let Some(loses_replies) = loses_replies.upgrade() else { break };
                let (client, server) = (client?, TcpStream::connect(target)?);
                let (from, to) = (client.try_clone()?, server.try_clone()?);
                thread::spawn(move || carry(from, to, Duration::ZERO, || false));
                let loses_replies = Arc::downgrade(&loses_replies);
                let is_lost =
                    move || loses_replies.upgrade().is_none_or(|loses| loses.load(Relaxed));
                thread::spawn(move || carry(server, client, delay, is_lost));
            }
            Ok(())
        });
        Ok(relay)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// While set, a connection breaks when Redis answers on it.
    pub fn lose_replies(&self, loses: bool) {
        self.loses_replies.store(loses, Relaxed);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // The listener's thread wakes, and finds that the relay is gone.
        self.loses_replies = Arc::default();
        let _ = TcpStream::connect(self.address);
    }
}

fn carry(
    mut from: TcpStream,
    mut to: TcpStream,
    delay: Duration,
    is_lost: impl Fn() -> bool,
) -> Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        thread::sleep(delay);
        if is_lost() || to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    Ok(to.shutdown(Shutdown::Both)?)
}
