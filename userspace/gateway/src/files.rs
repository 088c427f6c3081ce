//! The certificates and keys that a configuration names.

use std::{
    collections::HashMap,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use edge_limiter_config::{Located, Problem};
use parking_lot::Mutex;

pub(crate) const MAX_BYTES: usize = 4 << 20;

/// Remembers what it has read, because a key that only root may read is still needed by a reload
/// after root is given up.
#[derive(Default)]
pub(crate) struct Files(Mutex<HashMap<PathBuf, Remembered>>);

struct Remembered {
    text: Arc<str>,
    is_readable: bool,
}

impl Files {
    pub(crate) fn read(&self, path: &Located<PathBuf>) -> Result<Arc<str>, Problem> {
        let fresh = read(path);
        let mut known = self.0.lock();
        match (fresh, known.get_mut(&path.value)) {
            (Ok(text), _) => {
                known.insert(
                    path.value.clone(),
                    Remembered { text: text.clone(), is_readable: true },
                );
                Ok(text)
            }
            (Err(error), Some(earlier)) if error.kind() == io::ErrorKind::PermissionDenied => {
                if std::mem::take(&mut earlier.is_readable) {
                    let path = path.display();
                    tracing::warn!(
                        "the serving user cannot read {path}, so a renewal will need a restart"
                    );
                }
                Ok(earlier.text.clone())
            }
            (Err(error), _) => {
                Err(path.problem(format!("cannot read {}: {error}", path.display())))
            }
        }
    }
}

fn read(path: &Path) -> io::Result<Arc<str>> {
    let mut text = String::new();
    edge_limiter_config::open(path)?.take(MAX_BYTES as u64 + 1).read_to_string(&mut text)?;
    if text.len() > MAX_BYTES {
        return Err(io::Error::other("it is larger than 4 MiB"));
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}
