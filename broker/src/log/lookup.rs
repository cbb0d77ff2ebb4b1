//! Reads from a log's files: by entry for Raft, by offset for consumers, and by time. Calls that return frames block.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::files::Files;
use super::frame::{FrameReader, HEADER_BYTES};
use super::segment::{INDEX_INTERVAL_BYTES, Mark, Segment};
use super::{Entry, Payload};
use crate::batch::{Batch, BatchBuilder, NO_TIMESTAMP};
use crate::stored::damage;
use crate::types::{LogIndex, Offset, Term};

/// How much a read may return.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub(crate) bytes: usize,
    /// Return the first batch even if it is larger, so that a consumer is never stuck behind it.
    pub(crate) at_least_one: bool,
}

/// A record found by its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Found {
    pub(crate) offset: Offset,
    pub(crate) timestamp: i64,
    pub(crate) leader_epoch: i32,
}

impl Files {
    fn read<T>(&self, read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _open = self.while_open()?;
        let _reading = self.reading.read();
        self.noting_damage(read())
    }

    /// The segment that stands for the place where `is_early` stops being true, unless it was deleted.
    fn segment_at(&self, is_early: impl Fn(&Mark) -> bool) -> Option<Arc<Segment>> {
        let segments = &self.manifest.read().segments;
        let segment = segments.get(segments.partition_point(|segment| is_early(&segment.extent().end)))?;
        is_early(&segment.extent().start).then(|| Arc::clone(segment))
    }

    /// `before_start` and `before_end` say whether nothing wanted precedes a mark, and whether something wanted may
    /// follow it. Also returns the mark at which the reader ends.
    fn frames(
        &self,
        segment: &Segment,
        before_start: impl Fn(&Mark) -> bool,
        before_end: impl Fn(&Mark) -> bool,
        chunk_bytes: usize,
    ) -> io::Result<(FrameReader, Mark)> {
        let (start, end) =
            self.with_marks(segment, |it| (it.last_mark(before_start), it.first_mark_after(before_end)))?;
        let end_position = end.position.max(start.position);
        Ok((FrameReader::open(&*self.disk, &segment.path, start.position, end_position, chunk_bytes)?, end))
    }

    /// The first entries of `range`: at least one if its start is there, and then no more than fit `max_bytes`.
    pub(super) fn entries(&self, range: Range<LogIndex>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        self.read(|| {
            let (mut entries, mut bytes) = (Vec::new(), 0);
            let before_start = |mark: &Mark| mark.index <= range.start;
            // The purge point moves before compaction does, so this segment has no holes.
            let segment = self.segment_at(before_start).filter(|_| range.start >= self.first_unpurged());
            let Some(segment) = segment else { return Ok(entries) };
            let chunk_bytes = max_bytes + INDEX_INTERVAL_BYTES + HEADER_BYTES;
            let (mut frames, _) = self.frames(&segment, before_start, |mark| mark.index < range.end, chunk_bytes)?;
            while let Some(header) = frames.peek()?.filter(|header| header.index < range.end) {
                if header.index < range.start {
                    frames.skip(&header);
                    continue;
                }
                bytes += header.frame_bytes() as usize;
                if bytes > max_bytes && !entries.is_empty() {
                    break;
                }
                entries.push(frames.take(&header)?);
            }
            Ok(entries)
        })
    }

    /// Whole batches, from the first that ends after `range.start` up to `range.end` or the end of its segment.
    ///
    /// If compaction has left none in `range`, one empty batch stands for it. If its start was deleted, none does.
    pub(super) fn batches(&self, range: Range<Offset>, budget: Budget) -> io::Result<Vec<Batch>> {
        self.read(|| {
            let mut next = range.start;
            while next < range.end {
                let Some(segment) = self.segment_at(|mark| mark.offset <= next) else { break };
                match self.batches_in(&segment, next..range.end, budget)? {
                    Ok(batches) => return Ok(batches),
                    Err(hole_end) if hole_end > next => next = hole_end,
                    Err(_) => break,
                }
            }
            let hole = (next > range.start).then(|| BatchBuilder::hole(range.start..next.min(range.end)));
            rare!(HoleServed, hole.is_some());
            Ok(hole.into_iter().filter(|hole| budget.at_least_one || hole.size() <= budget.bytes).collect())
        })
    }

