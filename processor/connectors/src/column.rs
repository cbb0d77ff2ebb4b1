//! A column under construction, and how text becomes a value of its type.
//!
//! Unlike Arrow's builders it can take rows back, which is how a record that fails halfway leaves no trace.

use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array, Int8Array,
    Int16Array, Int32Array, Int64Array, ListArray, MapArray, NullBufferBuilder, RecordBatch, RecordBatchOptions,
    StringArray, StructArray, Time32MillisecondArray, TimestampMicrosecondArray, TimestampMillisecondArray,
    TimestampNanosecondArray, TimestampSecondArray, new_null_array,
};
use arrow::buffer::{OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, SchemaRef, TimeUnit};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};

use crate::encoding::Encoding;
use crate::number::{Rounding, parse_decimal};
use crate::time;

/// The longest part of a bad value that a message shows.
const SHOWN_BYTES: usize = 80;

/// Why a value does not fit its column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mismatch {
    Type,
    Range,
    /// A number where a date or time belongs. Its unit was not declared.
    EpochNumber,
    /// Arrow's offsets have 31 bits.
    BatchFull,
}

/// Invariant: `values` has an entry for every row, NULL or not, and text is valid UTF-8.
pub(crate) struct Column {
    data_type: DataType,
    nulls: NullBufferBuilder,
    pub(crate) values: Values,
    pub(crate) encoding: Encoding,
}

pub(crate) enum Values {
    /// The type of a bare NULL, and any type that no format reads.
    Null,
    Boolean(Vec<bool>),
    Integer(Vec<i64>, RangeInclusive<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Decimal {
        unscaled: Vec<i128>,
        limit: u128,
        scale: i8,
    },
    Date(Vec<i32>),
    Time(Vec<i32>),
    Timestamp(Vec<i64>, TimeUnit),
    Text(Vec<i32>, Vec<u8>),
    Binary(Vec<i32>, Vec<u8>),
    /// An ARRAY, or a MAP, whose items are rows of a key and a value.
    Collection(Vec<i32>, Box<Column>),
    Row(Vec<Column>),
}

impl Column {
    pub(crate) fn new(data_type: &DataType) -> Self {
        let integer = |bits: u32| Values::Integer(Vec::new(), i64::MIN >> (64 - bits)..=i64::MAX >> (64 - bits));
        let values = match data_type {
            DataType::Boolean => Values::Boolean(Vec::new()),
            DataType::Int8 => integer(8),
            DataType::Int16 => integer(16),
            DataType::Int32 => integer(32),
            DataType::Int64 => integer(64),
            DataType::Float32 => Values::Float(Vec::new()),
            DataType::Float64 => Values::Double(Vec::new()),
            &DataType::Decimal128(precision, scale) => {
                Values::Decimal { unscaled: Vec::new(), limit: 10_u128.saturating_pow(precision.into()), scale }
            }
            DataType::Date32 => Values::Date(Vec::new()),
            DataType::Time32(TimeUnit::Millisecond) => Values::Time(Vec::new()),
            DataType::Timestamp(unit, _) => Values::Timestamp(Vec::new(), *unit),
            DataType::Utf8 => Values::Text(vec![0], Vec::new()),
            DataType::Binary => Values::Binary(vec![0], Vec::new()),
            DataType::List(item) | DataType::Map(item, _) => {
                Values::Collection(vec![0], Box::new(Self::new(item.data_type())))
            }
            DataType::Struct(fields) => Values::Row(fields.iter().map(|field| Self::new(field.data_type())).collect()),
            _ => Values::Null,
        };
        Self { data_type: data_type.clone(), nulls: NullBufferBuilder::new(0), values, encoding: Encoding::default() }
    }

    pub(crate) fn data_type(&self) -> &DataType {
        &self.data_type
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.nulls.len()
    }

    pub(crate) fn ends_with_null(&self) -> bool {
        self.len().checked_sub(1).is_some_and(|last| !self.nulls.is_valid(last))
    }

    /// Whether the last value is this text, or these bytes.
    pub(crate) fn ends_with(&self, value: &[u8]) -> bool {
        let (Values::Text(offsets, bytes) | Values::Binary(offsets, bytes)) = &self.values else { return false };
        matches!(offsets[..], [.., start, end] if bytes[start as usize..end as usize] == *value)
    }

    /// Counts the value that the caller has put into `values`.
    #[inline]
    pub(crate) fn close_value(&mut self) -> Result<(), Mismatch> {
        match &mut self.values {
            Values::Text(offsets, bytes) | Values::Binary(offsets, bytes) => push_offset(offsets, bytes.len())?,
            Values::Collection(offsets, items) => push_offset(offsets, items.len())?,
            _ => {}
        }
        self.nulls.append_non_null();
        Ok(())
    }

