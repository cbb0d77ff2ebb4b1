//! CAST and TRY_CAST.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray};
use arrow::datatypes::{DataType, Fields, i256};

use super::kernel::{self, Row};
use super::{Outcome, Value, decimal, time_text};
use crate::types::SqlType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TextLength {
    AtMost(usize),
    /// Padded with spaces.
    Exactly(usize),
}

pub(crate) fn cast(value: Value, to: &SqlType) -> Outcome<Value> {
    convert(value, to, false)
}

pub(super) fn explicit(value: Value, to: &SqlType, length: Option<TextLength>, lenient: bool) -> Outcome<Value> {
    let converted = convert(value, to, lenient)?;
    let Some(length @ (TextLength::AtMost(most) | TextLength::Exactly(most))) = length else { return Ok(converted) };
    if *to == SqlType::Bytes {
        return Err("a CAST to a binary type with a length is not supported: cast to BYTES".into());
    }
    Ok(kernel::texts(vec![converted], move |row, out| {
        let padding = std::iter::repeat(' ').take_while(|_| length == TextLength::Exactly(most));
        out.extend(row.text(0).chars().chain(padding).take(most));
        Ok(true)
    }))
}

fn convert(value: Value, to: &SqlType, lenient: bool) -> Outcome<Value> {
    use SqlType::{Boolean, Bytes, Date, Decimal, Double, Interval, Null, String, Time, Timestamp};
    let (from, target) = (value.ty.clone(), to.clone());
    let retyped = Value { expr: value.expr.clone(), ty: to.clone() };
    let operand = vec![value];
    let converted = match (&from, to) {
        _ if from == *to => return Ok(retyped),
        (Null, _) => return Value::null(to),
        (Interval(_), Interval(_)) => return Ok(retyped),
        (Timestamp { precision: p1, .. }, Timestamp { precision: p2, .. })
            if p1 <= p2 && from.arrow() == to.arrow() =>
        {
            return Ok(retyped);
        }
        _ if from.is_nested() && to.is_nested() => return nested(operand, to, lenient),
        (String, Bytes) => {
            kernel::arrays(target, operand, |columns| Ok(arrow::compute::cast(&columns[0], &DataType::Binary)?))
        }
        (String, _) if to.is_numeric() || to.is_temporal() || *to == Boolean => from_text(operand, target, lenient),
        (_, String) if !from.is_nested() && !matches!(from, Interval(_)) => {
            kernel::texts(operand, move |row, out| write_text(row, &from, out).map(|()| true))
        }
        (Date, Time { .. }) | (Time { .. }, Date) => return Err(refusal(&from, to)),
        _ if from.is_temporal() && to.is_temporal() => {
            kernel::datetimes(target, operand, |row| row.datetime(0).map(Some))
        }
        (_, Boolean) if from.is_integer() => kernel::booleans(operand, |row| Ok(Some(row.int(0) != 0))),
        _ if !(from.is_numeric() || from == Boolean) || !to.is_numeric() => return Err(refusal(&from, to)),
        (_, &Decimal { precision, scale }) if from.is_float() => {
            kernel::decimals((precision, scale), operand, move |row| {
                let number = row.float(0);
                decimal::parse(&format!("{number:e}"), scale).ok_or_else(|| format!("{number} is not a DECIMAL"))
            })
        }
        (_, &Decimal { precision, scale }) => {
            let from_scale = from.digits().map_or(0, |(_, scale)| scale);
            kernel::decimals((precision, scale), operand, move |row| {
                Ok(decimal::rescale(i256::from_i128(row.unscaled(0)), from_scale, scale))
            })
        }
        (&Decimal { scale, .. }, _) => {
            let one = 10_i128.pow(scale.into());
            if to.is_float() {
                kernel::floats(target, operand, move |row| Ok(Some(row.unscaled(0) as f64 / one as f64)))
            } else {
                kernel::integers(target, operand, move |row| Ok(Some((row.unscaled(0) / one) as i64)))
            }
        }
        (_, SqlType::Float | Double) => kernel::floats(target, operand, |row| Ok(Some(row.float(0)))),
        // Java saturates a float at the range of a long or an int, and wraps from there.
        (_, SqlType::BigInt) if from.is_float() => {
            kernel::integers(target, operand, |row| Ok(Some(row.float(0) as i64)))
        }
        _ if from.is_float() => kernel::integers(target, operand, |row| Ok(Some((row.float(0) as i32).into()))),
        _ => kernel::integers(target, operand, |row| Ok(Some(row.int(0)))),
    };
    Ok(converted.folded())
}

