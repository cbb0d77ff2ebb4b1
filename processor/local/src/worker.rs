//! One thread's share of a run: it feeds its shard with pieces of input and with the other shards' messages.

use std::ops::ControlFlow;
use std::time::{Duration, SystemTime};
use std::{panic, thread};

use crossbeam_channel::{Receiver, Sender, unbounded};
use trift_connectors::{Decoded, Decoder, JsonRows, SourceSpec};
use trift_dataflow::{Batch, Message, NodeId, Reject, RejectKind, Shard};
use trift_sql::{Plan, PlannedSource};

use crate::cache::Partial;
use crate::input::{Content, Input, Piece};
use crate::output::{Failure, Output, PieceOutput, Texts};
use crate::sinks::Renderer;
use crate::{OutputFormat, RunError};

/// Expressions are evaluated recursively, so a worker gets as much stack as a main thread.
pub(crate) const STACK_BYTES: usize = 8 << 20;
/// A shard's clock matters only for idleness, and bounded input is never idle.
const NOW: Duration = Duration::ZERO;

/// What the run left out.
pub(crate) struct Tally {
    pub(crate) late_rows: u64,
    /// For each source, the records that `ignore-parse-errors` skipped.
    pub(crate) skipped: Vec<u64>,
}

enum Mail {
    Message { from: usize, message: Message },
    Stop,
}

/// Runs until the input ends or `output` stops. Any failure is left with `output`. `head` stands for more input.
pub(crate) fn run_all(
    plan: &Plan,
    format: OutputFormat,
    threads: usize,
    (input, head): (&Input, &Partial),
    output: &Output,
) -> Tally {
    // Unbounded, but a worker empties its inbox between pieces, and none gets far ahead of another.
    let (mailboxes, inboxes): (Vec<_>, Vec<_>) = (0..threads).map(|_| unbounded()).unzip();
    let team = Team { plan, format, input, head, output, mailboxes };
    let mut total = Tally { late_rows: 0, skipped: vec![0; plan.sources.len()] };
    thread::scope(|scope| {
        let team = &team;
        let start = |(index, inbox)| {
            let thread = thread::Builder::new().name(format!("shard-{index}")).stack_size(STACK_BYTES);
            thread.spawn_scoped(scope, move || team.work(index, inbox))
        };
        let workers = match inboxes.into_iter().enumerate().map(start).collect::<Result<Vec<_>, _>>() {
            Ok(workers) => workers,
            Err(cause) => {
                output.fail(RunError::Thread(cause));
                return team.wake_all();
            }
        };
        for tally in workers.into_iter().filter_map(|worker| worker.join().unwrap_or_else(|p| panic::resume_unwind(p)))
        {
            total.late_rows += tally.late_rows;
            total.skipped.iter_mut().zip(tally.skipped).for_each(|(total, skipped)| *total += skipped);
        }
    });
    total
}

struct Team<'a, 'out> {
    plan: &'a Plan,
    format: OutputFormat,
    input: &'a Input<'a>,
    head: &'a Partial,
    output: &'a Output<'out>,
    mailboxes: Vec<Sender<Mail>>,
}

impl Team<'_, '_> {
    fn work(&self, index: usize, inbox: Receiver<Mail>) -> Option<Tally> {
        let _leaving = Leaving(self);
        Worker::new(self, index, inbox).and_then(Worker::run).map_err(|error| self.output.fail(error)).ok()
    }

    fn wake_all(&self) {
        self.mailboxes.iter().for_each(|mailbox| _ = mailbox.send(Mail::Stop));
    }
}

/// Sees to it that no worker waits for one that has left a stopped run.
struct Leaving<'a, 'out>(&'a Team<'a, 'out>);

impl Drop for Leaving<'_, '_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.output.stop();
        }
        if self.0.output.has_stopped() {
            self.0.wake_all();
        }
    }
}

struct Worker<'a, 'out> {
    team: &'a Team<'a, 'out>,
    index: usize,
    inbox: Receiver<Mail>,
    shard: Shard,
    /// For each source that has a format.
    decoders: Vec<Option<Decoder>>,
    /// For each sink.
    renderers: Vec<Renderer>,
    tally: Tally,
}

