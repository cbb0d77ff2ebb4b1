//! A shard's steps. One transaction holds a step's output, shuffle records, changelog and input positions.
//!
//! A step is computed in full before its transaction begins, so no transaction ever waits for input.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use trift_client::TransactionalWriter;
use trift_dataflow::{Changes, Durability, Shard};

use super::meter::Meter;
use super::outbox::Outbox;
use super::shuffle::ShuffleInput;
use super::snapshot::Snapshots;
use super::sources::{self, Flow, IdleAdvance, Source};
use super::sweeper::Sweeper;
use super::{BatchLimits, ShardContext, changelog};
use crate::catalog::{JobRecord, Stage};
use crate::crash;
use crate::job::Phase;
use crate::node::unix_ms;
use crate::store::stamped;
use crate::worker::Stop;

/// Each step writes every key that it changed, so longer steps write less. Under backlog a step reads for several times
/// as long as the last one took to write, within these bounds. Otherwise a slow node would do little but write.
const READ_TIME: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(5));
const READING_PER_WRITING: u32 = 4;
/// What a closing window's row is taken to weigh, against a step's share of memory.
const FIRED_ROW_BYTES: usize = 160;
/// A sweep takes as long as the step before it, so that it keeps up under any load, and at least this long.
const MIN_SWEEP_TIME: Duration = Duration::from_millis(10);
/// With no input, a shard still looks at idleness and generated rows this often.
const TICK: Duration = Duration::from_millis(50);
/// Once it has committed nothing for the first time, it looks at the second interval. Records wake it anyway.
const DROWSE: (Duration, Duration) = (Duration::from_secs(3), Duration::from_millis(250));
/// How long a step under backlog waits for its next fetch before it commits what it has, or as long as the
/// last one took to write.
const FETCH_GAP: Duration = Duration::from_millis(50);

pub(super) struct Steps<'a> {
    context: &'a ShardContext,
    writer: TransactionalWriter,
    shard: Shard,
    sources: Vec<Source>,
    shuffle: Option<ShuffleInput>,
    outbox: Outbox,
    sweeper: Sweeper,
    snapshots: Snapshots,
    idle_advance: Option<IdleAdvance>,
    meter: Meter,
    opened: Instant,
    /// For how long the sources have not been read. Their time stands still then, or they would all seem idle after it.
    halted_for: Duration,
    /// How long the last step that committed took to write.
    write_time: Duration,
    /// The last attempt failed, and this one has committed no input yet.
    may_fail_on_input: bool,
}

/// What the job's record allows a shard.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gate {
    Open,
    /// No source is read.
    Halted,
    /// Nothing is committed.
    Frozen,
}

#[derive(Default)]
struct Step {
    /// Of the sources.
    records: u64,
    is_behind: bool,
    has_committed: bool,
}

impl<'a> Steps<'a> {
    pub(super) fn open(context: &'a ShardContext, writer: TransactionalWriter, limits: &BatchLimits) -> Result<Self> {
        let durability = Durability {
            store: context.store().clone(),
            fired_per_step: context.portion(context.node.memory.share().step / FIRED_ROW_BYTES),
            max_bytes: context.node.memory.ceiling(),
            keys_expire: context.plan.settings.state_ttl.is_some(),
            idle_timeout: context.plan.settings.idle_timeout.unwrap_or_default(),
        };
        Ok(Self {
            shard: Shard::durable(
                context.plan.graph.clone(),
                context.index,
                context.count(),
                &durability,
                Duration::ZERO,
            )?,
            sources: sources::open_sources(context)?,
            shuffle: ShuffleInput::open(context)?,
            outbox: Outbox::open(context, limits)?,
            sweeper: Sweeper::new(context),
            snapshots: Snapshots::default(),
            idle_advance: IdleAdvance::open(context),
            meter: Meter::new(),
            opened: Instant::now(),
            halted_for: Duration::ZERO,
            write_time: Duration::ZERO,
            may_fail_on_input: context.local.status.lock().error.is_some(),
            context,
            writer,
        })
    }

