//! Cuts files after records that are chosen by their own bytes, so that an edit moves no cut far from it.

use std::hash::BuildHasher;
use std::io;

use foldhash::quality::FixedState;
use trift_connectors::{Chunk, LineReader, SourceSpec};

use super::Work;
use super::outline::{Outline, Span};

/// A chunk's least size, the mean of what follows until a record is chosen, and its greatest size, all in pieces.
/// Records are hashed only past the least size. The larger that is, the longer cuts take to fall in step after an edit.
const LEAST: usize = 6;
const MEAN_REST: usize = 2;
const MOST: usize = 24;

pub(super) enum Cut {
    /// The pieces of a chunk that has yet to be named.
    Read(Vec<Chunk>),
    Standing(Span),
}

pub(super) struct Cutter<'a> {
    work: &'a Work<'a>,
    /// For each file.
    outlines: &'a [Option<Outline>],
    file: usize,
    /// Where the file's next chunk starts, or 0 before its first.
    offset: u64,
    /// `None` also after a standing chunk.
    reader: Option<LineReader>,
    /// Of the earlier files and of this one, as they are stored.
    bytes_read: (u64, u64),
}

impl<'a> Cutter<'a> {
    pub(super) fn new(work: &'a Work<'a>, outlines: &'a [Option<Outline>]) -> Self {
        Self { work, outlines, file: 0, offset: 0, reader: None, bytes_read: (0, 0) }
    }

    pub(super) fn stop(&mut self) {
        self.file = self.work.files.len();
    }

    pub(super) fn bytes_read(&self) -> u64 {
        self.bytes_read.0 + self.bytes_read.1
    }

    /// A file's index, and its next chunk.
    pub(super) fn next(&mut self) -> io::Result<Option<(usize, Cut)>> {
        while let Some((source, path)) = self.work.files.get(self.file) {
            let outline = self.outlines[self.file].as_ref().filter(|_| self.offset > 0);
            if let Some(span) = outline.and_then(|outline| outline.standing.get(&self.offset)) {
                (self.offset, self.bytes_read.1, self.reader) = (span.bytes.end, span.bytes.end, None);
                return Ok(Some((self.file, Cut::Standing(span.clone()))));
            }
            if let SourceSpec::Files { layout, options, .. } = &self.work.plan.sources[*source].spec {
                let reader = match &mut self.reader {
                    Some(reader) => reader,
                    closed => closed.insert(LineReader::open(path, self.offset, &layout.value, options)?),
                };
                let pieces = cut(reader, self.work.piece_size.file_bytes)?;
                self.bytes_read.1 = reader.file_bytes_read();
                if let Some(last) = pieces.last() {
                    self.offset = last.end_offset();
                    return Ok(Some((self.file, Cut::Read(pieces))));
                }
            }
            (self.file, self.offset, self.reader, self.bytes_read) = (self.file + 1, 0, None, (self.bytes_read(), 0));
        }
        Ok(None)
    }
}

fn cut(reader: &mut LineReader, piece_bytes: usize) -> io::Result<Vec<Chunk>> {
    let (mut pieces, mut len, mut is_cut) = (Vec::new(), 0, false);
    let chance_of_a_byte = u64::MAX / (MEAN_REST * piece_bytes) as u64;
    while !is_cut {
        let is_last = |end: usize, record: &[u8]| {
            is_cut = len + end >= MOST * piece_bytes
                || FixedState::default().hash_one(record) < chance_of_a_byte.saturating_mul(record.len() as u64);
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
