//! Whole records of one file, and the lines that they stand on.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::FileInfo;
use crate::spec::{FileProperty, RecordLayout, RecordMetadata};

/// A record has a number for each line that it touches, counted from 0. Those are its rows' origins.
pub struct Chunk {
    pub(super) bytes: Vec<u8>,
    pub(super) line_end: u8,
    /// The line breaks that end no record, in order.
    pub(super) inner_breaks: Vec<usize>,
    /// The records, if line breaks do not tell them apart.
    pub(super) documents: Vec<Document>,
    /// Between the previous chunk and this one, such as a header.
    pub(super) skipped_lines: u32,
    pub(super) end_offset: u64,
    pub(super) file: Arc<FileInfo>,
    /// In place of any text.
    pub(crate) columns: Option<Columns>,
}

/// Rows that need no decoding: how many, and each column with its place in the table's schema.
pub(crate) type Columns = (usize, Vec<(usize, ArrayRef)>);

pub(super) struct Document {
    pub(super) bytes: Range<usize>,
    numbers: Range<u32>,
    first_line: u32,
}

impl Document {
    pub(super) fn number_all(places: Vec<Range<usize>>, text: &[u8], line_end: u8) -> Vec<Self> {
        let breaks = |bytes: Range<usize>| memchr::memchr_iter(line_end, &text[bytes]).count() as u32;
        let (mut end, mut line, mut number) = (0, 0, 0);
        let numbered = places.into_iter().map(|bytes| {
            let (first_line, inner) = (line + breaks(end..bytes.start), breaks(bytes.clone()));
            let numbers = number..number + inner + 1;
            (end, line, number) = (bytes.end, first_line + inner, numbers.end);
            Self { bytes, numbers, first_line }
        });
        numbered.collect()
    }
}

impl Chunk {
    /// Each row counts as a line.
    pub(crate) fn of_columns(
        columns: Vec<(usize, ArrayRef)>,
        rows: usize,
        end_offset: u64,
        file: Arc<FileInfo>,
    ) -> Self {
        let ((bytes, inner_breaks, documents), columns) = (Default::default(), Some((rows, columns)));
        Self { bytes, line_end: b'\n', inner_breaks, documents, skipped_lines: 0, end_offset, file, columns }
    }

    /// Where in the file's text the next chunk starts.
    pub fn end_offset(&self) -> u64 {
        self.end_offset
    }

    /// As it stands in the file's text.
    pub fn text(&self) -> &[u8] {
        &self.bytes
    }

    /// All else that its rows depend on. A file's chunks share it.
    pub fn circumstances(&self, layout: &RecordLayout) -> String {
        let FileInfo { path, name, bytes, modified_ms, csv, json_aliases, folders } = &*self.file;
        let shown = layout.metadata.iter().map(|(_, metadata)| match metadata {
            RecordMetadata::File(FileProperty::Path) => path.clone(),
            RecordMetadata::File(FileProperty::Name) => name.clone(),
            RecordMetadata::File(FileProperty::Size) => bytes.to_string(),
            RecordMetadata::File(FileProperty::ModificationTime) => modified_ms.to_string(),
            RecordMetadata::File(FileProperty::Partition(_)) => format!("{folders:?}"),
            _ => String::new(),
        });
        format!("{:?}", (self.line_end, self.documents.is_empty(), csv, json_aliases, Vec::from_iter(shown)))
    }

    /// Every record with its numbers, blank lines too, without the line break after it.
    pub fn records(&self) -> impl Iterator<Item = (Range<u32>, &[u8])> {
        let lines = if self.documents.is_empty() { &self.bytes[..] } else { &[] };
        let documents = self.documents.iter().map(|it| (it.numbers.clone(), &self.bytes[it.bytes.clone()]));
        split_records(lines, self.line_end, &self.inner_breaks).chain(documents)
    }

    /// How many lines end between the previous chunk and the place that has this number.
    pub fn line_of(&self, number: u32) -> u32 {
        let before = &self.documents[..self.documents.partition_point(|it| it.numbers.start <= number)];
        self.skipped_lines + before.last().map_or(number, |it| it.first_line + (number - it.numbers.start))
    }

    /// How many lines end between the previous chunk and the next, given how many numbers the records have.
    pub fn lines(&self, numbers: u32) -> u32 {
        // The next chunk starts on the line of the last document's end.
        self.line_of(numbers - u32::from(!self.documents.is_empty()))
    }

    pub(crate) fn line_end(&self) -> u8 {
        self.line_end
    }

    pub(crate) fn file(&self) -> &Arc<FileInfo> {
        &self.file
    }
}

/// The records of `text` with the lines that each takes, from 0.
pub(crate) fn split_records<'a>(
    text: &'a [u8],
    line_end: u8,
    inner_breaks: &[usize],
) -> impl Iterator<Item = (Range<u32>, &'a [u8])> {
    let (mut ends, mut inner) = (memchr::memchr_iter(line_end, text), inner_breaks.iter().peekable());
    let (mut start, mut line) = (0, 0);
    iter::from_fn(move || {
        if start >= text.len() {
            return None;
        }
        let first_line = line;
        let end = loop {
            line += 1;
            let end = ends.next().unwrap_or(text.len());
            if end + 1 >= text.len() || inner.next_if_eq(&&end).is_none() {
                break end;
            }
        };
        let record = &text[start..end];
        start = end + 1;
        Some((first_line..line, record.strip_suffix(b"\r").unwrap_or(record)))
    })
}
