//! One pass of compaction: finds the latest record of each key, and rewrites the segments without the earlier ones.
//!
//! Segments are replaced oldest first, so a tombstone or a marker never goes while what it cancels is still there.
//! When to compact is decided elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use trift_config::broker::limits::MIN_DISK_RESERVE_BYTES;

use super::files::Files;
use super::frame::{Frame, FrameReader};
use super::latest::Latest;
use super::segment::{Extent, Mark, Outline, SCAN_CHUNK_BYTES, Seen, Segment};
use super::{Entry, Log, Payload};
use crate::batch::Batch;
use crate::env::Access;
use crate::stored::{self, damage};
use crate::types::{LogIndex, Offset, Term};

/// What a pass must know besides the segments.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    /// The partition's first offset. What lies below it goes.
    pub(crate) start: Offset,
    /// Each aborted transaction's marker offset, by its producer and first offset.
    pub(crate) aborted: BTreeMap<(i64, Offset), Offset>,
    pub(crate) now_ms: i64,
    /// How long a tombstone or marker stays after the pass that removed all that it cancels.
    pub(crate) delete_retention_ms: i64,
    /// With more keys than this the pass ends early, and leaves the rest to the next.
    pub(crate) max_keys: usize,
}

impl Rules {
    fn hides(&self, batch: &Batch) -> bool {
        let is_aborted = batch.producer().filter(|_| batch.is_transactional()).is_some_and(|producer| {
            let latest = self.aborted.range((producer.id, Offset(0))..=(producer.id, batch.base_offset())).next_back();
            latest.is_some_and(|(_, marker)| batch.base_offset() < *marker)
        });
        is_aborted || batch.end_offset() <= self.start
    }
}

/// The segments of one pass, as they were when it was planned.
pub(crate) struct Compaction {
    log: Arc<Log>,
    segments: Vec<Arc<Segment>>,
    clean_end: Offset,
}

impl Log {
    /// A pass over the sealed segments that end at or before both `end` and the purge point. All their transactions
    /// must have ended.
    pub(crate) fn compaction(self: &Arc<Self>, end: Offset) -> Compaction {
        let (manifest, unpurged) = (self.files.manifest.read(), self.first_unpurged());
        let is_ready = |extent: Extent| extent.end.offset <= end && extent.end.index <= unpurged;
        let segments = manifest.sealed().iter().take_while(|segment| is_ready(segment.extent())).cloned().collect();
        Compaction { log: Arc::clone(self), segments, clean_end: manifest.clean_end }
    }
}

/// A batch as a segment holds it.
struct Stored {
    index: LogIndex,
    term: Term,
    batch: Batch,
    spent_ms: Option<i64>,
}

impl Compaction {
    /// Blocks. An error leaves the log sound, with some of its segments compacted.
    pub(crate) fn run(self, rules: &Rules) -> io::Result<()> {
        let files = &self.log.files;
        rare!(CompactionBegun);
        let compacted = Pass::new(files, rules, &self.segments, self.clean_end).and_then(|it| it.run(self.segments));
        rare!(CompactionInterrupted, compacted.is_err());
        files.noting_damage(compacted).and(files.sweep())
    }
}

struct Pass<'a> {
    files: &'a Files,
    rules: &'a Rules,
    latest: Latest,
    /// The producers whose current transaction has a record left.
    with_records: BTreeSet<i64>,
}

/// Shows `visit` each batch of the segment, until it returns `false`. Says whether it never did.
fn walk(files: &Files, segment: &Segment, mut visit: impl FnMut(Stored) -> io::Result<bool>) -> io::Result<bool> {
    let Extent { start, end, .. } = segment.extent();
    let mut frames = FrameReader::open(&*files.disk, &segment.path, start.position, end.position, SCAN_CHUNK_BYTES)?;
    while let Some(header) = frames.peek()? {
        drop(files.while_open()?);
        if let (Entry { index, term, payload: Payload::Batch(batch) }, spent_ms) = frames.take_dated(&header)?
            && !visit(Stored { index, term, batch, spent_ms })?
        {
            return Ok(false);
        }
    }
    Ok(true)
}

fn unreadable(segment: &Segment, batch: &Batch) -> io::Error {
    damage(segment.path.display(), format_args!("the batch at offset {} is unreadable", batch.base_offset().0))
}

impl<'a> Pass<'a> {
    fn new(files: &'a Files, rules: &'a Rules, segments: &[Arc<Segment>], clean_end: Offset) -> io::Result<Self> {
        let mut latest = Latest::new(clean_end, rules.max_keys);
        for segment in segments.iter().filter(|segment| segment.extent().end.offset > clean_end) {
            let mut full_at = None;
            let is_whole = walk(files, segment, |Stored { batch, .. }| {
                if batch.marker().is_some() || rules.hides(&batch) {
                    return Ok(true);
                }
                let walked = batch.for_each_record(|record| {
                    let offset = batch.base_offset() + record.offset_delta;
                    if let Some(key) = record.key.filter(|_| offset >= clean_end && full_at.is_none()) {
                        if latest.len() < rules.max_keys {
                            latest.note(key, offset);
                        } else {
                            full_at = Some(offset);
                        }
                    }
                    Ok(())
                });
                walked.map(|()| full_at.is_none()).map_err(|_| unreadable(segment, &batch))
            })?;
            latest.end = full_at.unwrap_or(segment.extent().end.offset);
            if !is_whole {
                rare!(CompactionOutOfKeys);
                break;
            }
        }
        Ok(Self { files, rules, latest, with_records: BTreeSet::new() })
    }

