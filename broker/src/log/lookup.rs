//! Reads from a log's files: by entry for Raft, by offset for consumers, and by time. Every call blocks.

use std::io;
use std::ops::Range;

use super::files::Files;
use super::frame::{FrameReader, HEADER_BYTES};
use super::segment::{INDEX_INTERVAL_BYTES, Mark, SCAN_CHUNK_BYTES};
use super::{Entry, Payload};
use crate::batch::{Batch, NO_TIMESTAMP};
use crate::stored::damage;
use crate::types::{LogIndex, Offset};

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
    /// A reader in the first segment that has anything wanted. `before_start` and `before_end` say whether nothing
    /// wanted precedes a mark, and whether something wanted may follow it.
    fn frames(
        &self,
        before_start: impl Fn(&Mark) -> bool,
        before_end: impl Fn(&Mark) -> bool,
        chunk_bytes: usize,
    ) -> io::Result<Option<FrameReader>> {
        let segments = self.segments.read();
        let Some(segment) = segments.iter().find(|segment| !before_start(&segment.end)) else { return Ok(None) };
        let start = segment.last_mark(before_start).position;
        let end = segment.first_mark_after(before_end).position.max(start);
        let path = segment.path(&self.folder);
        drop(segments);
        FrameReader::open(&*self.disk, path, start, end, chunk_bytes).map(Some)
    }

    /// The first entries of `range`: at least one if there is any, and no more once they hold `max_bytes`.
    pub(super) fn entries(&self, range: Range<LogIndex>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let frames = self.frames(|mark| mark.index <= range.start, |mark| mark.index < range.end, SCAN_CHUNK_BYTES)?;
        let Some(mut frames) = frames else { return Ok(entries) };
        while let Some(header) = frames.peek()?.filter(|header| header.index < range.end) {
            if header.index < range.start {
                frames.skip(&header);
                continue;
            }
            entries.push(frames.take(&header)?);
            bytes += header.frame_bytes() as usize;
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }

    /// Whole batches, from the one that holds `range.start` up to `range.end` or the end of its segment.
    pub(super) fn batches(&self, range: Range<Offset>, budget: Budget) -> io::Result<Vec<Batch>> {
        let (mut batches, mut bytes) = (Vec::new(), 0);
        let chunk_bytes = budget.bytes + INDEX_INTERVAL_BYTES + HEADER_BYTES;
        let frames = self.frames(|mark| mark.offset <= range.start, |mark| mark.offset < range.end, chunk_bytes)?;
        let Some(mut frames) = frames else { return Ok(batches) };
        let mut read = || {
            while let Some(header) = frames.peek()?.filter(|header| header.end_offset <= range.end) {
                if !header.holds_batch() || header.end_offset <= range.start {
                    frames.skip(&header);
                    continue;
                }
                bytes += header.payload_bytes();
                if bytes > budget.bytes && !(budget.at_least_one && batches.is_empty()) {
                    break;
                }
                if let Payload::Batch(batch) = frames.take(&header)?.payload {
                    batches.push(batch);
                }
            }
            Ok(())
        };
        match read() {
            // What precedes damage is still served. The read that starts at the damage reports it.
            Err(error) if batches.is_empty() => Err(error),
            // Batches share the memory of a whole read, which no budget counts.
            _ if 2 * batches.iter().map(Batch::size).sum::<usize>() < frames.bytes_read() => {
                Ok(batches.iter().map(Batch::copied).collect())
            }
            _ => Ok(batches),
        }
    }

    pub(super) fn max_timestamp(&self) -> i64 {
        self.segments.read().iter().map(|segment| segment.end.max_timestamp).max().unwrap_or(NO_TIMESTAMP)
    }

    /// The first record whose timestamp is at least `timestamp`, which must not be negative.
    pub(super) fn find_time(&self, timestamp: i64) -> io::Result<Option<Found>> {
        let is_early = |mark: &Mark| mark.max_timestamp < timestamp;
        let Some(mut frames) = self.frames(is_early, is_early, 2 * INDEX_INTERVAL_BYTES)? else { return Ok(None) };
        while let Some(header) = frames.peek()? {
            if header.max_timestamp < timestamp {
                frames.skip(&header);
            } else if let Payload::Batch(batch) = frames.take(&header)?.payload {
                let mut found = None;
                let searched = batch.for_each_record(|record| {
                    if found.is_none() && record.timestamp >= timestamp {
                        let offset = batch.base_offset() + record.offset_delta;
                        found = Some(Found { offset, timestamp: record.timestamp, leader_epoch: batch.leader_epoch() });
                    }
                    Ok(())
                });
                return searched.map(|()| found).map_err(|_| damage(self.folder.display(), "a batch is unreadable"));
            }
        }
        Ok(None)
    }
}
