//! The state folder, through which commands find their instance.

use std::{
    env, io,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use edge_limiter_admin::SOCKET_NAME;
use edge_limiter_config::Config;
use rustix::fs::{Mode, OFlags};

use crate::arguments::Common;

pub(crate) const OF_ROOT: &str = "/var/lib/edge-limiter";

/// An open state folder. It stays within reach of a user who cannot enter the folders above it.
pub(crate) struct StateDir(pub(crate) OwnedFd);

impl StateDir {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(
            path,
            OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?))
    }

    /// A socket's path may have 107 bytes, and this one is short wherever the folder is.
    pub(crate) fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{SOCKET_NAME}", self.0.as_raw_fd()).into()
    }
}

impl Common {
    pub(crate) fn state_dir(&self) -> Result<PathBuf> {
        let file = self.config_file().filter(|_| self.state_dir.is_none());
        let stated = file
            .map(Config::state_dir_in)
            .transpose()
            .context("cannot look up `state_dir`; pass --state-dir, or fix the configuration")?;
        stated.flatten().map_or_else(|| self.state_dir_with(None), Ok)
    }

    pub(crate) fn state_dir_with(&self, config: Option<&Config>) -> Result<PathBuf> {
        if let Some(stated) =
            self.state_dir.as_ref().or(config.and_then(|config| config.state_dir.as_ref()))
        {
            return Ok(stated.clone());
        }
        if rustix::process::geteuid().is_root() {
            return Ok(OF_ROOT.into());
        }
        let stated =
            env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let base = stated.or_else(|| Some(env::home_dir()?.join(".local/state")));
        Ok(base
            .context("there is no home folder to keep state in; pass --state-dir")?
            .join("edge-limiter"))
    }
}