fn refusal(from: &SqlType, to: &SqlType) -> String {
    let fix = if from.is_numeric() && to.is_timestamp() { ": use TO_TIMESTAMP_LTZ" } else { "" };
    format!("a CAST from {from} to {to} is not supported{fix}")
}

fn from_text(operand: Vec<Value>, to: SqlType, lenient: bool) -> Value {
    /// Runs a parser over a row's trimmed text, and gives a failure the meaning that the cast asks for.
    fn parsing<T>(to: SqlType, lenient: bool, parse: impl Fn(&str) -> Option<T>) -> impl Fn(Row) -> Outcome<Option<T>> {
        move |row| match parse(row.text(0)) {
            None if !lenient => Err(format!("'{:.100}' is not a valid {to}", row.text(0))),
            parsed => Ok(parsed),
        }
    }
    fn trim(text: &str) -> &str {
        text.trim_matches(|character| character <= ' ')
    }
    let target = to.clone();
    match to {
        SqlType::Boolean => kernel::booleans(operand, parsing(to, lenient, parse_boolean)),
        SqlType::Float | SqlType::Double => {
            kernel::floats(target, operand, parsing(to, lenient, |text| parse_float(trim(text))))
        }
        SqlType::Decimal { precision, scale } => {
            let parse = parsing(to, lenient, move |text| decimal::parse(trim(text), scale));
            kernel::decimals((precision, scale), operand, move |row| Ok(parse(row)?.flatten()))
        }
        SqlType::Time { .. } => {
            kernel::datetimes(target, operand, parsing(to, lenient, |text| time_text::parse_time(trim(text))))
        }
        SqlType::Date => {
            kernel::datetimes(target, operand, parsing(to, lenient, |text| time_text::parse_date(trim(text))))
        }
        SqlType::Timestamp { .. } => {
            kernel::datetimes(target, operand, parsing(to, lenient, |text| time_text::parse_timestamp(trim(text))))
        }
        _ => {
            let bits = to.arrow().primitive_width().map_or(64, |bytes| bytes * 8);
            kernel::integers(target, operand, parsing(to, lenient, move |text| parse_integer(trim(text), bits)))
        }
    }
}

fn parse_boolean(text: &str) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    among(["t", "true", "y", "yes", "1"]).then_some(true).or(among(["f", "false", "n", "no", "0"]).then_some(false))
}

/// A fraction is allowed, and dropped.
fn parse_integer(text: &str, bits: usize) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let number: i64 = if matches!(whole, "" | "-" | "+") && !fraction.is_empty() { 0 } else { whole.parse().ok()? };
    (matches!(number >> (bits - 1), 0 | -1) && fraction.bytes().all(|digit| digit.is_ascii_digit())).then_some(number)
}

fn parse_float(text: &str) -> Option<f64> {
    if matches!(text.trim_start_matches(['+', '-']), "NaN" | "Infinity") {
        return text.parse().ok();
    }
    // Java takes a type suffix, and none of Rust's other spellings of infinity.
    let digits = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
    digits.contains(|character: char| character.is_ascii_digit()).then(|| digits.parse().ok())?
}

