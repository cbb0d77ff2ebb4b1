//! Rows as CSV records, in Flink's spelling, and quoted where Flink quotes.

use crate::cells::{Cell, Cells};
use crate::json::Spelling;
use crate::spec::{CsvOptions, JsonOptions};

/// Flink quotes longer text without looking at it.
const MAX_UNQUOTED_UTF16_UNITS: usize = 24;

pub(crate) struct CsvWriter {
    columns: Vec<Cells>,
    options: CsvOptions,
    delimiter: String,
    spelling: Spelling,
    /// Text is quoted if it holds this character or a lower one.
    highest_special: char,
}

impl CsvWriter {
    pub(crate) fn new(columns: Vec<Cells>, options: &CsvOptions) -> Self {
        let json = JsonOptions { decimal_as_plain_number: options.plain_decimals, ..JsonOptions::default() };
        Self {
            columns,
            options: options.clone(),
            delimiter: options.delimiter.into(),
            spelling: Spelling::new(&json),
            highest_special: options.delimiter.max(options.quote.unwrap_or(0).max(b'\r').into()),
        }
    }

    pub(crate) fn write(&self, row: usize, out: &mut Vec<u8>) {
        for (index, cells) in self.columns.iter().enumerate() {
            if index > 0 {
                out.extend_from_slice(self.delimiter.as_bytes());
            }
            let (start, cell) = (out.len(), cells.get(row));
            let is_null = matches!(cell, Cell::Null);
            let is_word = matches!(
                cell,
                Cell::Boolean(_) | Cell::Integer { .. } | Cell::Float(_) | Cell::Double(_) | Cell::Decimal { .. }
            );
            self.write_text(cell, out);
            let needs_quotes = match &out[start..] {
                _ if is_null => false,
                // Only an odd delimiter, such as a full stop, can be part of a number.
                text if is_word => text.contains(&self.delimiter.as_bytes()[0]),
                text => self.needs_quotes(text),
            };
            if needs_quotes {
                self.protect(start, out);
            }
        }
    }

    fn write_text(&self, cell: Cell, out: &mut Vec<u8>) {
        let mut write_element = |index: usize, element: Cell| {
            if index > 0 {
                out.extend_from_slice(self.options.array_delimiter.as_bytes());
            }
            self.write_text(element, out);
        };
        match cell {
            Cell::Array { items, range } => range.enumerate().for_each(|(at, item)| write_element(at, items.get(item))),
            Cell::Row { fields, row } => {
                fields.iter().enumerate().for_each(|(at, (_, field))| write_element(at, field.get(row)));
            }
            Cell::Null => out.extend_from_slice(self.options.null_literal.as_deref().unwrap_or_default().as_bytes()),
            Cell::Text(text) => out.extend_from_slice(text),
            scalar => self.spelling.write_unquoted(scalar, out),
        }
    }

    fn needs_quotes(&self, text: &[u8]) -> bool {
        let escape = self.options.escape.map(char::from);
        let is_special = |it: char| it <= self.highest_special || Some(it) == escape;
        if text.is_ascii() {
            return text.len() > MAX_UNQUOTED_UTF16_UNITS
                || text.iter().any(|&byte| is_special(byte.into()))
                || self.options.allow_comments && matches!(text, [b'#' | b' ', ..]);
        }
        let text = String::from_utf8_lossy(text);
        text.encode_utf16().nth(MAX_UNQUOTED_UTF16_UNITS).is_some()
            || text.contains(is_special)
            || text.starts_with('\u{FEFF}')
            || self.options.allow_comments && text.starts_with(['#', ' '])
    }

    /// Quotes the field that starts at `start`. Without a quote character, it escapes what would end the field.
    fn protect(&self, start: usize, out: &mut Vec<u8>) {
        let CsvOptions { quote, escape, .. } = self.options;
        let end = out.len();
        out.extend(quote);
        for at in start..end {
            let byte = out[at];
            match (quote, escape) {
                _ if Some(byte) == quote || Some(byte) == escape => out.extend([byte, byte]),
                (None, Some(escape)) if byte == b'\n' => out.extend([escape, b'n']),
                (None, Some(escape)) if byte == b'\r' => out.extend([escape, b'r']),
                (None, Some(escape)) if out[at..end].starts_with(self.delimiter.as_bytes()) => {
                    out.extend([escape, byte])
                }
                _ => out.push(byte),
            }
        }
        out.extend(quote);
        out.drain(start..end);
    }
}