    /// The batches, or else the offset up to which the segment has none.
    fn batches_in(
        &self,
        segment: &Segment,
        range: Range<Offset>,
        budget: Budget,
    ) -> io::Result<Result<Vec<Batch>, Offset>> {
        let (mut batches, mut bytes) = (Vec::new(), 0);
        let chunk_bytes = budget.bytes + INDEX_INTERVAL_BYTES + HEADER_BYTES;
        let (mut frames, end) =
            self.frames(segment, |mark| mark.offset <= range.start, |mark| mark.offset < range.end, chunk_bytes)?;
        let mut hole_end = end.offset;
        let mut read = || {
            while let Some(header) = frames.peek()? {
                if !header.holds_batch() || header.end_offset <= range.start {
                    frames.skip(&header);
                    continue;
                }
                let is_beyond = header.end_offset > range.end;
                bytes += header.batch_bytes();
                if (is_beyond || bytes > budget.bytes) && !batches.is_empty() {
                    break;
                }
                if !is_beyond && bytes > budget.bytes && !budget.at_least_one {
                    break;
                }
                match frames.take_for_sending(&header)? {
                    Payload::Batch(batch) if is_beyond => {
                        hole_end = batch.base_offset();
                        break;
                    }
                    Payload::Batch(batch) => batches.push(batch),
                    _ => {}
                }
                if header.end_offset == range.end {
                    break;
                }
            }
            Ok(())
        };
        match self.noting_damage(read()) {
            // What precedes damage is still served. The read that starts at the damage reports it.
            Err(error) if batches.is_empty() => Err(error),
            _ if batches.is_empty() && (bytes == 0 || hole_end < end.offset) => Ok(Err(hole_end)),
            // Batches share the memory of a whole read, which no budget counts.
            _ if 2 * batches.iter().map(Batch::size).sum::<usize>() < frames.bytes_read() => {
                Ok(Ok(batches.iter().map(Batch::copied).collect()))
            }
            _ => Ok(Ok(batches)),
        }
    }

    /// The last synced entry of each term, oldest first. Below the purge point some may be missing.
    pub(super) fn terms(&self) -> Vec<(Term, LogIndex)> {
        let manifest = self.manifest.read();
        manifest.segments.iter().flat_map(|segment| segment.outline.lock().terms.clone()).collect()
    }

    pub(super) fn bytes_from(&self, index: LogIndex) -> u64 {
        let manifest = self.manifest.read();
        let shares = manifest.segments.iter().rev().map_while(|segment| {
            let extent = segment.extent();
            let (first, end) = (extent.start.index.0, extent.end.index.0);
            let wanted = u128::from(end.checked_sub(index.0.max(first))?);
            let bytes = u128::from(extent.bytes() - extent.start.position);
            Some((bytes * wanted).checked_div((end - first).into()).unwrap_or(0) as u64)
        });
        shares.sum()
    }

    pub(super) fn max_timestamp(&self, start: Offset) -> i64 {
        let manifest = self.manifest.read();
        let ends = manifest.segments.iter().map(|segment| segment.extent().end).filter(|end| end.offset > start);
        ends.map(|end| end.max_timestamp).max().unwrap_or(NO_TIMESTAMP)
    }

    /// The first record from `start` on whose timestamp is at least `timestamp`, which must not be negative.
    pub(super) fn find_time(&self, timestamp: i64, start: Offset) -> io::Result<Option<Found>> {
        let is_early = |mark: &Mark| mark.max_timestamp < timestamp || mark.offset <= start;
        self.read(|| {
            let segments = self.manifest.read().segments.clone();
            for segment in segments.iter().filter(|segment| !is_early(&segment.extent().end)) {
                let (mut frames, _) = self.frames(segment, is_early, |_| true, 2 * INDEX_INTERVAL_BYTES)?;
                while let Some(header) = frames.peek()? {
                    if header.max_timestamp < timestamp || header.end_offset <= start {
                        frames.skip(&header);
                    } else if let Payload::Batch(batch) = frames.take(&header)?.payload {
                        let mut found = None;
                        let searched = batch.for_each_record(|record| {
                            let (offset, leader_epoch) =
                                (batch.base_offset() + record.offset_delta, batch.leader_epoch());
                            if found.is_none() && record.timestamp >= timestamp && offset >= start {
                                found = Some(Found { offset, timestamp: record.timestamp, leader_epoch });
                            }
                            Ok(())
                        });
                        searched.map_err(|_| damage(segment.path.display(), "a batch is unreadable"))?;
                        if found.is_some() {
                            return Ok(found);
                        }
                    }
                }
            }
            Ok(None)
        })
    }
}