fn write_text(row: Row, ty: &SqlType, out: &mut String) -> Outcome<()> {
    match ty {
        SqlType::Boolean => out.push_str(if row.int(0) == 0 { "FALSE" } else { "TRUE" }),
        SqlType::Float => write_float(&format!("{:e}", row.float(0) as f32), out),
        SqlType::Double => write_float(&format!("{:e}", row.float(0)), out),
        SqlType::Decimal { scale, .. } => decimal::write(row.unscaled(0), *scale, out),
        SqlType::Bytes => {
            let (array, index) = row.slot(0);
            out.push_str(&String::from_utf8_lossy(array.as_binary::<i32>().value(index)));
        }
        _ if ty.is_temporal() => time_text::write(row.datetime(0)?, ty, out),
        _ => {
            let _ = write!(out, "{}", row.int(0));
        }
    }
    Ok(())
}

/// Respells Rust's shortest scientific form as Java's, which is plain from 0.001 up to ten million.
fn write_float(scientific: &str, out: &mut String) {
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return out.push_str(&scientific.replace("inf", "Infinity"));
    };
    let exponent: i32 = exponent.parse().unwrap_or(0);
    let digits = mantissa.replace(['-', '.'], "");
    let sign = if mantissa.starts_with('-') { "-" } else { "" };
    let _ = match exponent {
        -3..0 => write!(out, "{sign}0.{}{digits}", "0".repeat((-exponent - 1) as usize)),
        0..7 => {
            let point = exponent as usize + 1;
            let padded = format!("{digits:0<0$}", point + 1);
            write!(out, "{sign}{}.{}", &padded[..point], &padded[point..])
        }
        _ => write!(out, "{sign}{}.{:0<1}E{exponent}", &digits[..1], &digits[1..]),
    };
}

/// Casts the parts of an ARRAY, a MAP or a ROW, by position.
fn nested(operand: Vec<Value>, to: &SqlType, lenient: bool) -> Outcome<Value> {
    let from = &operand[0].ty;
    if std::mem::discriminant(from) != std::mem::discriminant(to) || from.parts().len() != to.parts().len() {
        return Err(refusal(from, to));
    }
    let parts = from.parts().into_iter().zip(to.parts());
    let casts = parts.map(|(from, to)| convert(Value::column(0, from.clone()), to, lenient));
    let (casts, data_type) = (casts.collect::<Outcome<Vec<_>>>()?, to.arrow());
    Ok(kernel::arrays(to.clone(), operand, move |columns| {
        let cast_fields = |fields: &Fields, rows: &StructArray| -> datafusion_common::Result<StructArray> {
            let children =
                casts.iter().zip(rows.columns()).map(|(cast, child)| cast.over(vec![child.clone()], rows.len()));
            Ok(StructArray::try_new(fields.clone(), children.collect::<Result<_, _>>()?, rows.nulls().cloned())?)
        };
        // A slice shares its parent's elements, and a failure among the others is not this row's.
        let own = compacted(&columns[0])?;
        Ok(match &data_type {
            DataType::List(element) => {
                let lists = own.as_list::<i32>();
                let values = casts[0].over(vec![lists.values().clone()], lists.values().len())?;
                Arc::new(ListArray::try_new(element.clone(), lists.offsets().clone(), values, own.nulls().cloned())?)
            }
            DataType::Map(entry, _) => {
                let DataType::Struct(fields) = entry.data_type() else { unreachable!("a map's entry is a struct") };
                let (offsets, entries) = (own.as_map().offsets().clone(), cast_fields(fields, own.as_map().entries())?);
                Arc::new(MapArray::try_new(entry.clone(), offsets, entries, own.nulls().cloned(), false)?)
            }
            DataType::Struct(fields) => Arc::new(cast_fields(fields, own.as_struct())?),
            _ => unreachable!("the type is nested"),
        })
    }))
}

fn compacted(array: &ArrayRef) -> datafusion_common::Result<ArrayRef> {
    Ok(arrow::compute::take(array, &arrow::array::UInt32Array::from_iter_values(0..array.len() as u32), None)?)
}