impl<'a, 'out> Worker<'a, 'out> {
    fn new(team: &'a Team<'a, 'out>, index: usize, inbox: Receiver<Mail>) -> Result<Self, RunError> {
        let plan = team.plan;
        let decoders = plan.sources.iter().map(|source| match &source.spec {
            SourceSpec::Files { layout, .. } | SourceSpec::Topics { layout, .. } => Some(Decoder::new(layout)),
            _ => None,
        });
        Ok(Self {
            team,
            index,
            inbox,
            shard: Shard::spilling(plan.graph.clone(), index, team.mailboxes.len(), team.output.spill.as_ref())?,
            decoders: decoders.collect(),
            renderers: plan.sinks.iter().map(|sink| Renderer::new(&sink.spec, team.format)).collect(),
            tally: Tally { late_rows: 0, skipped: vec![0; plan.sources.len()] },
        })
    }

    fn run(mut self) -> Result<Tally, RunError> {
        let (head, threads) = (self.team.head, self.team.mailboxes.len());
        for (operator, rows) in head.rows.iter().skip(self.index).step_by(threads) {
            self.shard.add_partial(*operator, rows)?;
        }
        if self.index == 0 {
            self.tally.skipped[..head.skipped.len()].copy_from_slice(&head.skipped);
        }
        self.settle()?;
        while let Some(piece) = self.team.input.next_piece() {
            // After a bad piece this shard says no more, so no window closes without that piece's rows.
            if self.run_piece(piece)?.is_break() || self.team.output.has_stopped() {
                return Ok(self.tally);
            }
            self.settle()?;
        }
        self.settle()?;
        while !self.shard.is_finished() && !self.team.output.has_stopped() {
            if let Ok(Mail::Message { from, message }) = self.inbox.recv() {
                self.shard.receive(from, message, NOW)?;
                self.settle()?;
            }
        }
        Ok(self.tally)
    }

    /// Steps until the shard can do no more without input.
    fn settle(&mut self) -> Result<(), RunError> {
        self.team.input.progress().into_iter().for_each(|(source, progress)| self.shard.advance(source, progress));
        self.step()?;
        while self.shard.has_more_to_fire() && !self.team.output.has_stopped() {
            self.step()?;
        }
        Ok(())
    }

    /// Runs a piece as far as the sinks and the first keyed operators. Breaks if it or an earlier one is bad.
    fn run_piece(&mut self, piece: Piece) -> Result<ControlFlow<()>, RunError> {
        let source = &self.team.plan.sources[piece.source];
        let mut result = PieceOutput { place: piece.place, records: 0, texts: Vec::new(), failure: None };
        let content = match piece.content {
            Ok(content) => content,
            Err(error) => {
                result.failure = Some(Failure::Input(error));
                self.team.output.write_in_order(piece.number, result);
                return Ok(ControlFlow::Break(()));
            }
        };

        let decoded = self.decode(piece.source, &content, &mut result.records);
        let prepared = self.shard.prepare(source.node, decoded.batch)?;
        let proposed = prepared.watermark();
        let watermark = match piece.relay.map(|relay| relay.pass(proposed)) {
            Some(None) => return Ok(ControlFlow::Break(())),
            passed => passed.flatten(),
        };
        self.shard.push(prepared, watermark)?;

        let effects = self.shard.take_effects();
        self.send(effects.messages);
        let first_failure = self.first_failure(piece.source, decoded.failures, effects.rejects);
        for (node, batch) in effects.outputs {
            let good = first_failure.as_ref().map_or(batch.len(), |(record, _)| rows_before(&batch, *record));
            result.texts.extend(self.render(node, batch.slice(0, good), true)?);
        }
        let flow = if first_failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        result.failure = first_failure.map(|(record, reason)| match &content {
            Content::Lines(chunk) => Failure::Record { record: chunk.line_of(record), reason },
            Content::Records(records) => Failure::Input(RunError::Record { place: records.place_of(record), reason }),
            Content::Generated { .. } => Failure::Record { record, reason },
        });
        self.team.output.write_in_order(piece.number, result);
        Ok(flow)
    }

