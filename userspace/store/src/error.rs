//! What can go wrong in a store.

use std::{path::PathBuf, time::Duration};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is in use by another edge-limiter; stop it, or give this one its own --state-dir", path.display())]
    InUse { path: PathBuf },
    #[error("cannot read or write {}; check the disk's free space and the file's owner", path.display())]
    Disk { path: PathBuf, source: redb::Error },
    #[error("{} has format {found}, and this version reads format {}; upgrade edge-limiter", path.display(), crate::FORMAT)]
    Format { path: PathBuf, found: u64 },
    #[error("{} is damaged, or is not a state file; put a backup in its place, or move it away to start afresh", path.display())]
    Corrupt { path: PathBuf, source: redb::Error },
    #[error("a stored record is damaged")]
    Damaged(#[from] serde_json::Error),
    #[error("Redis failed: {0}")]
    Redis(redis::RedisError),
    #[error("Redis did not answer within {0:?}")]
    Timeout(Duration),
    #[error("Redis is out of reach: {0}")]
    Unreachable(String),
    #[error("cannot use the `store` section's URLs or certificates: {0}")]
    Settings(redis::RedisError),
    #[error("Redis gave a reply that this version does not understand")]
    Reply,
}

impl From<redis::RedisError> for Error {
    fn from(error: redis::RedisError) -> Self {
        Self::Redis(error)
    }
}

impl From<redis::ParsingError> for Error {
    fn from(_: redis::ParsingError) -> Self {
        Self::Reply
    }
}
