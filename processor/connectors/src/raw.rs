//! The `raw` format: a key or a value is the bytes of one column.

use crate::cells::Cell;
use crate::column::{Column, Mismatch, Values, excerpt, type_name};
use crate::spec::RawOptions;

#[inline]
pub(crate) fn check_utf8(bytes: &[u8]) -> Result<(), String> {
    if is_ascii(bytes) || simdutf8::basic::from_utf8(bytes).is_ok() { Ok(()) } else { Err(not_utf8(bytes)) }
}

/// The last block overlaps the one before it, which spares a short record the byte loop of `[u8]::is_ascii`.
#[inline]
fn is_ascii(bytes: &[u8]) -> bool {
    let Some(last) = bytes.last_chunk::<16>() else { return bytes.is_ascii() };
    let blocks = bytes.as_chunks::<16>().0.iter();
    let bits = blocks.fold(u128::from_ne_bytes(*last), |bits, block| bits | u128::from_ne_bytes(*block));
    bits & u128::from_ne_bytes([0x80; 16]) == 0
}

#[cold]
fn not_utf8(bytes: &[u8]) -> String {
    let valid = str::from_utf8(bytes).map_or_else(|error| error.valid_up_to(), str::len);
    format!("not UTF-8 at byte {} of `{}`: convert the text to UTF-8", valid + 1, excerpt(bytes))
}

#[inline]
pub(crate) fn read(bytes: &[u8], column: &mut Column, options: &RawOptions) -> Result<(), String> {
    let pushed = match &mut column.values {
        Values::Text(..) => {
            check_utf8(bytes)?;
            column.push_text(bytes)
        }
        Values::Binary(_, values) => {
            values.extend_from_slice(bytes);
            column.close_value()
        }
        _ => read_number(bytes, column, options)?,
    };
    pushed.map_err(|mismatch| column.explain(mismatch, bytes))
}

fn read_number(bytes: &[u8], column: &mut Column, options: &RawOptions) -> Result<Result<(), Mismatch>, String> {
    let width = column.data_type().primitive_width().unwrap_or(1);
    if bytes.len() != width {
        let (name, found) = (type_name(column.data_type()), bytes.len());
        return Err(format!("a raw {name} is {width} bytes, but `{}` is {found}", excerpt(bytes)));
    }
    let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
    let bits = if options.little_endian { bytes.iter().rfold(0, append) } else { bytes.iter().fold(0, append) };
    match &mut column.values {
        Values::Boolean(values) => values.push(bits != 0),
        Values::Float(values) => values.push(f32::from_bits(bits as u32)),
        Values::Double(values) => values.push(f64::from_bits(bits)),
        Values::Integer(values, _) => {
            let unused = 64 - 8 * width;
            values.push((bits << unused) as i64 >> unused);
        }
        _ => return Ok(Err(Mismatch::Type)),
    }
    Ok(column.close_value())
}

/// `None` for NULL, and for the types that the format lacks.
pub(crate) fn write<'a>(cell: Cell<'a>, options: &RawOptions, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let (bits, width) = match cell {
        Cell::Text(bytes) | Cell::Binary(bytes) => return Some(bytes),
        Cell::Boolean(value) => (value.into(), 1),
        Cell::Integer { value, bytes } => (value as u64, bytes),
        Cell::Float(value) => (value.to_bits().into(), 4),
        Cell::Double(value) => (value.to_bits(), 8),
        _ => return None,
    };
    buffer.extend_from_slice(&bits.to_le_bytes()[..width]);
    if !options.little_endian {
        buffer.reverse();
    }
    Some(buffer)
}
