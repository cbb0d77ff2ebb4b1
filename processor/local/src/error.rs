//! Why a run stops.

use std::io;
use std::path::{Path, PathBuf};

use trift_sql::{Position, SqlError};

use crate::sinks::escape;

/// Each message is whole: it already holds its cause.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    Sql(#[from] SqlError),
    #[error("cannot read {} for table `{table}`: {cause}{}", path.display(), read_hint(path, cause))]
    Read { table: String, path: PathBuf, cause: io::Error },
    /// A record that cannot be decoded, lacks its event time or makes an expression fail.
    #[error("{}: {}", escape(place), escape(reason))]
    Record { place: String, reason: String },
    #[error("cannot write {target}: {cause}")]
    Write { target: String, cause: io::Error },
    #[error("table `{table}`: {cause}")]
    Kafka { table: String, cause: String },
    #[error("cannot start a thread: {0}; ask for fewer with --threads")]
    Thread(io::Error),
    #[error(transparent)]
    Dataflow(#[from] trift_dataflow::Error),
}

impl RunError {
    pub(crate) fn refused(position: Position, message: String) -> Self {
        Self::Sql(SqlError { position, message })
    }
}

fn read_hint(path: &Path, cause: &io::Error) -> &'static str {
    if cause.kind() == io::ErrorKind::NotFound && path.is_relative() && !trift_connectors::is_remote(path) {
        "; a relative 'path' starts at the working directory"
    } else {
        ""
    }
}
