//! Carries the access log from the workers to its file, on a thread that may stall alone.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use edge_limiter_config::LogTarget;
use edge_limiter_gateway::Gateway;
use rustix::fs::OFlags;
use tokio::sync::oneshot;

use crate::Error;

const EVERY: Duration = Duration::from_millis(50);

pub(crate) struct AccessLog {
    file: File,
    path: Option<PathBuf>,
    is_failing: bool,
}

pub(crate) struct Writer {
    stop: mpsc::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl AccessLog {
    pub(crate) fn open(target: &LogTarget) -> Result<Self, Error> {
        let (file, path) = match target {
            LogTarget::Stdout => (io::stdout().as_fd().try_clone_to_owned()?.into(), None),
            LogTarget::File(path) => (
                append_to(path).map_err(|error| Error::AccessLog(path.clone(), error))?,
                Some(path.clone()),
            ),
        };
        Ok(Self { file, path, is_failing: false })
    }

    pub(crate) fn start(mut self, gateway: Gateway) -> io::Result<Writer> {
        let ((stop, orders), (done, stopped)) = (mpsc::channel(), oneshot::channel());
        thread::Builder::new().name("access-log".into()).spawn(move || {
            while orders.recv_timeout(EVERY) == Err(RecvTimeoutError::Timeout) {
                self.write(&gateway.take_log());
            }
            self.write(&gateway.take_log());
            drop(done);
        })?;
        Ok(Writer { stop, stopped })
    }

    fn write(&mut self, batches: &[Vec<u8>]) {
        if batches.iter().all(Vec::is_empty) {
            return;
        }
        self.follow_rotation();
        // A write that failed may have left half a line.
        let fresh_start = if self.is_failing { self.file.write_all(b"\n") } else { Ok(()) };
        let written = fresh_start
            .and_then(|()| batches.iter().try_for_each(|lines| self.file.write_all(lines)));
        match (&written, self.is_failing) {
            (Err(error), false) => tracing::error!("the access log is losing lines: {error}"),
            (Ok(()), true) => tracing::info!("the access log is written again"),
            _ => {}
        }
        self.is_failing = written.is_err();
    }

    /// Until the serving user can open the new file, lines go to the renamed one.
    fn follow_rotation(&mut self) {
        let identity =
            |file: io::Result<fs::Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        if let Some(path) = &self.path
            && identity(fs::metadata(path)) != identity(self.file.metadata())
            && let Ok(file) = append_to(path)
        {
            self.file = file;
        }
    }
}

impl Writer {
    pub(crate) async fn finish(self) {
        drop(self.stop);
        let _ = self.stopped.await;
    }
}

/// Root may be opening this in a folder that another user can write to, so no link is followed.
fn append_to(path: &Path) -> io::Result<File> {
    File::options()
        .append(true)
        .create(true)
        .mode(0o640)
        .custom_flags(OFlags::NOFOLLOW.bits().cast_signed())
        .open(path)
}
