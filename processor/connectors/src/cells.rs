//! An Arrow array with its type resolved once, so that writing a row costs no downcast.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{ArrowNativeType, DataType, TimeUnit};

use crate::encoding::single_values;
use crate::epoch::{EpochUnit, TimestampUnits};

pub(crate) struct Cells {
    nulls: Option<NullBuffer>,
    values: Typed,
}

enum Typed {
    Null,
    Boolean(BooleanBuffer),
    Int8(ScalarBuffer<i8>),
    Int16(ScalarBuffer<i16>),
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    Float(ScalarBuffer<f32>),
    Double(ScalarBuffer<f64>),
    Decimal(ScalarBuffer<i128>, i8),
    Date(ScalarBuffer<i32>),
    Time(ScalarBuffer<i32>, TimeUnit),
    Timestamp {
        ticks: ScalarBuffer<i64>,
        unit: TimeUnit,
        zoned: bool,
    },
    /// A date or a time, to be written as a number.
    Count {
        ticks: ScalarBuffer<i64>,
        from: EpochUnit,
        to: EpochUnit,
    },
    Text(StringArray),
    Binary(BinaryArray),
    Array(OffsetBuffer<i32>, Box<Cells>),
    Map(OffsetBuffer<i32>, Box<[Cells; 2]>),
    Row(Vec<(String, Cells)>),
}

