//! A shard's steps. One transaction holds a step's output, shuffle records, changelog and input positions.
//!
//! A step is computed in full before its transaction begins, so no transaction ever waits for input.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use trift_client::{OutRecord, Partition, TransactionalWriter};
use trift_dataflow::{Changes, Durability, NodeId, Shard};

use super::outbox::Outbox;
use super::shuffle::ShuffleInput;
use super::sources::{self, Feed, Flow, Input};
use super::{BatchLimits, ShardContext};
use crate::job::Phase;
use crate::worker::Stop;

/// Under backlog a step reads for this long. Each step writes every key that it changed, so longer steps write less.
const MAX_READ_TIME: Duration = Duration::from_millis(1000);
/// A step ends once it has about this much to write.
const MAX_STEP_BYTES: usize = 32 << 20;
const FIRED_PER_STEP: usize = 200_000;
/// With no input, a shard still looks at idleness and generated rows this often.
const TICK: Duration = Duration::from_millis(50);
/// How long a step under backlog waits for its next fetch before it commits what it has.
const FETCH_GAP: Duration = Duration::from_millis(50);

pub(super) struct Steps<'a> {
    context: &'a ShardContext,
    writer: TransactionalWriter,
    shard: Shard,
    inputs: Vec<(NodeId, Box<dyn Input>)>,
    shuffle: Option<ShuffleInput>,
    outbox: Outbox,
    opened: Instant,
}

impl<'a> Steps<'a> {
    pub(super) fn open(context: &'a ShardContext, writer: TransactionalWriter, limits: &BatchLimits) -> Result<Self> {
        let durability = Durability {
            store: context.store().clone(),
            fired_per_step: FIRED_PER_STEP,
            idle_timeout: context.plan.settings.idle_timeout.unwrap_or_default(),
        };
        let inputs = context.plan.sources.iter().map(|source| Ok((source.node, sources::open(context, source)?)));
        Ok(Self {
            shard: Shard::durable(
                context.plan.graph.clone(),
                context.index,
                context.count(),
                &durability,
                Duration::ZERO,
            )?,
            inputs: inputs.collect::<Result<_>>()?,
            shuffle: ShuffleInput::open(context)?,
            outbox: Outbox::open(context, limits)?,
            opened: Instant::now(),
            context,
            writer,
        })
    }

    pub(super) fn run(mut self, stop: &Stop) -> Result<()> {
        /// A fault that comes with certain input would otherwise be hidden by the empty steps of each new attempt.
        const PROBATION: Duration = Duration::from_secs(1);
        while !stop.is_asked() {
            let (records, drained) = self.read(stop)?;
            let committed = self.finish_step()?;
            let mut positions = self.source_positions();
            positions.extend(self.shuffle.iter().map(ShuffleInput::position));
            let busy = self.shard.has_more_to_fire() || self.inputs.iter().any(|(_, input)| input.has_unread());
            self.context.publish(|status| {
                (status.phase, status.positions, status.busy) = (Phase::Running, positions, busy);
                status.error.take_if(|_| (committed && records > 0) || self.opened.elapsed() > PROBATION);
                status.shuffle_resume_offset = self.shuffle.as_ref().map_or(0, ShuffleInput::stored_resume_offset);
                status.dead_letters = self.outbox.dead_letters_written();
                status.records_read += records;
                status.commits += u64::from(committed);
            });
            self.context.store().save_if_due()?;
            if drained && !busy {
                std::thread::park_timeout(TICK);
            }
        }
        Ok(())
    }

    /// Feeds the shard until its input is drained or the step is full. Gives the source records read, and which it was.
    fn read(&mut self, stop: &Stop) -> Result<(u64, bool)> {
        let (started, mut records) = (Instant::now(), 0);
        let mut last_arrival = started;
        loop {
            let now = self.opened.elapsed();
            let mut flow = Flow::Drained;
            if let Some(shuffle) = &mut self.shuffle {
                flow = shuffle.read(&mut self.shard, now)?;
                self.outbox.take_effects(&mut self.shard, None)?;
            }
            let records_before = records;
            // What other shards have sent comes first, so that a shuffle cannot pile up behind a busy source.
            for (source, input) in self.inputs.iter_mut().filter(|_| flow != Flow::More).collect::<Vec<_>>() {
                let mut feed =
                    Feed { source: *source, shard: &mut self.shard, outbox: &mut self.outbox, records: &mut records };
                flow = flow.max(input.read(&mut feed, now)?);
            }
            if records > records_before {
                last_arrival = Instant::now();
            }
            let full = self.shard.pending_bytes() + self.outbox.bytes() > MAX_STEP_BYTES;
            match flow {
                _ if full || started.elapsed() > MAX_READ_TIME || stop.is_asked() => return Ok((records, false)),
                Flow::More => {}
                Flow::Fetching if records > 0 && last_arrival.elapsed() < FETCH_GAP => {
                    std::thread::park_timeout(FETCH_GAP)
                }
                Flow::Fetching | Flow::Drained => return Ok((records, true)),
            }
        }
    }

    /// Commits the step, unless it did nothing.
    fn finish_step(&mut self) -> Result<bool> {
        let now = self.opened.elapsed();
        for (source, input) in &mut self.inputs {
            self.shard.advance(*source, input.progress(now));
        }
        if self.context.job.shards.iter().any(|peer| peer.borrow().phase != Phase::Running) {
            self.shard.doubt_idleness(now);
        }
        self.shard.flush(now)?;
        let mut changes = self.outbox.take_effects(&mut self.shard, None)?;
        self.inputs.iter_mut().for_each(|(_, input)| input.checkpoint(&mut changes));
        self.shuffle.iter_mut().for_each(|shuffle| shuffle.checkpoint(&mut changes));
        self.outbox.checkpoint(&mut changes);
        if changes.is_empty() && self.outbox.is_empty() {
            return Ok(false);
        }
        let began = SystemTime::now();
        let next_offset = self.commit(&changes)?.map(|last| last + 1);
        let (store, cache_bytes) = (self.context.store(), self.context.node.state.cache_bytes_per_shard());
        store.apply(&changes, next_offset, cache_bytes)?;
        self.shard.limit_caches(cache_bytes);
        store.mark_current(began);
        self.outbox.committed();
        Ok(true)
    }

    /// Gives the offset of the last changelog record.
    fn commit(&mut self, changes: &Changes) -> Result<Option<i64>> {
        let changelog = self.context.changelog();
        let mut transaction = self.writer.begin()?;
        self.outbox.send(&mut transaction)?;
        let mut changes = changes.iter().peekable();
        while let Some((key, value)) = changes.next() {
            let record = OutRecord { topic: &changelog.topic, partition: Some(changelog.index), key: Some(key), value };
            if changes.peek().is_some() { transaction.send(record)? } else { transaction.send_noted(record)? }
        }
        Ok(transaction.commit()?)
    }

    /// Where two tables read one partition, the position of the one that is behind.
    fn source_positions(&self) -> BTreeMap<Partition, i64> {
        let mut positions = BTreeMap::new();
        for (partition, position) in self.inputs.iter().flat_map(|(_, input)| input.positions()) {
            positions.entry(partition).and_modify(|least: &mut i64| *least = position.min(*least)).or_insert(position);
        }
        positions
    }
}
