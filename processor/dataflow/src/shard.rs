//! One shard of a job: every operator, over its own source partitions and its own range of keys.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;

use crate::Spill;
use crate::batch::Batch;
use crate::ceiling::{Ceiling, bytes_of};
use crate::counts::{Counts, Gauge};
use crate::effects::{Effects, Reject, RejectKind, Rejects};
use crate::error::{Error, Result};
use crate::graph::{Graph, NodeId, Operator, OperatorId};
use crate::operators::{self, Exchange, Prepared, RecordTimes, Runs, Timing};
use crate::progress::{Progress, WatermarkMerger};
use crate::shuffle::Message;
use crate::state::Store;

/// What a shard needs in order to outlive its process.
#[derive(Clone)]
pub struct Durability {
    /// It must show one flush's changes before the shard is used again.
    pub store: Arc<dyn Store>,

    /// The most groups that one operator's closing windows emit in one step. A large group counts as several.
    pub fired_per_step: usize,
    /// The most that one key's rows may take where an operator needs them all, and likewise the rows that come of one
    /// push or flush. Beyond it the shard fails with [`Error::TooLarge`].
    pub max_bytes: usize,
    pub idle_timeout: Duration,
    /// The runner deletes keys that have not been written for a while, and then calls [`Shard::limit_caches`] with 0.
    pub keys_expire: bool,
}

/// A runner repeats a *step*: any number of [`push`](Self::push), [`advance`](Self::advance) and
/// [`receive`](Self::receive), then one [`flush`](Self::flush). It may take the effects at any time, and takes them
/// after each push if it wants to resolve their origins. After an error the shard must be dropped.
pub struct Shard {
    graph: Arc<Graph>,
    /// The nodes that read each node, and as which of their inputs.
    readers: Vec<Vec<(NodeId, usize)>>,
    /// The progress of each node's output.
    progress: Vec<Progress>,
    /// For each node with several inputs.
    mergers: Vec<Option<WatermarkMerger>>,
    exchanges: Vec<Option<Exchange>>,
    clock_ms: i64,
    effects: Effects,
    ceiling: Ceiling,
    /// What has reached sinks and keyed operators since the effects were last taken.
    emitted_bytes: usize,
    /// For each node, since they were last taken.
    counts: Vec<Counts>,
}

impl Shard {
    /// Shard `index` of `count`, for bounded input, with its state in memory.
    ///
    /// As only final results matter here, rows stay pre-aggregated until a watermark needs them, and an aggregate
    /// without a window emits once, at the end. So flushing often is cheap, and no aggregate ever retracts.
    pub fn in_memory(graph: Arc<Graph>, index: usize, count: usize) -> Result<Self> {
        Self::spilling(graph, index, count, None)
    }

    /// The same, but with a `spill` its keyed operators set their rows aside until the input ends. No watermark may move
    /// before that.
    pub fn spilling(graph: Arc<Graph>, index: usize, count: usize, spill: Option<&Spill>) -> Result<Self> {
        Self::open(graph, index, count, (None, spill), Duration::ZERO)
    }

    /// Shard `index` of `count`, going on from what its store holds. Each flush leaves nothing in memory alone.
    pub fn durable(graph: Arc<Graph>, index: usize, count: usize, with: &Durability, now: Duration) -> Result<Self> {
        Self::open(graph, index, count, (Some(with), None), now)
    }

    fn open(
        graph: Arc<Graph>,
        index: usize,
        count: usize,
        (with, spill): (Option<&Durability>, Option<&Spill>),
        now: Duration,
    ) -> Result<Self> {
        let mut readers = vec![Vec::new(); graph.nodes.len()];
        let (mut exchanges, mut mergers) = (Vec::new(), Vec::new());
        for ((position, node), audience) in graph.nodes.iter().enumerate().zip(graph.audiences()) {
            for (side, input) in node.inputs.iter().enumerate() {
                readers[input.0].push((NodeId(position), side));
            }
            exchanges.push(Exchange::open(&graph, node, audience, (index, count), (with, spill), now)?);
            let idle_timeout = with.map_or(Duration::ZERO, |with| with.idle_timeout);
            mergers.push((node.inputs.len() > 1).then(|| WatermarkMerger::new(node.inputs.len(), idle_timeout)));
        }
        let progress = vec![Progress::START; graph.nodes.len()];
        let counts = vec![Counts::default(); graph.nodes.len()];
        let (effects, ceiling) = (Effects::default(), Ceiling(with.map_or(usize::MAX, |with| with.max_bytes)));
        Ok(Self {
            graph,
            readers,
            progress,
            mergers,
            exchanges,
            clock_ms: 0,
            effects,
            ceiling,
            emitted_bytes: 0,
            counts,
        })
    }