/// One value.
pub(crate) enum Cell<'a> {
    Null,
    Boolean(bool),
    Integer { value: i64, bytes: usize },
    Float(f32),
    Double(f64),
    Decimal { unscaled: i128, scale: i8 },
    Date { days: i64 },
    Time { ticks: i64, unit: TimeUnit },
    Timestamp { ticks: i64, unit: TimeUnit, zoned: bool },
    Text(&'a [u8]),
    Binary(&'a [u8]),
    Array { items: &'a Cells, range: Range<usize> },
    Map { keys: &'a Cells, values: &'a Cells, range: Range<usize> },
    Row { fields: &'a [(String, Cells)], row: usize },
}

impl Cells {
    pub(crate) fn new(array: &ArrayRef) -> Self {
        let values = match array.data_type() {
            DataType::Null => Typed::Null,
            DataType::Boolean => Typed::Boolean(array.as_boolean().values().clone()),
            DataType::Int8 => Typed::Int8(scalars(array)),
            DataType::Int16 => Typed::Int16(scalars(array)),
            DataType::Int32 => Typed::Int32(scalars(array)),
            DataType::Int64 => Typed::Int64(scalars(array)),
            DataType::Float32 => Typed::Float(scalars(array)),
            DataType::Float64 => Typed::Double(scalars(array)),
            DataType::Decimal128(_, scale) => Typed::Decimal(scalars(array), *scale),
            DataType::Date32 => Typed::Date(scalars(array)),
            DataType::Time32(unit) => Typed::Time(scalars(array), *unit),
            DataType::Timestamp(unit, zone) => {
                Typed::Timestamp { ticks: scalars(array), unit: *unit, zoned: zone.is_some() }
            }
            DataType::Utf8 => Typed::Text(array.as_string().clone()),
            DataType::Binary => Typed::Binary(array.as_binary().clone()),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Typed::Array(list.offsets().clone(), Box::new(Self::new(list.values())))
            }
            DataType::Map(..) => {
                let map = array.as_map();
                Typed::Map(map.offsets().clone(), Box::new([map.keys(), map.values()].map(Self::new)))
            }
            DataType::Struct(fields) => {
                let fields = fields.iter().zip(array.as_struct().columns());
                Typed::Row(fields.map(|(field, column)| (field.name().clone(), Self::new(column))).collect())
            }
            // No table stores such a type, but an expression can give one: an interval, for example.
            _ => cast(array, &DataType::Utf8).map_or(Typed::Null, |text| Typed::Text(text.as_string().clone())),
        };
        Self { nulls: array.logical_nulls(), values }
    }

    /// The field `name`, in which the dates and times that have a unit are numbers.
    pub(crate) fn with_units(array: &ArrayRef, name: &str, units: &TimestampUnits) -> Self {
        let mut cells = Self::new(array);
        if units.timestamps.is_some() || !units.by_path.is_empty() {
            let values = single_values(name, array.data_type());
            cells.count_in(&mut values.iter().map(|(path, data_type)| units.of(path, data_type)));
        }
        cells
    }

    fn count_in(&mut self, units: &mut dyn Iterator<Item = Option<EpochUnit>>) {
        let widen = |values: &ScalarBuffer<i32>| values.iter().map(|&value| i64::from(value)).collect();
        let (ticks, from, to) = match &mut self.values {
            Typed::Array(_, items) => return items.count_in(units),
            Typed::Map(_, parts) => return parts.iter_mut().for_each(|part| part.count_in(units)),
            Typed::Row(fields) => return fields.iter_mut().for_each(|(_, field)| field.count_in(units)),
            single => match (single, units.next().flatten()) {
                (Typed::Date(days), Some(to)) => (widen(days), EpochUnit::Days, to),
                (Typed::Time(ticks, unit), Some(to)) => (widen(ticks), EpochUnit::of_ticks(*unit), to),
                (Typed::Timestamp { ticks, unit, .. }, Some(to)) => (ticks.clone(), EpochUnit::of_ticks(*unit), to),
                _ => return,
            },
        };
        self.values = Typed::Count { ticks, from, to };
    }

    #[inline(always)]
    pub(crate) fn get(&self, row: usize) -> Cell<'_> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Cell::Null;
        }
        let range = |offsets: &OffsetBuffer<i32>| offsets[row] as usize..offsets[row + 1] as usize;
        match &self.values {
            Typed::Null => Cell::Null,
            Typed::Boolean(values) => Cell::Boolean(values.value(row)),
            Typed::Int8(values) => Cell::Integer { value: values[row].into(), bytes: 1 },
            Typed::Int16(values) => Cell::Integer { value: values[row].into(), bytes: 2 },
            Typed::Int32(values) => Cell::Integer { value: values[row].into(), bytes: 4 },
            Typed::Int64(values) => Cell::Integer { value: values[row], bytes: 8 },
            Typed::Float(values) => Cell::Float(values[row]),
            Typed::Double(values) => Cell::Double(values[row]),
            Typed::Decimal(values, scale) => Cell::Decimal { unscaled: values[row], scale: *scale },
            Typed::Date(values) => Cell::Date { days: values[row].into() },
            Typed::Time(values, unit) => Cell::Time { ticks: values[row].into(), unit: *unit },
            Typed::Timestamp { ticks, unit, zoned } => {
                Cell::Timestamp { ticks: ticks[row], unit: *unit, zoned: *zoned }
            }
            Typed::Count { ticks, from, to } => count(ticks[row], *from, *to),
            Typed::Text(values) => Cell::Text(values.value(row).as_bytes()),
            Typed::Binary(values) => Cell::Binary(values.value(row)),
            Typed::Array(offsets, items) => Cell::Array { items, range: range(offsets) },
            Typed::Map(offsets, parts) => Cell::Map { keys: &parts[0], values: &parts[1], range: range(offsets) },
            Typed::Row(fields) => Cell::Row { fields, row },
        }
    }
}

#[inline(never)]
fn count(ticks: i64, from: EpochUnit, to: EpochUnit) -> Cell<'static> {
    let (unscaled, scale) = from.convert_exactly(ticks, to);
    match i64::try_from(unscaled) {
        Ok(value) if scale == 0 => Cell::Integer { value, bytes: 8 },
        _ => Cell::Decimal { unscaled, scale },
    }
}

/// The values of any primitive array that is stored as `T`.
fn scalars<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// Writes `items` between two brackets.
#[inline]
pub(crate) fn write_list<T>(
    [open, close]: [u8; 2],
    separator: &[u8],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(separator);
        }
        write(item, out);
    }
    out.push(close);
}
