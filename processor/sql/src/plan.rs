//! What the planner takes and gives.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use trift_connectors::{SinkSpec, SourceSpec};
use trift_dataflow::{Graph, NodeId};

use crate::code::Needs;
use crate::settings::Meaning;

#[derive(Clone, Debug)]
pub struct PlanOptions {
    pub target: Target,
}

/// Where the plan will run, which decides the connectors and statements that it may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A deployed job.
    Cluster,
    /// `trift run --mode streaming`.
    LocalStreaming,
    /// `trift run --mode batch`.
    LocalBatch,
}

#[derive(Debug)]
pub struct Plan {
    pub graph: Arc<Graph>,
    /// One for each table that is read, however many statements read it.
    pub sources: Vec<PlannedSource>,
    /// In the script's order. Materialized views are not here, but in the graph.
    pub sinks: Vec<PlannedSink>,
    /// One for each view and each `INSERT`, in the script's order.
    pub outputs: Vec<PlannedOutput>,
    /// One for each operator in Rust, labelled `operator NAME`. Its fingerprint is that of its state alone.
    pub operators: Vec<PlannedOutput>,
    pub needs: Needs,
    /// Its expressions are known to give the same for the same rows in every run.
    pub is_repeatable: bool,
    /// Where the script asks for each node. A filter has a place for each condition, and none if the planner added it.
    pub places: BTreeMap<NodeId, Vec<Position>>,
    pub settings: JobSettings,
    /// What was accepted and ignored, and what keeps state without bound, each with its position.
    pub notices: Vec<String>,
    /// The text of each `EXPLAIN`.
    pub explanations: Vec<String>,
    /// The script's tokens without comments or layout. Two scripts with equal ones are the same job.
    pub canonical_text: String,
}

impl Plan {
    /// Whether it has a graph algorithm or another iteration, which only a batch can run.
    pub fn iterates(&self) -> bool {
        self.needs.has_iterating_operator || !self.needs.algorithms.is_empty()
    }
}

#[derive(Debug)]
pub struct PlannedOutput {
    /// `view NAME` or `sink TABLE`, and a number after a table's first.
    pub label: String,
    pub node: NodeId,
    /// Equal for two statements that put the same rows into views or tables of one name, wherever those tables then
    /// write. It can differ between builds, so it is never stored.
    pub fingerprint: u64,
}

#[derive(Debug)]
pub struct PlannedSource {
    pub node: NodeId,
    pub table: String,
    /// Of the table's `CREATE`, for a runner that refuses it.
    pub position: Position,
    pub spec: SourceSpec,
}

#[derive(Debug)]
pub struct PlannedSink {
    /// Its schema in the graph names the columns.
    pub node: NodeId,
    /// Empty for a bare `SELECT`.
    pub table: String,
    pub position: Position,
    pub spec: SinkSpec,
}

/// The `SET` keys that a runner acts on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobSettings {
    /// `trift.idle-timeout`. `None`, from a zero, means that no partition is ever idle.
    pub idle_timeout: Option<Duration>,
    /// `trift.max-event-time-lead`. `None`, from a zero, allows any.
    pub max_event_time_lead: Option<Duration>,
    /// `trift.idle-advance`: after so long a silence, watermarks go on by the wall clock. `None`, from a zero, is never.
    pub idle_advance: Option<Duration>,
    /// `trift.shards`.
    pub shards: Option<usize>,
    /// `trift.standbys`.
    pub standbys: usize,
    /// `table.exec.state.ttl`. `None`, from a zero, keeps state for ever.
    pub state_ttl: Option<Duration>,
    pub(crate) meaning: Meaning,
}

/// A place in a script. Both count from 1, and a column counts characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: u64,
    pub column: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{position}: {message}")]
pub struct SqlError {
    pub position: Position,
    pub message: String,
}
