//! The options of `datagen`.

use trift_connectors::{FieldGenerator, RandomField};

use super::options::{Options, parse_duration};
use super::{Column, Origin};
use crate::error::Result;
use crate::scalar::{Comparison, Operator, TextLength, Value, apply, cast};
use crate::types::SqlType;

const DEFAULT_ROWS_PER_SECOND: u64 = 10_000;

/// Of a generated string or collection. A batch of such values must fit in memory.
const MAX_LENGTH: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct Datagen {
    /// By the table's column, for those that are physical.
    pub(super) fields: Vec<Option<FieldGenerator>>,
    pub(super) rows_per_second: u64,
    pub(super) rows: Option<u64>,
}

impl Datagen {
    pub(super) fn new(options: &mut Options, columns: &[Column]) -> Result<Self> {
        let rows_per_second = options.number("rows-per-second", 1..=u64::MAX)?.unwrap_or(DEFAULT_ROWS_PER_SECOND);
        let (mut rows, mut fields) = (options.number("number-of-rows", 0..=u64::MAX)?, Vec::new());
        for column in columns {
            let key = |suffix: &str| format!("fields.{}.{suffix}", column.name);
            fields.push(match column.origin {
                Origin::Physical { .. }
                    if options.choice(&key("kind"), &["random", "sequence"])? == Some("sequence") =>
                {
                    let (start, length) = sequence(options, column, key)?;
                    rows = Some(rows.map_or(length, |rows| rows.min(length)));
                    Some(FieldGenerator::Sequence { start })
                }
                Origin::Physical { length } => Some(FieldGenerator::Random(random(options, &column.ty, length, key)?)),
                _ => None,
            });
        }
        Ok(Self { fields, rows_per_second, rows })
    }
}

/// Its start and its length.
fn sequence(options: &mut Options, column: &Column, key: impl Fn(&str) -> String) -> Result<(i64, u64)> {
    let most = match column.ty {
        SqlType::TinyInt => i8::MAX.into(),
        SqlType::SmallInt => i16::MAX.into(),
        SqlType::Int => i32::MAX.into(),
        SqlType::Decimal { precision, scale } => 10_i64.saturating_pow((precision - scale).into()) - 1,
        SqlType::BigInt | SqlType::Float | SqlType::Double | SqlType::String => i64::MAX,
        _ => return Err(column.position.unsupported(format!("a sequence of {}", column.ty))),
    };
    let start = options.number(&key("start"), -most..=most)?.ok_or_else(|| options.missing(&key("start")))?;
    let end = options.number(&key("end"), start..=most)?.ok_or_else(|| options.missing(&key("end")))?;
    Ok((start, end.abs_diff(start) + 1))
}

fn random(
    options: &mut Options,
    ty: &SqlType,
    declared: Option<TextLength>,
    key: impl Fn(&str) -> String,
) -> Result<RandomField> {
    let null_rate = options.number(&key("null-rate"), 0.0..=1.0)?.unwrap_or(0.0);
    let mut field = RandomField { null_rate, ..RandomField::default() };
    if ty.is_numeric() {
        (field.min, field.max) = bounds(options, ty, key)?;
    } else if ty.is_timestamp() {
        let max_past =
            options.take(&key("max-past")).map(|value| parse_duration(&key("max-past"), &value)).transpose()?;
        field.max_past_ms = max_past.unwrap_or_default().as_millis() as i64;
    } else if matches!(ty, SqlType::String | SqlType::Bytes | SqlType::Array(_) | SqlType::Map(..)) {
        let declared = declared.map(|(TextLength::AtMost(length) | TextLength::Exactly(length))| length);
        let declared = declared.filter(|length| *length <= MAX_LENGTH);
        field.length = options.number(&key("length"), 0..=declared.unwrap_or(MAX_LENGTH))?.or(declared);
        field.variable_length = !ty.is_nested() && options.flag(&key("var-len"))?;
    }
    Ok(field)
}

fn bounds(
    options: &mut Options,
    ty: &SqlType,
    key: impl Fn(&str) -> String,
) -> Result<(Option<String>, Option<String>)> {
    let (min, max) = (options.take(&key("min")), options.take(&key("max")));
    let mut values = Vec::new();
    for bound in min.iter().chain(&max) {
        let is_plain = if ty.is_integer() {
            bound.text.parse::<i64>().is_ok()
        } else {
            bound.text.parse().is_ok_and(f64::is_finite)
        };
        let value = cast(Value::text(&bound.text), ty).ok();
        let value = value.filter(|value| is_plain && value.constant().is_some_and(|number| !number.is_null()));
        values.push(value.ok_or_else(|| bound.position.error(format!("this bound is not a valid {ty}")))?);
    }
    if let (Some(max), 2) = (&max, values.len()) {
        let inverted = apply(&Operator::Compare(Comparison::Greater).into(), values).map(Value::folded);
        if inverted.is_ok_and(|inverted| inverted.constant() == Some(&true.into())) {
            return Err(max.position.error(format!("`{}` is less than `{}`", key("max"), key("min"))));
        }
    }
    Ok((min.map(|min| min.text), max.map(|max| max.text)))
}
