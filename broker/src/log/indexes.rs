//! Segments' sparse indexes: written when a segment is sealed, read when it is, and dropped from memory again.

use std::io;
use std::sync::atomic::Ordering;

use super::files::Files;
use super::frame::FrameReader;
use super::segment::{Extent, NO_LIMIT, Outline, SCAN_CHUNK_BYTES, Segment};
use crate::stored;

/// The sealed segments of one log whose indexes are in memory.
const MAX_LOADED: usize = 4;
/// An index leaves memory after so many rounds of the cleaner without a reader.
const MAX_IDLE_ROUNDS: u32 = 60;

impl Files {
    /// Blocks. A torn index fails its checksum, so it is written in place.
    pub(super) fn save_index(&self, segment: &Segment) -> io::Result<()> {
        let outline = segment.outline.lock().clone();
        if outline.needs_index() { self.write_index(segment, &outline) } else { Ok(()) }
    }

    fn write_index(&self, segment: &Segment, outline: &Outline) -> io::Result<()> {
        let _open = self.while_open()?;
        stored::write_value(&*self.disk, &segment.index_path(), outline)
    }

    /// Shows `read` the segment's outline with its marks. Blocks. The caller holds `reading`.
    pub(super) fn with_marks<T>(&self, segment: &Segment, read: impl FnOnce(&Outline) -> T) -> io::Result<T> {
        segment.idle_rounds.store(0, Ordering::Relaxed);
        let mut outline = {
            let outline = segment.outline.lock();
            if !outline.marks.is_empty() {
                return Ok(read(&outline));
            }
            outline.clone()
        };
        if !outline.needs_index() {
            outline.marks.push(outline.extent.start);
            return Ok(read(&outline));
        }
        outline.marks = match segment.load_index(&*self.disk) {
            Some(indexed) if indexed.extent.end == outline.extent.end => indexed.marks,
            _ => self.rebuild_index(segment, &outline)?.marks,
        };
        let found = read(&outline);
        segment.outline.lock().marks = outline.marks;
        self.limit_indexes();
        Ok(found)
    }

    fn rebuild_index(&self, segment: &Segment, outline: &Outline) -> io::Result<Outline> {
        tracing::warn!("{} is missing or damaged; rebuilding it", segment.index_path().display());
        rare!(IndexRebuilt);
        let (mut rebuilt, Extent { start, end, .. }) = (outline.emptied(), outline.extent);
        let mut frames = FrameReader::open(&*self.disk, &segment.path, start.position, end.position, SCAN_CHUNK_BYTES)?;
        let scanned = self.noting_damage(rebuilt.extend_over(&mut frames, NO_LIMIT, |_, _| true));
        rebuilt.extent = outline.extent;
        match scanned {
            // Without the file, the next reader only has the same work again.
            Ok(()) => drop(self.write_index(segment, &rebuilt)),
            // What precedes the damage can still be served.
            Err(error) if stored::is_damage(&error) => {}
            Err(error) => return Err(error),
        }
        Ok(rebuilt)
    }

    pub(super) fn limit_indexes(&self) {
        let manifest = self.manifest.read();
        let mut loaded: Vec<_> = manifest.sealed().iter().filter(|it| !it.outline.lock().marks.is_empty()).collect();
        loaded.reverse();
        loaded.sort_by_cached_key(|segment| segment.idle_rounds.load(Ordering::Relaxed));
        for segment in loaded.iter().skip(MAX_LOADED) {
            segment.outline.lock().marks = Vec::new();
        }
    }

    /// One round of the cleaner: dates new records, drops idle indexes, and returns every segment's extent.
    pub(super) fn observe(&self, now_ms: i64) -> Vec<Extent> {
        let manifest = self.manifest.read();
        let observed = manifest.segments.iter().map(|segment| {
            let mut outline = segment.outline.lock();
            let is_idle = segment.idle_rounds.fetch_add(1, Ordering::Relaxed) >= MAX_IDLE_ROUNDS;
            if is_idle && segment.id != manifest.active().id {
                outline.marks = Vec::new();
            }
            outline.extent.observe(now_ms);
            outline.extent
        });
        observed.collect()
    }
}
