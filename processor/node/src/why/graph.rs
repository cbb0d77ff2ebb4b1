//! A job's operators and shards, with their figures.

use serde::Serialize;
use trift_connectors::{SinkSpec, SourceSpec};
use trift_dataflow::{JoinTiming, NodeId, Outline, WindowShape};
use utoipa::ToSchema;

use super::words::{count, list, span};
use super::{Evidence, Log, PartEvidence, ShardEvidence};
use crate::job::{PartitionFigures, Phase};

/// Times are milliseconds since 1970.
#[derive(Serialize, ToSchema)]
pub(crate) struct JobGraph {
    job: String,
    /// The latest of the shards' own.
    counted_since_ms: Option<i64>,
    /// An input comes before its readers.
    operators: Vec<OperatorSummary>,
    shards: Vec<ShardSummary>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct OperatorSummary {
    /// Unique in the job, which a label is only in its part.
    id: String,
    part: usize,
    label: String,
    kind: &'static str,
    description: String,
    /// In the script that deployed its part.
    line: Option<u64>,
    inputs: Vec<String>,
    rows_in: u64,
    rows_out: u64,
    /// Rows that were filtered out, late or failed, and records that gave no row.
    dropped: u64,
    /// For a join, its left and its right rows that found no row with their key when they looked.
    unmatched: Option<Vec<u64>>,
    watermark_ms: Option<i64>,
    /// When its next window closes or its next timer fires.
    due_ms: Option<i64>,
    /// Empty unless it reads topics.
    partitions: Vec<PartitionSummary>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct PartitionSummary {
    topic: String,
    partition: i32,
    position: i64,
    /// The high watermark. Null if the brokers did not answer in time.
    end: Option<i64>,
    watermark_ms: Option<i64>,
    /// `empty`, `behind`, `idle` or `current`. A diagnosis also tells `blocked` from `behind`.
    state: &'static str,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct ShardSummary {
    part: usize,
    shard: usize,
    node: Option<String>,
    status: Phase,
    /// The share of the last second or so in which it was not waiting for input, from 0 to 1.
    busy: Option<f64>,
    is_back_pressured: bool,
    /// When it started on its node, which is when its counts begin.
    counted_since_ms: Option<i64>,
}

pub(crate) fn graph(evidence: &Evidence) -> JobGraph {
    let (mut operators, mut shards) = (Vec::new(), Vec::new());
    for (place, part) in evidence.parts.iter().enumerate() {
        operators.extend(part.plan.graph.nodes().filter_map(|node| operator(&evidence.log, (place, part), node)));
        shards.extend(part.shards.iter().enumerate().map(|(index, it)| shard((place, index), it, evidence.is_paused)));
    }
    JobGraph { job: evidence.job.clone(), counted_since_ms: evidence.counted_since_ms(), operators, shards }
}

fn shard((part, shard): (usize, usize), evidence: &ShardEvidence, is_paused: bool) -> ShardSummary {
    ShardSummary {
        part,
        shard,
        node: evidence.node.clone(),
        status: evidence.status.as_ref().map_or(Phase::Starting, |status| status.shown_phase(is_paused)),
        busy: evidence.live().map(|figures| (100.0 * figures.busy).round() / 100.0),
        is_back_pressured: evidence.live().is_some_and(|figures| figures.is_back_pressured),
        counted_since_ms: evidence.figures.as_ref().map(|figures| figures.since_ms),
    }
}

fn operator(log: &Log, (place, part): (usize, &PartEvidence), node: NodeId) -> Option<OperatorSummary> {
    let (graph, counts, intake) = (&part.plan.graph, part.counts(node), part.intake(node));
    let (outline, id) = (graph.outline(node)?, |node| format!("{place}-{:08x}", graph.operator_id(node).0));
    let is_output = matches!(outline, Outline::Sink | Outline::View(_));
    Some(OperatorSummary {
        id: id(node),
        part: place,
        label: graph.label(node).into(),
        kind: kind(&outline),
        description: description(part, node, &outline),
        line: part.line(node),
        inputs: graph.inputs(node).iter().copied().map(id).collect(),
        rows_in: counts.rows_in.iter().sum::<u64>() + intake.records(),
        rows_out: if is_output { part.written(node) } else { counts.rows_out },
        dropped: counts.filtered + counts.late + counts.failed + intake.records() - intake.rows,
        unmatched: matches!(outline, Outline::Join(..))
            .then(|| (0..2).map(|side| counts.unmatched[side] + counts.null_keys[side]).collect()),
        watermark_ms: part.watermark(node),
        due_ms: part.due(node),
        partitions: part.partitions(node).into_iter().map(|figures| partition(log, figures)).collect(),
    })
}

fn partition(log: &Log, figures: &PartitionFigures) -> PartitionSummary {
    let state = match log.unread(figures) {
        _ if log.is_empty(&figures.partition()) => "empty",
        _ if log.blocker(figures).is_some() => "blocked",
        Some(1..) => "behind",
        _ if figures.watermark.is_idle => "idle",
        _ => "current",
    };
    PartitionSummary {
        topic: figures.topic.clone(),
        partition: figures.index,
        position: figures.position,
        end: log.ends.get(&figures.partition()),
        watermark_ms: Some(figures.watermark.ms).filter(|&ms| ms > i64::MIN),
        state,
    }
}

impl PartEvidence {
    /// By a sink or a view.
    pub(super) fn written(&self, node: NodeId) -> u64 {
        let counts = self.counts(node);
        counts.rows_in[0].saturating_sub(counts.failed)
    }
}

fn kind(outline: &Outline<'_>) -> &'static str {
    match outline {
        Outline::Source => "source",
        Outline::Project => "project",
        Outline::Filter => "filter",
        Outline::Unnest => "unnest",
        Outline::Union => "union",
        Outline::Aggregate(None) => "aggregate",
        Outline::Aggregate(Some(_)) => "window",
        Outline::Join(..) => "join",
        Outline::Rank => "rank",
        Outline::Over => "over",
        Outline::Pattern => "pattern",
        Outline::Code(_) => "rust",
        Outline::Upserts => "upserts",
        Outline::View(_) => "view",
        Outline::Sink => "sink",
    }
}

/// What a sentence calls it.
pub(super) fn noun(outline: &Outline<'_>) -> &'static str {
    match outline {
        Outline::Project => "expressions of the statement",
        Outline::Aggregate(_) => "aggregate",
        Outline::Rank => "ranking",
        Outline::Code(_) => "step in Rust",
        Outline::Over => "OVER or ORDER BY",
        _ => kind(outline),
    }
}

fn description(part: &PartEvidence, node: NodeId, outline: &Outline<'_>) -> String {
    let plan = &part.plan;
    match outline {
        Outline::Source => match plan.sources.iter().find(|source| source.node == node).map(|source| &source.spec) {
            Some(SourceSpec::Topics { topics, .. }) => format!("reads {}", list(topics.iter().cloned())),
            Some(SourceSpec::Files { path, .. }) => format!("reads {}", path.display()),
            _ => "generates rows".into(),
        },
        Outline::Project => format!("computes {}", count(plan.graph.schema(node).fields().len() as u64, "column")),
        Outline::Filter => part.conditions(node).unwrap_or("checks for NULL".into()),
        Outline::Unnest => "a row for each element".into(),
        Outline::Union => "the rows of all inputs".into(),
        Outline::Aggregate(None) => "running totals by key".into(),
        Outline::Aggregate(Some(window)) => match window.shape {
            WindowShape::Tumble { size, .. } => format!("tumbling windows of {}", span(size)),
            WindowShape::Hop { size, slide, .. } => format!("windows of {}, every {}", span(size), span(slide)),
            WindowShape::Cumulate { size, step, .. } => {
                format!("windows that grow by {} to {}", span(step), span(size))
            }
            WindowShape::Session { gap } => format!("sessions with a gap of {}", span(gap)),
            WindowShape::Given => "totals by the rows' own windows".into(),
        },
        Outline::Join(kind, timing) => {
            let timing = match timing {
                JoinTiming::Regular => "",
                JoinTiming::Interval { .. } => " interval",
                JoinTiming::Window { .. } => " window",
                JoinTiming::Temporal { .. } => " temporal",
                JoinTiming::Lookup => " lookup",
            };
            format!("{kind:?}{timing} join").to_lowercase()
        }
        Outline::Rank => "the first rows of each key".into(),
        Outline::Over => "rows in order, with their frames".into(),
        Outline::Pattern => "matches of a pattern".into(),
        Outline::Code(has_state) => format!("Rust code {} state", if *has_state { "with" } else { "without" }),
        Outline::Upserts => "each key's latest row".into(),
        Outline::View(name) => format!("keeps view {name}"),
        Outline::Sink => match plan.sinks.iter().find(|sink| sink.node == node).map(|sink| &sink.spec) {
            Some(SinkSpec::Topic { topic, .. }) => format!("writes {topic}"),
            Some(SinkSpec::Files { path, .. }) => format!("writes {}", path.display()),
            Some(SinkSpec::Print { .. }) => "prints rows".into(),
            _ => "discards rows".into(),
        },
    }
}
