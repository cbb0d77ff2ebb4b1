//! Cuts a file into chunks, in the way that its head calls for.
//!
//! The head has a fixed size, and every reader of a file judges it anew. So nothing depends on where reading starts.

use std::path::Path;
use std::sync::Arc;
use std::{io, mem};

use super::chunk::{Chunk, Document};
use super::text::{Text, refuse_other_kinds};
use super::{FileInfo, FileOptions, Stored};
use crate::csv::{Dialect, LineBreaks, Shape};
use crate::epoch::TimestampUnits;
use crate::json;
use crate::spec::{Format, RawOptions, RecordPart};

/// Keeps a file without line breaks from filling the memory.
const MAX_RECORD_BYTES: usize = 64 << 20;
const HEAD_BYTES: usize = 256 << 10;

/// The start of a file's text.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    pub(crate) text: &'a [u8],
    /// No more follows.
    pub(crate) is_whole: bool,
    pub(crate) line_end: u8,
}

impl Head<'_> {
    /// `None` if those lines go on past the head.
    pub(crate) fn after_lines(self, lines: u32) -> Option<Self> {
        let Some(last) = lines.checked_sub(1) else { return Some(self) };
        let end = memchr::memchr_iter(self.line_end, self.text).nth(last as usize).map(|end| end + 1);
        end.or(self.is_whole.then_some(self.text.len())).map(|end| Self { text: &self.text[end..], ..self })
    }
}

enum Framing {
    Lines,
    Csv(Dialect),
    /// JSON objects, however they are laid out.
    Documents {
        in_array: bool,
    },
}

/// Where the whole records at the start of some text are.
#[derive(Default)]
struct Cut {
    end: usize,
    inner_breaks: Vec<usize>,
    documents: Vec<Document>,
}

impl Cut {
    /// See [`LineReader::next_chunk_until`].
    fn shorten(&mut self, (text, line_end): (&[u8], u8), from: usize, mut is_last: impl FnMut(usize, &[u8]) -> bool) {
        let mut start = 0;
        let mut ends_here = |end: &usize| {
            let record = &text[std::mem::replace(&mut start, *end)..*end];
            *end >= from && is_last(*end, record)
        };
        let found = if self.documents.is_empty() {
            let mut inner = self.inner_breaks.iter().peekable();
            let breaks = memchr::memchr_iter(line_end, &text[..self.end]);
            breaks.filter(|place| inner.next_if_eq(&place).is_none()).map(|place| place + 1).find(&mut ends_here)
        } else {
            self.documents.iter().map(|document| document.bytes.end).find(&mut ends_here)
        };
        if let Some(end) = found {
            self.end = end;
            self.inner_breaks.retain(|&place| place < end);
            self.documents.retain(|document| document.bytes.end <= end);
        }
    }
}

impl Framing {
    fn cut(&self, Head { text, is_whole, line_end }: Head) -> Cut {
        let mut breaks = match self {
            Self::Lines => LineBreaks::of_lines(text, line_end),
            Self::Csv(dialect) => LineBreaks::of_csv(text, line_end, dialect),
            Self::Documents { .. } => {
                let places = json::find_documents(text, is_whole);
                let end = places.last().map_or(0, |last| last.end);
                return Cut { end, documents: Document::number_all(places, text, line_end), ..Cut::default() };
            }
        };
        let end = if is_whole { text.len() } else { breaks.records_end.unwrap_or(0) };
        if end > 0 {
            breaks.inner.retain(|&place| place < end);
        }
        Cut { end, inner_breaks: breaks.inner, ..Cut::default() }
    }
}

/// A record is a line, unless it is CSV with a line break in a field, or JSON that is laid out in another way.
pub struct LineReader {
    text: Text,
    info: Arc<FileInfo>,
    framing: Framing,
    line_end: u8,
    /// What has been read past the latest chunk.
    ahead: Vec<u8>,
    /// Above the first record, until that is handed out.
    skipped_lines: u32,
}

impl LineReader {
    /// Reads each line as a record, whatever it holds.
    pub fn of_lines(path: &Path) -> io::Result<Self> {
        let format = Format::Raw(RawOptions::default());
        let part = RecordPart { format, fields: Vec::new(), units: TimestampUnits::default() };
        Self::open(path, 0, &part, &FileOptions::default())
    }