    pub(super) fn run(mut self, stop: &Stop) -> Result<()> {
        /// A fault that comes with certain input would otherwise be hidden by the empty steps of each new attempt.
        const PROBATION: Duration = Duration::from_secs(1);
        /// State that has not been known to be current for hours is not trusted after a restart.
        const CONFIRM_INTERVAL: Duration = Duration::from_secs(3600);
        let (context, mut confirmed, mut last_active) = (self.context, Instant::now(), Instant::now());
        while !stop.is_asked()
            && context.part.has_topology(&context.topology)
            && !context.forgives_overflow(self.opened.elapsed())
        {
            let (started, (gate, job)) = (Instant::now(), self.orders());
            let cut = job.as_ref().and_then(|job| job.cut.as_ref());
            let is_sweeping = cut.is_none() && gate != Gate::Frozen;
            // A snapshot would lack the rows that wait for files. Such a shard is not halted, so the cut begins again.
            let is_whole = gate != Gate::Frozen || !self.outbox.has_rows_for_files();
            let cut = self.snapshots.follow(context, cut.filter(|_| is_whole))?;
            let is_congested = self.shard.has_backlog() || context.part.is_congested.load(Ordering::Relaxed);
            let reads_sources = gate == Gate::Open && !is_congested;
            let mut step = Step::default();
            if gate != Gate::Frozen {
                step = self.read(reads_sources, stop)?;
                step.has_committed = self.finish_step(reads_sources, gate != Gate::Open)?;
            }
            let source_time = self.source_time();
            self.meter.publish(context, (&mut self.shard, &self.sources), source_time, is_congested);
            let lull = self.idle_advance.as_ref().filter(|_| reads_sources).map(IdleAdvance::lull).unwrap_or_default();
            self.may_fail_on_input &= step.records == 0;
            let positions = self.sources.iter().flat_map(|source| source.input.positions()).collect();
            let (has_more_to_fire, shuffle) = (self.shard.has_more_to_fire(), self.shuffle.as_ref());
            let has_unread = self.sources.iter().any(|source| source.input.has_unread());
            context.publish(|status| {
                (status.phase, status.positions, status.cut) = (Phase::Running, positions, cut);
                (status.busy, status.is_behind) = (has_more_to_fire || has_unread, step.is_behind);
                status.has_backlog = self.shard.has_backlog();
                (status.is_halted, status.lull) = (gate != Gate::Open && is_whole, lull);
                status.error.take_if(|_| (step.has_committed && step.records > 0) || self.opened.elapsed() > PROBATION);
                status.shuffle_position = shuffle.map_or(0, ShuffleInput::position);
                status.shuffle_resume_offset = shuffle.map_or(0, ShuffleInput::stored_resume_offset);
                status.shuffle_backlog = shuffle.map_or(0, ShuffleInput::backlog);
                status.dead_letters = self.outbox.dead_letters_written();
                status.records_read += step.records;
                status.commits += u64::from(step.has_committed);
            });
            if is_sweeping {
                self.sweep(started.elapsed().max(MIN_SWEEP_TIME))?;
            }
            if confirmed.elapsed() > CONFIRM_INTERVAL {
                let asked = SystemTime::now();
                context.confirm(context.grant)?;
                context.store().mark_current(asked, Some(context.grant));
                confirmed = Instant::now();
            }
            context.store().save_if_due()?;
            let has_work = step.is_behind || has_more_to_fire || (is_sweeping && self.sweeper.is_sweeping());
            if step.has_committed || !reads_sources || self.sources.iter().any(|source| source.is_held) {
                last_active = Instant::now();
            }
            if gate == Gate::Frozen || !has_work {
                self.meter.rest(if last_active.elapsed() < DROWSE.0 { TICK } else { DROWSE.1 });
            }
            if !reads_sources {
                self.halted_for += started.elapsed();
            }
        }
        Ok(())
    }

    /// A part that has been replaced stays frozen, as its changelog may be its successor's image.
    fn orders(&self) -> (Gate, Option<Arc<JobRecord>>) {
        let (context, catalog) = (self.context, self.context.node.control.latest());
        let part = catalog.part(&context.part.generation.job, context.part.generation.id);
        let Some((job, _)) = part.filter(|(_, part)| catalog.grant(part, context.index) == Some(context.grant)) else {
            return (Gate::Frozen, None);
        };
        let gate = match job.cut.as_ref().map(|cut| &cut.stage) {
            Some(Stage::Frozen) => Gate::Frozen,
            Some(Stage::Draining) => Gate::Halted,
            // Its failure would take the snapshot with it.
            Some(Stage::Copying(_)) if self.may_fail_on_input => Gate::Halted,
            _ if job.paused => Gate::Halted,
            _ => Gate::Open,
        };
        (gate, catalog.jobs.get(&context.part.generation.job).cloned())
    }

    fn source_time(&self) -> Duration {
        self.opened.elapsed().saturating_sub(self.halted_for)
    }

