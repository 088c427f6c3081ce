//! One network namespace.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::Write,
    os::fd::AsFd,
    process::{self, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::eventually;

/// Deleted on drop. A socket stays in the namespace that it was made in, on any thread.
pub struct Namespace {
    name: String,
    handle: File,
}

impl Namespace {
    /// The name is unique, so tests can run side by side.
    pub fn new(role: &str) -> Result<Self> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("edge-{}-{}-{role}", process::id(), MADE.fetch_add(1, Relaxed));
        finish(Command::new("ip").args(["netns", "add", &name]), "").context(
            "cannot make a network namespace: that needs root and iproute2, \
             which `cargo xtask test` and `cargo xtask run` arrange",
        )?;
        let namespace = Self { handle: File::open(format!("/run/netns/{name}"))?, name };
        namespace.ip("link set lo up")?;
        Ok(namespace)
    }

    /// What `ip netns exec` takes.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A command that runs inside. The child's id is the program's own.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.name]).arg(program);
        command
    }

    /// Runs a program to its end and returns its output.
    pub fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        self.enter(|| finish(Command::new(program).args(arguments), ""))
    }

    /// Runs `ip` commands, one a line.
    pub fn ip(&self, commands: &str) -> Result<String> {
        self.enter(|| finish(Command::new("ip").args(["-batch", "-"]), commands))
    }

    pub fn nft(&self, ruleset: &str) -> Result<String> {
        self.enter(|| finish(Command::new("nft").args(["-f", "-"]), ruleset))
    }

    pub fn sysctl(&self, name: &str, value: &str) -> Result<()> {
        let path = format!("/proc/sys/{}", name.replace('.', "/"));
        self.enter(|| fs::write(path, value)).with_context(|| format!("cannot set {name}"))
    }

    /// One of the network stack's counters, named as `nstat` does: `Tcp` and `InSegs`, say.
    pub fn counter(&self, group: &str, name: &str) -> Result<u64> {
        let read = |file| fs::read_to_string(format!("/proc/thread-self/net/{file}"));
        let tables = self.enter(|| anyhow::Ok(read("snmp")? + &read("netstat")?))?;
        let mut rows =
            tables.lines().filter_map(|line| line.strip_prefix(group)?.strip_prefix(": "));
        let (names, values) = rows.next().zip(rows.next()).context("no such group of counters")?;
        let column = names.split(' ').zip(values.split(' ')).find(|(column, _)| *column == name);
        Ok(column.context("no such counter")?.1.parse()?)
    }

    /// Moves the calling thread inside for the length of `work`.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Return(File);
        impl Drop for Return {
            fn drop(&mut self) {
                switch_to(&self.0);
            }
        }
        let _home = Return(File::open("/proc/thread-self/ns/net").expect("/proc is mounted"));
        switch_to(&self.handle);
        work()
    }

    /// Starts a thread that stays inside.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        self.enter(|| thread::spawn(work))
    }

    /// A device discards what is sent until the kernel has noticed its carrier.
    pub(super) fn wait_until_up(&self, device: &str) -> Result<()> {
        eventually(&format!("{device} to come up"), || {
            Ok(self.ip(&format!("link show {device}"))?.contains("state UP"))
        })
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if let Err(error) = finish(Command::new("ip").args(["netns", "delete", &self.name]), "") {
            eprintln!("{error:#}");
        }
    }
}

/// Carrying on in the wrong namespace could send test traffic to a real network, so this panics.
fn switch_to(namespace: &File) {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
        .expect("a process that made a namespace can enter it");
}

fn finish(command: &mut Command, input: &str) -> Result<String> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot start {command:?}"))?;
    if let Some(mut stdin) = child.stdin.take().filter(|_| !input.is_empty()) {
        writeln!(stdin, "{input}")?;
    }
    let output = child.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {complaint}{input}");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
