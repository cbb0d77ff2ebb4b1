//! What is known about one segment file without reading it: its extent and its sparse index.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::frame::{FrameReader, HEADER_BYTES, Header};
use crate::batch::NO_TIMESTAMP;
use crate::env::{Access, Disk};
use crate::stored::{self, FILE_HEADER_BYTES};
use crate::types::{LogIndex, Offset, Term};

/// A lookup reads at most this much before what it wants. The index takes 0.2% of the log's size in memory.
pub(super) const INDEX_INTERVAL_BYTES: usize = 16 << 10;

pub(super) const SCAN_CHUNK_BYTES: usize = 1 << 20;

/// A boundary between frames. Every field grows along the file, so one list is the index by entry, offset and time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) position: u64,
    /// The entry that comes next.
    pub(super) index: LogIndex,
    /// The offset that comes next.
    pub(super) offset: Offset,
    /// The greatest timestamp in the segment before here.
    pub(super) max_timestamp: i64,
}

/// Invariant: `marks` starts with the first frame's place, and all before `end` is synced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Segment {
    marks: Vec<Mark>,
    pub(super) end: Mark,
    pub(super) last_term: Option<Term>,
}

impl Segment {
    pub(super) fn empty(index: LogIndex, offset: Offset) -> Self {
        let start = Mark { position: FILE_HEADER_BYTES as u64, index, offset, max_timestamp: NO_TIMESTAMP };
        Self { marks: vec![start], end: start, last_term: None }
    }

    /// The empty segment that a file's name describes, if it names one.
    pub(super) fn from_file_name(name: &str) -> Option<Self> {
        let (index, offset) = name.strip_suffix(".log")?.split_once('-')?;
        Some(Self::empty(LogIndex(index.parse().ok()?), Offset(offset.parse().ok()?)))
    }

    pub(super) fn start(&self) -> Mark {
        self.marks[0]
    }

    pub(super) fn path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{:020}-{:020}.log", self.start().index.0, self.start().offset.0))
    }

    pub(super) fn index_path(&self, folder: &Path) -> PathBuf {
        self.path(folder).with_extension("index")
    }

    pub(super) fn extend(&mut self, frame: &Header) {
        if self.end.position - self.marks[self.marks.len() - 1].position >= INDEX_INTERVAL_BYTES as u64 {
            self.marks.push(self.end);
        }
        self.end = Mark {
            position: self.end.position + frame.frame_bytes(),
            index: frame.index.next(),
            offset: frame.end_offset,
            max_timestamp: self.end.max_timestamp.max(frame.max_timestamp),
        };
        self.last_term = Some(frame.term);
    }

    /// The last mark that `is_early`, or else the start.
    pub(super) fn last_mark(&self, is_early: impl Fn(&Mark) -> bool) -> Mark {
        self.marks[self.marks.partition_point(is_early).saturating_sub(1)]
    }

    /// The first mark that is not early, or else the end.
    pub(super) fn first_mark_after(&self, is_early: impl Fn(&Mark) -> bool) -> Mark {
        self.marks.get(self.marks.partition_point(is_early)).copied().unwrap_or(self.end)
    }

    /// Reads the file, and extends this empty segment over its sound frames below the entry `until`.
    ///
    /// What follows them is a torn tail, unless a later frame proves that it had been synced. Then it is damage.
    pub(super) fn scan(&mut self, disk: &dyn Disk, folder: &Path, until: LogIndex) -> io::Result<()> {
        let path = self.path(folder);
        let mut file = disk.open(&path, Access::Read)?;
        let size = file.size()?;
        stored::check_file_header(&path, &file.read_at(0, FILE_HEADER_BYTES.min(size as usize))?)?;
        let mut frames = FrameReader::open(disk, path.clone(), self.end.position, size, SCAN_CHUNK_BYTES)?;
        let error = match self.extend_over(&mut frames, until) {
            Err(error) if stored::is_damage(&error) => error,
            other => return other,
        };
        let mut torn = false;
        for start in (self.end.position..size).step_by(SCAN_CHUNK_BYTES) {
            let bytes = file.read_at(start, (SCAN_CHUNK_BYTES + HEADER_BYTES).min((size - start) as usize))?;
            for (skipped, _) in bytes.iter().enumerate().filter(|(_, byte)| **byte != 0) {
                torn = true;
                let position = start + skipped as u64;
                let header = Header::decode(&bytes[skipped..], position);
                if position > self.end.position && header.is_some_and(|header| header.follows_sync) {
                    return Err(error);
                }
            }
        }
        if torn {
            tracing::warn!("{} ends in an unfinished write at byte {}", path.display(), self.end.position);
        }
        Ok(())
    }

    fn extend_over(&mut self, frames: &mut FrameReader, until: LogIndex) -> io::Result<()> {
        while self.end.index < until
            && let Some(header) = frames.peek()?
        {
            if header.index != self.end.index || header.end_offset < self.end.offset {
                return Err(frames.damage("is out of order"));
            }
            frames.take(&header)?;
            self.extend(&header);
            debug_assert_eq!(self.end.position, frames.position());
        }
        Ok(())
    }
}
