//! The first rows of a file as one delimiter cuts them, and how well they fit the table.

use std::ops::Range;

use arrow::datatypes::{DataType, Fields as Columns};

use super::fields::Fields;
use super::numbers::plain_number;
use super::spelling::{Respelled, Spelling};
use super::{Dialect, LineBreaks};
use crate::column::Column;
use crate::files::{Head, split_records};
use crate::spec::CsvOptions;

/// A header must be among this many.
const SAMPLED_ROWS: usize = 100;

pub(super) struct Sample<'a> {
    pub(super) delimiter: char,
    /// Without empty rows, and without comments if the table allows them.
    pub(super) rows: Vec<Row<'a>>,
}

pub(super) struct Row<'a> {
    /// In the file, from 0.
    pub(super) lines: Range<u32>,
    pub(super) text: &'a [u8],
    /// Trimmed. There are none if its quotes are broken.
    pub(super) cells: Vec<String>,
    /// It has a value for each column, by position.
    pub(super) fits: bool,
}

/// Calls `take` with each whole record and its lines, until that says to stop.
pub(super) fn each_record<'a>(head: Head<'a>, dialect: &Dialect, mut take: impl FnMut(Range<u32>, &'a [u8]) -> bool) {
    let breaks = LineBreaks::of_csv(head.text, head.line_end, dialect);
    let text = if head.is_whole { head.text } else { &head.text[..breaks.records_end.unwrap_or(0)] };
    let records = split_records(text, head.line_end, &breaks.inner);
    records.filter(|(_, record)| !dialect.is_comment(record)).all(|(lines, record)| take(lines, record));
}

/// Trimmed, and none at all if the record's quotes are broken.
pub(super) fn cells(record: &[u8], dialect: &Dialect) -> Vec<String> {
    let (mut scratch, mut cells) = (Vec::new(), Vec::new());
    let mut fields = Fields::new(record, dialect, &mut scratch);
    loop {
        match fields.next() {
            Ok(Some(field)) => cells.push(String::from_utf8_lossy(field).trim().into()),
            Ok(None) => return cells,
            Err(_) => return Vec::new(),
        }
    }
}

/// Whether some text is no value of it.
pub(super) fn is_typed(data_type: &DataType) -> bool {
    !data_type.is_nested() && !matches!(data_type, DataType::Utf8 | DataType::Binary)
}

pub(super) fn is_number(cell: &str) -> bool {
    ['.', ','].into_iter().any(|decimal| plain_number(cell, decimal).is_some())
}

/// In any spelling.
pub(super) fn is_value(cell: &str, data_type: &DataType, options: &CsvOptions) -> bool {
    let takes = |text: &str| Column::new(data_type).push_text(text.as_bytes()).is_ok();
    if !is_typed(data_type) || options.null_literal.as_deref() == Some(cell) {
        return true;
    }
    match data_type {
        DataType::Boolean => {}
        // A number may be a time since 1970.
        _ if takes(cell) || data_type.is_temporal() && is_number(cell) => return true,
        _ => {}
    }
    match (Spelling { knows_nulls: true, ..Spelling::default() }).respell(data_type, cell) {
        Respelled::As(text) => takes(&text),
        Respelled::Null | Respelled::Ambiguous(_) => true,
        Respelled::Unknown | Respelled::Refused(_) => false,
    }
}

impl<'a> Sample<'a> {
    /// `head` starts after `lines_above` lines of the file.
    pub(super) fn new(head: Head<'a>, lines_above: u32, options: &CsvOptions, columns: &Columns) -> Self {
        let (dialect, mut rows) = (Dialect { trims: true, ..Dialect::new(options) }, Vec::new());
        each_record(head, &dialect, |lines, text| {
            if !dialect.is_empty_row(text) {
                let (lines, cells) = (lines_above + lines.start..lines_above + lines.end, cells(text, &dialect));
                let fits = cells.split_at_checked(columns.len()).is_some_and(|(cells, extra)| {
                    (options.ignore_extra_fields || extra.iter().all(String::is_empty))
                        && cells.iter().zip(columns).all(|(cell, column)| is_value(cell, column.data_type(), options))
                });
                rows.push(Row { lines, text, cells, fits });
            }
            rows.len() < SAMPLED_ROWS
        });
        Self { delimiter: options.delimiter, rows }
    }

    pub(super) fn fitting_rows(&self) -> usize {
        self.rows.iter().filter(|row| row.fits).count()
    }
}

impl Row<'_> {
    /// A title may fit too, with its empty cells, but it fills no typed column, or not every text column.
    pub(super) fn is_surely_data(&self, columns: &Columns) -> bool {
        let mut typed = self.cells.iter().zip(columns).filter(|(_, column)| is_typed(column.data_type())).peekable();
        self.fits
            && match typed.peek() {
                Some(_) => typed.any(|(cell, _)| !cell.is_empty()),
                None => self.width() >= columns.len() && self.cells[..columns.len()].iter().all(|it| !it.is_empty()),
            }
    }

    /// Without the empty cells at its end.
    pub(super) fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    /// Starts a message about it.
    pub(super) fn place(&self) -> String {
        format!("line {}", self.lines.start + 1)
    }
}
