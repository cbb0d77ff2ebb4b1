//! Joins the two halves of a keyed operator: routes rows between shards, and carries watermarks behind them.

use std::time::Duration;

use super::aggregate::{Combine, Layout, RunningTotals, WindowTotals};
use super::keyed_rows::{KeyOf, RowSender};
use super::upserts::{CountedUpserts, Normalize, Upserts};
use super::view::{CountedView, KeyedView};
use super::{Lateness, Receiver, Sender};
use crate::batch::Batch;
use crate::effects::{Effects, Rejects};
use crate::error::{Error, Result};
use crate::graph::{Graph, Node, NodeId, Operator, OperatorId, Tumble};
use crate::progress::{Activity, Progress, WatermarkMerger};
use crate::shard::Durability;
use crate::shuffle::{Message, Payload, route, shard_of};
use crate::state::{Backing, Keyspace};

/// A shard in memory sends early beyond this, as pre-aggregating so many keys gains little.
const HELD_BYTES: usize = 32 << 20;

pub(crate) struct Exchange {
    operator: OperatorId,
    sender: Box<dyn Sender>,
    receiver: Box<dyn Receiver>,
    window: Option<Tumble>,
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
        shard: (usize, usize),
        durability: Option<&Durability>,
        now: Duration,
    ) -> Result<Option<Self>> {
        let Some(input) = node.input else { return Ok(None) };
        let (index, peers) = if graph.shuffles(node) { shard } else { (0, 1) };
        let backing = Backing {
            keyspace: Keyspace::keyed(node.id),
            store: durability.map(|with| with.store.clone()),
            keys_expire: durability.is_some_and(|with| with.keys_expire),
        };
        let schema = node.schema.clone();
        let rows_by = |key: &[usize]| Box::new(RowSender::new(KeyOf::Columns(key.to_vec())));
        let mut window = None;
        let (sender, receiver): (Box<dyn Sender>, Box<dyn Receiver>) = match &node.operator {
            Operator::Aggregate(aggregate) => {
                window = aggregate.window;
                let layout = Layout::new(aggregate, graph.schema(input), schema);
                let sender = Box::new(Combine::new(layout.clone()));
                if let Some(window) = window {
                    let per_step = durability.map_or(usize::MAX, |with| with.fired_per_step);
                    (sender, Box::new(WindowTotals::open(layout, window, backing, per_step)?))
                } else {
                    let owes_a_row = aggregate.row_when_empty && shard_of(&[], peers) == index;
                    (sender, Box::new(RunningTotals::open(layout, backing, owes_a_row)?))
                }
            }
            Operator::Normalize { key } => (rows_by(key), Box::new(Normalize::new(schema, backing))),
            Operator::Upserts { key } => (rows_by(key), Box::new(Upserts::new(schema))),
            Operator::CountedUpserts { key } => (rows_by(key), Box::new(CountedUpserts::new(schema, backing))),
            Operator::View(view) => match &view.key {
                Some(key) => (rows_by(key), Box::new(KeyedView::new(backing))),
                None => (Box::new(RowSender::new(KeyOf::WholeRow)), Box::new(CountedView::new(backing))),
            },
            _ => return Ok(None),
        };
        let mut inputs = WatermarkMerger::new(peers, durability.map_or(Duration::ZERO, |with| with.idle_timeout));
        if let Some(with) = durability
            && let Some(stored) = with.store.get(Keyspace::of_shard(node.id).prefix())?
        {
            inputs.restore(&stored, now)?;
        }
        // What this shard last told itself, it told all the others in the same step.
        let announced = inputs.input(index);
        let stored_inputs = durability.map(|_| inputs.encode());
        Ok(Some(Self { operator: node.id, sender, receiver, window, index, peers, announced, inputs, stored_inputs }))
    }

    pub(crate) fn push(&mut self, batch: &Batch, by_origin: &[i64], rejects: &mut Rejects<'_>) -> Result<()> {
        self.sender.push(batch, Lateness { by_origin, operator: self.inputs.watermark() }, rejects)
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
        now: Duration,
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
        let merged = self.inputs.merge(now);
        let batches = self.receiver.flush(merged.watermark, &mut effects.changes)?;
        if let Some(stored) = &mut self.stored_inputs {
            let current = self.inputs.encode();
            if current != *stored {
                effects.changes.write(0, Keyspace::of_shard(self.operator), &[], Some(&current));
                *stored = current;
            }
        }
        Ok((batches, self.overdue().map_or(merged, |time| Progress::active(time - 1))))
    }

    fn outgoing(&mut self, input: Progress) -> Result<Vec<(usize, Payload)>> {
        let announce = self.is_news(input);
        let mut outgoing = Vec::new();
        if announce || self.stored_inputs.is_some() || self.sender.pending_bytes() > HELD_BYTES {
            for rows in self.sender.drain()? {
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

    /// Progress is sent only when it can close a window or end the job.
    fn is_news(&self, input: Progress) -> bool {
        if input.is_end() {
            return !self.announced.is_end();
        }
        self.window.is_some_and(|window| {
            let first_open = |progress: Progress| window.end_of(progress.watermark.saturating_add(1));
            let moved = input.activity != Activity::Absent && first_open(input) > first_open(self.announced);
            moved || input.activity != self.announced.activity
        })
    }

    /// The event time of the first row that the watermark has released, and that is still to be emitted.
    fn overdue(&self) -> Option<i64> {
        self.receiver.earliest_held().filter(|&time| time <= self.inputs.watermark())
    }

    pub(crate) fn doubt_idleness(&mut self, now: Duration) {
        self.inputs.doubt_idleness(now);
    }

    pub(crate) fn has_more_to_fire(&self) -> bool {
        self.overdue().is_some()
    }

    pub(crate) fn pending_bytes(&self) -> usize {
        self.sender.pending_bytes() + self.receiver.pending_bytes()
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        self.receiver.cached_bytes()
    }

    pub(crate) fn evict(&mut self) {
        if self.stored_inputs.is_some() {
            self.receiver.evict();
        }
    }
}
