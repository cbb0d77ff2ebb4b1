//! Results as an aligned table.
//!
//! Workers write a row as its cells with tabs between them. That is unambiguous, as control characters are escaped.

use std::iter::repeat_n;
use std::mem;

use arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;

/// The first rows settle the widths, so that a long result streams. A wider value later on overhangs.
const MEASURED_ROWS: u64 = 1_000;
/// One long value should not pad every other row.
const MAX_COLUMN_WIDTH: usize = 120;
const GAP: usize = 2;

pub(super) fn write_cell(column: usize, value: Option<&[u8]>, out: &mut Vec<u8>) {
    out.extend((column > 0).then_some(b'\t'));
    let value = value.unwrap_or(b"NULL");
    if value.iter().all(|byte| matches!(byte, b' '..=b'~')) {
        out.extend_from_slice(value);
    } else {
        out.extend_from_slice(escape(&String::from_utf8_lossy(value)).as_bytes());
    }
}

/// Data must not be able to move the cursor, recolour the terminal or reorder the line.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}') {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

pub struct Table {
    columns: Vec<Column>,
    rows: u64,
    /// The rows that wait for the widths to be settled.
    measured: String,
}

struct Column {
    name: String,
    width: usize,
    flush_right: bool,
}

impl Table {
    pub(super) fn new(schema: &Schema) -> Self {
        Self::of(schema.fields().iter().map(|field| (field.name(), field.data_type().is_numeric())))
    }

    /// For rows whose types show only in their values.
    pub fn with_columns(names: &[String]) -> Self {
        Self::of(names.iter().map(|name| (name, false)))
    }

    fn of<'a>(columns: impl Iterator<Item = (&'a String, bool)>) -> Self {
        let columns = columns.map(|(name, flush_right)| {
            let name = escape(name);
            Column { width: name.width().max(1), name, flush_right }
        });
        Self { columns: columns.collect(), rows: 0, measured: String::new() }
    }

    /// Takes a row's texts, each with whether it is a number, and gives the lines that are ready.
    pub fn add_cells<'a>(&mut self, cells: impl Iterator<Item = (&'a str, bool)>) -> String {
        let mut row = Vec::new();
        for (place, ((text, is_number), column)) in cells.zip(&mut self.columns).enumerate() {
            column.flush_right |= is_number;
            write_cell(place, Some(text.as_bytes()), &mut row);
        }
        row.push(b'\n');
        self.add(&row)
    }

    /// Takes whole rows, and gives the lines that are ready.
    pub(super) fn add(&mut self, rows: &[u8]) -> String {
        let mut lines = String::new();
        for row in String::from_utf8_lossy(rows).split_terminator('\n') {
            self.rows += 1;
            if self.rows > MEASURED_ROWS {
                self.write_line(row.split('\t'), &mut lines);
                continue;
            }
            for (column, cell) in self.columns.iter_mut().zip(row.split('\t')) {
                column.width = column.width.max(cell.width().min(MAX_COLUMN_WIDTH));
            }
            self.measured.extend([row, "\n"]);
            if self.rows == MEASURED_ROWS {
                self.write_top(&mut lines);
            }
        }
        lines
    }

    /// The remaining lines, and the number of rows.
    pub fn finish(mut self) -> String {
        let mut lines = String::new();
        if self.rows < MEASURED_ROWS {
            self.write_top(&mut lines);
        }
        lines + &format!("({} row{})\n", self.rows, if self.rows == 1 { "" } else { "s" })
    }

    fn write_top(&mut self, lines: &mut String) {
        let rules: Vec<_> = self.columns.iter().map(|column| "-".repeat(column.width)).collect();
        self.write_line(self.columns.iter().map(|column| column.name.as_str()), lines);
        self.write_line(rules.iter().map(String::as_str), lines);
        mem::take(&mut self.measured).split_terminator('\n').for_each(|row| self.write_line(row.split('\t'), lines));
    }

    fn write_line<'a>(&self, cells: impl Iterator<Item = &'a str>, lines: &mut String) {
        // Spaces are owed until more text follows, so that no line ends with padding.
        let mut owed = 0;
        for (column, cell) in self.columns.iter().zip(cells) {
            let padding = column.width.saturating_sub(if cell.is_ascii() { cell.len() } else { cell.width() });
            let (before, after) = if column.flush_right { (padding, 0) } else { (0, padding) };
            owed += before;
            if !cell.is_empty() {
                lines.extend(repeat_n(' ', mem::take(&mut owed)));
                lines.push_str(cell);
            }
            owed += after + GAP;
        }
        lines.push('\n');
    }
}
