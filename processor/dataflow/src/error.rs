//! Failures that stop a shard. A bad row is not one of them: it becomes a [`Reject`](crate::Reject).

use arrow::error::ArrowError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The graph asks for something that no operator does. The text suits the job's author.
    #[error("{0}")]
    Unsupported(String),
    /// It may not recur with fewer rows at a time.
    #[error("{0}")]
    TooLarge(String),
    #[error("stored state is damaged: {0}")]
    Damaged(&'static str),
    #[error("cannot read local state: {0}")]
    Store(String),
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

impl Error {
    /// Names the operator that took too much memory.
    pub(crate) fn at(self, label: &str) -> Self {
        if let Self::TooLarge(excess) = self { Self::TooLarge(format!("`{label}`: {excess}")) } else { self }
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
