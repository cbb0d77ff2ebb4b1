//! What is known about one segment file without reading it: its extent, its terms and its sparse index.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::frame::{FrameReader, Header};
use crate::batch::NO_TIMESTAMP;
use crate::env::Disk;
use crate::stored::{self, FILE_HEADER_BYTES};
use crate::types::{LogIndex, Offset, Term, UNREACHED};

/// A lookup reads about this much before what it wants. An index takes 0.2% of its segment's size in memory.
pub(super) const INDEX_INTERVAL_BYTES: usize = 16 << 10;

pub(super) const SCAN_CHUNK_BYTES: usize = 1 << 20;

pub(super) const NO_LIMIT: LogIndex = LogIndex(u64::MAX);

fn index_interval() -> u64 {
    shrinkable!(INDEX_INTERVAL_BYTES, 512) as u64
}

/// A boundary between frames. Every field grows along the file, so one list is the index by entry, offset and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) position: u64,
    /// The entry that comes next, unless compaction has removed it.
    pub(crate) index: LogIndex,
    /// The offset that comes next, likewise.
    pub(crate) offset: Offset,
    /// The greatest timestamp in the segment before here.
    pub(crate) max_timestamp: i64,
}

/// When a segment's records were first seen here, by the wall clock. Their own timestamps may say anything.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub(crate) first_ms: i64,
    pub(crate) last_ms: i64,
    pub(super) end: Offset,
}

/// The stretch of a log that a segment stands for. Compaction takes frames out of it, and leaves its ends in place.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) start: Mark,
    pub(crate) end: Mark,
    /// `None` while it has no records.
    pub(crate) seen: Option<Seen>,
    /// The earliest time at which compaction found one of its tombstones or markers to have done its work.
    pub(crate) spent_ms: Option<i64>,
}

impl Extent {
    pub(crate) fn bytes(&self) -> u64 {
        self.end.position
    }

    /// Takes note of records that are new since the last call.
    pub(super) fn observe(&mut self, now_ms: i64) {
        if self.end.offset != self.seen.map_or(self.start.offset, |seen| seen.end) {
            let first_ms = self.seen.map_or(now_ms, |seen| seen.first_ms);
            self.seen = Some(Seen { first_ms, last_ms: now_ms, end: self.end.offset });
        }
    }
}

/// Invariant: `marks` starts with `extent.start`, or is empty while a sealed segment's index is not in memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Outline {
    pub(super) extent: Extent,
    /// The last entry of each term.
    pub(super) terms: Vec<(Term, LogIndex)>,
    pub(super) marks: Vec<Mark>,
}

impl Outline {
    pub(super) fn empty(index: LogIndex, offset: Offset) -> Self {
        let start = Mark { position: FILE_HEADER_BYTES as u64, index, offset, max_timestamp: NO_TIMESTAMP };
        let extent = Extent { start, end: start, seen: None, spent_ms: None };
        Self { extent, terms: Vec::new(), marks: vec![start] }
    }

    /// Whether one that was read can be used. A checksum does not show that its writer was right.
    pub(super) fn is_sound(&self) -> bool {
        let Extent { start, end, .. } = self.extent;
        let is_ordered = |a: &Mark, b: &Mark| a.position <= b.position && a.index <= b.index && a.offset <= b.offset;
        let advances = |a: &Mark, b: &Mark| is_ordered(a, b) && a.position < b.position && a.index < b.index;
        start.position == FILE_HEADER_BYTES as u64
            && end.position.max(end.index.0) < UNREACHED
            && start.offset.is_possible()
            && end.offset.is_possible()
            && self.marks.first().is_none_or(|first| *first == start)
            && self.marks.is_sorted_by(advances)
            && is_ordered(self.marks.last().unwrap_or(&start), &end)
            && self.terms.iter().all(|(term, last)| term.0 < UNREACHED && *last < end.index)
    }

    pub(super) fn emptied(&self) -> Self {
        Self::empty(self.extent.start.index, self.extent.start.offset)
    }

    pub(super) fn without_marks(&self) -> Self {
        Self { extent: self.extent, terms: self.terms.clone(), marks: Vec::new() }
    }

