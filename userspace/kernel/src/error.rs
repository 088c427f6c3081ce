//! What can go wrong, in words that name the remedy.

use std::{error, io};

use xdp_limiter_common::lists::{MAX_BLOCK_LIST, MAX_ENTRIES, MAX_PENALTIES};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the kernel tier needs root; run this with sudo")]
    NotPrivileged,
    #[error("the kernel refused the XDP program, which needs Linux 6.1 or later")]
    Refused(#[source] Box<aya::programs::ProgramError>),
    #[error("there is no interface called {0}; `ip link` lists them")]
    NoSuchInterface(String),
    #[error("cannot filter {interface}: {cause}")]
    Attach { interface: String, cause: String },
    #[error("cannot detach from {interface}: {cause}")]
    Detach { interface: String, cause: String },
    #[error("{budget}: {problem}")]
    InvalidBudget { budget: String, problem: &'static str },
    #[error("{given} ports have budgets of their own, and at most {limit} may")]
    TooManyPorts { given: usize, limit: usize },
    #[error(
        "at most {MAX_ENTRIES} networks can be allowed, blocked or trusted one by one; \
         put long lists in `kernel.block_files`"
    )]
    TooManyEntries,
    #[error(
        "the block lists have {0} different entries, and at most {MAX_BLOCK_LIST} fit; \
         the list in force is unchanged"
    )]
    BlockListTooLong(usize),
    #[error("{MAX_PENALTIES} sources are already banned or slowed, which is as many as fit")]
    TooManyPenalties,
    #[error("cannot {action}")]
    System {
        action: &'static str,
        #[source]
        source: Box<dyn error::Error + Send + Sync>,
    },
}

/// Names what a failed call was for.
pub(crate) trait Attempt<T> {
    fn to(self, action: &'static str) -> Result<T, Error>;
}

impl<T, E: error::Error + Send + Sync + 'static> Attempt<T> for Result<T, E> {
    fn to(self, action: &'static str) -> Result<T, Error> {
        self.map_err(|source| Error::System { action, source: Box::new(source) })
    }
}

impl<T> Attempt<T> for Option<T> {
    fn to(self, action: &'static str) -> Result<T, Error> {
        self.ok_or_else(|| io::Error::from(io::ErrorKind::NotFound)).to(action)
    }
}
