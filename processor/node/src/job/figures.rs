//! A shard's live figures, as of its last committed step. Unlike its status, they leave its node only on request.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use trift_client::Partition;
use trift_dataflow::Counts;

use crate::catalog::Grant;

/// The counts outlive a failed step, which adds nothing to them, and begin again under each grant.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ShardFigures {
    pub(crate) grant: Option<Grant>,
    pub(crate) since_ms: i64,
    /// The share of the last second or so in which it was not waiting for input.
    pub(crate) busy: f64,
    /// It reads no source, as some shard is far behind with what it has been sent.
    pub(crate) is_back_pressured: bool,
    /// Both by the operators' ids.
    pub(crate) operators: BTreeMap<u32, OperatorFigures>,
    pub(crate) sources: BTreeMap<u32, SourceFigures>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OperatorFigures {
    #[serde(with = "SentCounts")]
    pub(crate) counts: Counts,
    /// `None` where this shard has no say in it, or its input has ended.
    pub(crate) watermark: Option<Time>,
    pub(crate) due: Option<i64>,
}

/// An input's watermark, which is `i64::MIN` until it has one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Time {
    pub(crate) ms: i64,
    pub(crate) is_idle: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Counts")]
struct SentCounts {
    rows_in: [u64; 2],
    rows_out: u64,
    filtered: u64,
    late: u64,
    failed: u64,
    late_sample: Option<String>,
    failed_sample: Option<String>,
    null_keys: [u64; 2],
    unmatched: [u64; 2],
    pairs: u64,
    refused_pairs: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SourceFigures {
    pub(crate) intake: Intake,
    pub(crate) partitions: Vec<PartitionFigures>,
    /// It is not being read, as it waits for another source.
    pub(crate) is_held: bool,
    pub(crate) is_loading: bool,
}

/// What a source's decoder has made of its records.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Intake {
    pub(crate) rows: u64,
    pub(crate) undecodable: u64,
    pub(crate) undecodable_sample: Option<String>,
    /// By `ignore-parse-errors`.
    pub(crate) ignored: u64,
    /// Those that gave no row.
    pub(crate) tombstones: u64,
    /// The columns, and the fields of ROWs as `column.field`, that were NULL in all of `rows`.
    pub(crate) null_columns: BTreeSet<String>,
    /// If there are any, the names in one record, where that is JSON.
    pub(crate) sample_fields: BTreeSet<String>,
}

impl Intake {
    pub(crate) fn add(&mut self, more: &Self) {
        if self.rows == 0 {
            self.null_columns.clone_from(&more.null_columns);
        } else if more.rows > 0 {
            self.null_columns.retain(|column| more.null_columns.contains(column));
        }
        self.rows += more.rows;
        self.undecodable += more.undecodable;
        self.ignored += more.ignored;
        self.tombstones += more.tombstones;
        self.undecodable_sample = more.undecodable_sample.clone().or(self.undecodable_sample.take());
        self.sample_fields.extend(more.sample_fields.iter().cloned());
    }

    /// A record that gives several rows counts as several.
    pub(crate) fn records(&self) -> u64 {
        self.rows + self.undecodable + self.ignored + self.tombstones
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PartitionFigures {
    pub(crate) topic: String,
    pub(crate) index: i32,
    pub(crate) position: i64,
    pub(crate) watermark: Time,
    /// For how long the shard has been reading it without getting a record.
    pub(crate) silent_ms: i64,
}

impl PartitionFigures {
    pub(crate) fn partition(&self) -> Partition {
        Partition::new(&self.topic, self.index)
    }
}