    /// Feeds the shard until its input is drained or the step is full.
    fn read(&mut self, reads_sources: bool, stop: &Stop) -> Result<Step> {
        let (started, room, mut step) = (Instant::now(), self.context.node.memory.share().step, Step::default());
        let read_time = (READING_PER_WRITING * self.write_time).clamp(READ_TIME.0, READ_TIME.1);
        let (fetch_gap, mut last_arrival) = (FETCH_GAP.max(self.write_time), started);
        loop {
            let mut flow = Flow::Drained;
            if let Some(shuffle) = &mut self.shuffle {
                flow = shuffle.read(&mut self.shard, self.opened.elapsed())?;
                self.outbox.take_effects(&mut self.shard, None)?;
            }
            // What other shards have sent comes first, so that a shuffle cannot pile up behind a busy source.
            if reads_sources && flow != Flow::More {
                let (left, records) = self.read_sources()?;
                (flow, step.records) = (flow.max(left), step.records + records);
                if records > 0 {
                    last_arrival = Instant::now();
                }
            }
            let is_full = self.shard.pending_bytes() + self.outbox.bytes() > room || started.elapsed() > read_time;
            match flow {
                _ if is_full || stop.is_asked() => return Ok(Step { is_behind: true, ..step }),
                Flow::Drained => match self.patience(started.elapsed()) {
                    Some(time) => self.meter.rest(time),
                    None => return Ok(step),
                },
                _ if reads_sources && self.orders().0 != Gate::Open => return Ok(Step { is_behind: true, ..step }),
                Flow::More => {}
                Flow::Fetching if step.records > 0 && last_arrival.elapsed() < fetch_gap => self.meter.rest(FETCH_GAP),
                Flow::Fetching => return Ok(step),
            }
        }
    }

    /// Feeds a batch of each source that need not wait, and gives the number of records too.
    fn read_sources(&mut self) -> Result<(Flow, u64)> {
        let (now, mut flow, mut records) = (self.source_time(), Flow::Drained, 0);
        let here = sources::standing(&mut self.sources, now);
        let elsewhere = self.context.part.standing_beside(self.context.index);
        for source in &mut self.sources {
            source.is_held = source.must_wait(&here, &elsewhere, now);
            if !source.is_held {
                let (left, read) = source.read(&mut self.shard, &mut self.outbox, now)?;
                (flow, records) = (flow.max(left), records + read);
            }
        }
        self.context.local.status.lock().standing = here;
        Ok((flow, records))
    }

    fn patience(&self, waited: Duration) -> Option<Duration> {
        self.shuffle.as_ref()?.rhythm.patience(self.write_time, waited)
    }

    /// Commits the step, unless it did nothing.
    fn finish_step(&mut self, reads_sources: bool, is_halted: bool) -> Result<bool> {
        let (now, source_time) = (self.opened.elapsed(), self.source_time());
        let mut progress: Vec<_> = self.sources.iter_mut().map(|source| source.input.progress(source_time)).collect();
        if let Some(idle) = &mut self.idle_advance {
            idle.advance(
                self.context,
                (&self.shard, &self.sources),
                &mut progress,
                reads_sources.then_some(source_time),
            );
        }
        self.sources.iter().zip(progress).for_each(|(source, progress)| self.shard.advance(source.node, progress));
        if self.context.part.lacks_a_shard.load(Ordering::Relaxed) {
            self.shard.doubt_idleness(now);
        }
        self.shard.set_clock(unix_ms());
        self.shard.flush(now)?;
        let mut changes = self.outbox.take_effects(&mut self.shard, None)?;
        #[cfg(debug_assertions)]
        if let Some(delay) = crate::broken::positions_delay().filter(|_| !changes.is_empty() || !self.outbox.is_empty())
        {
            self.commit(&stamped(&std::mem::take(&mut changes), SystemTime::now()))?;
            self.outbox.committed();
            std::thread::sleep(delay);
        }
        self.sources.iter_mut().for_each(|source| source.input.checkpoint(&mut changes));
        self.shuffle.iter_mut().for_each(|shuffle| shuffle.checkpoint(&mut changes));
        self.outbox.checkpoint(&mut changes, is_halted)?;
        if changes.is_empty() && self.outbox.is_empty() {
            return Ok(false);
        }
        changes = stamped(&changes, SystemTime::now());
        self.commit(&changes)?;
        self.shard.limit_caches(self.context.node.memory.share().operator_caches);
        self.outbox.committed();
        self.write_time = self.opened.elapsed() - now;
        let deletions = self.outbox.publish_files(&**self.context.store())?;
        if !deletions.is_empty() {
            crash::point("published");
            self.commit(&deletions)?;
        }
        Ok(true)
    }

    fn sweep(&mut self, time: Duration) -> Result<()> {
        let deletions = self.sweeper.sweep(self.context, time)?;
        if !deletions.is_empty() {
            self.commit(&deletions)?;
            self.shard.limit_caches(0);
        }
        Ok(())
    }

    fn commit(&mut self, changes: &Changes) -> Result<()> {
        let (context, began) = (self.context, SystemTime::now());
        crash::point("computed");
        let mut transaction = self.writer.begin()?;
        self.outbox.send(&mut transaction)?;
        crash::point_after("output-sent", || drop(transaction.flush()));
        let last = changelog::commit(transaction, &context.changelog(), changes)?;
        context.node.tallies.committed(context.job(), began.elapsed().unwrap_or_default());
        crash::point("committed");
        context.store().apply(changes, last, context.node.memory.share().unsaved)?;
        context.store().mark_current(began, Some(context.grant));
        crash::point("applied");
        Ok(())
    }
}
