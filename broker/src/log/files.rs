//! A log's files: appending, rolling and truncation, and what a failure leaves behind. Calls that change them block.
//!
//! Files are opened for one operation at a time, so an idle partition holds no handle.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard, RwLock, RwLockReadGuard};
use tokio::sync::watch;

use super::frame::{Frame, FrameReader};
use super::manifest::Manifest;
use super::recovery::recover;
use super::segment::{INDEX_INTERVAL_BYTES, Outline, Segment};
use super::{Entry, Payload};
use crate::env::{Access, Disk};
use crate::sabotage::Sabotage;
use crate::stored;
use crate::types::{LogIndex, Term};

/// Syncing a file that grew also commits the file system's journal. So a small write that must grow the file
/// adds zeros, and the next ones only overwrite. For large writes the zeros would cost more than they save.
static PADDING: [u8; 256 << 10] = [0; 256 << 10];
const PAD_WRITES_BELOW_BYTES: u64 = 32 << 10;

/// Locks are taken in the order of the fields.
pub(super) struct Files {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) folder: PathBuf,
    /// Shared while a file is made or changed by its name, so that none is once the log is closed.
    closed: RwLock<bool>,
    /// The last file's size, padding included. Held throughout a change, which keeps writers apart.
    file_size: Mutex<u64>,
    /// Shared by readers. Truncation takes it, since it alone changes bytes that were synced.
    pub(super) reading: RwLock<()>,
    /// Never held across a disk call, so async code may take it.
    pub(super) manifest: RwLock<Manifest>,
    /// Segments that the manifest lists no longer, or not yet. Each is removed once nobody holds it.
    pub(super) loose: Mutex<Vec<Arc<Segment>>>,
    /// Raft reads nothing up to here. It reaches the disk as the manifest's floor, when entries are really removed.
    pub(super) purged: Mutex<Option<(Term, LogIndex)>>,
    pub(super) segment_bytes: AtomicU64,
    pub(super) next_id: AtomicU64,
    pub(super) damage: watch::Sender<Option<String>>,
    pub(super) cut_torn_tail: bool,
    has_failed: AtomicBool,
    /// What a reader of the files sees may not be what the disk holds.
    pub(super) is_doubtful: AtomicBool,
}

/// The right to change a log's files.
pub(super) struct Change<'a> {
    pub(super) file_size: MutexGuard<'a, u64>,
    _open: RwLockReadGuard<'a, bool>,
}

impl Files {
    /// Opens the log in `folder`, or starts one.
    pub(super) fn open(disk: Arc<dyn Disk>, folder: PathBuf, segment_bytes: u64) -> io::Result<Self> {
        let (manifest, cut_torn_tail) = recover(&*disk, &folder)?;
        let last_id = manifest.segments.iter().map(|segment| segment.id).fold(manifest.checkpoint_id, u64::max);
        Ok(Self {
            disk,
            folder,
            closed: RwLock::new(false),
            file_size: Mutex::new(manifest.active().extent().bytes()),
            reading: RwLock::default(),
            purged: Mutex::new(manifest.floor),
            manifest: RwLock::new(manifest),
            loose: Mutex::default(),
            segment_bytes: AtomicU64::new(segment_bytes),
            next_id: AtomicU64::new(last_id + 1),
            damage: watch::Sender::new(None),
            cut_torn_tail,
            has_failed: AtomicBool::new(false),
            is_doubtful: AtomicBool::new(false),
        })
    }

    /// Waits for the changes under way. After it the folder may be removed, or opened anew.
    pub(super) fn close(&self) {
        *self.closed.write() = true;
    }

