//! The real `edge-limiter` binary, running from a temporary folder.

mod binary;
mod setup;

use std::{
    net::{Ipv4Addr, SocketAddr},
    process::ExitStatus,
};

use anyhow::Result;
pub use binary::binary;
pub use setup::{Finished, Setup, dedent};

use crate::{
    eventually,
    http::Client,
    process::{Process, Signal},
};

/// Ended on drop. It derefs to its [`Setup`], which runs commands against it.
pub struct Instance {
    process: Process,
    listeners: Vec<SocketAddr>,
    setup: Setup,
}

impl Instance {
    pub fn start(config: &str) -> Result<Self> {
        Setup::new(config)?.start()
    }

    /// As bound, in the file's order. A restart gives a port 0 a new number.
    pub fn listeners(&self) -> &[SocketAddr] {
        &self.listeners
    }

    /// The first listener, on loopback if it listens everywhere.
    pub fn address(&self) -> SocketAddr {
        match self.listeners[0] {
            address if address.ip().is_unspecified() => {
                (Ipv4Addr::LOCALHOST, address.port()).into()
            }
            address => address,
        }
    }

    /// A client of the first listener, in the instance's own namespace.
    pub fn client(&self) -> Client {
        Client::new(self.address()).inside_named(self.setup.namespace.clone())
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Everything printed since the last start.
    pub fn log(&self) -> String {
        self.process.log()
    }

    pub fn wait_for_log(&self, text: &str) -> Result<()> {
        eventually(&format!("{text:?} in the log"), || Ok(self.log().contains(text)))
    }

    /// Replaces the configuration file and runs `reload`.
    pub fn reload(&self, config: &str) -> Result<()> {
        self.configure(config)?;
        self.run("reload").map(drop)
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.process.signal(signal)
    }

    /// Waits for it to end.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        self.process.wait()
    }

    /// Sends SIGTERM and waits.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.wait()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Starts it again from the same folder, after stopping it if it still runs.
    pub fn restart(&mut self) -> Result<()> {
        if !self.process.has_ended() {
            self.stop()?;
        }
        self.print_log();
        (self.process, self.listeners) = self.setup.launch()?;
        Ok(())
    }

    fn print_log(&self) {
        if self.setup.prints_log {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(40)..].join("\n");
            eprintln!("---- the log of instance {} ----\n{tail}", self.pid());
        }
    }
}

impl std::ops::Deref for Instance {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        &self.setup
    }
}

impl std::ops::DerefMut for Instance {
    fn deref_mut(&mut self) -> &mut Setup {
        &mut self.setup
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.print_log();
    }
}
