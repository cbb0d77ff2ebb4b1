//! Joins the two halves of a keyed operator: routes rows between shards, and carries watermarks behind them.

use std::time::Duration;

use super::keyed::{Halves, Site, Timing};
use super::keyed_rows::{KeyOf, RowSender};
use super::spilling::{PARTITIONS, Spill, Spilling, partition_of};
use super::upserts::{CountedUpserts, Normalize, Upserts};
use super::view::{CountedView, KeyedView};
use super::{Lateness, Receiver, Sender, Sequence, Turn};
use crate::batch::Batch;
use crate::ceiling::Ceiling;
use crate::counts::{Counts, Gauge};
use crate::effects::{Effects, Rejects};
use crate::error::{Error, Result};
use crate::graph::{Audience, Graph, Node, NodeId, Operator, OperatorId, Retention};
use crate::progress::{Activity, Progress, WatermarkMerger};
use crate::shard::Durability;
use crate::shuffle::{Message, Payload, route};
use crate::state::{Backing, Keyspace};

/// A shard in memory sends early beyond this, as pre-aggregating so many keys gains little.
const HELD_BYTES: usize = 32 << 20;
/// Bounds the output that a shard in memory holds at once.
const ROWS_PER_STEP_IN_MEMORY: usize = 1 << 19;

pub(crate) struct Exchange {
    operator: OperatorId,
    senders: Vec<Box<dyn Sender>>,
    receiver: Box<dyn Receiver>,
    timing: Timing,
    audience: Audience,
    clock_ms: i64,
    /// For a durable operator by processing time. The next owner's clock may be behind.
    stored_clock: Option<OperatorId>,
    waits_for_table: bool,
    /// It emits nothing before the end of input.
    spills: bool,
    /// Not all that follows from the input's loading has been emitted.
    is_loading: bool,
    /// This shard's place among the `peers` that share keys. Without a shuffle it is alone.
    index: usize,
    peers: usize,
    announced: Progress,
    inputs: WatermarkMerger,
    /// `inputs` as last written. `None` for a shard in memory.
    stored_inputs: Option<Vec<u8>>,
}

impl Exchange {
    /// `None` for an operator that is not keyed.
    pub(crate) fn open(
        graph: &Graph,
        node: &Node,
        audience: Audience,
        shard: (usize, usize),
        (durability, spill): (Option<&Durability>, Option<&Spill>),
        now: Duration,
    ) -> Result<Option<Self>> {
        let (index, peers) = if graph.shuffles(node) { shard } else { (0, 1) };
        let backing = Backing {
            keyspace: Keyspace::keyed(node.id),
            store: durability.map(|with| with.store.clone()),
            keys_expire: durability.is_some_and(|with| with.keys_expire)
                && node.retention() == Some(Retention::UntilExpired),
            ceiling: Ceiling(durability.map_or(usize::MAX, |with| with.max_bytes)),
        };
        let by_row = audience.watermarks && matches!(node.operator, Operator::Normalize { .. });
        let rows_by = |key: KeyOf| vec![Box::new(RowSender::new(key, by_row)) as Box<dyn Sender>];
        let by_columns = |key: &[usize]| rows_by(KeyOf::Columns(key.to_vec()));
        let open = |index: usize| -> Result<Option<Halves>> {
            let (backing, schema) = (backing.clone(), node.shape.schema.clone());
            Ok(Some(match &node.operator {
                Operator::Keyed(keyed) => keyed.open(Site {
                    label: &node.label,
                    inputs: node.inputs.iter().map(|input| &graph.nodes[input.0].shape).collect(),
                    output: &node.shape,
                    backing,
                    rows_per_step: durability.map_or(ROWS_PER_STEP_IN_MEMORY, |with| with.fired_per_step),
                    feeds_event_time: audience.watermarks,
                    only_final_rows_matter: durability.is_none() && !audience.watermarks,
                    index,
                    peers,
                })?,
                Operator::Normalize { key } => (by_columns(key), Box::new(Normalize::new(schema, backing, by_row))),
                Operator::Upserts { key } => (by_columns(key), Box::new(Upserts::new(schema))),
                Operator::CountedUpserts { key } => (by_columns(key), Box::new(CountedUpserts::new(schema, backing))),
                Operator::View(view) => match &view.key {
                    Some(key) => (by_columns(key), Box::new(KeyedView::new(backing))),
                    None => (rows_by(KeyOf::WholeRow), Box::new(CountedView::new(backing))),
                },
                _ => return Ok(None),
            }))
        };
        let Some((senders, mut receiver)) = open(index)? else {
            return Ok(None);
        };
        let spill = spill.filter(|_| graph.may_spill(node));
        if let Some(spill) = spill {
            // The others must not take the empty key for theirs, as each would give a global aggregate's row.
            let place = |partition| if partition == partition_of(&[]) { index } else { peers };
            let opened = (0..PARTITIONS).map(|partition| open(place(partition)));
            let receivers = opened.filter_map(Result::transpose).map(|halves| Ok(halves?.1)).collect::<Result<_>>()?;
            receiver = Box::new(Spilling::new(spill.clone(), receivers, matches!(node.timing(), Timing::Lookup)));
        }
        let mut inputs = WatermarkMerger::new(peers, durability.map_or(Duration::ZERO, |with| with.idle_timeout));
        if let Some(with) = durability
            && let Some(stored) = with.store.get(Keyspace::of_shard(node.id).prefix())?
        {
            inputs.restore(&stored, now)?;
        }
        // What this shard last told itself, it told all the others in the same step.
        let announced = inputs.input(index);
        let by_clock = durability.filter(|_| matches!(&node.operator, Operator::Keyed(keyed) if keyed.reads_clock()));
        let stored_clock = by_clock.map(|_| Sequence::clock_id(&node.label));
        let clock_ms = by_clock.zip(stored_clock).map(|(with, id)| Sequence::stored(id, &*with.store)).transpose()?;
        let stored_inputs = durability.map(|_| inputs.encode());
        Ok(Some(Self {
            operator: node.id,
            senders,
            receiver,
            timing: node.timing(),
            audience,
            clock_ms: clock_ms.flatten().unwrap_or(0),
            stored_clock,
            waits_for_table: false,
            spills: spill.is_some(),
            is_loading: true,
            index,
            peers,
            announced,
            inputs,
            stored_inputs,
        }))
    }