    pub(super) fn while_open(&self) -> io::Result<RwLockReadGuard<'_, bool>> {
        let closed = self.closed.read_recursive();
        if *closed {
            return Err(io::Error::new(io::ErrorKind::Interrupted, format!("{} is closed", self.folder.display())));
        }
        Ok(closed)
    }

    pub(super) fn change(&self) -> io::Result<Change<'_>> {
        let open = self.while_open()?;
        let file_size = self.file_size.lock();
        if self.has_failed.load(Ordering::SeqCst) {
            return Err(io::Error::other(format!("an earlier write to {} failed", self.folder.display())));
        }
        Ok(Change { file_size, _open: open })
    }

    /// A failed sync may have dropped its data and yet succeed if tried again, so nothing is written after one.
    fn fail(&self, error: io::Error, is_undone: bool) -> io::Error {
        self.is_doubtful.fetch_or(!is_undone, Ordering::SeqCst);
        self.has_failed.store(true, Ordering::SeqCst);
        io::Error::other(error)
    }

    /// Passes a read's result on, and makes any damage that it met known. A closed log's files may rightly be gone.
    pub(super) fn noting_damage<T>(&self, result: io::Result<T>) -> io::Result<T> {
        let result = result.map_err(|error| self.while_open().err().unwrap_or(error));
        if let Err(error) = &result
            && stored::is_damage(error)
            && self.damage.borrow().is_none()
        {
            rare!(DamageFoundByRead);
            self.damage.send_replace(Some(error.to_string()));
        }
        result
    }

    pub(super) fn active(&self) -> Arc<Segment> {
        Arc::clone(self.manifest.read().active())
    }

    pub(super) fn last_entry(&self) -> Option<(Term, LogIndex)> {
        let manifest = self.manifest.read();
        let last = manifest.segments.iter().rev().find_map(|segment| segment.outline.lock().terms.last().copied());
        last.max(manifest.floor)
    }

    pub(super) fn next_index(&self) -> LogIndex {
        self.active().extent().end.index
    }

    /// Writes `entries` with one call and one sync. If the disk is full nothing has changed. Other errors are final.
    pub(super) fn append(&self, entries: &[Entry]) -> io::Result<()> {
        let mut change = self.change()?;
        if self.active().extent().bytes() >= self.segment_bytes.load(Ordering::Relaxed) {
            self.roll(&mut change)?;
        }
        let active = self.active();
        let start = active.extent().end;
        let (mut position, mut next_offset) = (start.position, start.offset);
        let mut frames = Vec::with_capacity(entries.len());
        for (entry, expected) in entries.iter().zip(start.index.0..) {
            assert_eq!(entry.index.0, expected, "a log has no holes");
            let frame = Frame::new(entry, position, next_offset, frames.is_empty(), None);
            position += frame.header.frame_bytes();
            next_offset = frame.header.end_offset;
            frames.push(frame);
        }
        let parts: Vec<&[u8]> = frames.iter().flat_map(|frame| [&frame.head, frame.body]).collect();
        let mut file = self.disk.open(&active.path, Access::Write)?;
        let written = file.write_at(start.position, &parts).and_then(|()| {
            if position > *change.file_size {
                // Padding in proportion to the file keeps a partition that is hardly used small.
                let is_small = position - start.position < PAD_WRITES_BELOW_BYTES;
                let padding = &PADDING[..PADDING.len().min(position as usize)];
                *change.file_size = position;
                match is_small.then(|| file.write_at(position, &[padding])) {
                    Some(Ok(())) => *change.file_size += padding.len() as u64,
                    Some(Err(error)) if !stored::is_full(&error) => return Err(error),
                    _ => {}
                }
            }
            let is_producers = |entry: &Entry| matches!(&entry.payload, Payload::Batch(it) if it.producer().is_some());
            if Sabotage::SkipFsync.is_on() && entries.iter().all(is_producers) {
                return Ok(());
            }
            stored::synced(file.sync())
        });
        if let Err(error) = written {
            // The kernel may keep the pages and mark them clean. A restart would then take them for durable.
            *change.file_size = start.position;
            let is_undone = file.truncate(start.position).and_then(|()| file.sync()).is_ok();
            rare!(FailedAppendUndone, is_undone);
            return Err(if is_undone && stored::is_full(&error) { error } else { self.fail(error, is_undone) });
        }
        let mut outline = active.outline.lock();
        frames.iter().for_each(|frame| outline.extend(&frame.header));
        Ok(())
    }

    fn cut(&self, change: &mut Change<'_>, segment: &Segment, size: u64) -> io::Result<()> {
        let cut = self.disk.open(&segment.path, Access::Write).and_then(|mut file| {
            file.truncate(size)?;
            file.sync()
        });
        *change.file_size = size;
        cut.map_err(|error| self.fail(error, false))
    }

    /// Seals the last segment, unless it is empty, and starts another.
    pub(super) fn roll(&self, change: &mut Change<'_>) -> io::Result<()> {
        let sealed = self.active();
        let extent = sealed.extent();
        if extent.end.index == extent.start.index {
            return Ok(());
        }
        if *change.file_size > extent.bytes() {
            self.cut(change, &sealed, extent.bytes())?;
        }
        self.save_index(&sealed)?;
        let next = self.create(Outline::empty(extent.end.index, extent.end.offset))?;
        let mut manifest = self.manifest.read().clone();
        manifest.segments.push(Arc::clone(&next));
        self.commit(change, manifest)?;
        *change.file_size = next.extent().bytes();
        self.limit_indexes();
        Ok(())
    }

    /// Makes `next` the log, all at once. Its files must be synced. On an error that is not final nothing has changed.
    pub(super) fn commit(&self, _change: &mut Change<'_>, next: Manifest) -> io::Result<()> {
        let path = Manifest::path(&self.folder);
        let draft = path.with_added_extension("draft");
        stored::write_value(&*self.disk, &draft, &next.listed())?;
        // The names of new files must be durable before a manifest that lists them.
        self.disk.sync_dir(&self.folder).map_err(|error| self.fail(error, false))?;
        match self.disk.rename(&draft, &path) {
            Err(error) if stored::is_full(&error) => return Err(error),
            renamed => renamed.and_then(|()| self.disk.sync_dir(&self.folder)).map_err(|error| {
                // Either manifest may be the one on disk, so the files of both must stay.
                self.fail(error, false)
            })?,
        }
        let mut listed: Vec<_> = next.segments.iter().map(|segment| segment.id).collect();
        listed.sort_unstable();
        let before = std::mem::replace(&mut *self.manifest.write(), next);
        let mut loose = self.loose.lock();
        loose.extend(before.segments);
        loose.retain(|segment| listed.binary_search(&segment.id).is_err());
        Ok(())
    }

    /// Removes the entries from `index` on, which must lie above the purge point.
    pub(super) fn truncate(&self, index: LogIndex) -> io::Result<()> {
        let mut change = self.change()?;
        rare!(DivergentTailTruncated);
        let _alone = self.reading.write();
        let mut manifest = self.manifest.read().clone();
        let count = manifest.segments.len();
        let kept = manifest.segments.partition_point(|segment| segment.extent().start.index <= index);
        manifest.segments.truncate(kept.max(1));
        let last = Arc::clone(manifest.active());
        let mut outline = self.with_marks(&last, Outline::clone)?;
        let (size, whole) = (outline.extent.bytes(), outline.clone());
        outline.rewind(index);
        let start = outline.extent.end.position;
        let mut frames = FrameReader::open(&*self.disk, &last.path, start, size, 2 * INDEX_INTERVAL_BYTES)?;
        self.noting_damage(outline.extend_over(&mut frames, index, |_, _| true))?;
        // An index that outlived the cut would describe the wrong frames.
        if stored::remove_if_present(&*self.disk, &last.index_path())? {
            self.disk.sync_dir(&self.folder).map_err(|error| self.fail(error, false))?;
        }
        if manifest.segments.len() < count {
            rare!(DivergentSegmentsDropped);
            self.commit(&mut change, manifest)?;
            *last.outline.lock() = whole;
        }
        self.cut(&mut change, &last, outline.extent.bytes())?;
        *last.outline.lock() = outline;
        Ok(())
    }
}
