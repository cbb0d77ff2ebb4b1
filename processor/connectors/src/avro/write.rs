//! A plan for writing values in one schema, and how it runs.

use std::collections::HashMap;

use super::cursor::{Fault, Result};
use super::decimal::significant_bytes;
use super::wire::{open_block, write_bytes, write_long};
use crate::cells::Cell;
use crate::column::excerpt;
use crate::epoch::EpochUnit;
use crate::time::{Precision, write_timestamp};

/// Writes one value. It was made for its column's type.
pub(super) enum Put {
    /// The indexes of the branches for a NULL and for any other value.
    Union {
        null: Option<i64>,
        other: i64,
        put: Box<Put>,
    },
    Boolean,
    Integer {
        is_long: bool,
    },
    Epoch {
        is_long: bool,
        unit: EpochUnit,
    },
    Float,
    Double,
    Bytes(Option<usize>),
    /// A timestamp as ISO 8601 text.
    Instant,
    Symbol(HashMap<Vec<u8>, i64>),
    Uuid,
    /// `factor` raises the column's scale to the schema's, where a value must stay below `limit`.
    Decimal {
        size: Option<usize>,
        factor: i128,
        limit: u128,
    },
    Array(Box<Put>),
    Map(Box<Put>),
    Row(Vec<Piece>),
}

pub(super) enum Piece {
    /// For a field that the table lacks.
    Constant(Vec<u8>),
    Column {
        index: usize,
        name: String,
        put: Put,
    },
}

#[inline]
pub(super) fn write_row<'a>(pieces: &[Piece], cell: impl Fn(usize) -> Cell<'a>, out: &mut Vec<u8>) -> Result<()> {
    for piece in pieces {
        match piece {
            Piece::Constant(bytes) => out.extend_from_slice(bytes),
            Piece::Column { index, name, put } => put.write(cell(*index), out).map_err(|fault| fault.within(name))?,
        }
    }
    Ok(())
}

impl Put {
    fn write(&self, cell: Cell, out: &mut Vec<u8>) -> Result<()> {
        match (self, cell) {
            (Self::Union { null: Some(null), .. }, Cell::Null) => write_long(*null, out),
            (_, Cell::Null) => return Err(Fault::of("the schema allows no NULL")),
            (Self::Union { other, put, .. }, cell) => {
                write_long(*other, out);
                return put.write(cell, out);
            }
            (Self::Boolean, Cell::Boolean(value)) => out.push(value.into()),
            (Self::Integer { is_long }, Cell::Integer { value, .. }) => write_integer(value.into(), *is_long, out)?,
            (Self::Epoch { is_long, unit }, Cell::Date { days }) => {
                write_integer(recount(days, EpochUnit::Days, *unit), *is_long, out)?;
            }
            (
                Self::Epoch { is_long, unit },
                Cell::Time { ticks, unit: from } | Cell::Timestamp { ticks, unit: from, .. },
            ) => write_integer(recount(ticks, EpochUnit::of_ticks(from), *unit), *is_long, out)?,
            (Self::Float, Cell::Float(value)) => out.extend(value.to_le_bytes()),
            (Self::Double, Cell::Float(value)) => out.extend(f64::from(value).to_le_bytes()),
            (Self::Double, Cell::Double(value)) => out.extend(value.to_le_bytes()),
            (Self::Bytes(None), Cell::Text(bytes) | Cell::Binary(bytes)) => write_bytes(bytes, out),
            (Self::Bytes(Some(size)), Cell::Text(bytes) | Cell::Binary(bytes)) => {
                if bytes.len() != *size {
                    return Err(Fault::of(format!("the schema takes {size} bytes, and not {}", bytes.len())));
                }
                out.extend_from_slice(bytes);
            }
            (Self::Instant, Cell::Timestamp { ticks, unit, .. }) => {
                let mut text = Vec::new();
                write_timestamp(ticks, unit, b'T', Precision::Shortest, &mut text);
                text.push(b'Z');
                write_bytes(&text, out);
            }
            (Self::Symbol(indexes), Cell::Text(text)) => {
                let unknown = || Fault::of(format!("`{}` is no symbol of the schema's enum", excerpt(text)));
                write_long(*indexes.get(text).ok_or_else(unknown)?, out);
            }
            (Self::Uuid, Cell::Text(text)) => {
                out.extend(parse_uuid(text).ok_or_else(|| Fault::of(format!("`{}` is no UUID", excerpt(text))))?);
            }
            (Self::Decimal { size, factor, limit }, Cell::Decimal { unscaled, .. }) => {
                let value = unscaled.checked_mul(*factor).filter(|value| value.unsigned_abs() < *limit);
                let value = value.filter(|&value| size.is_none_or(|size| significant_bytes(value) <= size));
                let value =
                    value.ok_or_else(|| Fault::of("the number has too many digits for the schema's decimal"))?;
                let needed = significant_bytes(value);
                match size {
                    Some(size) => out.resize(out.len() + size - needed, (value >> 127) as u8),
                    None => write_long(needed as i64, out),
                }
                out.extend_from_slice(&value.to_be_bytes()[size_of::<i128>() - needed..]);
            }
            (Self::Array(put), Cell::Array { items, mut range }) => {
                open_block(range.len(), out);
                range.try_for_each(|item| put.write(items.get(item), out))?;
                out.push(0);
            }
            (Self::Map(put), Cell::Map { keys, values, range }) => {
                open_block(range.len(), out);
                for entry in range {
                    Self::Bytes(None).write(keys.get(entry), out)?;
                    put.write(values.get(entry), out)?;
                }
                out.push(0);
            }
            (Self::Row(pieces), Cell::Row { fields, row }) => write_row(pieces, |index| fields[index].1.get(row), out)?,
            _ => unreachable!("a step is made for its column"),
        }
        Ok(())
    }
}

/// Rounds towards the past.
#[inline]
fn recount(count: i64, from: EpochUnit, to: EpochUnit) -> i128 {
    if from == to { count.into() } else { (i128::from(count) * i128::from(from.nanos())).div_euclid(to.nanos().into()) }
}

#[inline]
fn write_integer(value: i128, is_long: bool, out: &mut Vec<u8>) -> Result<()> {
    let fitting = i64::try_from(value).ok().filter(|&value| is_long || i32::try_from(value).is_ok());
    let name = if is_long { "long" } else { "int" };
    write_long(fitting.ok_or_else(|| Fault::of(format!("{value} is out of range for the schema's {name}")))?, out);
    Ok(())
}

fn parse_uuid(text: &[u8]) -> Option<[u8; 16]> {
    let groups = text.split(|&byte| byte == b'-');
    if !groups.clone().map(<[u8]>::len).eq([8, 4, 4, 4, 12]) {
        return None;
    }
    let append = |bits: u128, &digit: &u8| Some(bits << 4 | u128::from(char::from(digit).to_digit(16)?));
    groups.flatten().try_fold(0, append).map(u128::to_be_bytes)
}
