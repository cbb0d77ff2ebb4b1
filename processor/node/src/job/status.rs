//! What a shard says of itself, to its own node and to the others.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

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

/// Everything here but `standing` is committed, so an old status is still true as far as it goes.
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
    /// A join has put off rows, so no shard should read more.
    pub(crate) has_backlog: bool,
    pub(crate) standing: Standing,
    #[serde(skip_serializing_if = "Lull::is_empty")]
    pub(crate) lull: Lull,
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

impl ShardStatus {
    pub(crate) fn shown_phase(&self, is_job_paused: bool) -> Phase {
        match self.phase {
            _ if self.error.is_some() => Phase::Failing,
            Phase::Running if is_job_paused && self.is_halted => Phase::Paused,
            phase => phase,
        }
    }
}

/// What the shards must agree on for `trift.idle-advance`, by operators' ids. It is empty while records come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Lull {
    /// The sources that have been silent here for long enough.
    pub(crate) quiet: BTreeMap<u32, Quiet>,
    /// The watermark that each operator waits for.
    pub(crate) dues: BTreeMap<u32, i64>,
    /// By this process.
    #[serde(skip)]
    pub(crate) heard: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Quiet {
    /// The greatest that its records have given.
    pub(crate) watermark: i64,
    /// For how long it had been silent when the broker last said that nothing is unread.
    pub(crate) for_ms: i64,
}

impl Lull {
    pub(crate) fn heard_now(self) -> Self {
        Self { heard: Some(Instant::now()), ..self }
    }

    /// A shard that hangs in a commit may have read records since its last word.
    pub(crate) fn unless_stale(self) -> Self {
        const SHELF_LIFE: Duration = Duration::from_secs(1);
        if self.heard.is_some_and(|heard| heard.elapsed() < SHELF_LIFE) { self } else { Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.quiet.is_empty()
    }
}

/// What other shards' sources may have to wait for. Sources are named by their operators' ids.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Standing {
    /// The lookup tables that are still being loaded.
    pub(crate) loading: BTreeSet<u32>,
    /// The watermark of each source that has much left to read.
    pub(crate) backlogs: BTreeMap<u32, i64>,
}

impl Standing {
    pub(crate) fn add(&mut self, other: &Self) {
        self.loading.extend(&other.loading);
        for (&source, &watermark) in &other.backlogs {
            self.backlogs.entry(source).and_modify(|least| *least = watermark.min(*least)).or_insert(watermark);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CutProgress {
    Frozen(Marks),
    Copying,
    Copied,
}
