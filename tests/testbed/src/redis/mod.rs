//! Real Redis servers on loopback, each ended when it is dropped.
//!
//! `EDGE_LIMITER_TEST_REDIS` names another program to run in place of `redis-server`, such as
//! `valkey-server`.

mod cluster;
mod fault;
mod relay;
mod sentinel;

use std::{
    env, fs,
    net::{Ipv4Addr, SocketAddr},
    os::unix::process::CommandExt,
    process::Command,
};

use anyhow::{Context, Result};
pub use cluster::Cluster;
pub use fault::{Fault, Stage};
use redis::FromRedisValue;
pub use relay::Relay;
use rustix::process::{Pid, kill_process};
pub use sentinel::Sentinel;
use tempfile::TempDir;

use crate::process::{Process, Signal};

/// One server. Started within `Namespace::enter`, it listens on that namespace's loopback.
pub struct Redis {
    process: Process,
    product: Product,
    port: u16,
    folder: TempDir,
}

#[derive(Clone, Copy)]
enum Product {
    Redis,
    Valkey,
}

impl Redis {
    pub fn start() -> Result<Self> {
        Self::with("")
    }

    /// `settings` are lines of `redis.conf`, in which `PORT` stands for the server's port.
    pub fn with(settings: &str) -> Result<Self> {
        Self::launch(Product::Redis, settings)
    }

    pub fn valkey() -> Result<Self> {
        Self::launch(Product::Valkey, "")
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn connection(&self) -> Result<redis::Connection> {
        Ok(redis::Client::open(self.url())?.get_connection()?)
    }

    /// Runs a command whose words are separated by spaces.
    pub fn query<T: FromRedisValue>(&self, command: &str) -> Result<T> {
        let mut words = redis::Cmd::new();
        words.arg(command.split(' ').collect::<Vec<_>>());
        words.query(&mut self.connection()?).with_context(|| format!("`{command}` failed"))
    }

    /// One field of `INFO`, or nothing if it has no such field.
    pub fn info(&self, field: &str) -> Result<String> {
        let info: String = self.query("INFO ALL")?;
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        Ok(value.unwrap_or_default().to_owned())
    }

    /// How many times the counter script has been called.
    pub fn script_calls(&self) -> Result<u64> {
        self.calls("evalsha")
    }

    pub fn calls(&self, command: &str) -> Result<u64> {
        Ok(self
            .info(&format!("cmdstat_{command}"))?
            .split(['=', ','])
            .nth(1)
            .unwrap_or("0")
            .parse()?)
    }

    /// Stops the process with SIGSTOP: its sockets stay open and nothing answers.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// Ends the process with SIGKILL, so whatever it has not saved is lost.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Kills the server and starts it again on the same port, with the same files.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        self.process = self.product.spawn(&self.folder)?;
        self.wait_until_ready()
    }

    fn launch(product: Product, settings: &str) -> Result<Self> {
        let mut attempts = 0;
        loop {
            // These ports, and a cluster's 10,000 above them, are below those that the kernel hands
            // out, so a server that restarts finds its own still free.
            let (folder, port) = (tempfile::tempdir()?, fastrand::u16(10_000..22_000));
            let settings = settings.replace("PORT", &port.to_string());
            let basics = format!("bind 127.0.0.1\nport {port}\nsave \"\"");
            fs::write(folder.path().join("redis.conf"), format!("{basics}\n{settings}\n"))?;
            let mut server = Self { process: product.spawn(&folder)?, product, port, folder };
            attempts += 1;
            match server.wait_until_ready() {
                Err(_) if attempts < 10 && server.process.log().contains("already in use") => {}
                ready => return ready.map(|()| server),
            }
        }
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let pid = Pid::from_raw(self.pid().cast_signed()).context("Redis has no process id")?;
        Ok(kill_process(pid, signal)?)
    }

    /// Its own log is asked, since another test's server could answer on the port.
    fn wait_until_ready(&mut self) -> Result<()> {
        self.process.wait_until("Redis to start", |process| {
            let log = process.log();
            let is_ready = log.contains("Ready to accept") || log.contains("Sentinel ID");
            is_ready.then_some(())
        })
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Product {
    fn spawn(self, folder: &TempDir) -> Result<Process> {
        let is_sentinel =
            fs::read_to_string(folder.path().join("redis.conf"))?.contains("sentinel monitor");
        let mut command = self.command();
        command.arg("redis.conf").args(is_sentinel.then_some("--sentinel")).current_dir(folder);
        Process::start(&mut command, &folder.path().join("log"))
            .context("`cargo xtask test` installs the servers")
    }

    fn command(self) -> Command {
        match self {
            Self::Redis => {
                Command::new(env::var("EDGE_LIMITER_TEST_REDIS").unwrap_or("redis-server".into()))
            }
            // Valkey is one program, which acts by the name that it is called with. Debian's
            // `valkey-server` adds only a link to this one, and a service on Redis's port.
            Self::Valkey => {
                let mut command = Command::new("valkey-check-rdb");
                command.arg0("valkey-server");
                command
            }
        }
    }
}