    /// As `of_lines`, unless the file is an array or has documents that are not one a line.
    pub fn of_json(path: &Path) -> io::Result<Self> {
        let mut reader = Self::of_lines(path)?;
        reader.frame_documents();
        Ok(reader)
    }

    /// From here on, a line break in a quoted CSV field ends no record.
    pub fn join_quoted_lines(&mut self, delimiter: char) {
        self.framing = Framing::Csv(Dialect::usual(delimiter));
    }

    /// Those that have been read ahead. The last may be cut short.
    pub fn first_lines(&self) -> impl Iterator<Item = &[u8]> {
        self.ahead
            .split_inclusive(|&byte| byte == self.line_end)
            .map(|line| line.strip_suffix(b"\n").unwrap_or(line))
            .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
    }

    /// Of the file as it is stored, which may be compressed.
    pub fn file_bytes_read(&self) -> u64 {
        self.text.file_position()
    }

    /// Whether its text is the file's bytes, and a record's end does not depend on what follows it.
    pub fn has_plain_lines(&self) -> bool {
        self.text.is_verbatim && !matches!(self.framing, Framing::Documents { .. })
    }

    fn frame_documents(&mut self) {
        if json::has_documents(&self.ahead, self.line_end) {
            self.framing = Framing::Documents { in_array: self.ahead.trim_ascii_start().starts_with(b"[") };
        }
    }

    /// `offset` is 0 or the [`Chunk::end_offset`] of an earlier reader.
    pub fn open(path: &Path, offset: u64, part: &RecordPart, options: &FileOptions) -> io::Result<Self> {
        let file = Stored::open(path, 0)?;
        let mut info = FileInfo::of(path, file.facts()?)?;
        let (mut text, mut ahead) = (Text::new(path, file, options.encoding)?, Vec::new());
        text.fill(&mut ahead, HEAD_BYTES);
        text.check()?;
        refuse_other_kinds(&ahead, options.encoding.is_some_and(|encoding| !encoding.is_utf8()))?;
        let line_end = line_end(&ahead, &part.format);
        let mut reader =
            Self { text, info: Arc::default(), framing: Framing::Lines, line_end, ahead, skipped_lines: 0 };
        match &part.format {
            Format::Csv(csv) => {
                info.csv = Shape::of(reader.head(), csv, &part.fields, options).map_err(invalid)?.map(Arc::new);
                reader.framing = Framing::Csv(Dialect::new(info.csv.as_ref().map_or(csv, |shape| &shape.options)));
                reader.skipped_lines = info.csv.as_ref().map_or(0, |shape| shape.lines_above_rows);
            }
            Format::Json(_) | Format::Debezium(_) => reader.frame_documents(),
            _ => {}
        }
        if matches!(&part.format, Format::Json(json) if !json.fail_on_missing_field && !options.exact_keys) {
            // The first record may be longer than the head.
            let end = reader.cut(HEAD_BYTES)?.end;
            let head = Head { text: &reader.ahead[..end], is_whole: true, line_end };
            info.json_aliases = json::find_aliases(head, &options.columns).map_err(invalid)?;
        }
        reader.info = Arc::new(info);
        reader.start_at(offset)?;
        Ok(reader)
    }

