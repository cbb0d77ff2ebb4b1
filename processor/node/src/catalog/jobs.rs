//! The stored form of jobs and savepoints.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use trift_config::job::{MAX_SHARDS, MAX_STANDBYS};
use trift_dataflow::Watermarks;

use super::{NodeId, Offsets};
use crate::names::{Generation, check_name};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JobRecord {
    /// The script as last deployed. It gives every part its settings, and says where their sinks write.
    pub(crate) sql: String,
    /// What each part should have. The leader rescales those that differ.
    pub(crate) shards: usize,
    pub(crate) standbys: usize,
    /// Oldest first. A view is served by the first part that has it.
    pub(crate) parts: Vec<PartRecord>,
    pub(crate) paused: bool,
    /// What statements that have since been removed wrote to.
    pub(crate) former_topics: BTreeSet<String>,
    /// The name of a savepoint that has been asked for.
    pub(crate) wanted_savepoint: Option<String>,
    /// Where it has been asked to read on from, with its state.
    pub(crate) wanted_rewind: Option<Offsets>,
    pub(crate) cut: Option<Cut>,
    /// For a query, the node that its client is connected to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) asked_at: Option<NodeId>,
}

/// The statements that were deployed together. They share shards, source positions and a changelog.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PartRecord {
    pub(crate) generation: u64,
    /// It rises whenever the shards must start again, with the state that they have.
    pub(crate) revision: u64,
    pub(crate) shards: usize,
    /// The script that it was made from, which fixes the layout of its state.
    pub(crate) sql: String,
    /// The labels of that script's outputs that still run.
    pub(crate) outputs: Vec<String>,
    /// Those views among them that answer only until a later part has rebuilt them.
    pub(crate) superseded: Vec<String>,
    /// The ids of operators that earlier builds of a job in Rust had, whose state is to be deleted.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) retired: BTreeSet<u32>,
    /// No source is read below these.
    pub(crate) floors: Offsets,
    /// The state that it starts from, until every shard has taken its share.
    pub(crate) seed: Option<Image>,
}

/// A part's state at one instant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Image {
    /// Its changelog has the keys, and is never written again.
    pub(crate) generation: Generation,
    pub(crate) shards: usize,
    pub(crate) marks: Marks,
}

/// The state that belongs to no key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Marks {
    /// For each source operator, its bookmarks' names and stored values, both in Base64.
    pub(crate) bookmarks: BTreeMap<u32, BTreeMap<String, String>>,
    pub(crate) watermarks: Watermarks,
    pub(crate) dead_letters: u64,
}

/// One attempt to stop all of a job's shards at an instant with nothing on its way between them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cut {
    pub(crate) id: u64,
    pub(crate) stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Stage {
    /// Shards read their shuffles, and no source.
    Draining,
    /// Shards commit nothing, and take snapshots.
    Frozen,
    /// Shards run again, and copy their snapshots out. It holds each part's marks.
    Copying(Vec<Marks>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Savepoint {
    pub(crate) job: String,
    pub(crate) sql: String,
    pub(crate) taken_at_ms: i64,
    /// Each has a seed.
    pub(crate) parts: Vec<PartRecord>,
    /// False while it is being taken or imported.
    pub(crate) is_whole: bool,
}

impl JobRecord {
    pub(super) fn is_sound(&self) -> bool {
        is_shard_count(self.shards) && self.standbys <= MAX_STANDBYS && are_sound(&self.parts)
    }

    pub(crate) fn needs_a_cut(&self) -> bool {
        self.wanted_savepoint.is_some()
            || self.wanted_rewind.is_some()
            || self.parts.iter().any(|part| part.shards != self.shards)
    }
}

impl PartRecord {
    pub(crate) fn new(sql: &str, outputs: Vec<String>, shards: usize) -> Self {
        Self { generation: rand::random(), shards, sql: sql.into(), outputs, ..Self::default() }
    }

    pub(crate) fn of(&self, job: &str) -> Generation {
        Generation { job: job.into(), id: self.generation }
    }

    /// A new generation of the same statements.
    pub(crate) fn successor(&self, shards: usize, seed: Option<Image>) -> Self {
        let (superseded, retired) = (self.superseded.clone(), self.retired.clone());
        Self { seed, superseded, retired, ..Self::new(&self.sql, self.outputs.clone(), shards) }
    }
}

impl Marks {
    /// Adds another shard's.
    pub(crate) fn merge(&mut self, other: &Self) {
        for (source, bookmarks) in &other.bookmarks {
            self.bookmarks.entry(*source).or_default().extend(bookmarks.clone());
        }
        for (&operator, &watermark) in &other.watermarks {
            let greatest = self.watermarks.entry(operator).or_insert(watermark);
            *greatest = watermark.max(*greatest);
        }
        self.dead_letters += other.dead_letters;
    }
}

impl Cut {
    /// The generation whose changelog takes a part's snapshots.
    pub(crate) fn copy_of(&self, generation: u64) -> u64 {
        self.id ^ generation
    }
}

impl Savepoint {
    pub(crate) fn is_sound(&self) -> bool {
        check_name("job", &self.job).is_ok() && are_sound(&self.parts) && self.parts.iter().all(|it| it.seed.is_some())
    }

    pub(crate) fn images(&self) -> impl Iterator<Item = &Image> {
        self.parts.iter().flat_map(|part| &part.seed)
    }
}

fn is_shard_count(shards: usize) -> bool {
    (1..=MAX_SHARDS).contains(&shards)
}

fn are_sound(parts: &[PartRecord]) -> bool {
    let is_sound =
        |part: &PartRecord| is_shard_count(part.shards) && part.seed.iter().all(|it| is_shard_count(it.shards));
    !parts.is_empty() && parts.iter().all(is_sound)
}