    pub(crate) fn push_null(&mut self) {
        match &mut self.values {
            Values::Null => {}
            Values::Boolean(values) => values.push(false),
            Values::Integer(values, _) | Values::Timestamp(values, _) => values.push(0),
            Values::Float(values) => values.push(0.0),
            Values::Double(values) => values.push(0.0),
            Values::Decimal { unscaled, .. } => unscaled.push(0),
            Values::Date(values) | Values::Time(values) => values.push(0),
            Values::Text(offsets, _) | Values::Binary(offsets, _) | Values::Collection(offsets, _) => {
                offsets.push(offsets[offsets.len() - 1]);
            }
            Values::Row(fields) => fields.iter_mut().for_each(Self::push_null),
        }
        self.nulls.append_null();
    }

    #[inline]
    pub(crate) fn push_integer(&mut self, value: i64) -> Result<(), Mismatch> {
        match &mut self.values {
            Values::Integer(values, range) if range.contains(&value) => values.push(value),
            Values::Integer(..) => return Err(Mismatch::Range),
            _ => return Err(Mismatch::Type),
        }
        self.nulls.append_non_null();
        Ok(())
    }

    /// Appends an instant as a timestamp, or as its date or time of day in UTC.
    pub(crate) fn push_millis(&mut self, since_epoch: i64) -> Result<(), Mismatch> {
        const PER_DAY: i64 = time::SECONDS_PER_DAY * 1_000;
        match &mut self.values {
            Values::Timestamp(values, unit) => {
                let ticks = since_epoch.checked_mul(time::ticks_per_second(*unit) / 1_000).ok_or(Mismatch::Range)?;
                values.push(if *unit == TimeUnit::Second { since_epoch.div_euclid(1_000) } else { ticks });
            }
            Values::Date(values) => values.push(since_epoch.div_euclid(PER_DAY).try_into().or(Err(Mismatch::Range))?),
            Values::Time(values) => values.push(since_epoch.rem_euclid(PER_DAY) as i32),
            _ => return self.push_integer(since_epoch),
        }
        self.close_value()
    }

    /// Reads `text`, which is UTF-8, by Flink's rules. After an error, [`Self::truncate`] restores the invariant.
    #[inline]
    pub(crate) fn push_text(&mut self, text: &[u8]) -> Result<(), Mismatch> {
        match &mut self.values {
            Values::Text(offsets, bytes) => {
                bytes.extend_from_slice(text);
                push_offset(offsets, bytes.len())?;
            }
            Values::Timestamp(values, unit) => {
                let text = text.trim_ascii();
                let Some(ticks) = time::parse_timestamp(text, *unit) else { return self.push_other_time(text) };
                values.push(ticks.try_into().or(Err(Mismatch::Range))?);
            }
            _ => return self.push_other_text(text.trim_ascii()),
        }
        self.nulls.append_non_null();
        Ok(())
    }

    fn push_other_text(&mut self, text: &[u8]) -> Result<(), Mismatch> {
        match &mut self.values {
            Values::Boolean(values) => values.push(text.eq_ignore_ascii_case(b"true")),
            Values::Integer(..) => {
                return self.push_integer(parse::<i128>(text)?.try_into().or(Err(Mismatch::Range))?);
            }
            Values::Float(values) => values.push(parse(text)?),
            Values::Double(values) => values.push(parse(text)?),
            Values::Decimal { unscaled, limit, scale } => {
                let value = parse_decimal(text, *scale, Rounding::HalfUp).ok_or(Mismatch::Type)?;
                if value.unsigned_abs() >= *limit {
                    // As in Flink, a DECIMAL that overflows is NULL.
                    self.push_null();
                    return Ok(());
                }
                unscaled.push(value);
            }
            Values::Date(values) => {
                let Some(days) = time::parse_date(text) else { return self.push_other_time(text) };
                values.push(days.try_into().or(Err(Mismatch::Range))?);
            }
            Values::Time(values) => {
                let Some(millis) = time::parse_time(text) else { return self.push_other_time(text) };
                values.push(millis as i32);
            }
            Values::Binary(_, bytes) => {
                let engine = if text.ends_with(b"=") { BASE64_STANDARD } else { BASE64_STANDARD_NO_PAD };
                engine.decode_vec(text, bytes).or(Err(Mismatch::Type))?;
            }
            _ => return Err(Mismatch::Type),
        }
        self.close_value()
    }

