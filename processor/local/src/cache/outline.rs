//! Where the last run cut a file. Searching for cuts is serial, but whether the old chunks still stand at the file's
//! start and end can be checked on every thread.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use trift_connectors::{LineReader, SourceSpec};
use xxhash_rust::xxh3::Xxh3;

use super::store::{Key, take_number};
use super::{Setback, Work};

/// A smaller file is cut faster than it is looked up.
const LEAST_PIECES: u64 = 32;
/// It stays in a core's cache between the reading and the hashing.
const BLOCK_BYTES: usize = 128 << 10;

/// A chunk's place in its file.
#[derive(Clone)]
pub(super) struct Span {
    pub(super) bytes: Range<u64>,
    pub(super) key: Key,
}

pub(super) struct Outline {
    key: Key,
    /// By their starts: stored chunks whose bytes are there. One counts only if a record starts with it.
    pub(super) standing: HashMap<u64, Span>,
}

impl Outline {
    /// `None` for a file that has no use for one.
    pub(super) fn recall(work: &Work<'_>, source: usize, path: &Path) -> Option<Self> {
        let SourceSpec::Files { layout, options, .. } = &work.plan.sources[source].spec else { return None };
        let len = path.metadata().ok()?.len();
        if len < LEAST_PIECES * work.piece_size.file_bytes as u64 {
            return None;
        }
        let mut reader = LineReader::open(path, 0, &layout.value, options).ok().filter(LineReader::has_plain_lines)?;
        let start = work.digest(source, &reader.next_chunk(1).ok()??.circumstances(layout));
        let mut name = start.clone();
        name.update(b"\0outline of ");
        name.update(path.as_os_str().as_encoded_bytes());
        let (key, file) = (name.digest128(), File::open(path).ok()?);

        let mut spans = work.store.read_body(key).and_then(|body| decode(&body)).unwrap_or_default();
        // The end of the file may have ended the last chunk in the middle of a record.
        let former_len = spans.pop().map_or(0, |last| last.bytes.end);
        let mut standing = standing_prefix(work, &file, &start, &spans).ok()?;
        let moved = spans[standing.len()..].iter().rev().map_while(|Span { bytes, key }| {
            let shift = |offset: u64| (offset + len).checked_sub(former_len);
            Some(Span { bytes: shift(bytes.start)?..shift(bytes.end)?, key: *key })
        });
        standing.extend(standing_prefix(work, &file, &start, &Vec::from_iter(moved)).ok()?);
        Some(Self { key, standing: standing.into_iter().map(|span| (span.bytes.start, span)).collect() })
    }

    /// Without it the next run is only slower.
    pub(super) fn keep<'a>(&self, work: &Work<'_>, spans: impl Iterator<Item = &'a Span>) {
        let numbers = spans.flat_map(|Span { bytes, key }| [bytes.start, bytes.end, (key >> 64) as u64, *key as u64]);
        _ = work.store.write_body(self.key, &Vec::from_iter(numbers.flat_map(u64::to_le_bytes)));
    }
}

fn decode(body: &[u8]) -> Option<Vec<Span>> {
    let span = |mut bytes: &[u8]| {
        let mut next = || take_number(&mut bytes);
        Some(Span { bytes: next()?..next()?, key: Key::from(next()?) << 64 | Key::from(next()?) })
    };
    body.chunks(4 * size_of::<u64>()).map(span).collect()
}

/// The first of `spans`, as far as the file has their bytes and the store their results.
fn standing_prefix(work: &Work<'_>, file: &File, start: &Xxh3, spans: &[Span]) -> Result<Vec<Span>, Setback> {
    if spans.is_empty() {
        return Ok(Vec::new());
    }
    let (next, end) = (AtomicUsize::new(0), AtomicUsize::new(spans.len()));
    work.share(|| {
        let mut block = vec![0; BLOCK_BYTES];
        while let Some(place) =
            Some(next.fetch_add(1, Ordering::Relaxed)).filter(|it| *it < end.load(Ordering::Relaxed))
        {
            let (Span { bytes, key }, mut digest) = (&spans[place], start.clone());
            let is_read = bytes.clone().step_by(BLOCK_BYTES).all(|offset| {
                let block = &mut block[..(bytes.end - offset).min(BLOCK_BYTES as u64) as usize];
                file.read_exact_at(block, offset).map(|()| digest.update(block)).is_ok()
            });
            if !(is_read && digest.digest128() == *key && work.store.touch(*key)) {
                end.fetch_min(place, Ordering::Relaxed);
            }
        }
        Ok(())
    })?;
    Ok(spans[..end.into_inner()].to_vec())
}
