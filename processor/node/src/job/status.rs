//! What a shard says of itself, to its own node and to the others.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::catalog::{Grant, Marks, Offsets};

/// A job is in the earliest phase that any of its shards is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Phase {
    /// It has an error, and is being tried again.
    Failing,
    #[default]
    Starting,
    Restoring,
    Running,
    Paused,
}

/// Everything here is committed, so an old status is still true as far as it goes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ShardStatus {
    /// `None` where the shard is only followed or stored.
    pub(crate) grant: Option<Grant>,
    /// How much of the changelog the node's disk has.
    pub(crate) stored_offset: i64,
    /// It is followed, and could be taken over at once.
    pub(crate) is_warm: bool,
    pub(crate) phase: Phase,
    /// While it is restored: the offsets that have been read, and those that there are to read.
    pub(crate) restored: (i64, i64),
    /// It stays until the shard has got past the step that failed.
    pub(crate) error: Option<String>,
    /// For each source partition, the offset below which everything is in the shard's state and output.
    pub(crate) positions: Offsets,
    /// The same in its partition of the shuffle.
    pub(crate) shuffle_position: i64,
    /// Where a restart would resume reading the shuffle. Unlike the position, this is in the state.
    pub(crate) shuffle_resume_offset: i64,
    /// Roughly how many records wait there.
    pub(crate) shuffle_backlog: i64,
    /// Work is left that no position shows: a file to read, or windows to close.
    pub(crate) busy: bool,
    /// Its last step ended with input still waiting.
    pub(crate) is_behind: bool,
    /// It reads no source, because the job is paused or being cut.
    pub(crate) is_halted: bool,
    /// With the cut's id.
    pub(crate) cut: Option<(u64, CutProgress)>,
    pub(crate) dead_letters: u64,
    /// These two count what this process has done.
    pub(crate) records_read: u64,
    pub(crate) commits: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CutProgress {
    Frozen(Marks),
    Copying,
    Copied,
}
