//! How a log shrinks: the purge point, the checkpoint that covers it, and the segments that come and go.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;

use super::Log;
use super::files::Files;
use super::segment::{Extent, Outline, Segment};
use crate::env::Access;
use crate::stored::{self, damage};
use crate::types::{LogIndex, Offset, Term};

/// A checkpoint also indexes a last segment that is larger than this, so that start-up need not read it.
const SCANNED_AT_START_BYTES: u64 = 256 << 10;

impl Files {
    /// Makes a synced file with no frames. It is loose until a manifest lists it.
    pub(super) fn create(&self, outline: Outline) -> io::Result<Arc<Segment>> {
        let segment = self.draft(outline)?;
        let _open = self.while_open()?;
        stored::synced(self.disk.open(&segment.path, Access::Write)?.sync())?;
        Ok(segment)
    }

    /// Like `create`, for a file that gets its frames before it is synced.
    pub(super) fn draft(&self, outline: Outline) -> io::Result<Arc<Segment>> {
        let _open = self.while_open()?;
        let segment = Segment::new(&self.folder, self.next_id.fetch_add(1, Ordering::Relaxed), outline);
        self.loose.lock().push(Arc::clone(&segment));
        self.disk.open(&segment.path, Access::Create)?.write_at(0, &[&stored::file_header()])?;
        Ok(segment)
    }

    /// Removes the loose files that nobody holds.
    pub(super) fn sweep(&self) -> io::Result<()> {
        // After a failed change, the manifest on disk may list them.
        drop(self.change()?);
        let _open = self.while_open()?;
        let unheld: Vec<_> = self.loose.lock().extract_if(.., |segment| Arc::strong_count(segment) == 1).collect();
        for segment in unheld {
            stored::remove_if_present(&*self.disk, &segment.path)?;
            stored::remove_if_present(&*self.disk, &segment.index_path())?;
        }
        Ok(())
    }

    pub(super) fn first_unpurged(&self) -> LogIndex {
        self.purged.lock().map_or(LogIndex(0), |(_, index)| index.next())
    }

    /// Removes the sealed segments that lie wholly below both `start` and the purge point.
    pub(super) fn delete_below(&self, start: Offset) -> io::Result<()> {
        let mut change = self.change()?;
        let (mut manifest, unpurged) = (self.manifest.read().clone(), self.first_unpurged());
        let is_spent = |extent: Extent| extent.end.offset <= start && extent.end.index <= unpurged;
        let count = manifest.sealed().partition_point(|segment| is_spent(segment.extent()));
        if count > 0 {
            rare!(SegmentsDeleted);
            manifest.segments.drain(..count);
            manifest.floor = *self.purged.lock();
            self.commit(&mut change, manifest)?;
        }
        drop(change);
        self.sweep()
    }

    fn save_checkpoint(&self, state: &Bytes) -> io::Result<()> {
        let _open = self.while_open()?;
        let path = self.manifest.read().checkpoint_path(&self.folder);
        stored::save(&*self.disk, &path, state)?;
        let (Ok(_change), active) = (self.change(), self.active()) else { return Ok(()) };
        let is_large = active.extent().bytes() > shrinkable!(SCANNED_AT_START_BYTES, 2048);
        if is_large { self.save_index(&active) } else { Ok(()) }
    }
}

impl Log {
    pub(crate) fn set_segment_bytes(&self, bytes: u64) {
        self.files.segment_bytes.store(bytes, Ordering::Relaxed);
    }

    /// For each round of the cleaner, without a disk call. Frees idle memory, and returns every segment's extent.
    pub(crate) fn observe(&self, now_ms: i64) -> Vec<Extent> {
        self.queue.lock().keep_applied(0);
        self.files.observe(now_ms)
    }

    /// Seals the last segment, unless it is empty.
    pub(crate) async fn roll(self: &Arc<Self>) -> io::Result<()> {
        self.on_disk(|files| files.roll(&mut files.change()?)).await
    }

    pub(crate) fn purged(&self) -> Option<(Term, LogIndex)> {
        *self.files.purged.lock()
    }

    pub(crate) fn first_unpurged(&self) -> LogIndex {
        self.files.first_unpurged()
    }

    /// Hides the entries up to `last` from Raft, and lets them be removed. A durable checkpoint must cover them.
    pub(crate) fn purge(&self, last: (Term, LogIndex)) {
        let mut purged = self.files.purged.lock();
        *purged = purged.max(Some(last));
    }

    /// Below it no key occurs twice, and no record is aborted.
    pub(crate) fn clean_end(&self) -> Offset {
        self.files.manifest.read().clean_end
    }

    /// Whether `delete_below` would find files to remove even if no segment is due.
    pub(crate) fn has_litter(&self) -> bool {
        self.files.loose.lock().iter().any(|segment| Arc::strong_count(segment) == 1)
    }

    /// Removes the sealed segments that lie wholly below both `start` and the purge point.
    pub(crate) async fn delete_below(self: &Arc<Self>, start: Offset) -> io::Result<()> {
        self.on_disk(move |files| files.delete_below(start)).await
    }

    /// Blocks. Calls must not overlap with each other, or with `install`.
    pub(crate) fn save_checkpoint(&self, state: &Bytes) -> io::Result<()> {
        self.files.save_checkpoint(state)
    }

    /// What was last saved. While the log is whole, a checkpoint that is lost can be made again. Blocks.
    pub(crate) fn load_checkpoint(&self) -> io::Result<Option<Bytes>> {
        let (path, floor) = {
            let manifest = self.files.manifest.read();
            (manifest.checkpoint_path(&self.files.folder), manifest.floor)
        };
        if floor.is_none() {
            return stored::load_derived(&*self.files.disk, &path);
        }
        stored::load(&*self.files.disk, &path)?.map(Some).ok_or_else(|| damage(path.display(), "it is missing"))
    }
}
