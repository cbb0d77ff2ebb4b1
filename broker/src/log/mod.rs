//! The segment log, which is both a Raft group's log and a partition's records.
//!
//! This module is its async face. Appends queue in memory, and one writer takes all that have gathered while the
//! last sync ran. The log knows nothing of what is committed: callers say how far they may read.

mod compaction;
mod files;
mod frame;
mod indexes;
mod latest;
mod lookup;
mod manifest;
mod queue;
mod recovery;
mod segment;
mod transfer;
mod upkeep;

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use compaction::Rules;
use files::Files;
pub(crate) use lookup::{Budget, Found};
use queue::Queue;
pub(crate) use segment::Extent;
pub(crate) use transfer::{Incoming, Outgoing, Piece, Received};

use crate::batch::Batch;
use crate::env::Disk;
use crate::metrics::Metrics;
use crate::stored;
use crate::types::{LogIndex, Offset, Term};

/// How long a write that found the disk full waits before it is tried again.
const FULL_DISK_PAUSE: Duration = Duration::from_millis(250);

/// Applied entries stay in memory up to this much, for followers and consumers that keep up. The cleaner frees them.
const APPLIED_IN_MEMORY_BYTES: usize = 2 << 20;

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
    /// Raises the partition's first offset.
    Trim(Offset),
}

impl Entry {
    /// Its bytes in a segment.
    fn size(&self) -> usize {
        frame::HEADER_BYTES
            + match &self.payload {
                Payload::Blank => 0,
                Payload::Membership(bytes) => bytes.len(),
                Payload::Batch(batch) => batch.size(),
                Payload::Trim(_) => size_of::<Offset>(),
            }
    }
}

type OnDurable = Box<dyn FnOnce(io::Result<()>) + Send>;

