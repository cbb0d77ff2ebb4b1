//! Cuts files after records that are chosen by their own bytes, so that an edit moves no cut far from it.

use std::io;
use std::path::PathBuf;

use trift_connectors::{Chunk, LineReader, SourceSpec};
use trift_sql::Plan;
use xxhash_rust::xxh3::xxh3_64;

/// A chunk's least size, the mean of what follows until a record is chosen, and its greatest size, all in pieces.
/// Records are hashed only past the least size. The larger that is, the longer cuts take to fall in step after an edit.
const LEAST: usize = 4;
const MEAN_REST: usize = 2;
const MOST: usize = 24;

pub(super) struct Cutter<'a> {
    plan: &'a Plan,
    piece_bytes: usize,
    files: std::slice::Iter<'a, (usize, PathBuf)>,
    open: Option<(usize, LineReader)>,
    /// Of the files as they are stored.
    pub(super) bytes_read: u64,
}

impl<'a> Cutter<'a> {
    pub(super) fn new(plan: &'a Plan, files: &'a [(usize, PathBuf)], piece_bytes: usize) -> Self {
        Self { plan, piece_bytes, files: files.iter(), open: None, bytes_read: 0 }
    }

    pub(super) fn stop(&mut self) {
        (self.files, self.open) = Default::default();
    }

    /// A source's index, and the pieces of its next chunk.
    pub(super) fn next(&mut self) -> io::Result<Option<(usize, Vec<Chunk>)>> {
        loop {
            let Some((source, reader)) = &mut self.open else {
                let Some((source, path)) = self.files.next() else { return Ok(None) };
                if let SourceSpec::Files { layout, options, .. } = &self.plan.sources[*source].spec {
                    let reader = LineReader::open(path, 0, &layout.value, options)?;
                    self.bytes_read += reader.file_bytes_read();
                    self.open = Some((*source, reader));
                }
                continue;
            };
            let read_before = reader.file_bytes_read();
            let pieces = cut(reader, self.piece_bytes)?;
            self.bytes_read += reader.file_bytes_read() - read_before;
            if !pieces.is_empty() {
                return Ok(Some((*source, pieces)));
            }
            self.open = None;
        }
    }
}

fn cut(reader: &mut LineReader, piece_bytes: usize) -> io::Result<Vec<Chunk>> {
    let (mut pieces, mut len, mut is_cut) = (Vec::new(), 0, false);
    let chance_of_a_byte = u64::MAX / (MEAN_REST * piece_bytes) as u64;
    while !is_cut {
        let is_last = |end: usize, record: &[u8]| {
            is_cut = len + end >= MOST * piece_bytes
                || xxh3_64(record) < chance_of_a_byte.saturating_mul(record.len() as u64);
            is_cut
        };
        let Some(piece) = reader.next_chunk_until(piece_bytes, (LEAST * piece_bytes).saturating_sub(len), is_last)?
        else {
            break;
        };
        len += piece.text().len();
        pieces.push(piece);
    }
    Ok(pieces)
}
