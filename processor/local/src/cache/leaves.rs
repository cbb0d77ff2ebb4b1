//! The pass over the input: it names every chunk, and computes the partial results that the cache lacks.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use trift_connectors::{Chunk, Decoder, FileFacts, RecordLayout, SourceSpec};
use trift_dataflow::Shard;
use xxhash_rust::xxh3::Xxh3;

use super::chunks::Cutter;
use super::store::{Key, Partial};
use super::{CacheReport, Setback, Work};

/// A chunk's key, its size, and whether the cache had it.
type Leaf = (Key, u64, bool);

/// The keys of all chunks, in order.
pub(super) fn provide(work: &Work<'_>, report: &mut CacheReport) -> Result<Vec<Key>, Setback> {
    let total = work.files.iter().filter_map(|(_, path)| FileFacts::of(path).ok()).map(|file| file.bytes).sum();
    let cursor = Mutex::new((Cutter::new(work.plan, &work.files, work.piece_size.file_bytes), 0_usize));
    let next = || {
        let (cutter, number) = &mut *cursor.lock();
        let chunk = cutter.next().map_err(|_| Setback::BadInput)?;
        work.options.on_read.iter().for_each(|watcher| watcher(cutter.bytes_read, total));
        *number += 1;
        Ok::<_, Setback>(chunk.map(|chunk| (*number, chunk)))
    };
    let take_all = || {
        let (mut maker, mut leaves) = (Maker::new(work)?, Vec::new());
        while let Some((number, (source, pieces))) = next()? {
            leaves.push((number, maker.provide(source, pieces)?));
        }
        Ok(leaves)
    };
    let mut leaves = work.share(|| take_all().inspect_err(|_| cursor.lock().0.stop()))?.concat();
    leaves.sort_unstable_by_key(|(number, _)| *number);
    for &(_, (_, bytes, is_reused)) in &leaves {
        report.chunks.add(1, is_reused);
        report.input_bytes.add(bytes, is_reused);
    }
    Ok(leaves.into_iter().map(|(_, (key, ..))| key).collect())
}

struct Maker<'a> {
    work: &'a Work<'a>,
    /// It is never flushed, so rows get no further than the senders of the first aggregates.
    shard: Shard,
    /// For each source that has files.
    readers: Vec<Option<(&'a RecordLayout, Decoder)>>,
}

impl<'a> Maker<'a> {
    fn new(work: &'a Work<'a>) -> Result<Self, Setback> {
        let readers = work.plan.sources.iter().map(|source| match &source.spec {
            SourceSpec::Files { layout, .. } => Some((layout, Decoder::new(layout))),
            _ => None,
        });
        Ok(Self { work, shard: Shard::in_memory(work.plan.graph.clone(), 0, 1)?, readers: readers.collect() })
    }

    fn provide(&mut self, source: usize, pieces: Vec<Chunk>) -> Result<Leaf, Setback> {
        let (layout, decoder) = self.readers[source].as_mut().ok_or(Setback::BadInput)?;
        let mut digest = Xxh3::new();
        digest.update(format!("{} {source} {}\n", self.work.salt, pieces[0].circumstances(layout)).as_bytes());
        pieces.iter().for_each(|piece| digest.update(piece.text()));
        let (key, bytes) = (digest.digest128(), pieces.iter().map(|piece| piece.text().len() as u64).sum());
        if self.work.store.touch(key) {
            return Ok((key, bytes, true));
        }
        let mut skipped = 0;
        for piece in pieces {
            decoder.push_chunk(&piece);
            let (ignored, decoded) = (decoder.take_ignored(), decoder.finish());
            self.shard.push(self.shard.prepare(self.work.plan.sources[source].node, decoded.batch)?, None)?;
            let rejected = self.shard.take_effects().rejects.into_iter().map(|reject| reject.origin.unwrap_or(0));
            let failed: BTreeSet<_> = decoded.failures.into_iter().map(|(record, _)| record).chain(rejected).collect();
            if !failed.is_empty() && !layout.value.format.ignores_parse_errors() {
                return Err(Setback::BadInput);
            }
            skipped += ignored + failed.len() as u64;
        }
        let skipped = (0..self.readers.len()).map(|index| if index == source { skipped } else { 0 }).collect();
        self.work.store.write(key, &Partial { rows: self.shard.take_partials()?, skipped })?;
        Ok((key, bytes, false))
    }
}