pub(crate) struct Log {
    files: Files,
    queue: Mutex<Queue>,
    /// The entry after the last synced one, or why the log has stopped.
    durable_end: watch::Sender<Result<LogIndex, Arc<io::Error>>>,
    /// How often entries were taken back or replaced.
    rewrites: AtomicU64,
    /// How many transfers into this log have begun.
    arrivals: AtomicU64,
    /// Once it is cancelled, a write that finds no room fails.
    patience: CancellationToken,
    metrics: Arc<Metrics>,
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
        Ok(Arc::new(Self {
            files,
            queue: Mutex::new(Queue::new(next_index)),
            durable_end: watch::Sender::new(Ok(next_index)),
            rewrites: AtomicU64::new(0),
            arrivals: AtomicU64::new(0),
            patience: CancellationToken::new(),
            metrics,
        }))
    }

    pub(crate) fn last_entry(&self) -> Option<(Term, LogIndex)> {
        let last_queued = self.queue.lock().last().map(|entry| (entry.term, entry.index));
        last_queued.or_else(|| self.files.last_entry())
    }

    pub(crate) fn next_index(&self) -> LogIndex {
        self.queue.lock().next_index
    }

    /// The entries can be read at once. `on_durable` is called once they are synced.
    pub(crate) fn append(self: &Arc<Self>, entries: impl IntoIterator<Item = Entry>, on_durable: OnDurable) {
        let mut queue = self.queue.lock();
        entries.into_iter().for_each(|entry| queue.push(entry));
        queue.callbacks.push(on_durable);
        if !std::mem::replace(&mut queue.writer_running, true) {
            drop(queue);
            Arc::clone(self).start_writer(false);
        }
    }

    fn start_writer(self: Arc<Self>, has_waited: bool) {
        Arc::clone(&self.files.disk).offload(Box::new(move || while self.write_queued(has_waited) {}));
    }

    /// Writes all that is queued, and says whether to go on.
    fn write_queued(self: &Arc<Self>, has_waited: bool) -> bool {
        let mut queue = self.queue.lock();
        let callbacks = std::mem::take(&mut queue.callbacks);
        if callbacks.is_empty() {
            queue.writer_running = false;
            return false;
        }
        let start = self.durable_end.borrow().clone();
        let entries: Vec<_> = start.iter().flat_map(|start| queue.from(*start)).cloned().collect();
        drop(queue);
        let began = tokio::time::Instant::now();
        let (written, folder) = (start.map(|_| self.files.append(&entries)), self.files.folder.display());
        let end = match written {
            Ok(Ok(())) => {
                self.metrics.log_syncs.inc();
                self.metrics.timings.syncs.observe(began.elapsed().as_secs_f64());
                Ok(self.files.next_index())
            }
            Ok(Err(error)) if stored::is_full(&error) && !self.patience.is_cancelled() => {
                if !has_waited {
                    rare!(WriteWaitedForRoom);
                    tracing::warn!("the disk is full, so writes to {folder} wait for room");
                }
                self.queue.lock().callbacks.splice(..0, callbacks);
                let log = Arc::clone(self);
                tokio::spawn(async move {
                    log.wait_for_room().await;
                    log.start_writer(true);
                });
                return false;
            }
            Ok(Err(error)) => {
                tracing::error!("cannot write to {folder}: {error}");
                Err(Arc::new(error))
            }
            Err(earlier) => Err(earlier),
        };
        self.durable_end.send_modify(|durable_end| *durable_end = end.clone());
        for callback in callbacks {
            callback(end.clone().map(drop).map_err(io::Error::other));
        }
        true
    }

    /// Pauses after a write that found the disk full, and says whether to try it again.
    pub(crate) async fn wait_for_room(&self) -> bool {
        self.patience.run_until_cancelled(tokio::time::sleep(FULL_DISK_PAUSE)).await.is_some()
    }

    /// From now on a write that finds the disk full fails. Call it before stopping whatever may wait for one.
    pub(crate) fn stop_waiting(&self) {
        self.patience.cancel();
    }

    /// Once this returns, nothing more is read from the folder or written to it.
    pub(crate) async fn close(self: &Arc<Self>) -> io::Result<()> {
        self.stop_waiting();
        self.on_disk(|files| {
            files.close();
            Ok(())
        })
        .await
    }

    /// After a failure, whether a fresh `open` can trust what it reads: all that was not synced is gone for certain.
    pub(crate) fn may_reopen(&self) -> bool {
        !self.files.is_doubtful.load(Ordering::SeqCst)
    }

    /// Whether this `open`, or an earlier one since the last append, cut off anything but zeros. A last write that was
    /// synced and then damaged looks the same.
    pub(crate) fn cut_torn_tail(&self) -> bool {
        self.files.cut_torn_tail
    }

    /// Names the file and the place, once any read has found synced data to be bad.
    pub(crate) fn damage(&self) -> watch::Receiver<Option<String>> {
        self.files.damage.subscribe()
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

    /// Lets the entries before `end`, which must be synced, leave memory.
    pub(crate) fn release(&self, end: LogIndex) {
        let mut queue = self.queue.lock();
        queue.mark_applied(end);
        queue.keep_applied(APPLIED_IN_MEMORY_BYTES);
    }

    /// Removes the entries from `index` on. Nothing may be appended meanwhile.
    pub(crate) async fn truncate(self: &Arc<Self>, index: LogIndex) -> io::Result<()> {
        self.drain().await?;
        if index < self.next_index() {
            self.rewrites.fetch_add(1, Ordering::SeqCst);
            self.patiently(move |files| files.truncate(index)).await?;
            self.restart_queue(index, index);
        }
        Ok(())
    }

    fn restart_queue(&self, kept_end: LogIndex, next_index: LogIndex) {
        let mut queue = self.queue.lock();
        queue.restart(kept_end, next_index);
        self.durable_end.send_modify(|durable_end| *durable_end = Ok(next_index));
    }

    /// Changes before any entry does. While it stays the same, all reads are of one history.
    pub(crate) fn rewrites(&self) -> u64 {
        self.rewrites.load(Ordering::SeqCst)
    }

    /// The first entries of `range`: at least one unless its start is purged or missing, and then no more than fit
    /// `max_bytes`.
    pub(crate) async fn entries(self: &Arc<Self>, range: Range<LogIndex>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        if range.is_empty() || range.start < self.first_unpurged() {
            return Ok(Vec::new());
        }
        let in_memory = self.queue.lock().entries(&range, max_bytes);
        match in_memory {
            Some(entries) => Ok(entries),
            None => self.on_disk(move |files| files.entries(range, max_bytes)).await,
        }
    }

    /// The last entry of each term, oldest first, without a disk call. Below the purge point some may be missing.
    pub(crate) fn terms(&self) -> Vec<(Term, LogIndex)> {
        let queue = self.queue.lock();
        let mut terms = self.files.terms();
        let synced_end = terms.last().map_or(LogIndex(0), |(_, index)| index.next());
        terms.extend(queue.from(synced_end).map(|entry| (entry.term, entry.index)));
        terms.chunk_by(|one, next| one.0 == next.0).filter_map(<[_]>::last).copied().collect()
    }

    /// Roughly how many bytes lie at or after the entry `index`, without a disk call.
    pub(crate) fn bytes_from(&self, index: LogIndex) -> u64 {
        let unsynced = self.queue.lock().from(index.max(self.files.next_index())).map(Entry::size).sum::<usize>();
        self.files.bytes_from(index) + unsynced as u64
    }

    /// Whole synced batches from the first that ends after `range.start`. Blocks, so that one job can read many logs.
    ///
    /// If compaction has left none in `range`, one empty batch stands for it, so that a reader always advances.
    pub(crate) fn batches(&self, range: Range<Offset>, budget: Budget) -> io::Result<Vec<Batch>> {
        self.files.batches(range, budget)
    }

    /// All the batches of `range` without a disk call, if they are still in memory and fit `max_bytes`.
    pub(crate) fn recent_batches(&self, range: Range<Offset>, max_bytes: usize) -> Option<Vec<Batch>> {
        self.queue.lock().batches(range, max_bytes)
    }

    /// The greatest timestamp in the segments that reach beyond `start`.
    pub(crate) fn max_timestamp(&self, start: Offset) -> i64 {
        self.files.max_timestamp(start)
    }

    /// The first record from `start` on whose timestamp is at least `timestamp`, which must not be negative.
    pub(crate) async fn find_time(self: &Arc<Self>, timestamp: i64, start: Offset) -> io::Result<Option<Found>> {
        self.on_disk(move |files| files.find_time(timestamp, start)).await
    }

    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&Files) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let log = Arc::clone(self);
        self.files.disk.run(move || job(&log.files)).await
    }

    /// Runs `job` again for as long as it finds the disk full.
    async fn patiently(
        self: &Arc<Self>,
        job: impl Fn(&Files) -> io::Result<()> + Clone + Send + 'static,
    ) -> io::Result<()> {
        loop {
            match self.on_disk(job.clone()).await {
                Err(error) if stored::is_full(&error) && self.wait_for_room().await => {}
                done => return done,
            }
        }
    }
}

#[cfg(test)]
mod compaction_tests;
#[cfg(test)]
mod fuzzing;
#[cfg(test)]
mod tests;
