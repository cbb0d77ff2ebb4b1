//! The pass over the input: it names every chunk, and computes the partial results that the cache lacks.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use trift_connectors::{Chunk, Decoder, FileFacts, RecordLayout, SourceSpec};
use trift_dataflow::Shard;

use super::chunks::{Cut, Cutter};
use super::outline::{Outline, Span};
use super::store::{Key, Partial};
use super::{CacheReport, Setback, Work};

#[derive(Clone)]
struct Leaf {
    number: usize,
    file: usize,
    span: Span,
    is_reused: bool,
}

/// The keys of all chunks, in order.
pub(super) fn provide(work: &Work<'_>, report: &mut CacheReport) -> Result<Vec<Key>, Setback> {
    let total = work.files.iter().filter_map(|(_, path)| FileFacts::of(path).ok()).map(|file| file.bytes).sum();
    let outlines = Vec::from_iter(work.files.iter().map(|(source, path)| Outline::recall(work, *source, path)));
    let cursor = Mutex::new((Cutter::new(work, &outlines), 0_usize));
    let next = || {
        let (cutter, number) = &mut *cursor.lock();
        let chunk = cutter.next().map_err(|_| Setback::BadInput)?;
        work.options.on_read.iter().for_each(|watcher| watcher(cutter.bytes_read(), total));
        *number += 1;
        Ok::<_, Setback>(chunk.map(|chunk| (*number, chunk)))
    };
    let take_all = || {
        let (mut maker, mut leaves) = (Maker::new(work)?, Vec::new());
        while let Some((number, (file, cut))) = next()? {
            let (span, is_reused) = match cut {
                Cut::Read(pieces) => maker.provide(work.files[file].0, pieces)?,
                Cut::Standing(span) => (span, true),
            };
            leaves.push(Leaf { number, file, span, is_reused });
        }
        Ok(leaves)
    };
    let mut leaves = work.share(|| take_all().inspect_err(|_| cursor.lock().0.stop()))?.concat();
    leaves.sort_unstable_by_key(|leaf| leaf.number);
    for Leaf { span, is_reused, .. } in &leaves {
        report.chunks.add(1, *is_reused);
        report.input_bytes.add(span.bytes.end - span.bytes.start, *is_reused);
    }
    for own in leaves.chunk_by(|leaf, next| leaf.file == next.file) {
        outlines[own[0].file].iter().for_each(|outline| outline.keep(work, own.iter().map(|leaf| &leaf.span)));
    }
    Ok(leaves.into_iter().map(|leaf| leaf.span.key).collect())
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

    /// Also says whether the cache had it.
    fn provide(&mut self, source: usize, pieces: Vec<Chunk>) -> Result<(Span, bool), Setback> {
        let (layout, decoder) = self.readers[source].as_mut().ok_or(Setback::BadInput)?;
        let mut digest = self.work.digest(source, &pieces[0].circumstances(layout));
        pieces.iter().for_each(|piece| digest.update(piece.text()));
        let start = pieces[0].end_offset() - pieces[0].text().len() as u64;
        let span = Span { bytes: start..pieces[pieces.len() - 1].end_offset(), key: digest.digest128() };
        if self.work.store.touch(span.key) {
            return Ok((span, true));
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
        self.work.store.write(span.key, &Partial { rows: self.shard.take_partials()?, skipped })?;
        Ok((span, false))
    }
}
