//! Opens a log's folder after a stop of any kind. It reads the manifest and the end of the last segment, and no more.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use super::frame::{FrameReader, HEADER_BYTES, Header};
use super::manifest::Manifest;
use super::segment::{NO_LIMIT, Outline, SCAN_CHUNK_BYTES, Segment};
use crate::env::{Access, Disk, File};
use crate::stored::{self, FILE_HEADER_BYTES, damage};
use crate::types::{LogIndex, Offset};

/// Returns the log in `folder`, or a new one, and whether a torn tail was cut. All that it then holds is synced.
pub(super) fn recover(disk: &dyn Disk, folder: &Path) -> io::Result<(Manifest, bool)> {
    disk.create_dir(folder)?;
    let mut found: BTreeSet<_> = disk.list(folder)?.iter().map(|name| folder.join(name)).collect();
    let has_extension = |path: &Path, known: &[&str]| path.extension().is_some_and(|it| known.iter().any(|k| it == *k));
    let Some(manifest) = Manifest::load(disk, folder)? else {
        let first = Segment::new(folder, 0, Outline::empty(LogIndex(0), Offset(0)));
        for path in found.iter().filter(|path| has_extension(path, &["log", "checkpoint"])) {
            if *path != first.path || disk.open(path, Access::Read)?.size()? > FILE_HEADER_BYTES as u64 {
                return Err(damage(folder.display(), "its manifest is missing"));
            }
        }
        stored::write_file(disk, &first.path, &[&stored::file_header()])?;
        stored::synced(disk.sync_dir(folder))?;
        let manifest = Manifest::of(vec![first]);
        stored::save(disk, &Manifest::path(folder), &manifest.listed())?;
        return Ok((manifest, false));
    };
    for segment in &manifest.segments {
        if !found.remove(&segment.path) {
            return Err(damage(segment.path.display(), "it is missing"));
        }
        found.remove(&segment.index_path());
    }
    found.remove(&manifest.checkpoint_path(folder));
    let is_torn = recover_active(disk, manifest.active())?;
    if manifest.floor.is_some_and(|(_, last)| last >= manifest.active().extent().end.index) {
        return Err(damage(folder.display(), "it ends before the entries that its manifest counts as purged"));
    }
    // The manifest must be durable before the files that its predecessor lists are removed.
    stored::synced(disk.sync_dir(folder))?;
    found.retain(|path| has_extension(path, &["log", "index", "checkpoint", "draft"]));
    if !found.is_empty() {
        rare!(LitterRemovedAtStart);
        found.iter().try_for_each(|path| disk.remove_file(path))?;
        // Their names will be used again.
        stored::synced(disk.sync_dir(folder))?;
    }
    Ok((manifest, is_torn))
}

/// What follows the sound frames is a torn tail, unless something proves that it had been synced. Then it is damage.
fn recover_active(disk: &dyn Disk, segment: &Segment) -> io::Result<bool> {
    let mut file = disk.open(&segment.path, Access::Write)?;
    let size = file.size()?;
    stored::check_file_header(&segment.path, &file.read_at(0, FILE_HEADER_BYTES.min(size as usize))?)?;
    let mut outline = segment.load_index(disk).unwrap_or_else(|| segment.outline.lock().emptied());
    let known_end = outline.extent.end.position;
    if size < known_end {
        return Err(damage(segment.path.display(), "it is shorter than its index says"));
    }
    outline.rewind(NO_LIMIT);
    let mut frames = FrameReader::open(disk, &segment.path, outline.extent.end.position, size, SCAN_CHUNK_BYTES)?;
    let mut last_write = known_end;
    let scanned = outline.extend_over(&mut frames, NO_LIMIT, |header, before| {
        if header.follows_sync {
            last_write = last_write.max(before.position);
        }
        header.index == before.index
    });
    let end = outline.extent.end.position;
    let is_torn = match scanned {
        Ok(()) => false,
        Err(error) if !stored::is_damage(&error) || end < known_end => return Err(error),
        Err(error) => match tail(&mut *file, end, size)? {
            Tail::Zeros => false,
            Tail::Torn => true,
            Tail::Synced => return Err(error),
        },
    };
    if is_torn {
        rare!(TornTailCut);
        tracing::warn!("{} ends in an unfinished write at byte {end}", segment.path.display());
        // One byte of it stays until the next append, so that a restart before then reports the cut again.
        file.write_at(end, &[&[u8::MAX]])?;
        stored::synced(file.sync())?;
    }
    // The last write may be only in the page cache, and after a failed sync its pages even count as clean there.
    for start in (last_write..end).step_by(SCAN_CHUNK_BYTES) {
        let bytes = file.read_at(start, SCAN_CHUNK_BYTES.min((end - start) as usize))?;
        file.write_at(start, &[&bytes])?;
    }
    file.truncate(end + u64::from(is_torn))?;
    stored::synced(file.sync())?;
    *segment.outline.lock() = outline;
    Ok(is_torn)
}

enum Tail {
    Zeros,
    Torn,
    Synced,
}

fn tail(file: &mut dyn File, end: u64, size: u64) -> io::Result<Tail> {
    let mut tail = Tail::Zeros;
    for start in (end..size).step_by(SCAN_CHUNK_BYTES) {
        let bytes = file.read_at(start, (SCAN_CHUNK_BYTES + HEADER_BYTES).min((size - start) as usize))?;
        for (skipped, _) in bytes.iter().enumerate().filter(|(_, byte)| **byte != 0) {
            tail = Tail::Torn;
            let position = start + skipped as u64;
            if position > end && Header::decode(&bytes[skipped..], position).is_some_and(|it| it.follows_sync) {
                return Ok(Tail::Synced);
            }
        }
    }
    Ok(tail)
}