    /// Keeps the first `rows` rows, and drops any value that was begun after them.
    pub(crate) fn truncate(&mut self, rows: usize) {
        let rows = rows.min(self.len());
        self.nulls.truncate(rows);
        match &mut self.values {
            Values::Null => {}
            Values::Boolean(values) => values.truncate(rows),
            Values::Integer(values, _) | Values::Timestamp(values, _) => values.truncate(rows),
            Values::Float(values) => values.truncate(rows),
            Values::Double(values) => values.truncate(rows),
            Values::Decimal { unscaled, .. } => unscaled.truncate(rows),
            Values::Date(values) | Values::Time(values) => values.truncate(rows),
            Values::Text(offsets, bytes) | Values::Binary(offsets, bytes) => {
                offsets.truncate(rows + 1);
                bytes.truncate(offsets[rows] as usize);
            }
            Values::Collection(offsets, items) => {
                offsets.truncate(rows + 1);
                items.truncate(offsets[rows] as usize);
            }
            Values::Row(fields) => fields.iter_mut().for_each(|field| field.truncate(rows)),
        }
    }

    /// Hands over the rows, and starts again with room for as many.
    pub(crate) fn finish(&mut self) -> ArrayRef {
        let rows = self.len();
        let nulls = self.nulls.finish().filter(|nulls| nulls.null_count() > 0);
        match (&mut self.values, &self.data_type) {
            (Values::Boolean(values), _) => Arc::new(BooleanArray::new(values.drain(..).collect(), nulls)),
            (Values::Integer(values, _), DataType::Int8) => {
                Arc::new(Int8Array::new(values.drain(..).map(|value| value as i8).collect(), nulls))
            }
            (Values::Integer(values, _), DataType::Int16) => {
                Arc::new(Int16Array::new(values.drain(..).map(|value| value as i16).collect(), nulls))
            }
            (Values::Integer(values, _), DataType::Int32) => {
                Arc::new(Int32Array::new(values.drain(..).map(|value| value as i32).collect(), nulls))
            }
            (Values::Integer(values, _), _) => Arc::new(Int64Array::new(take(values), nulls)),
            (Values::Float(values), _) => Arc::new(Float32Array::new(take(values), nulls)),
            (Values::Double(values), _) => Arc::new(Float64Array::new(take(values), nulls)),
            (Values::Decimal { unscaled, .. }, data_type) => {
                Arc::new(Decimal128Array::new(take(unscaled), nulls).with_data_type(data_type.clone()))
            }
            (Values::Date(values), _) => Arc::new(Date32Array::new(take(values), nulls)),
            (Values::Time(values), _) => Arc::new(Time32MillisecondArray::new(take(values), nulls)),
            (Values::Timestamp(values, unit), data_type) => {
                let (ticks, zoned) = (take(values), data_type.clone());
                match unit {
                    TimeUnit::Second => Arc::new(TimestampSecondArray::new(ticks, nulls).with_data_type(zoned)),
                    TimeUnit::Millisecond => {
                        Arc::new(TimestampMillisecondArray::new(ticks, nulls).with_data_type(zoned))
                    }
                    TimeUnit::Microsecond => {
                        Arc::new(TimestampMicrosecondArray::new(ticks, nulls).with_data_type(zoned))
                    }
                    TimeUnit::Nanosecond => Arc::new(TimestampNanosecondArray::new(ticks, nulls).with_data_type(zoned)),
                }
            }
            (Values::Text(offsets, bytes), _) => {
                Arc::new(StringArray::new(take_offsets(offsets), take(bytes).into_inner(), nulls))
            }
            (Values::Binary(offsets, bytes), _) => {
                Arc::new(BinaryArray::new(take_offsets(offsets), take(bytes).into_inner(), nulls))
            }
            (Values::Collection(offsets, items), DataType::List(item)) => {
                Arc::new(ListArray::new(item.clone(), take_offsets(offsets), items.finish(), nulls))
            }
            (Values::Collection(offsets, items), DataType::Map(entry, sorted)) => {
                let entries = StructArray::from(items.finish().to_data());
                Arc::new(MapArray::new(entry.clone(), take_offsets(offsets), entries, nulls, *sorted))
            }
            (Values::Row(columns), DataType::Struct(fields)) => {
                let arrays = columns.iter_mut().map(Self::finish).collect();
                let array = StructArray::try_new_with_length(fields.clone(), arrays, nulls, rows);
                Arc::new(array.expect("every field of a row has a value"))
            }
            (_, data_type) => new_null_array(data_type, rows),
        }
    }