    pub(crate) fn push(
        &mut self,
        side: usize,
        batch: &Batch,
        by_origin: &[i64],
        rejects: &mut Rejects<'_>,
    ) -> Result<()> {
        self.senders[side].push(batch, Lateness { by_origin, operator: self.inputs.watermark() }, rejects)
    }

    /// That of its first input.
    pub(crate) fn sender(&mut self) -> &mut dyn Sender {
        &mut *self.senders[0]
    }

    pub(crate) fn receive(
        &mut self,
        from: usize,
        payload: Payload,
        now: Duration,
        rejects: &mut Rejects<'_>,
    ) -> Result<()> {
        match payload {
            _ if from >= self.peers => return Err(Error::Damaged("a shuffled message is from no shard of this job")),
            Payload::Rows(rows) => self.receiver.apply(&rows, self.inputs.watermark(), rejects)?,
            Payload::Progress(progress) => self.inputs.update(from, progress, now),
        }
        Ok(())
    }

    /// The operator's output for this step, and that output's progress.
    pub(crate) fn flush(
        &mut self,
        node: NodeId,
        input: Progress,
        (now, clock_ms): (Duration, i64),
        effects: &mut Effects,
    ) -> Result<(Vec<Batch>, Progress)> {
        for (shard, payload) in self.outgoing(input)? {
            // This shard's own share skips the log: it commits with the step that made it, so it is just as exact.
            if shard == self.index {
                self.receive(shard, payload, now, &mut Rejects { node, list: &mut effects.rejects })?;
            } else {
                effects.messages.push((shard, Message { operator: self.operator, payload }));
            }
        }
        let (merged, clock_ms, changed) = (self.inputs.merge(now), clock_ms.max(self.clock_ms), effects.changes.len());
        (self.clock_ms, self.waits_for_table) = (clock_ms, merged.is_loading && matches!(self.timing, Timing::Lookup));
        let batches = self.receiver.flush(Turn {
            watermark: self.watermark(),
            clock_ms,
            is_loading: self.waits_for_table,
            changes: &mut effects.changes,
            rejects: Rejects { node, list: &mut effects.rejects },
        })?;
        if let Some(id) = self.stored_clock.filter(|_| effects.changes.len() > changed || !batches.is_empty()) {
            Sequence::write(id, clock_ms, &mut effects.changes);
        }
        if let Some(stored) = &mut self.stored_inputs {
            let current = self.inputs.encode();
            if current != *stored {
                effects.changes.write(0, Keyspace::of_shard(self.operator), &[], Some(&current));
                *stored = current;
            }
        }
        Ok((batches, self.output_progress(merged)))
    }

