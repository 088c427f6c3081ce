//! Opens the configuration and the files that it names, also after root has been given up.

use std::{fs::File, io, path::Path, sync::OnceLock};

type Opener = Box<dyn Fn(&Path) -> Option<io::Result<File>> + Send + Sync>;

static OPENER: OnceLock<Opener> = OnceLock::new();

/// `opener` is asked for the files that this process may not open. It gives `None` if it cannot help.
pub fn open_through(opener: Opener) {
    OPENER.get_or_init(|| opener);
}

pub fn open(path: &Path) -> io::Result<File> {
    File::open(path).or_else(|error| {
        let opener = OPENER.get().filter(|_| error.kind() == io::ErrorKind::PermissionDenied);
        opener.and_then(|opener| opener(path)).unwrap_or(Err(error))
    })
}
