//! Failures that stop a shard. A bad row is not one of them: it becomes a [`Reject`](crate::Reject).

use arrow::error::ArrowError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The graph asks for something that no operator does. The text suits the job's author.
    #[error("{0}")]
    Unsupported(String),
    #[error("stored state is damaged: {0}")]
    Damaged(&'static str),
    #[error("cannot read local state: {0}")]
    Store(String),
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
