//! An instance's folder, and the commands that run in it.

use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::{Instance, binary};
use crate::{net::Namespace, process::Process};

const CONFIG: &str = "edge-limiter.yaml";

/// A folder with a configuration and a state folder. Commands work with no instance running.
pub struct Setup {
    folder: TempDir,
    binary: PathBuf,
    state_dir: PathBuf,
    pub(super) namespace: Option<String>,
    wrapper: Vec<String>,
    environment: Vec<(String, String)>,
    /// What follows `run`.
    pub arguments: Vec<String>,
    /// Whether the log is printed at the end. The test harness shows that only for a failure.
    pub prints_log: bool,
}

/// What a finished command left.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Setup {
    /// `config` is YAML, and may be indented as a whole.
    pub fn new(config: &str) -> Result<Self> {
        Self::of(binary()?, config)
    }

    pub fn of(binary: &Path, config: &str) -> Result<Self> {
        // Started as root, the instance becomes another user, who must still read its files.
        let folder =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir()?;
        let setup = Self {
            binary: std::path::absolute(binary)?,
            state_dir: folder.path().join("state"),
            folder,
            namespace: None,
            wrapper: Vec::new(),
            environment: Vec::new(),
            arguments: vec!["--config".to_owned(), CONFIG.to_owned()],
            prints_log: true,
        };
        setup.configure(config)?;
        Ok(setup)
    }

    /// The instance and its commands run in this network namespace.
    pub fn inside(self, namespace: &Namespace) -> Self {
        Self { namespace: Some(namespace.name().to_owned()), ..self }
    }

    /// `run` is started through this command, such as `taskset -c 0`.
    pub fn under(self, wrapper: &str) -> Self {
        Self { wrapper: wrapper.split_whitespace().map(str::to_owned).collect(), ..self }
    }

    pub fn with_state_dir(self, state_dir: impl Into<PathBuf>) -> Self {
        Self { state_dir: state_dir.into(), ..self }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Adds a file beside the configuration.
    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Result<Self> {
        self.write(name, contents).map(|()| self)
    }

    /// Writes or replaces a file in one step.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let draft = self.path(&format!("{name}.new"));
        fs::write(&draft, contents)?;
        Ok(fs::rename(draft, self.path(name))?)
    }

    /// Replaces the configuration file. A running instance reads it on `reload`.
    pub fn configure(&self, config: &str) -> Result<()> {
        self.write(CONFIG, dedent(config))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn config_path(&self) -> PathBuf {
        self.path(CONFIG)
    }

    pub fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    /// Fails with the log if the instance ends before it is ready.
    pub fn start(self) -> Result<Instance> {
        let (process, listeners) = self.launch()?;
        Ok(Instance { process, listeners, setup: self })
    }

    /// The binary with no arguments yet, in the folder and the namespace.
    pub fn command(&self) -> Command {
        self.command_under(&[])
    }

    /// Runs a command whose words are separated by spaces, and returns what it printed.
    pub fn run(&self, words: &str) -> Result<String> {
        let finished = self.attempt(words.split_whitespace())?;
        ensure!(finished.status.success(), "`{words}` failed: {}", finished.stderr);
        Ok(finished.stdout)
    }

    /// Runs a command with `--json`.
    pub fn json(&self, words: &str) -> Result<Value> {
        let printed = self.run(&format!("{words} --json"))?;
        serde_json::from_str(&printed).with_context(|| format!("`{words}` printed {printed}"))
    }

    /// Runs a command that must fail, and returns its complaint.
    pub fn complaint(&self, words: &str) -> Result<String> {
        let finished = self.attempt(words.split_whitespace())?;
        ensure!(!finished.status.success(), "`{words}` succeeded: {}", finished.stdout);
        Ok(finished.stderr)
    }

    pub fn attempt(&self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Finished> {
        let output = self.command().args(words).output()?;
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
        Ok(Finished { status: output.status, stdout, stderr })
    }

    fn command_under(&self, wrapper: &[String]) -> Command {
        // `env` and `nsenter` replace themselves, so the child's id is the instance's own.
        let mut command = Command::new("env");
        if let Some(name) = &self.namespace {
            command.arg("nsenter").arg(format!("--net=/run/netns/{name}"));
        }
        command.args(wrapper).arg(&self.binary).current_dir(&self.folder);
        command.env("EDGE_LIMITER_STATE_DIR", &self.state_dir).env_remove("SSH_CONNECTION");
        command.envs(self.environment.iter().cloned());
        command
    }

    pub(super) fn launch(&self) -> Result<(Process, Vec<SocketAddr>)> {
        let mut command = self.command_under(&self.wrapper);
        let mut process =
            Process::start(command.arg("run").args(&self.arguments), &self.path("log"))?;
        let listeners = process.wait_until("the instance to be ready", |process| {
            let log = process.log();
            let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            whole_lines.filter_map(listeners_if_ready).next()
        })?;
        Ok((process, listeners))
    }
}

fn listeners_if_ready(line: &str) -> Option<Vec<SocketAddr>> {
    let words = line.strip_prefix("ready:")?.split_whitespace();
    Some(words.filter_map(|word| word.split_once("://")?.1.parse().ok()).collect())
}

/// Removes the indentation that the lines share. Text that starts on the first line stays as it is.
pub fn dedent(text: &str) -> String {
    let indents = text.lines().filter_map(|line| line.find(|letter| letter != ' '));
    let shared = indents.min().unwrap_or(0);
    let lines = text.strip_prefix('\n').unwrap_or(text).trim_end().lines();
    lines.flat_map(|line| [line.get(shared..).unwrap_or_default(), "\n"]).collect()
}