    /// Computes a source's columns and watermarks for consecutive records of one partition.
    ///
    /// This is apart from the push so that chunks of one file can be prepared in parallel. Origins must rise; without
    /// any, rows are numbered from 0.
    pub fn prepare(&self, source: NodeId, decoded: Batch) -> Result<Prepared> {
        self.prepare_timed(source, decoded, RecordTimes::default())
    }

    /// As [`prepare`](Self::prepare), for records that have timestamps of their own.
    pub fn prepare_timed(&self, source: NodeId, decoded: Batch, times: RecordTimes<'_>) -> Result<Prepared> {
        let node = &self.graph.nodes[source.0];
        let Operator::Source(definition) = &node.operator else {
            return Err(Error::Unsupported(format!("`{}` is not a source", node.label)));
        };
        Prepared::new(source, definition, &node.shape.schema, decoded, times).map_err(|error| error.at(&node.label))
    }

    /// Runs prepared rows as far as the first keyed operators and sinks.
    ///
    /// `watermark` is their partition's, before the first of them. With `None`, no row is late.
    pub fn push(&mut self, mut prepared: Prepared, watermark: Option<i64>) -> Result<()> {
        // Origins start again with each push, so an earlier push's reject must not pass for a repeat.
        let mut rejects = std::mem::replace(&mut self.effects.rejects, std::mem::take(&mut prepared.rejects));
        let record_watermarks = watermark.map(|before| prepared.watermarks_by_origin(before)).unwrap_or_default();
        self.emit(&self.graph.clone(), prepared.source, &prepared.batch, &record_watermarks)?;
        rejects.append(&mut self.effects.rejects);
        self.effects.rejects = rejects;
        Ok(())
    }

    /// Says how far all of this shard's partitions of a source have got. No row pushed later may be judged by a lower
    /// watermark, unless its partition was idle. Every shard reports [`Progress::END`] for a bounded source.
    pub fn advance(&mut self, source: NodeId, progress: Progress) {
        self.progress[source.0] = progress;
    }

    /// Tells the time of day, in milliseconds since 1970, to the operators that go by processing time.
    pub fn set_clock(&mut self, clock_ms: i64) {
        self.clock_ms = self.clock_ms.max(clock_ms);
    }

    /// Takes a message from shard `from`. `now` is the runner's monotonic time, and matters only for idleness.
    pub fn receive(&mut self, from: usize, message: Message, now: Duration) -> Result<()> {
        let position = self.graph.nodes.iter().position(|node| node.id == message.operator);
        if position.is_some_and(|position| matches!(self.graph.nodes[position].operator, Operator::Retired)) {
            return Ok(());
        }
        let target = position.and_then(|position| Some((NodeId(position), self.exchanges[position].as_mut()?)));
        let (node, exchange) = target.ok_or(Error::Damaged("a shuffled message is for no operator of this job"))?;
        exchange.receive(from, message.payload, now, &mut Rejects { node, list: &mut self.effects.rejects })
    }

    /// Ends a step: sends what was pre-aggregated, emits what changed, closes windows and records changes to state.
    pub fn flush(&mut self, now: Duration) -> Result<()> {
        let graph = self.graph.clone();
        for (position, node) in graph.nodes.iter().enumerate() {
            let mut inputs = node.inputs.iter().map(|input| self.progress[input.0]);
            let input = match (&mut self.mergers[position], node.timing()) {
                (_, Timing::Lookup) => {
                    let feeds_a_table = self.exchanges[position].as_ref().is_some_and(Exchange::feeds_a_table);
                    lookup_progress(self.progress[node.inputs[0].0], self.progress[node.inputs[1].0], feeds_a_table)
                }
                (Some(merger), _) => merger.merge_unequal(inputs, now),
                (None, _) => inputs.next().unwrap_or(self.progress[position]),
            };
            let is_retired = matches!(node.operator, Operator::Retired);
            self.progress[position] = if is_retired { Progress::END } else { input };
            if let Some(exchange) = &mut self.exchanges[position] {
                let flushed = exchange.flush(NodeId(position), input, (now, self.clock_ms), &mut self.effects);
                let (batches, progress) = flushed.map_err(|error| error.at(&node.label))?;
                self.progress[position] = progress;
                let row_watermarks = exchange.take_row_watermarks();
                self.emit_flushed(&graph, NodeId(position), batches, &row_watermarks)?;
            }
        }
        Ok(())
    }

