//! A child process with a log, ended when it is dropped.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use anyhow::{Context, Result, bail};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::{eventually, within};

/// How long a dropped process gets to end by itself.
const GRACE: Duration = Duration::from_secs(3);

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Both of its outputs go to `log`, which is emptied first.
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::create(log)?;
        let child = command.stdout(file.try_clone()?).stderr(file).spawn();
        let child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        Ok(Self { child, log: log.to_owned() })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until `find` finds something, and fails at once with the log if the process ends.
    pub fn wait_until<T>(&mut self, what: &str, find: impl Fn(&Self) -> Option<T>) -> Result<T> {
        let mut found = None;
        eventually(what, || {
            let ended = self.child.try_wait()?;
            found = find(self);
            match ended {
                Some(status) if found.is_none() => bail!("it ended ({status}):\n{}", self.log()),
                _ => Ok(found.is_some()),
            }
        })?;
        found.context("nothing was found")
    }

    /// The id stays this process's until it is waited for, so no other can get the signal.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if let Some(status) = self.child.try_wait()? {
            bail!("the process has ended already ({status})");
        }
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        eventually("the process to end", || Ok(self.has_ended()))?;
        Ok(self.child.wait()?)
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // SIGTERM first, so that it ends its own children.
        if self.signal(Signal::TERM).is_ok() {
            let _ = within(GRACE, "the process to end", || Ok(self.has_ended()));
        }
        self.kill();
    }
}

/// What a process and its descendants use, read from `/proc`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Of the threads that are alive, in user space and in the kernel.
    pub cpu: Duration,
    /// Bytes in memory, with pages that processes share divided among them.
    pub memory: u64,
    /// The part that is no file's. The rest moves as other processes start and end.
    pub heap: u64,
    pub descriptors: usize,
}

impl Usage {
    pub fn of(pid: u32) -> Result<Self> {
        let folder = PathBuf::from(format!("/proc/{pid}"));
        let pages = fs::read_to_string(folder.join("smaps_rollup"))?;
        let bytes = |name: &str| {
            let line = pages.lines().find_map(|line| line.strip_prefix(name));
            first_number(line.unwrap_or_default()).map(|kibibytes| kibibytes * 1024)
        };
        let mut usage = Self {
            memory: bytes("Pss:")?,
            heap: bytes("Pss_Anon:")?,
            descriptors: fs::read_dir(folder.join("fd"))?.count(),
            ..Self::default()
        };
        for thread in fs::read_dir(folder.join("task"))? {
            // A thread or a child may end while this runs.
            let thread = thread?.path();
            let read = |name| fs::read_to_string(thread.join(name)).unwrap_or_default();
            usage.cpu += Duration::from_nanos(first_number(&read("schedstat")).unwrap_or(0));
            for child in read("children").split_whitespace() {
                usage = usage + Self::of(child.parse()?).unwrap_or_default();
            }
        }
        Ok(usage)
    }
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cpu: self.cpu + other.cpu,
            memory: self.memory + other.memory,
            heap: self.heap + other.heap,
            descriptors: self.descriptors + other.descriptors,
        }
    }
}

fn first_number(text: &str) -> Result<u64> {
    Ok(text.split_whitespace().next().context("no number")?.parse()?)
}