    /// Says why the value, as it was `written`, does not fit.
    #[cold]
    pub(crate) fn explain(&self, mismatch: Mismatch, written: &[u8]) -> String {
        let (value, name) = (excerpt(written), type_name(&self.data_type));
        let form = match self.values {
            Values::Date(_) => " such as 2026-01-31",
            Values::Time(_) => " such as 23:59:00",
            Values::Timestamp(..) => " such as 2026-01-31 23:59:00.123 or 2026-01-31T23:59:00Z",
            Values::Binary(..) => " in Base64",
            _ => "",
        };
        let remedy = self.encoding.remedy.as_ref().map_or(String::new(), |remedy| format!(": {remedy}"));
        match mismatch {
            Mismatch::Type if self.data_type.is_numeric() => format!("expected {name}, found {value}{remedy}"),
            Mismatch::Type => format!("expected {name}{form}, found {value}"),
            Mismatch::Range => format!("{value} is out of range for {name}"),
            Mismatch::EpochNumber => {
                format!("expected {name}{form}, found the number {value}, whose unit is unknown{remedy}")
            }
            Mismatch::BatchFull => "one batch cannot hold more than 2 GiB in a column".into(),
        }
    }
}

/// A one-element array from a key or a filter value, spelled as [`crate::JsonRows`] prints it, without quotes.
pub fn parse_text(data_type: &DataType, text: &str) -> Result<ArrayRef, String> {
    let mut column = Column::new(data_type);
    if data_type.is_nested() {
        crate::json::read_one_value(text.as_bytes(), &mut column)?;
        return Ok(column.finish());
    }
    // A look-up must not answer for another value, so Flink's fallbacks to FALSE and NULL are errors here.
    let is_boolean = text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
    let mismatch = match column.push_text(text.as_bytes()) {
        Ok(()) if *data_type == DataType::Boolean && !is_boolean => Mismatch::Type,
        Ok(()) if column.ends_with_null() => Mismatch::Range,
        Ok(()) => return Ok(column.finish()),
        Err(Mismatch::EpochNumber) => Mismatch::Type,
        Err(mismatch) => mismatch,
    };
    Err(column.explain(mismatch, format!("\"{text}\"").as_bytes()))
}

/// Finishes `columns`, which each hold `rows` rows. There may be none of them.
pub(crate) fn finish_batch(schema: &SchemaRef, columns: &mut [Column], rows: usize) -> RecordBatch {
    finish_batch_with(schema, columns, rows, Vec::new())
}

/// The same, with `given` arrays in the places of some columns.
pub(crate) fn finish_batch_with(
    schema: &SchemaRef,
    columns: &mut [Column],
    rows: usize,
    given: Vec<(usize, ArrayRef)>,
) -> RecordBatch {
    let mut arrays: Vec<_> = columns.iter_mut().map(Column::finish).collect();
    given.into_iter().for_each(|(place, array)| arrays[place] = array);
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), arrays, &options).expect("the columns were made from the schema")
}

/// The start of some input, safe to show in a terminal.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    let mut shown = String::new();
    for character in String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_BYTES)]).chars() {
        if character.is_control() { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    if bytes.len() > SHOWN_BYTES {
        shown.push('…');
    }
    shown
}

pub(crate) fn type_name(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::Boolean => "BOOLEAN",
        DataType::Int8 => "TINYINT",
        DataType::Int16 => "SMALLINT",
        DataType::Int32 => "INT",
        DataType::Int64 => "BIGINT",
        DataType::Float32 => "FLOAT",
        DataType::Float64 => "DOUBLE",
        DataType::Decimal128(precision, scale) => return format!("DECIMAL({precision}, {scale})"),
        DataType::Date32 => "DATE",
        DataType::Time32(_) => "TIME",
        DataType::Timestamp(_, None) => "TIMESTAMP",
        DataType::Timestamp(_, Some(_)) => "TIMESTAMP_LTZ",
        DataType::Utf8 => "STRING",
        DataType::Binary => "BYTES",
        DataType::List(_) => "ARRAY",
        DataType::Map(..) => "MAP",
        DataType::Struct(_) => "ROW",
        other => return other.to_string().to_uppercase(),
    };
    name.into()
}

fn parse<T: std::str::FromStr>(text: &[u8]) -> Result<T, Mismatch> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Mismatch::Type)
}

#[inline]
fn push_offset(offsets: &mut Vec<i32>, end: usize) -> Result<(), Mismatch> {
    offsets.push(end.try_into().or(Err(Mismatch::BatchFull))?);
    Ok(())
}

fn take<T: ArrowNativeType>(values: &mut Vec<T>) -> ScalarBuffer<T> {
    // The margin saves a copy when the next batch is slightly larger.
    let room = values.len() + values.len() / 8;
    mem::replace(values, Vec::with_capacity(room)).into()
}

fn take_offsets(offsets: &mut Vec<i32>) -> OffsetBuffer<i32> {
    let taken = take(offsets);
    offsets.push(0);
    OffsetBuffer::new(taken)
}