    /// Rows find their watermarks by origins, which name no records and so must not reach the runner.
    fn emit_flushed(&mut self, graph: &Graph, from: NodeId, batches: Vec<Batch>, watermarks: &[i64]) -> Result<()> {
        let (outputs, mut rejects, mut next) =
            (self.effects.outputs.len(), std::mem::take(&mut self.effects.rejects), 0);
        for mut batch in batches {
            batch.origins = (!watermarks.is_empty()).then(|| (next..next + batch.len() as u32).collect());
            next += batch.len() as u32;
            self.emit(graph, from, &batch, watermarks)?;
        }
        self.effects.outputs[outputs..].iter_mut().for_each(|(_, batch)| batch.origins = None);
        rejects.extend(self.effects.rejects.drain(..).map(|reject| Reject { origin: None, ..reject }));
        self.effects.rejects = rejects;
        Ok(())
    }

    /// Takes away what the pushes since the last flush add to the aggregates that they have reached. Their sources must
    /// [only feed aggregates](Graph::only_feeds_aggregates), and have been pushed without a watermark.
    pub fn take_partials(&mut self) -> Result<Vec<(OperatorId, RecordBatch)>> {
        let mut partials = Vec::new();
        for (node, exchange) in self.graph.nodes.iter().zip(&mut self.exchanges) {
            let drained = exchange.as_mut().map(|exchange| exchange.sender().drain()).transpose()?;
            partials.extend(drained.into_iter().flatten().map(|rows| (node.id, rows)));
        }
        Ok(partials)
    }

    /// Has the same effect as pushing the rows that a [partial result](Self::take_partials) came of.
    pub fn add_partial(&mut self, operator: OperatorId, rows: &RecordBatch) -> Result<()> {
        let position = self.graph.nodes.iter().position(|node| node.id == operator);
        let exchange = position.and_then(|position| self.exchanges[position].as_mut());
        exchange.ok_or(Error::Damaged("a partial result is for no operator of this job"))?.sender().absorb(rows)
    }

    /// Says that a peer is not running, so that its last word of being idle may be out of date.
    pub fn doubt_idleness(&mut self, now: Duration) {
        self.exchanges.iter_mut().flatten().for_each(|exchange| exchange.doubt_idleness(now));
    }

    /// Shrinks a durable shard's caches if they hold `bytes` or more. Call it only between steps.
    pub fn limit_caches(&mut self, bytes: usize) {
        /// Of the limit. It spares the next steps a search for what to forget.
        const KEPT: f64 = 0.875;
        let cached: usize = self.exchanges.iter().flatten().map(Exchange::cached_bytes).sum();
        if cached >= bytes {
            let share = KEPT * bytes as f64 / cached.max(1) as f64;
            for exchange in self.exchanges.iter_mut().flatten() {
                exchange.evict((share * exchange.cached_bytes() as f64) as usize);
            }
        }
    }

    pub fn take_effects(&mut self) -> Effects {
        self.effects.rejects.iter().for_each(|reject| self.counts[reject.node.0].reject(reject.kind, &reject.reason));
        self.emitted_bytes = 0;
        std::mem::take(&mut self.effects)
    }

    /// Counts a row that the runner could not write to a sink.
    pub fn count_refusal(&mut self, sink: NodeId, reason: &str) {
        self.counts[sink.0].reject(RejectKind::Failed, reason);
    }

    /// What the node has done since the last call. A source's input, and a sink's or a view's output, are left at 0.
    pub fn take_counts(&mut self, node: NodeId) -> Counts {
        let mut counts = std::mem::take(&mut self.counts[node.0]);
        self.exchanges[node.0].iter_mut().for_each(|exchange| exchange.take_counts(&mut counts));
        counts
    }

