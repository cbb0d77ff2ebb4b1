//! Rows as JSON objects, in Flink's spelling.

use arrow::array::RecordBatch;
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::cells::{Cell, Cells, write_list};
use crate::epoch::TimestampUnits;
use crate::number::{write_float, write_integer, write_plain_decimal, write_shortest_decimal};
use crate::spec::JsonOptions;
use crate::time::{Precision, write_date, write_time, write_timestamp};

/// The rows of a batch for people and for REST: every column by name, NULLs too, SQL timestamps and exact decimals.
pub struct JsonRows(ObjectWriter);

impl JsonRows {
    pub fn new(rows: &RecordBatch) -> Self {
        let fields = rows.schema_ref().fields().iter().map(|field| field.name().as_str()).enumerate();
        let spelling = Spelling { date_time_separator: b' ', plain_decimals: true, omit_nulls: false };
        Self(ObjectWriter::new(rows, fields, spelling, &TimestampUnits::default()))
    }

    /// Appends one object, and no newline.
    pub fn write_row(&self, row: usize, out: &mut Vec<u8>) {
        self.0.write(row, out);
    }

    /// Appends one value without quotes or escapes, as [`crate::parse_text`] reads it. For NULL, returns false instead.
    pub fn write_text(&self, row: usize, column: usize, out: &mut Vec<u8>) -> bool {
        match self.0.members[column].1.get(row) {
            Cell::Null => return false,
            cell => self.0.spelling.write_unquoted(cell, out),
        }
        true
    }
}

pub(crate) struct ObjectWriter {
    /// Each with its `,"name":`.
    members: Vec<(Vec<u8>, Cells)>,
    spelling: Spelling,
}

impl ObjectWriter {
    pub(crate) fn new<'a>(
        rows: &RecordBatch,
        fields: impl Iterator<Item = (usize, &'a str)>,
        spelling: Spelling,
        units: &TimestampUnits,
    ) -> Self {
        let members = fields.map(|(column, name)| {
            let mut key = vec![b','];
            write_key(name.as_bytes(), &mut key);
            (key, Cells::with_units(rows.column(column), name, units))
        });
        Self { members: members.collect(), spelling }
    }

    pub(crate) fn write(&self, row: usize, out: &mut Vec<u8>) {
        let start = out.len();
        for (key, cells) in &self.members {
            let cell = cells.get(row);
            if self.spelling.shows(&cell) {
                out.extend_from_slice(key);
                self.spelling.write(cell, out);
            }
        }
        // The first member's comma becomes the opening brace.
        match out.get_mut(start) {
            Some(comma) => *comma = b'{',
            None => out.push(b'{'),
        }
        out.push(b'}');
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Spelling {
    date_time_separator: u8,
    plain_decimals: bool,
    omit_nulls: bool,
}

impl Spelling {
    pub(crate) fn new(options: &JsonOptions) -> Self {
        Self {
            date_time_separator: if options.iso_timestamps { b'T' } else { b' ' },
            plain_decimals: options.decimal_as_plain_number,
            omit_nulls: options.omit_null_fields,
        }
    }

    fn shows(self, field: &Cell) -> bool {
        !(self.omit_nulls && matches!(field, Cell::Null))
    }

    #[inline(always)]
    fn write(self, cell: Cell, out: &mut Vec<u8>) {
        let quoted = match cell {
            Cell::Text(text) => return write_string(text, out),
            Cell::Integer { value, .. } => return write_integer(value, out),
            Cell::Float(value) => !value.is_finite(),
            Cell::Double(value) => !value.is_finite(),
            Cell::Date { .. } | Cell::Time { .. } | Cell::Timestamp { .. } | Cell::Binary(_) => true,
            _ => false,
        };
        out.extend(quoted.then_some(b'"'));
        self.write_unquoted(cell, out);
        out.extend(quoted.then_some(b'"'));
    }

    pub(crate) fn write_unquoted(self, cell: Cell, out: &mut Vec<u8>) {
        match cell {
            Cell::Null => out.extend_from_slice(b"null"),
            Cell::Boolean(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
            Cell::Integer { value, .. } => write_integer(value, out),
            Cell::Float(value) => write_float(value, out),
            Cell::Double(value) => write_float(value, out),
            Cell::Decimal { unscaled, scale } if self.plain_decimals => write_plain_decimal(unscaled, scale, out),
            Cell::Decimal { unscaled, scale } => write_shortest_decimal(unscaled, scale, out),
            Cell::Date { days } => write_date(days, out),
            Cell::Time { ticks, unit } => write_time(ticks, unit, Precision::Shortest, out),
            Cell::Timestamp { ticks, unit, zoned } => {
                write_timestamp(ticks, unit, self.date_time_separator, Precision::Shortest, out);
                out.extend(zoned.then_some(b'Z'));
            }
            Cell::Text(text) => out.extend_from_slice(text),
            Cell::Binary(bytes) => out.extend_from_slice(BASE64_STANDARD.encode(bytes).as_bytes()),
            Cell::Array { items, range } => {
                write_list(*b"[]", b",", range, out, |item, out| self.write(items.get(item), out));
            }
            Cell::Map { keys, values, range } => {
                let mut key = Vec::new();
                write_list(*b"{}", b",", range, out, |entry, out| {
                    key.clear();
                    self.write_unquoted(keys.get(entry), &mut key);
                    write_key(&key, out);
                    self.write(values.get(entry), out);
                });
            }
            Cell::Row { fields, row } => {
                let fields = fields.iter().map(|(name, cells)| (name, cells.get(row)));
                write_list(*b"{}", b",", fields.filter(|(_, cell)| self.shows(cell)), out, |(name, cell), out| {
                    write_key(name.as_bytes(), out);
                    self.write(cell, out);
                });
            }
        }
    }
}

fn write_key(name: &[u8], out: &mut Vec<u8>) {
    write_string(name, out);
    out.push(b':');
}

fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    // With no early exit, this compiles to vector instructions.
    if text.iter().fold(false, |found, &byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        write_escaped(text, out);
    } else {
        out.extend_from_slice(text);
    }
    out.push(b'"');
}

fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            0x08 => out.extend_from_slice(b"\\b"),
            0x0C => out.extend_from_slice(b"\\f"),
            ..b' ' => out.extend_from_slice(format!("\\u{byte:04X}").as_bytes()),
            _ => out.push(byte),
        }
    }
}
