//! The Unix socket in the state folder. Whoever may open it may do anything.

use std::{io, os::unix::net::UnixListener, path::Path, sync::Arc};

use axum::extract::DefaultBodyLimit;
use edge_limiter_control::Control;
use rustix::{fs::Mode, process::umask};

use crate::api;

pub const SOCKET_NAME: &str = "control.sock";
/// Room for an export of millions of records.
const MAX_BODY_BYTES: usize = 2 << 30;

pub struct Socket(UnixListener);

impl Socket {
    /// Replaces a socket that a crash left, so call it only while holding the state file's lock.
    pub fn bind(path: &Path) -> io::Result<Self> {
        match std::fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let usual = umask(Mode::from_raw_mode(0o177));
        let listener = UnixListener::bind(path);
        umask(usual);
        listener.map(Self)
    }

    /// Answers commands in a task of its own.
    pub fn serve(self, control: Arc<Control>) -> io::Result<()> {
        self.0.set_nonblocking(true)?;
        let router = api::router(control).layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
        tokio::spawn(
            axum::serve(tokio::net::UnixListener::from_std(self.0)?, router).into_future(),
        );
        Ok(())
    }
}
