//! Where the workers' text meets: it is written in input order, and the first failure in that order stops the run.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Condvar, Mutex};
use trift_dataflow::{Batch, Spill};
use trift_sql::Plan;

use crate::input::Place;
use crate::sinks::{HeldRows, Rendered, Renderer, Sinks};
use crate::{OutputFormat, RunError, RunOptions};

/// How many finished pieces may wait behind a slow one, for each thread. Then the workers wait too.
const WAITING_PIECES_PER_THREAD: usize = 4;

/// Each with its sink's index.
pub(crate) type Texts = Vec<(usize, Rendered)>;

/// What one piece of input gave.
pub(crate) struct PieceOutput {
    pub(crate) place: Place,
    pub(crate) records: u64,
    /// They hold nothing from the failure on.
    pub(crate) texts: Texts,
    pub(crate) failure: Option<Failure>,
}

pub(crate) enum Failure {
    Input(RunError),
    /// `record` counts from the piece's first.
    Record {
        record: u32,
        reason: String,
    },
}

pub(crate) struct Output<'a> {
    plan: &'a Plan,
    format: OutputFormat,
    held: Vec<Mutex<HeldRows>>,
    pub(crate) spill: Option<Spill>,
    max_waiting: u64,
    /// Changes only while `queue` is locked, so that no waiter misses it.
    stopped: AtomicBool,
    queue: Mutex<Queue<'a>>,
    moved_on: Condvar,
}

struct Queue<'a> {
    sinks: Sinks<'a>,
    next_piece: u64,
    waiting: BTreeMap<u64, PieceOutput>,
    /// The records written so far, by partition.
    records: BTreeMap<(usize, usize), u64>,
    error: Option<RunError>,
}

impl<'a> Output<'a> {
    pub(crate) fn open(
        plan: &'a Plan,
        options: &RunOptions,
        (threads, spill): (usize, Option<Spill>),
        out: &'a mut (dyn Write + Send),
    ) -> Result<Self, RunError> {
        let sinks = Sinks::open(plan, options, out)?;
        let held =
            |node| Mutex::new(HeldRows::new(plan.graph.is_updating(node), plan.graph.is_sorted(node), spill.clone()));
        Ok(Self {
            plan,
            format: options.output,
            held: plan.sinks.iter().map(|sink| held(sink.node)).collect(),
            spill,
            max_waiting: (threads * WAITING_PIECES_PER_THREAD) as u64,
            stopped: AtomicBool::new(false),
            queue: Mutex::new(Queue {
                sinks,
                next_piece: 0,
                waiting: BTreeMap::new(),
                records: BTreeMap::new(),
                error: None,
            }),
            moved_on: Condvar::new(),
        })
    }

    /// Writes a piece once all before it are written. That may happen later, on another thread.
    pub(crate) fn write_in_order(&self, number: u64, piece: PieceOutput) {
        let mut queue = self.queue.lock();
        self.moved_on
            .wait_while(&mut queue, |queue| number >= queue.next_piece + self.max_waiting && !self.has_stopped());
        let queue = &mut *queue;
        queue.waiting.insert(number, piece);
        while !self.has_stopped()
            && let Some(piece) = queue.waiting.remove(&queue.next_piece)
        {
            let written = queue.write_piece(piece);
            self.settle(queue, written);
        }
        self.moved_on.notify_all();
    }

    pub(crate) fn write_now(&self, sink: usize, text: &Rendered) {
        let mut queue = self.queue.lock();
        if !self.has_stopped() {
            let written = queue.sinks.write(sink, text);
            self.settle(&mut queue, written);
        }
    }

    /// Keeps rows for the end of the run, and gives back any that should be written now after all.
    pub(crate) fn hold(&self, sink: usize, batch: Batch) -> Result<Vec<Batch>, RunError> {
        Ok(self.held[sink].lock().add(batch)?)
    }

    pub(crate) fn fail(&self, error: RunError) {
        self.settle(&mut self.queue.lock(), Err(error));
    }

    pub(crate) fn stop(&self) {
        let _queue = self.queue.lock();
        self.stopped.store(true, Ordering::Release);
        self.moved_on.notify_all();
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.stopped.load(Ordering::Acquire)
    }

    /// Stops the run at its first error, or once nobody is left to read it.
    fn settle(&self, queue: &mut Queue, outcome: Result<(), RunError>) {
        if !self.has_stopped() && (outcome.is_err() || queue.sinks.is_unread()) {
            queue.error = outcome.err();
            self.stopped.store(true, Ordering::Release);
            self.moved_on.notify_all();
        }
    }

    /// Writes the rows that were held, and completes every sink. After a failure it completes none.
    pub(crate) fn finish(self) -> Result<(), RunError> {
        let Queue { mut sinks, error, .. } = self.queue.into_inner();
        if let Some(error) = error {
            return Err(error);
        }
        for (index, (sink, held)) in self.plan.sinks.iter().zip(self.held).enumerate() {
            let mut renderer = Renderer::new(&sink.spec, self.format);
            for batches in held.into_inner().into_final_rows() {
                for batch in batches? {
                    if sinks.is_unread() {
                        return Ok(());
                    }
                    sinks.write(index, &renderer.render(&batch))?;
                }
            }
        }
        sinks.finish()
    }
}

impl Queue<'_> {
    fn write_piece(&mut self, piece: PieceOutput) -> Result<(), RunError> {
        let records = self.records.entry(piece.place.partition).or_default();
        let records_before = std::mem::replace(records, *records + piece.records);
        self.next_piece += 1;
        piece.texts.iter().try_for_each(|(sink, text)| self.sinks.write(*sink, text))?;
        match piece.failure {
            None => Ok(()),
            Some(Failure::Input(error)) => Err(error),
            Some(Failure::Record { record, reason }) => {
                let place = format!("{} {}", piece.place.name, records_before + u64::from(record) + 1);
                Err(RunError::Record { place, reason })
            }
        }
    }
}