    fn decode(&mut self, source: usize, content: &Content, records: &mut u64) -> Decoded {
        let mut decode = |push: &mut dyn FnMut(&mut Decoder)| {
            let decoder = self.decoders[source].as_mut().expect("only a table with a format has records");
            push(decoder);
            self.tally.skipped[source] += decoder.take_ignored();
            decoder.finish()
        };
        match content {
            Content::Lines(chunk) => decode(&mut |decoder| *records = decoder.push_chunk(chunk)),
            Content::Records(fetched) => decode(&mut |decoder| fetched.push_into(decoder)),
            &Content::Generated { ref generator, first_row, count } => {
                *records = count as u64;
                Decoded { batch: Batch::insertions(generator.rows(first_row, count, clock_ms())), failures: Vec::new() }
            }
        }
    }

    /// Counts what a piece left out, and finds its first record that stops the run.
    fn first_failure(
        &mut self,
        source: usize,
        mut failures: Vec<(u32, String)>,
        rejects: Vec<Reject>,
    ) -> Option<(u32, String)> {
        for reject in rejects {
            match reject.kind {
                RejectKind::Late => self.tally.late_rows += 1,
                RejectKind::Failed => failures.push((reject.origin.unwrap_or(0), reject.reason)),
            }
        }
        failures.sort_by_key(|(record, _)| *record);
        if !ignores_errors(&self.team.plan.sources[source]) {
            return failures.into_iter().next();
        }
        failures.dedup_by_key(|(record, _)| *record);
        self.tally.skipped[source] += failures.len() as u64;
        None
    }

    /// Takes in what the other shards have sent, and passes on what the keyed operators make of it.
    fn step(&mut self) -> Result<(), RunError> {
        for mail in self.inbox.try_iter() {
            if let Mail::Message { from, message } = mail {
                self.shard.receive(from, message, NOW)?;
            }
        }
        self.shard.set_clock(clock_ms());
        self.shard.flush(NOW)?;
        let effects = self.shard.take_effects();
        self.send(effects.messages);
        for reject in effects.rejects {
            match reject.kind {
                RejectKind::Late => self.tally.late_rows += 1,
                RejectKind::Failed => return Err(failed_row(reject)),
            }
        }
        for (node, batch) in effects.outputs {
            for (sink, text) in self.render(node, batch, false)? {
                self.team.output.write_now(sink, &text);
            }
        }
        Ok(())
    }

    fn send(&self, messages: Vec<(usize, Message)>) {
        for (to, message) in messages {
            // A worker leaves early only when the run is failing.
            _ = self.team.mailboxes[to].send(Mail::Message { from: self.index, message });
        }
    }

    /// The text of those rows of a sink that need not wait for the end, each with the sink's index.
    fn render(&mut self, node: NodeId, batch: Batch, in_input_order: bool) -> Result<Texts, RunError> {
        let Some(sink) = self.team.plan.sinks.iter().position(|sink| sink.node == node) else { return Ok(Vec::new()) };
        let renderer = &mut self.renderers[sink];
        if matches!(renderer, Renderer::Nothing) {
            return Ok(Vec::new());
        }
        let graph = &self.team.plan.graph;
        let ready = if (in_input_order || graph.is_sorted(node)) && !graph.is_updating(node) {
            vec![batch]
        } else {
            self.team.output.hold(sink, batch)?
        };
        Ok(ready.iter().map(|batch| (sink, renderer.render(batch))).collect())
    }
}

fn clock_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}

fn ignores_errors(source: &PlannedSource) -> bool {
    let (SourceSpec::Files { layout, .. } | SourceSpec::Topics { layout, .. }) = &source.spec else { return false };
    layout.value.format.ignores_parse_errors()
}

fn rows_before(batch: &Batch, record: u32) -> usize {
    batch.origins.as_ref().map_or(0, |origins| origins.partition_point(|&origin| origin < record))
}

/// Past a keyed operator a row has no line, so the message shows the row.
fn failed_row(reject: Reject) -> RunError {
    let mut row = Vec::new();
    JsonRows::new(&reject.row).write_row(0, &mut row);
    RunError::Record { place: format!("the intermediate row {}", String::from_utf8_lossy(&row)), reason: reject.reason }
}
