//! Why a job gives the output that it gives. From the [`Evidence`] on, all is a pure function.

mod drops;
mod graph;
mod inputs;
mod running;
#[cfg(test)]
mod tests;
mod time;
mod words;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use trift_client::{OpenTransaction, Partition};
use trift_dataflow::{Counts, NodeId};
use trift_sql::Plan;
use utoipa::ToSchema;

pub(crate) use self::graph::{JobGraph, graph};
use crate::catalog::Offsets;
use crate::job::{Intake, OperatorFigures, PartitionFigures, Phase, ShardFigures, ShardStatus, SourceFigures, Time};

#[derive(Default)]
pub(crate) struct Evidence {
    pub(crate) job: String,
    pub(crate) now_ms: i64,
    pub(crate) is_paused: bool,
    /// It is being stopped for a moment, for a savepoint or the like.
    pub(crate) is_being_cut: bool,
    pub(crate) parts: Vec<PartEvidence>,
    /// Why the parts that are missing cannot be planned.
    pub(crate) refusals: Vec<String>,
    pub(crate) log: Log,
}

pub(crate) struct PartEvidence {
    pub(crate) plan: Arc<Plan>,
    pub(crate) sql: String,
    pub(crate) shards: Vec<ShardEvidence>,
}

#[derive(Default)]
pub(crate) struct ShardEvidence {
    /// The address of its owner.
    pub(crate) node: Option<String>,
    pub(crate) status: Option<ShardStatus>,
    pub(crate) figures: Option<ShardFigures>,
}

/// What the brokers say of the source partitions, after the shards have spoken.
#[derive(Default)]
pub(crate) struct Log {
    pub(crate) starts: Offsets,
    pub(crate) ends: Offsets,
    pub(crate) transactions: BTreeMap<Partition, OpenTransaction>,
    /// The cluster's topics, if some source is empty.
    pub(crate) topics: Vec<String>,
    /// Why some of this is missing.
    pub(crate) error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    Problem,
    Warning,
    Info,
}

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Finding {
    level: Level,
    /// A name that stays the same in later releases.
    kind: &'static str,
    /// The label of the operator that it is about.
    operator: Option<String>,
    message: String,
    /// The setting or the action that would change it.
    fix: Option<String>,
}

impl Finding {
    fn new(level: Level, kind: &'static str, message: String) -> Self {
        Self { level, kind, operator: None, message, fix: None }
    }

    fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

/// The most important come first. Within a level, causes come before their effects.
pub(crate) fn diagnose(evidence: &Evidence) -> Vec<Finding> {
    let mut findings = running::findings(evidence);
    for part in &evidence.parts {
        let mut add = |node, found: Vec<Finding>| {
            let operator = || Some(part.plan.graph.label(node).to_owned());
            findings.extend(found.into_iter().map(|finding| Finding { operator: operator(), ..finding }));
        };
        part.plan.sources.iter().for_each(|source| add(source.node, inputs::findings(evidence, part, source)));
        part.plan.graph.nodes().for_each(|node| add(node, drops::findings(evidence, part, node)));
        // Any shard may have the partition that holds a watermark.
        if part.shards.iter().all(|shard| shard.live().is_some()) {
            time::findings(evidence, part).into_iter().for_each(|(node, finding)| add(node, vec![finding]));
        }
    }
    findings.sort_by_key(|finding| finding.level);
    findings
}

impl ShardEvidence {
    /// Its figures, if it runs. Otherwise only their counts still hold.
    fn live(&self) -> Option<&ShardFigures> {
        self.figures.as_ref().filter(|_| self.status.as_ref().is_some_and(|it| it.phase == Phase::Running))
    }
}

impl Evidence {
    /// Every partition that the job reads, with the least position in it.
    pub(crate) fn positions(&self) -> Offsets {
        let sources = self.parts.iter().flat_map(PartEvidence::figures).flat_map(|it| it.sources.values());
        sources.flat_map(|source| &source.partitions).map(|it| (it.partition(), it.position)).collect()
    }

    /// When the shard that has counted for the shortest time began to.
    fn counted_since_ms(&self) -> Option<i64> {
        self.parts.iter().flat_map(PartEvidence::figures).map(|figures| figures.since_ms).max()
    }
}

impl PartEvidence {
    fn figures(&self) -> impl Iterator<Item = &ShardFigures> {
        self.shards.iter().filter_map(|shard| shard.figures.as_ref())
    }

    fn operator(&self, node: NodeId) -> impl Iterator<Item = &OperatorFigures> {
        self.figures().filter_map(move |figures| figures.operators.get(&self.plan.graph.operator_id(node).0))
    }

    fn source(&self, node: NodeId) -> impl Iterator<Item = &SourceFigures> {
        self.figures().filter_map(move |figures| figures.sources.get(&self.plan.graph.operator_id(node).0))
    }

    fn counts(&self, node: NodeId) -> Counts {
        let mut all = Counts::default();
        self.operator(node).for_each(|figures| all.add(&figures.counts));
        all
    }

    fn intake(&self, node: NodeId) -> Intake {
        let mut all = Intake::default();
        self.source(node).for_each(|figures| all.add(&figures.intake));
        all
    }

    fn partitions(&self, node: NodeId) -> Vec<&PartitionFigures> {
        let mut all: Vec<_> = self.source(node).flat_map(|figures| &figures.partitions).collect();
        all.sort_by(|one, other| (&one.topic, one.index).cmp(&(&other.topic, other.index)));
        all
    }

    fn watermark(&self, node: NodeId) -> Option<i64> {
        let shards = self.operator(node).filter_map(|figures| figures.watermark);
        holder(shards, |time| *time).map(|time| time.ms).filter(|&ms| ms > i64::MIN)
    }

    fn due(&self, node: NodeId) -> Option<i64> {
        self.operator(node).filter_map(|figures| figures.due).min()
    }
}

/// The input whose watermark counts: the least of the active ones or, when all are idle, the greatest.
fn holder<T>(inputs: impl IntoIterator<Item = T>, time: impl Fn(&T) -> Time) -> Option<T> {
    inputs.into_iter().min_by_key(|input| match time(input) {
        Time { ms, is_idle: false } => (false, ms),
        Time { ms, is_idle: true } => (true, !ms),
    })
}

impl Log {
    fn unread(&self, figures: &PartitionFigures) -> Option<i64> {
        Some((self.ends.get(&figures.partition())? - figures.position).max(0))
    }

    fn is_empty(&self, partition: &Partition) -> bool {
        self.ends.get(partition) == Some(self.starts.get(partition).unwrap_or(0))
    }

    /// The transaction that it has read up to.
    fn blocker(&self, figures: &PartitionFigures) -> Option<&OpenTransaction> {
        self.transactions.get(&figures.partition()).filter(|open| open.first_offset <= figures.position)
    }
}
