//! A shard's share of each source. How far it has read is state, and commits with the step.

mod bookmarks;
mod files;
mod generated;
mod intake;
mod lead;
mod pacing;
mod partitions;
mod reshard;
mod silence;
mod topics;

use std::time::Duration;

use anyhow::Result;
use trift_client::Partition;
use trift_connectors::{Decoded, SourceSpec};
use trift_dataflow::{Changes, NodeId, Pace, Progress, RecordTimes, Shard};
use trift_sql::PlannedSource;

use self::bookmarks::Bookmarks;
pub(super) use self::pacing::{Source, open_sources, standing};
pub(super) use self::reshard::{seed_bookmarks, stored_bookmarks};
pub(super) use self::silence::IdleAdvance;
use super::ShardContext;
use super::outbox::{Origins, Outbox};
use crate::job::{Intake, PartitionFigures};

/// What a read leaves behind, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Flow {
    Drained,
    /// The broker has much more, which has not arrived yet.
    Fetching,
    More,
}

/// `now` is the time for which the shard has been reading its sources.
pub(super) trait Input {
    /// Feeds about one batch, without waiting.
    fn read(&mut self, feed: &mut Feed<'_>, now: Duration) -> Result<Flow>;

    fn progress(&mut self, now: Duration) -> Progress;

    /// Whether it has yet to reach the end that it had when the shard opened.
    fn is_loading(&self) -> bool;

    /// The least watermark among its parts that have much left to read, if any have.
    fn backlog_watermark(&mut self, _now: Duration) -> Option<i64> {
        None
    }

    fn checkpoint(&mut self, changes: &mut Changes);

    /// The offset reached in each Kafka partition.
    fn positions(&self) -> Vec<(Partition, i64)> {
        Vec::new()
    }

    fn partitions(&self, _now: Duration) -> Vec<PartitionFigures> {
        Vec::new()
    }

    /// Whether input is waiting that no position shows.
    fn has_unread(&self) -> bool {
        false
    }
}

fn open(context: &ShardContext, source: &PlannedSource, pace: &Pace) -> Result<Box<dyn Input>> {
    let bookmarks = Bookmarks::load(&**context.store(), context.plan.graph.operator_id(source.node))?;
    Ok(match &source.spec {
        SourceSpec::Topics { topics, start, layout, .. } => {
            Box::new(topics::TopicInput::open(context, bookmarks, topics, start, layout, pace)?)
        }
        SourceSpec::Files { path, layout, options } => {
            Box::new(files::FileInput::open(context, bookmarks, path, layout, options, pace)?)
        }
        SourceSpec::Generated(spec) => {
            Box::new(generated::GeneratedInput::open(context, bookmarks, &source.table, spec)?)
        }
    })
}

/// The way from one source into its shard.
pub(super) struct Feed<'a> {
    source: NodeId,
    shard: &'a mut Shard,
    outbox: &'a mut Outbox,
    records: &'a mut u64,
    intake: &'a mut Intake,
}

impl Feed<'_> {
    /// Pushes consecutive records of one partition, and moves that partition's watermark past them.
    fn push(&mut self, decoded: Decoded, watermark: &mut i64, origins: Origins<'_>) -> Result<()> {
        self.push_timed(decoded, RecordTimes::default(), watermark, origins)
    }

    fn push_timed(
        &mut self,
        decoded: Decoded,
        times: RecordTimes<'_>,
        watermark: &mut i64,
        origins: Origins<'_>,
    ) -> Result<()> {
        intake::count(self.intake, &decoded, origins);
        *self.records += (decoded.batch.len() + decoded.failures.len()) as u64;
        for (index, reason) in &decoded.failures {
            self.outbox.add_undecodable(self.source, reason, origins(*index))?;
        }
        let prepared = self.shard.prepare_timed(self.source, decoded.batch, times)?;
        let before = std::mem::replace(watermark, prepared.watermark().max(*watermark));
        self.shard.push(prepared, Some(before))?;
        self.outbox.take_effects(self.shard, Some(origins)).map(drop)
    }
}

/// What a shard reports of a source of which it has no part.
const ABSENT: Progress =
    Progress { watermark: i64::MIN, activity: trift_dataflow::Activity::Absent, is_loading: false };
