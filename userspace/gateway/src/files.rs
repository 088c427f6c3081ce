//! The certificates and keys that a configuration names.

use std::{path::PathBuf, sync::Arc};

use edge_limiter_config::{Located, Problem};

pub(crate) const MAX_BYTES: usize = 4 << 20;

pub(crate) struct Files;

impl Files {
    pub(crate) fn read(&self, path: &Located<PathBuf>) -> Result<Arc<str>, Problem> {
        path.read().map(Arc::from)
    }
}