    fn outgoing(&mut self, input: Progress) -> Result<Vec<(usize, Payload)>> {
        let announce = self.is_news(input);
        let mut outgoing = Vec::new();
        if announce || self.stored_inputs.is_some() || self.unsent_bytes() > HELD_BYTES {
            // A lookup's table goes before its probes.
            let drained = self.senders.iter_mut().rev().map(|sender| sender.drain());
            for rows in drained.collect::<Result<Vec<_>>>()?.into_iter().flatten() {
                let parts = if self.peers == 1 { vec![(0, rows)] } else { route(&rows, self.peers)? };
                outgoing.extend(parts.into_iter().map(|(shard, rows)| (shard, Payload::Rows(rows))));
            }
        }
        if announce {
            self.announced = Progress { watermark: input.watermark.max(self.announced.watermark), ..input };
            outgoing.extend((0..self.peers).map(|shard| (shard, Payload::Progress(input))));
        }
        Ok(outgoing)
    }

    /// Progress is sent only when this operator or a later one can act on it.
    fn is_news(&self, input: Progress) -> bool {
        let announced = self.announced;
        if input.is_end() {
            return !announced.is_end();
        }
        let has_moved = match self.timing {
            Timing::Boundaries(grid) => {
                let first_open = |progress: Progress| grid.end_of(progress.watermark.saturating_add(1));
                first_open(input) > first_open(announced)
            }
            _ => input.watermark > announced.watermark,
        };
        let is_timed = self.timing.reads_watermarks() || self.audience.watermarks;
        let awaits_loading = self.audience.loading || matches!(self.timing, Timing::Lookup);
        is_timed && (has_moved && input.activity != Activity::Absent || input.activity != announced.activity)
            || awaits_loading && input.is_loading != announced.is_loading
    }

    /// What the receiver's time has reached.
    fn watermark(&self) -> i64 {
        match (self.timing, self.inputs.watermark()) {
            (Timing::ProcessingTime, watermark) if watermark < i64::MAX => self.clock_ms - 1,
            (_, watermark) => watermark,
        }
    }

    fn output_progress(&mut self, merged: Progress) -> Progress {
        let held = match (self.timing, self.overdue()) {
            _ if self.receiver.has_backlog() || self.spills && !merged.is_end() => Some(i64::MIN),
            (timing, Some(time)) => Some(if timing.reads_watermarks() { time.saturating_sub(1) } else { i64::MIN }),
            (_, None) => None,
        };
        self.is_loading = merged.is_loading || (self.is_loading && held.is_some());
        let is_loading = self.is_loading || merged.is_end();
        let progress = held.map_or(merged, |watermark| Progress { is_loading, ..Progress::active(watermark) });
        match self.timing {
            Timing::EventTime { delay_ms } if !progress.is_end() => {
                Progress { watermark: progress.watermark.saturating_sub(delay_ms), ..progress }
            }
            _ => progress,
        }
    }

    /// The time of the first row that the watermark has released, and that is still to be emitted.
    fn overdue(&self) -> Option<i64> {
        self.receiver.earliest_held().filter(|&time| time <= self.watermark())
    }

    pub(crate) fn take_counts(&mut self, counts: &mut Counts) {
        self.senders.iter_mut().for_each(|sender| sender.take_counts(counts));
        self.receiver.take_counts(counts);
    }

    /// `input` is this shard's, which is announced only when it matters. `output` is what the last flush gave.
    pub(crate) fn gauge(&self, input: Progress, output: Progress) -> Gauge {
        let due = self.receiver.earliest_held().filter(|&time| time < i64::MAX);
        match self.timing {
            Timing::Timeless | Timing::Lookup => Gauge { progress: output, due: None },
            Timing::ProcessingTime => Gauge { progress: output, due },
            Timing::EventTime { .. } => Gauge { progress: Progress { watermark: self.watermark(), ..output }, due },
            Timing::Boundaries(_) => {
                Gauge { progress: Progress { watermark: input.watermark.max(self.watermark()), ..input }, due }
            }
        }
    }

    /// Whether a later lookup waits for the output to load.
    pub(crate) fn feeds_a_table(&self) -> bool {
        self.audience.loading
    }

    pub(crate) fn take_row_watermarks(&mut self) -> Vec<i64> {
        self.receiver.take_row_watermarks()
    }

    pub(crate) fn has_backlog(&self) -> bool {
        self.receiver.has_backlog() && !self.waits_for_table
    }

    pub(crate) fn doubt_idleness(&mut self, now: Duration) {
        self.inputs.doubt_idleness(now);
    }

    pub(crate) fn has_more_to_fire(&self) -> bool {
        self.overdue().is_some() || self.has_backlog()
    }

    pub(crate) fn pending_bytes(&self) -> usize {
        self.unsent_bytes() + self.receiver.pending_bytes()
    }

    pub(crate) fn unsent_bytes(&self) -> usize {
        self.senders.iter().map(|sender| sender.pending_bytes()).sum()
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        self.receiver.cached_bytes()
    }

    pub(crate) fn evict(&mut self, kept_bytes: usize) {
        if self.stored_inputs.is_some() {
            self.receiver.evict(kept_bytes);
        }
    }
}
