//! The proxies that are measured, each configured as its own documentation advises for speed.

mod edge;
mod haproxy;
mod nginx;
mod traefik;

use std::{
    any::Any,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    process::Command,
};

use anyhow::Result;
use edge_limiter_testbed::{
    process::{Process, Usage},
    redis::Redis,
};

pub(crate) use self::nginx::Nginx;
use crate::bench::Bench;

/// A running proxy, with whatever else its CPU and memory include. Ended on drop.
pub(crate) struct Contender {
    pub(crate) name: String,
    pub(crate) address: SocketAddr,
    pids: Vec<u32>,
    parts: Vec<Box<dyn Any + Send + Sync>>,
}

/// How a proxy is reached, and what is behind it.
#[derive(Clone, Copy)]
pub(crate) struct Door {
    pub(crate) ip: Ipv4Addr,
    pub(crate) tls: bool,
    pub(crate) http2: bool,
    pub(crate) upstream: SocketAddr,
}

impl Contender {
    /// Counts this Redis as part of it.
    pub(crate) fn with(mut self, redis: Redis) -> Self {
        self.pids.push(redis.pid());
        self.parts.push(Box::new(redis));
        self
    }

    pub(crate) fn part<T: Any>(&self) -> Option<&T> {
        self.parts.iter().find_map(|part| part.downcast_ref())
    }

    pub(crate) fn usage(&self) -> Result<Usage> {
        self.pids.iter().try_fold(Usage::default(), |sum, &pid| Ok(sum + Usage::of(pid)?))
    }

    fn new(name: &str, address: SocketAddr, pid: u32, part: impl Any + Send + Sync) -> Self {
        Self { name: name.to_owned(), address, pids: vec![pid], parts: vec![Box::new(part)] }
    }
}

impl Bench {
    /// Plain HTTP/1.1 on loopback, before the usual upstream.
    pub(crate) fn door(&self) -> Door {
        Door { ip: Ipv4Addr::LOCALHOST, tls: false, http2: false, upstream: self.upstream() }
    }

    /// All three, with no policy.
    pub(crate) fn plain_proxies(&self, door: Door) -> Result<[Contender; 3]> {
        Ok([
            self.edge("edge-limiter", door, "")?,
            self.nginx("nginx", door, Nginx::default())?,
            self.haproxy("HAProxy", door, "")?,
        ])
    }

    /// Those, and the peers again, told to add the headers that edge-limiter always adds.
    pub(crate) fn plain_proxies_and_alike(&self, door: Door) -> Result<Vec<Contender>> {
        let directives = Nginx { location: nginx::SAME_HEADERS, ..Nginx::default() };
        let alike = [
            self.nginx("nginx, adding the same headers", door, directives)?,
            self.haproxy("HAProxy, adding the same headers", door, haproxy::SAME_HEADERS)?,
        ];
        Ok(self.plain_proxies(door)?.into_iter().chain(alike).collect())
    }

    pub(crate) fn redis(&self) -> Result<Redis> {
        self.on_proxy_cores(Redis::start)
    }

    /// Starts `command` with the path of `config` as its last argument.
    fn launch(&self, name: &str, port: u16, mut command: Command, config: &str) -> Result<Process> {
        command.arg(self.write(&format!("{port}.yaml"), config)?);
        let mut process = Process::start(&mut command, &self.path(&format!("{port}.log")))?;
        process.wait_until(name, |process| listens(process.pid(), port).then_some(()))?;
        Ok(process)
    }
}

fn free_address(ip: Ipv4Addr) -> Result<SocketAddr> {
    Ok(TcpListener::bind((ip, 0))?.local_addr()?)
}

fn listens(pid: u32, port: u16) -> bool {
    let sockets = std::fs::read_to_string(format!("/proc/{pid}/net/tcp")).unwrap_or_default();
    sockets.contains(&format!(":{port:04X} 00000000:0000 0A"))
}
