//! A log's segment files: recovery, appending and truncation. Every call blocks.
//!
//! Files are opened for one operation at a time, so an idle partition holds no handle.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::Entry;
use super::frame::Frame;
use super::segment::Segment;
use crate::env::{Access, Disk};
use crate::stored::{self, damage};
use crate::types::{LogIndex, Offset, Term};

/// Syncing a file that grew also commits the file system's journal. So a small write that must grow the file
/// adds zeros, and the next ones only overwrite. For large writes the zeros would cost more than they save.
static PADDING: [u8; 256 << 10] = [0; 256 << 10];
const PAD_WRITES_BELOW_BYTES: u64 = 32 << 10;

const NO_LIMIT: LogIndex = LogIndex(u64::MAX);

/// Invariant: there is at least one segment, and each starts where the one before ends. Only the last is written.
pub(super) struct Files {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) folder: PathBuf,
    /// Never held across a disk call, so async code may take it.
    pub(super) segments: RwLock<Vec<Segment>>,
    /// The last file's size, padding included. Held throughout a change, which keeps writers apart.
    file_size: Mutex<u64>,
    segment_bytes: u64,
}

impl Files {
    /// Opens the log in `folder`, or starts one. All that it then holds is synced.
    pub(super) fn open(disk: Arc<dyn Disk>, folder: PathBuf, segment_bytes: u64) -> io::Result<Self> {
        disk.create_dir(&folder)?;
        let mut segments: Vec<_> =
            disk.list(&folder)?.iter().filter_map(|name| Segment::from_file_name(name)).collect();
        let files = Self { disk, folder, segments: RwLock::default(), file_size: Mutex::new(0), segment_bytes };
        let last = match segments.pop() {
            None => files.create(LogIndex(0), Offset(0))?,
            Some(mut last) => {
                let mut next_start = last.start();
                for segment in segments.iter_mut().rev() {
                    files.load_sealed(segment)?;
                    if (segment.end.index, segment.end.offset) != (next_start.index, next_start.offset) {
                        let path = segment.path(&files.folder);
                        return Err(damage(path.display(), "it does not end where the next segment starts"));
                    }
                    next_start = segment.start();
                }
                if next_start.index != LogIndex(0) {
                    return Err(damage(files.folder.display(), "its first segment is missing"));
                }
                last.scan(&*files.disk, &files.folder, NO_LIMIT)?;
                // A killed process leaves unsynced writes in the page cache, and they are about to count as durable.
                files.cut_after(&last)?;
                files.disk.sync_dir(&files.folder)?;
                last
            }
        };
        *files.file_size.lock() = last.end.position;
        segments.push(last);
        *files.segments.write() = segments;
        Ok(files)
    }

    fn load_sealed(&self, segment: &mut Segment) -> io::Result<()> {
        let index_path = segment.index_path(&self.folder);
        let size = self.disk.open(&segment.path(&self.folder), Access::Read)?.size()?;
        match stored::load_derived::<Segment>(&*self.disk, &index_path)? {
            Some(indexed) if indexed.end.position == size => *segment = indexed,
            _ => {
                segment.scan(&*self.disk, &self.folder, NO_LIMIT)?;
                stored::save(&*self.disk, &index_path, segment)?;
            }
        }
        Ok(())
    }

    fn create(&self, index: LogIndex, offset: Offset) -> io::Result<Segment> {
        let segment = Segment::empty(index, offset);
        stored::replace_file(&*self.disk, &segment.path(&self.folder), &[&stored::file_header()])?;
        Ok(segment)
    }

    fn cut_after(&self, segment: &Segment) -> io::Result<()> {
        let mut file = self.disk.open(&segment.path(&self.folder), Access::Write)?;
        file.truncate(segment.end.position)?;
        file.sync()
    }

    fn with_last<T>(&self, read: impl FnOnce(&Segment) -> T) -> T {
        read(self.segments.read().last().expect("a log has a segment"))
    }

    pub(super) fn last_entry(&self) -> Option<(Term, LogIndex)> {
        let segments = self.segments.read();
        segments.iter().rev().find_map(|segment| Some((segment.last_term?, LogIndex(segment.end.index.0 - 1))))
    }

    pub(super) fn next_index(&self) -> LogIndex {
        self.with_last(|segment| segment.end.index)
    }

    /// Writes `entries` with one call and one sync. After an error the log must be opened anew.
    pub(super) fn append(&self, entries: &[Entry]) -> io::Result<()> {
        let mut file_size = self.file_size.lock();
        if self.with_last(|last| last.end.position >= self.segment_bytes && last.last_term.is_some()) {
            *file_size = self.roll()?;
        }
        let (path, start) = self.with_last(|last| (last.path(&self.folder), last.end));
        let (mut position, mut next_offset) = (start.position, start.offset);
        let mut frames = Vec::with_capacity(entries.len());
        for (entry, expected) in entries.iter().zip(start.index.0..) {
            assert_eq!(entry.index.0, expected, "a log has no holes");
            let frame = Frame::new(entry, position, next_offset, frames.is_empty());
            position += frame.header.frame_bytes();
            next_offset = frame.header.end_offset;
            frames.push(frame);
        }
        let mut parts: Vec<&[u8]> = frames.iter().flat_map(|frame| [&frame.head, frame.body]).collect();
        if position > *file_size {
            let is_small = position - start.position < PAD_WRITES_BELOW_BYTES;
            // Padding in proportion to the file keeps a partition that is hardly used small.
            let padding = if is_small { PADDING.len().min(position as usize) } else { 0 };
            parts.push(&PADDING[..padding]);
            *file_size = position + padding as u64;
        }
        let mut file = self.disk.open(&path, Access::Write)?;
        if let Err(error) = file.write_at(start.position, &parts).and_then(|()| file.sync()) {
            // The kernel may keep the pages and mark them clean. A restart would then take them for durable.
            drop(file.truncate(start.position));
            return Err(error);
        }
        let mut segments = self.segments.write();
        let last = segments.last_mut().expect("a log has a segment");
        frames.iter().for_each(|frame| last.extend(&frame.header));
        Ok(())
    }

    /// Seals the last segment and starts another, whose size it returns.
    fn roll(&self) -> io::Result<u64> {
        let sealed = self.with_last(Segment::clone);
        self.cut_after(&sealed)?;
        stored::save(&*self.disk, &sealed.index_path(&self.folder), &sealed)?;
        let next = self.create(sealed.end.index, sealed.end.offset)?;
        let size = next.end.position;
        self.segments.write().push(next);
        Ok(size)
    }

    /// Removes the entries from `index` on, newest first, so that a crash leaves no hole.
    pub(super) fn truncate(&self, index: LogIndex) -> io::Result<()> {
        let mut file_size = self.file_size.lock();
        loop {
            let (start, path, index_path) =
                self.with_last(|last| (last.start(), last.path(&self.folder), last.index_path(&self.folder)));
            match self.disk.remove_file(&index_path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
            if start.index <= index || self.segments.read().len() == 1 {
                let mut kept = Segment::empty(start.index, start.offset);
                kept.scan(&*self.disk, &self.folder, index)?;
                self.cut_after(&kept)?;
                *file_size = kept.end.position;
                *self.segments.write().last_mut().expect("a log has a segment") = kept;
                return Ok(());
            }
            self.segments.write().pop();
            self.disk.remove_file(&path)?;
            self.disk.sync_dir(&self.folder)?;
        }
    }
}
