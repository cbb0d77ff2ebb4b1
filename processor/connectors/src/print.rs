//! The lines of the `print` connector, whose values look as Java prints them.

use trift_dataflow::Batch;

use crate::cells::{Cell, Cells, write_list};
use crate::number::{write_float, write_integer, write_plain_decimal};
use crate::time::{Precision, write_date, write_time, write_timestamp};

/// Appends `+I[a, b]` for each insertion and `-D[a, b]` for each retraction. An update is one of each.
pub fn print_lines(batch: &Batch, prefix: Option<&str>, out: &mut Vec<u8>) {
    let columns: Vec<_> = batch.rows.columns().iter().map(Cells::new).collect();
    for row in 0..batch.len() {
        let weight = batch.weight(row);
        for _ in 0..weight.unsigned_abs() {
            if let Some(prefix) = prefix.filter(|prefix| !prefix.is_empty()) {
                out.extend_from_slice(prefix.as_bytes());
                out.extend_from_slice(b"> ");
            }
            out.extend_from_slice(if weight > 0 { b"+I" } else { b"-D" });
            write_list(*b"[]", b", ", &columns, out, |cells, out| write_cell(cells.get(row), out));
            out.push(b'\n');
        }
    }
}

fn write_cell(cell: Cell, out: &mut Vec<u8>) {
    match cell {
        Cell::Null => out.extend_from_slice(b"null"),
        Cell::Boolean(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
        Cell::Integer { value, .. } => write_integer(value, out),
        Cell::Float(value) => write_float(value, out),
        Cell::Double(value) => write_float(value, out),
        Cell::Decimal { unscaled, scale } => write_plain_decimal(unscaled, scale, out),
        Cell::Date { days } => write_date(days, out),
        Cell::Time { ticks, unit } => write_time(ticks, unit, Precision::ThousandsOrMinute, out),
        Cell::Timestamp { ticks, unit, zoned } => {
            let precision = if zoned { Precision::Thousands } else { Precision::ThousandsOrMinute };
            write_timestamp(ticks, unit, b'T', precision, out);
            out.extend(zoned.then_some(b'Z'));
        }
        Cell::Text(text) => out.extend_from_slice(text),
        Cell::Binary(bytes) => write_list(*b"[]", b", ", bytes, out, |&byte, out| write_integer(byte as i8, out)),
        Cell::Array { items, range } => {
            write_list(*b"[]", b", ", range, out, |item, out| write_cell(items.get(item), out));
        }
        Cell::Map { keys, values, range } => write_list(*b"{}", b", ", range, out, |entry, out| {
            write_cell(keys.get(entry), out);
            out.push(b'=');
            write_cell(values.get(entry), out);
        }),
        Cell::Row { fields, row } => {
            out.extend_from_slice(b"+I");
            write_list(*b"[]", b", ", fields, out, |(_, cells), out| write_cell(cells.get(row), out));
        }
    }
}
