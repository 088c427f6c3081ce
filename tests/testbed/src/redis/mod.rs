//! Real Redis servers on loopback, each ended when it is dropped.
//!
//! `EDGE_LIMITER_TEST_REDIS` names another program to run in place of `redis-server`, such as
//! `valkey-server`.

mod cluster;
mod fault;
mod relay;
mod sentinel;

use std::{
    env,
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr},
    process::{Child, Command},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
pub use cluster::Cluster;
pub use fault::{Fault, Stage};
use redis::FromRedisValue;
pub use relay::Relay;
use rustix::process::{Pid, Signal, kill_process};
pub use sentinel::Sentinel;
use tempfile::TempDir;

/// One server. Started within `Namespace::enter`, it listens on that namespace's loopback.
pub struct Redis {
    process: Child,
    port: u16,
    folder: TempDir,
}

impl Redis {
    pub fn start() -> Result<Self> {
        Self::with("")
    }

    /// `settings` are lines of `redis.conf`, in which `PORT` stands for the server's port.
    pub fn with(settings: &str) -> Result<Self> {
        let mut attempts = 0;
        loop {
            // These ports, and a cluster's 10,000 above them, are below those that the kernel hands
            // out, so a server that restarts finds its own still free.
            let (folder, port) = (tempfile::tempdir()?, fastrand::u16(10_000..22_000));
            let settings = settings.replace("PORT", &port.to_string());
            let basics = format!("bind 127.0.0.1\nport {port}\nsave \"\"");
            fs::write(folder.path().join("redis.conf"), format!("{basics}\n{settings}\n"))?;
            let process = spawn(&folder)?;
            let mut server = Self { process, port, folder };
            attempts += 1;
            match server.wait_until_ready() {
                Err(_) if attempts < 10 && server.log().contains("already in use") => {}
                ready => return ready.map(|()| server),
            }
        }
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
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
        Ok(kill_process(Pid::from_child(&self.process), Signal::STOP)?)
    }

    pub fn thaw(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.process), Signal::CONT)?)
    }

    /// Ends the process with SIGKILL, so whatever it has not saved is lost.
    pub fn kill(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Kills the server and starts it again on the same port, with the same files.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        self.process = spawn(&self.folder)?;
        self.wait_until_ready()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// Its own log is asked, since another test's server could answer on the port.
    fn wait_until_ready(&mut self) -> Result<()> {
        wait_for("Redis to start", || {
            if self.process.try_wait()?.is_some() {
                bail!("Redis ended at once:\n{}", self.log());
            }
            Ok(["Ready to accept", "Sentinel ID"].iter().any(|line| self.log().contains(line)))
        })
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(folder: &TempDir) -> Result<Child> {
    let program = env::var("EDGE_LIMITER_TEST_REDIS").unwrap_or_else(|_| "redis-server".to_owned());
    let is_sentinel =
        fs::read_to_string(folder.path().join("redis.conf"))?.contains("sentinel monitor");
    let log = File::create(folder.path().join("log"))?;
    let mut command = Command::new(&program);
    command.arg("redis.conf").args(is_sentinel.then_some("--sentinel")).current_dir(folder);
    let child = command.stderr(log.try_clone()?).stdout(log).spawn();
    child.with_context(|| format!("cannot start {program}; `cargo xtask test` installs Redis"))
}

fn wait_for(what: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_done()? {
        ensure!(Instant::now() < deadline, "waited a minute for {what}");
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
