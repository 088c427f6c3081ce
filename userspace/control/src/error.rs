//! Why a start, a reload or a command failed.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What was asked cannot be done. The text names the remedy.
    #[error("{0}")]
    Mistake(String),
    #[error(transparent)]
    Parse(#[from] edge_limiter_limits::ParseError),
    #[error(transparent)]
    Config(#[from] edge_limiter_config::Problem),
    #[error(transparent)]
    Gateway(#[from] edge_limiter_gateway::Error),
    #[error(transparent)]
    Kernel(#[from] edge_limiter_kernel::Error),
    #[error(transparent)]
    Store(#[from] edge_limiter_store::Error),
}

/// Returns an [`Error::Mistake`] with this message.
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::Error::Mistake(format!($($message)*))) };
}
pub(crate) use refuse;