    fn head(&self) -> Head<'_> {
        Head { text: &self.ahead, is_whole: self.text.has_stopped(), line_end: self.line_end }
    }

    /// Where the next chunk starts.
    fn offset(&self) -> u64 {
        self.text.offset - self.ahead.len() as u64
    }

    fn start_at(&mut self, offset: u64) -> io::Result<()> {
        let rows = self.head().after_lines(self.skipped_lines).map_or(0, |rows| rows.text.len());
        let first_row = self.text.offset - rows as u64;
        if offset > first_row {
            self.skipped_lines = 0;
        }
        let start = offset.max(first_row);
        self.ahead.drain(..(start.min(self.text.offset) - self.offset()) as usize);
        self.text.skip_to(start)
    }

    /// At least one record, and about `target_bytes` of them. `None` at the end of the file.
    pub fn next_chunk(&mut self, target_bytes: usize) -> io::Result<Option<Chunk>> {
        self.next_chunk_until(target_bytes, usize::MAX, |_, _| false)
    }

    /// The same, but no further than the first record that ends at `from` or later and that `is_last`, given where in
    /// the chunk it ends and its text.
    pub fn next_chunk_until(
        &mut self,
        target_bytes: usize,
        from: usize,
        is_last: impl FnMut(usize, &[u8]) -> bool,
    ) -> io::Result<Option<Chunk>> {
        // Taking little at a time from the much that a long record has left would copy the rest again and again.
        let window = if self.ahead.len() > HEAD_BYTES { target_bytes.max(self.ahead.len()) } else { target_bytes };
        let mut cut = self.cut(window)?;
        if from <= cut.end {
            cut.shorten((&self.ahead, self.line_end), from, is_last);
        }
        let Cut { end, inner_breaks, documents } = cut;
        if end == 0 {
            // What follows the last document is never taken, so a reader that resumes there sees it too.
            if matches!(self.framing, Framing::Documents { in_array: true }) && !self.ahead.contains(&b']') {
                return Err(invalid("it ends before the `]` of its array, so it may be cut short".into()));
            }
            return Ok(None);
        }
        // What follows a chosen record can have any size. Growing that would copy it, and scatter the allocator's pages.
        let mut rest = Vec::with_capacity(if from <= end { target_bytes } else { 0 });
        rest.extend_from_slice(&self.ahead[end..]);
        self.ahead.truncate(end);
        Ok(Some(Chunk {
            bytes: mem::replace(&mut self.ahead, rest),
            line_end: self.line_end,
            inner_breaks,
            documents,
            skipped_lines: mem::take(&mut self.skipped_lines),
            end_offset: self.offset(),
            file: self.info.clone(),
            columns: None,
        }))
    }

    /// Closes the file until the next chunk, which then costs no more than if it had stayed open.
    pub fn pause(&mut self) {
        self.text.close_file();
    }

    /// The records in `window` bytes, or in more if there are none. It finds none only at the end of the file.
    fn cut(&mut self, mut window: usize) -> io::Result<Cut> {
        loop {
            window = window.clamp(1, MAX_RECORD_BYTES + 1);
            self.text.fill(&mut self.ahead, window);
            let is_all = self.text.has_stopped() && self.ahead.len() <= window;
            let (text, is_whole) = (&self.ahead[..window.min(self.ahead.len())], is_all && self.text.check().is_ok());
            let cut = self.framing.cut(Head { text, is_whole, line_end: self.line_end });
            if cut.end > 0 {
                return Ok(cut);
            } else if is_all {
                return self.text.check().map(|()| cut);
            } else if text.len() > MAX_RECORD_BYTES {
                let (offset, limit) = (self.offset(), MAX_RECORD_BYTES >> 20);
                let hint = if cut.inner_breaks.is_empty() { "" } else { ": perhaps a quote in it is never closed" };
                return Err(invalid(format!("the record at byte {offset} is longer than {limit} MiB{hint}")));
            }
            // The search starts again, so doubling keeps its cost linear.
            window *= 2;
        }
    }
}

fn invalid(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

/// CR if most lines end with it alone, and otherwise LF. In raw text, a CR beside any LF is part of its line.
fn line_end(head: &[u8], format: &Format) -> u8 {
    if memchr::memchr(b'\r', head).is_none() {
        return b'\n';
    }
    let quote = if let Format::Csv(csv) = format { csv.quote } else { None };
    let (mut lone_returns, mut feeds, mut is_quoted) = (0, 0, false);
    for at in memchr::memchr3_iter(b'\r', b'\n', quote.unwrap_or(b'\n'), head) {
        match head[at] {
            b'\n' => feeds += usize::from(!is_quoted),
            // The head may end between a CR and its LF.
            b'\r' => lone_returns += usize::from(!is_quoted && head.get(at + 1).is_some_and(|&next| next != b'\n')),
            _ => is_quoted = !is_quoted,
        }
    }
    if lone_returns > feeds && (feeds == 0 || !matches!(format, Format::Raw(_))) { b'\r' } else { b'\n' }
}