    pub fn gauge(&self, node: NodeId) -> Gauge {
        let progress = self.progress[node.0];
        match (&self.exchanges[node.0], self.graph.inputs(node).first()) {
            (Some(exchange), Some(input)) => exchange.gauge(self.progress[input.0], progress),
            _ => Gauge { progress, due: None },
        }
    }

    /// Roughly how much the next flush will write, so that a runner can end a step that has grown large.
    pub fn pending_bytes(&self) -> usize {
        self.exchanges.iter().flatten().map(Exchange::pending_bytes).sum()
    }

    /// Whether another step would emit more without any input, because closing windows did not fit the last one.
    pub fn has_more_to_fire(&self) -> bool {
        self.exchanges.iter().flatten().any(Exchange::has_more_to_fire)
    }

    /// Whether a join has put off rows because their output did not fit the last step. More input would only pile up.
    pub fn has_backlog(&self) -> bool {
        self.exchanges.iter().flatten().any(Exchange::has_backlog)
    }

    /// Whether, as of the last flush, the end of bounded input has passed through every operator.
    pub fn is_finished(&self) -> bool {
        self.progress.iter().all(|progress| progress.is_end())
    }

    /// Hands a node's output to its readers.
    fn emit(&mut self, graph: &Graph, from: NodeId, batch: &Batch, record_watermarks: &[i64]) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        self.counts[from.0].rows_out += batch.len() as u64;
        for reader in 0..self.readers[from.0].len() {
            let (id, side) = self.readers[from.0][reader];
            self.counts[id.0].rows_in[side.min(1)] += batch.len() as u64;
            let node = &graph.nodes[id.0];
            let rejects = &mut Rejects { node: id, list: &mut self.effects.rejects };
            match (&node.operator, &mut self.exchanges[id.0]) {
                (_, Some(exchange)) => {
                    let before = exchange.unsent_bytes();
                    exchange.push(side, batch, record_watermarks, rejects)?;
                    self.emitted_bytes += exchange.unsent_bytes().saturating_sub(before);
                }
                (Operator::Project(expressions), _) => {
                    let mut runs = Runs::new(expressions, batch);
                    while let Some((rows, columns)) =
                        runs.next(&mut Rejects { node: id, list: &mut self.effects.rejects })
                    {
                        self.emit(graph, id, &rows.with_columns(&node.shape.schema, columns)?, record_watermarks)?;
                    }
                }
                (Operator::Filter(predicate), _) => {
                    let earlier = rejects.list.len();
                    let kept = operators::filter(predicate, batch, rejects)?;
                    let failed = rejects.list.len() - earlier;
                    self.counts[id.0].filtered += (batch.len() - kept.len() - failed) as u64;
                    self.emit(graph, id, &kept, record_watermarks)?;
                }
                (Operator::Unnest(unnest), _) => {
                    let batch = &operators::without_oversized(unnest, batch, rejects)?;
                    operators::unnest(unnest, &node.shape.schema, batch, |part| {
                        self.emit(graph, id, &part, record_watermarks)
                    })?;
                }
                (Operator::Transform(foreign), _) => {
                    let mut failed = Vec::new();
                    operators::transform(foreign, batch, Rejects { node: id, list: &mut failed }, |part| {
                        self.emit(graph, id, &part, record_watermarks)
                    })?;
                    self.effects.rejects.append(&mut failed);
                }
                (Operator::Union, _) => {
                    let renamed = batch.with_columns(&node.shape.schema, batch.rows.columns().to_vec())?;
                    self.emit(graph, id, &renamed, record_watermarks)?;
                }
                _ => {
                    self.emitted_bytes += bytes_of(batch.rows.columns());
                    self.effects.outputs.push((id, batch.clone()));
                }
            }
            self.ceiling.check_output(self.emitted_bytes).map_err(|error| error.at(&node.label))?;
        }
        Ok(())
    }
}

/// Only the probing side has a time, and only the table that it probes has to load. Both have to where the output
/// is in another lookup's table.
fn lookup_progress(probes: Progress, table: Progress, feeds_a_table: bool) -> Progress {
    let is_loading = table.is_loading || (feeds_a_table && probes.is_loading);
    match probes.is_end() && !table.is_end() {
        // Shards may still be told that the table is loading, which they would not hear after the end.
        true => Progress { watermark: i64::MAX - 1, is_loading, ..probes },
        false => Progress { is_loading, ..probes },
    }
}