    /// A small segment is read from its start, and has no index file.
    pub(super) fn needs_index(&self) -> bool {
        self.extent.bytes() > 2 * index_interval()
    }

    pub(super) fn extend(&mut self, frame: &Header) {
        let end = self.extent.end;
        if self.marks.last().is_some_and(|last| end.position - last.position >= index_interval()) {
            self.marks.push(end);
        }
        self.extent.end = Mark {
            position: end.position + frame.frame_bytes(),
            index: frame.index.next(),
            offset: frame.end_offset,
            max_timestamp: end.max_timestamp.max(frame.max_timestamp),
        };
        self.terms.pop_if(|(term, _)| *term == frame.term);
        self.terms.push((frame.term, frame.index));
    }

    /// Forgets all that follows the last mark at or before the entry `index`.
    pub(super) fn rewind(&mut self, index: LogIndex) {
        let end = self.last_mark(|mark| mark.index <= index);
        self.marks.retain(|mark| mark.position <= end.position);
        self.extent.end = end;
        let whole = self.terms.partition_point(|(_, last)| *last < end.index);
        let reached = whole.checked_sub(1).map_or(self.extent.start.index, |at| self.terms[at].1.next());
        let cut = self.terms.get(whole).filter(|_| reached < end.index);
        let cut = cut.map(|(term, _)| (*term, LogIndex(end.index.0 - 1)));
        self.terms.truncate(whole);
        self.terms.extend(cut);
    }

    /// The last mark that `is_early`, or else the start.
    pub(super) fn last_mark(&self, is_early: impl Fn(&Mark) -> bool) -> Mark {
        self.marks[..self.marks.partition_point(is_early)].last().copied().unwrap_or(self.extent.start)
    }

    /// The first mark that is not early, or else the end.
    pub(super) fn first_mark_after(&self, is_early: impl Fn(&Mark) -> bool) -> Mark {
        self.marks.get(self.marks.partition_point(is_early)).copied().unwrap_or(self.extent.end)
    }

    /// Extends it over the frames below the entry `until`, and shows each to `accept`. It stops at a bad one.
    pub(super) fn extend_over(
        &mut self,
        frames: &mut FrameReader,
        until: LogIndex,
        mut accept: impl FnMut(&Header, Mark) -> bool,
    ) -> io::Result<()> {
        while self.extent.end.index < until
            && let Some(header) = frames.peek()?
        {
            let end = self.extent.end;
            if header.index < end.index || header.end_offset < end.offset || !accept(&header, end) {
                return Err(frames.damage("is out of order"));
            }
            frames.take(&header)?;
            self.extend(&header);
        }
        Ok(())
    }
}

/// One file. Whoever holds it keeps the file from being removed.
pub(super) struct Segment {
    /// Never used twice in a log, so a segment and its replacement can lie side by side.
    pub(super) id: u64,
    pub(super) path: PathBuf,
    /// Never held across a disk call, so async code may take it.
    pub(super) outline: Mutex<Outline>,
    /// The cleaner's rounds since its index was last used.
    pub(super) idle_rounds: AtomicU32,
}

impl Segment {
    pub(super) fn new(folder: &Path, id: u64, outline: Outline) -> Arc<Self> {
        let start = outline.extent.start;
        let path = folder.join(format!("{:020}-{:020}-{id}.log", start.index.0, start.offset.0));
        Arc::new(Self { id, path, outline: Mutex::new(outline), idle_rounds: AtomicU32::new(0) })
    }

    pub(super) fn extent(&self) -> Extent {
        self.outline.lock().extent
    }

    /// The outline in its index file, unless that is missing or of no use.
    pub(super) fn load_index(&self, disk: &dyn Disk) -> Option<Outline> {
        let indexed = stored::load::<Outline>(disk, &self.index_path()).ok()??;
        (indexed.is_sound() && indexed.marks.first() == Some(&self.extent().start)).then_some(indexed)
    }

    pub(super) fn index_path(&self) -> PathBuf {
        self.path.with_extension("index")
    }
}
