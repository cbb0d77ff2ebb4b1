//! A table's file in chunks, whatever its format.

use std::io;
use std::path::Path;

use super::{Chunk, FileOptions, LineReader};
use crate::parquet::ParquetReader;
use crate::spec::{Format, RecordLayout};

pub struct FileReader(Kind);

enum Kind {
    Text(Box<LineReader>),
    Parquet(Box<ParquetReader>),
}

impl FileReader {
    /// `position` is 0 or the [`Chunk::end_offset`] of an earlier reader.
    pub fn open(path: &Path, position: u64, layout: &RecordLayout, options: &FileOptions) -> io::Result<Self> {
        Ok(Self(match layout.value.format {
            Format::Parquet => Kind::Parquet(ParquetReader::open(path, position, layout)?.into()),
            _ => Kind::Text(LineReader::open(path, position, &layout.value, options)?.into()),
        }))
    }

    /// As [`LineReader::next_chunk`].
    pub fn next_chunk(&mut self, target_bytes: usize) -> io::Result<Option<Chunk>> {
        match &mut self.0 {
            Kind::Text(reader) => reader.next_chunk(target_bytes),
            Kind::Parquet(reader) => reader.next_chunk(target_bytes),
        }
    }

    /// As [`LineReader::pause`]. A Parquet file stays open.
    pub fn pause(&mut self) {
        if let Kind::Text(reader) = &mut self.0 {
            reader.pause();
        }
    }

    pub fn file_bytes_read(&self) -> u64 {
        match &self.0 {
            Kind::Text(reader) => reader.file_bytes_read(),
            Kind::Parquet(reader) => reader.file_bytes_read(),
        }
    }
}