    fn run(mut self, segments: Vec<Arc<Segment>>) -> io::Result<()> {
        let (max_bytes, end) = (self.files.segment_bytes.load(Ordering::Relaxed), self.latest.end);
        let mut segments = segments.into_iter().take_while(|it| it.extent().start.offset < end).peekable();
        while let Some(first) = segments.next() {
            let mut bytes = first.extent().bytes();
            let mut group = vec![first];
            while let Some(next) = segments.next_if(|next| bytes + next.extent().bytes() <= max_bytes) {
                bytes += next.extent().bytes();
                group.push(next);
            }
            if self.files.disk.free_bytes(&self.files.folder)? < bytes + MIN_DISK_RESERVE_BYTES / 2 {
                return Err(io::ErrorKind::StorageFull.into());
            }
            rare!(SegmentsMerged, group.len() > 1);
            let merged = self.rewrite(&group)?;
            self.swap(group, merged)?;
            self.files.sweep()?;
        }
        Ok(())
    }

    /// What is left of a batch.
    fn filter(&mut self, segment: &Segment, stored: Stored) -> io::Result<Option<Stored>> {
        let (Self { rules, latest, .. }, batch) = (&*self, &stored.batch);
        if rules.hides(batch) {
            rare!(AbortedBatchRemoved, batch.end_offset() > rules.start);
            return Ok(None);
        }
        let is_expired = stored.spent_ms.is_some_and(|ms| rules.now_ms.saturating_sub(ms) >= rules.delete_retention_ms);
        // Beyond the keys that were gathered, what a tombstone cancels may still be there.
        let spent_ms = stored.spent_ms.or(Some(rules.now_ms)).filter(|_| batch.end_offset() <= latest.end);
        let transaction = batch.producer().filter(|_| batch.is_transactional()).map(|producer| producer.id);
        if batch.marker().is_some() {
            let is_needed = transaction.is_some_and(|producer_id| self.with_records.remove(&producer_id));
            rare!(MarkerExpired, !is_needed && is_expired);
            return Ok(
                (is_needed || !is_expired).then(|| Stored { spent_ms: spent_ms.filter(|_| !is_needed), ..stored })
            );
        }
        let mut has_tombstone = false;
        let kept = batch.retain(|record| {
            let Some(key) = record.key else { return true };
            let is_tombstone = record.value.is_none();
            let goes =
                (is_tombstone && is_expired) || latest.supersedes(key, batch.base_offset() + record.offset_delta);
            rare!(TombstoneExpired, is_tombstone && is_expired);
            has_tombstone |= is_tombstone && !goes;
            !goes
        });
        let Some(batch) = kept.map_err(|_| unreadable(segment, batch))? else { return Ok(None) };
        self.with_records.extend(transaction);
        Ok(Some(Stored { batch, spent_ms: spent_ms.filter(|_| has_tombstone), ..stored }))
    }

    /// Writes what is left of `group` into one loose segment.
    fn rewrite(&mut self, group: &[Arc<Segment>]) -> io::Result<Arc<Segment>> {
        let files = self.files;
        let (first, last) = (group[0].extent(), group[group.len() - 1].extent());
        let mut outline = Outline::empty(first.start.index, first.start.offset);
        let merged = files.draft(outline.clone())?;
        let mut file = files.while_open().and_then(|_open| files.disk.open(&merged.path, Access::Write))?;
        let (mut unwritten, mut position) = (Vec::new(), outline.extent.bytes());
        for segment in group {
            walk(files, segment, |stored| {
                let Some(Stored { index, term, batch, spent_ms }) = self.filter(segment, stored)? else {
                    return Ok(true);
                };
                let (entry, end) = (Entry { index, term, payload: Payload::Batch(batch) }, outline.extent.end);
                let frame = Frame::new(&entry, end.position, end.offset, true, spent_ms);
                outline.extend(&frame.header);
                outline.extent.spent_ms = outline.extent.spent_ms.into_iter().chain(spent_ms).min();
                unwritten.extend_from_slice(&frame.head);
                unwritten.extend_from_slice(frame.body);
                if unwritten.len() >= SCAN_CHUNK_BYTES {
                    file.write_at(std::mem::replace(&mut position, outline.extent.bytes()), &[&unwritten])?;
                    unwritten.clear();
                }
                Ok(true)
            })?;
        }
        file.write_at(position, &[&unwritten])?;
        stored::synced(file.sync())?;
        outline.extent.end = Mark { index: last.end.index, offset: last.end.offset, ..outline.extent.end };
        let seen = group.iter().filter_map(|segment| segment.extent().seen);
        outline.extent.seen = seen.reduce(|first, next| Seen { first_ms: first.first_ms, ..next });
        *merged.outline.lock() = outline;
        files.save_index(&merged)?;
        merged.outline.lock().marks = Vec::new();
        Ok(merged)
    }

    fn swap(&self, group: Vec<Arc<Segment>>, merged: Arc<Segment>) -> io::Result<()> {
        let mut change = self.files.change()?;
        let mut manifest = self.files.manifest.read().clone();
        let is_group = |found: &[Arc<Segment>]| found.iter().zip(&group).all(|(found, it)| found.id == it.id);
        let Some(at) = manifest.segments.windows(group.len()).position(is_group) else {
            return Err(io::Error::new(io::ErrorKind::Interrupted, "the log was replaced during its compaction"));
        };
        manifest.clean_end = manifest.clean_end.max(merged.extent().end.offset.min(self.latest.end));
        manifest.floor = *self.files.purged.lock();
        manifest.segments.splice(at..at + group.len(), [merged]);
        self.files.commit(&mut change, manifest)
    }
}
