//! Decimals as big-endian two's complement bytes and a scale.

use super::cursor::{Fault, Result};
use crate::column::{Column, Mismatch, Values};
use crate::number::{MAX_DECIMAL_BYTES, integer_text};

/// Beyond it, every number is zero or too large for any column.
const FAR_SCALE: i64 = 10_000;

#[inline]
pub(super) fn push_decimal(bytes: &[u8], scale: i64, column: &mut Column) -> Result<()> {
    if let Values::Decimal { unscaled, limit, scale: wanted } = &mut column.values
        && scale == i64::from(*wanted)
        && bytes.len() <= size_of::<i128>()
    {
        let value = bytes.iter().fold(-i128::from(is_negative(bytes)), |value, &byte| value << 8 | i128::from(byte));
        if value.unsigned_abs() < *limit {
            unscaled.push(value);
            return column.close_value().map_err(|mismatch| Fault::of(column.explain(mismatch, b"")));
        }
    }
    if bytes.len() > MAX_DECIMAL_BYTES {
        return Err(Fault::of(format!("a decimal has more than {MAX_DECIMAL_BYTES} bytes")));
    }
    push_spelled(
        format!("{}E{}", integer_text(bytes.into()).unwrap_or("0".into()), -scale.clamp(-FAR_SCALE, FAR_SCALE))
            .as_bytes(),
        column,
    )
}

/// Unlike in JSON, a DECIMAL that overflows is an error.
pub(super) fn push_spelled(text: &[u8], column: &mut Column) -> Result<()> {
    let pushed = column.push_text(text);
    let pushed = pushed.and_then(|()| if column.ends_with_null() { Err(Mismatch::Range) } else { Ok(()) });
    pushed.map_err(|mismatch| Fault::of(column.explain(mismatch, text)))
}

fn is_negative(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(|&first| first >= 0x80)
}

/// How many of the last bytes of `value` hold it, with its sign.
pub(super) fn significant_bytes(value: i128) -> usize {
    (i128::BITS - (value ^ (value >> 127)).leading_zeros()) as usize / 8 + 1
}
