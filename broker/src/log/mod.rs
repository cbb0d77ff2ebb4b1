//! The segment log, which is both a Raft group's log and a partition's records.
//!
//! This module is its async face. Appends queue in memory, and one writer takes all that have gathered while the
//! last sync ran. The log knows nothing of what is committed: callers say how far they may read.

mod files;
mod frame;
mod lookup;
mod segment;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;

use files::Files;
pub(crate) use lookup::{Budget, Found};

use crate::batch::Batch;
use crate::env::Disk;
use crate::metrics::Metrics;
use crate::types::{LogIndex, Offset, Term};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub(crate) index: LogIndex,
    pub(crate) term: Term,
    pub(crate) payload: Payload,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Payload {
    /// What a new leader writes first.
    Blank,
    Membership(Bytes),
    Batch(Batch),
}

type OnDurable = Box<dyn FnOnce(io::Result<()>) + Send>;

pub(crate) struct Log {
    files: Files,
    queue: Mutex<Queue>,
    /// The entry after the last synced one, or why the log has stopped.
    durable_end: watch::Sender<Result<LogIndex, Arc<io::Error>>>,
    metrics: Arc<Metrics>,
}

/// Invariant: `recent` is consecutive, ends before `next_index`, and holds every entry that is not synced yet.
/// The sequencer bounds its size.
struct Queue {
    recent: VecDeque<Entry>,
    next_index: LogIndex,
    /// For the entries that the writer has not taken yet.
    callbacks: Vec<OnDurable>,
    writer_running: bool,
}

impl Queue {
    fn first_index(&self) -> LogIndex {
        self.recent.front().map_or(self.next_index, |entry| entry.index)
    }

    fn from(&self, index: LogIndex) -> impl Iterator<Item = &Entry> {
        self.recent.iter().skip((index.0 - self.first_index().0) as usize)
    }
}

impl Log {
    /// Recovers the log in `folder`, or starts one. Blocks.
    pub(crate) fn open(
        disk: Arc<dyn Disk>,
        folder: PathBuf,
        segment_bytes: u64,
        metrics: Arc<Metrics>,
    ) -> io::Result<Arc<Self>> {
        let files = Files::open(disk, folder, segment_bytes)?;
        let next_index = files.next_index();
        let queue = Queue { recent: VecDeque::new(), next_index, callbacks: Vec::new(), writer_running: false };
        Ok(Arc::new(Self { files, queue: Mutex::new(queue), durable_end: watch::Sender::new(Ok(next_index)), metrics }))
    }

    pub(crate) fn last_entry(&self) -> Option<(Term, LogIndex)> {
        let last_queued = self.queue.lock().recent.back().map(|entry| (entry.term, entry.index));
        last_queued.or_else(|| self.files.last_entry())
    }

    pub(crate) fn next_index(&self) -> LogIndex {
        self.queue.lock().next_index
    }

    /// The entries can be read at once. `on_durable` is called once they are synced.
    pub(crate) fn append(self: &Arc<Self>, entries: impl IntoIterator<Item = Entry>, on_durable: OnDurable) {
        let mut queue = self.queue.lock();
        for entry in entries {
            queue.next_index = entry.index.next();
            queue.recent.push_back(entry);
        }
        queue.callbacks.push(on_durable);
        if !std::mem::replace(&mut queue.writer_running, true) {
            drop(queue);
            let log = Arc::clone(self);
            self.files.disk.offload(Box::new(move || while log.write_queued() {}));
        }
    }

    /// Writes all that is queued, and says whether there was anything.
    fn write_queued(&self) -> bool {
        let mut queue = self.queue.lock();
        let callbacks = std::mem::take(&mut queue.callbacks);
        if callbacks.is_empty() {
            queue.writer_running = false;
            return false;
        }
        // A failed sync may have dropped its data and yet succeed if tried again, so the first error is final.
        let start = self.durable_end.borrow().clone();
        let entries: Vec<_> = start.iter().flat_map(|start| queue.from(*start)).cloned().collect();
        drop(queue);
        let end = start.and_then(|_| {
            self.metrics.log_syncs.inc();
            self.files.append(&entries).map(|()| self.files.next_index()).map_err(|error| {
                tracing::error!("cannot write to {}: {error}", self.files.folder.display());
                Arc::new(error)
            })
        });
        self.durable_end.send_modify(|durable_end| *durable_end = end.clone());
        for callback in callbacks {
            callback(end.clone().map(drop).map_err(io::Error::other));
        }
        true
    }

    /// Waits until the entries before `end` are synced.
    pub(crate) async fn durable(&self, end: LogIndex) -> io::Result<()> {
        let mut durable_end = self.durable_end.subscribe();
        let reached = durable_end.wait_for(|durable| !durable.as_ref().is_ok_and(|durable| *durable < end)).await;
        reached.map_err(io::Error::other)?.clone().map(drop).map_err(io::Error::other)
    }

    /// Waits until all that was appended is synced.
    pub(crate) async fn drain(&self) -> io::Result<()> {
        self.durable(self.next_index()).await
    }

    /// Frees the memory of the entries before `end`, which must be synced.
    pub(crate) fn release(&self, end: LogIndex) {
        let mut queue = self.queue.lock();
        while queue.recent.pop_front_if(|entry| entry.index < end).is_some() {}
    }

    /// Removes the entries from `index` on. Nothing may be appended meanwhile.
    pub(crate) async fn truncate(self: &Arc<Self>, index: LogIndex) -> io::Result<()> {
        self.drain().await?;
        if index < self.next_index() {
            self.on_disk(move |files| files.truncate(index)).await?;
            let mut queue = self.queue.lock();
            queue.recent.retain(|entry| entry.index < index);
            queue.next_index = index;
            self.durable_end.send_modify(|durable_end| *durable_end = Ok(index));
        }
        Ok(())
    }

    /// The first entries of `range`: at least one if there is any. From disk, little more than `max_bytes`.
    pub(crate) async fn entries(self: &Arc<Self>, range: Range<LogIndex>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        {
            let queue = self.queue.lock();
            if range.start >= queue.first_index() {
                return Ok(queue.from(range.start).take_while(|entry| entry.index < range.end).cloned().collect());
            }
        }
        self.on_disk(move |files| files.entries(range, max_bytes)).await
    }

    /// Whole synced batches from the one that holds `range.start`. Blocks, so that one job can read many logs.
    pub(crate) fn batches(&self, range: Range<Offset>, budget: Budget) -> io::Result<Vec<Batch>> {
        self.files.batches(range, budget)
    }

    pub(crate) fn max_timestamp(&self) -> i64 {
        self.files.max_timestamp()
    }

    /// The first record whose timestamp is at least `timestamp`, which must not be negative.
    pub(crate) async fn find_time(self: &Arc<Self>, timestamp: i64) -> io::Result<Option<Found>> {
        self.on_disk(move |files| files.find_time(timestamp)).await
    }

    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&Files) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let log = Arc::clone(self);
        self.files.disk.run(move || job(&log.files)).await
    }
}

#[cfg(test)]
mod tests;
