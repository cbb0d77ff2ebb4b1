//! What a leader proposes to its group.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::batch::Batch;
use crate::types::Offset;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Command {
    Batch(Batch),
    /// Raises the partition's first offset. It takes no offset itself.
    Trim(Offset),
}

impl Command {
    /// Its bytes, in a log or on the wire.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Batch(batch) => batch.size(),
            Self::Trim(_) => size_of::<Offset>(),
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Batch(batch) => batch.fmt(formatter),
            Self::Trim(offset) => write!(formatter, "trim to offset {}", offset.0),
        }
    }
}
