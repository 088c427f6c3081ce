//! Reads the configuration and the files that it names, also after root has been given up.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use crate::{Located, Problem};

/// For certificates and keys.
const MAX_KEY_MEBIBYTES: usize = 4;

type Opener = Box<dyn Fn(&Path) -> Option<io::Result<File>> + Send + Sync>;

static OPENER: OnceLock<Opener> = OnceLock::new();

/// `opener` is asked for the files that this process may not open. It gives `None` if it cannot help.
pub fn open_through(opener: Opener) {
    OPENER.get_or_init(|| opener);
}

pub(crate) fn open(path: &Path) -> io::Result<File> {
    File::open(path).or_else(|error| {
        let opener = OPENER.get().filter(|_| error.kind() == io::ErrorKind::PermissionDenied);
        opener.and_then(|opener| opener(path)).unwrap_or(Err(error))
    })
}

/// All of `input`, without the byte-order mark that would hide its first word.
pub fn read_text(input: impl Read, max_mebibytes: usize) -> io::Result<String> {
    let (mut bytes, most) = (Vec::new(), max_mebibytes << 20);
    input.take(most as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > most {
        let message = format!("it is larger than {max_mebibytes} MiB");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    let mut text = String::from_utf8(bytes)
        .map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

impl Located<PathBuf> {
    /// The text of a certificate or a key.
    pub fn read(&self) -> Result<String, Problem> {
        read_text(self.open()?, MAX_KEY_MEBIBYTES).map_err(|error| self.unreadable(&error))
    }

    pub(crate) fn open(&self) -> Result<File, Problem> {
        open(self).map_err(|error| self.unreadable(&error))
    }

    fn unreadable(&self, error: &io::Error) -> Problem {
        self.problem(format!("cannot read {}: {error}", self.display()))
    }
}
