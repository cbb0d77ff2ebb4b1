//! Makes physical expressions of closures.
//!
//! The row-wise builders give NULL for a row where any argument is NULL, and never call the closure for it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray, RecordBatch, StringArray, StringBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::*;
use chrono::NaiveDateTime;
use datafusion_common::{DataFusionError, Result};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExpr;

use super::value::{Physical, Value};
use super::{Outcome, calendar};
use crate::limits::MAX_TEXT_BYTES;
use crate::types::SqlType;

/// What a closure may capture.
pub(super) trait Shared: Send + Sync + 'static {}

impl<T: Send + Sync + 'static> Shared for T {}

type Body = dyn Fn(&[Physical], &RecordBatch) -> Result<ArrayRef> + Send + Sync;

#[derive(Clone)]
struct Kernel {
    arguments: Vec<Physical>,
    data_type: DataType,
    body: Arc<Body>,
}

/// Whether a kernel, which can fail or take long, is anywhere in the expression.
pub(super) fn holds_kernel(expr: &Physical) -> bool {
    expr.is::<Kernel>() || expr.children().into_iter().any(holds_kernel)
}

/// The closure evaluates its own arguments, and so can spare some rows.
pub(super) fn lazy(
    ty: SqlType,
    arguments: Vec<Value>,
    body: impl Fn(&[Physical], &RecordBatch) -> Result<ArrayRef> + Shared,
) -> Value {
    let arguments = arguments.into_iter().map(|argument| argument.expr).collect();
    Value::new(Kernel { arguments, data_type: ty.arrow(), body: Arc::new(body) }, ty)
}

/// The closure gets a whole array for each argument.
pub(super) fn arrays(
    ty: SqlType,
    arguments: Vec<Value>,
    body: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Shared,
) -> Value {
    lazy(ty, arguments, move |arguments, batch| {
        let columns = arguments.iter().map(|argument| argument.evaluate(batch)?.into_array(batch.num_rows()));
        body(&columns.collect::<Result<Vec<_>>>()?)
    })
}

/// The closure gets all rows, with constant arguments left unexpanded.
pub(super) fn rows(ty: SqlType, arguments: Vec<Value>, body: impl Fn(&Rows) -> Outcome<ArrayRef> + Shared) -> Value {
    lazy(ty, arguments, move |arguments, batch| {
        let evaluate = |argument: &Physical| match argument.evaluate(batch)? {
            ColumnarValue::Array(array) => Ok((array, 1)),
            ColumnarValue::Scalar(constant) => Ok((constant.to_array()?, 0)),
        };
        let columns = arguments.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
        body(&Rows::new(&columns, batch.num_rows())).map_err(DataFusionError::Execution)
    })
}

pub(super) fn booleans(arguments: Vec<Value>, body: impl Fn(Row) -> Outcome<Option<bool>> + Shared) -> Value {
    rows(SqlType::Boolean, arguments, move |rows| {
        let (values, nulls) = rows.collect(&body)?;
        Ok(Arc::new(BooleanArray::new(BooleanBuffer::from(values), nulls)))
    })
}

/// For any type that is held as an integer. A narrower one wraps around.
pub(super) fn integers(
    ty: SqlType,
    arguments: Vec<Value>,
    body: impl Fn(Row) -> Outcome<Option<i64>> + Shared,
) -> Value {
    let data_type = ty.arrow();
    rows(ty, arguments, move |rows| {
        let (values, nulls) = rows.collect(&body)?;
        let wide = PrimitiveArray::<Int64Type>::new(values.into(), nulls);
        Ok(match &data_type {
            DataType::Int8 => Arc::new(wide.unary::<_, Int8Type>(|value| value as i8)),
            DataType::Int16 => Arc::new(wide.unary::<_, Int16Type>(|value| value as i16)),
            DataType::Int32 => Arc::new(wide.unary::<_, Int32Type>(|value| value as i32)),
            DataType::Time32(_) => Arc::new(wide.unary::<_, Time32MillisecondType>(|value| value as i32)),
            DataType::Date32 => Arc::new(wide.unary::<_, Date32Type>(|value| value as i32)),
            DataType::Timestamp(unit, zone) => match unit {
                TimeUnit::Microsecond => timestamps::<TimestampMicrosecondType>(&wide, zone),
                TimeUnit::Nanosecond => timestamps::<TimestampNanosecondType>(&wide, zone),
                _ => timestamps::<TimestampMillisecondType>(&wide, zone),
            },
            _ => Arc::new(wide),
        })
    })
}

fn timestamps<T: ArrowTimestampType>(ticks: &PrimitiveArray<Int64Type>, zone: &Option<Arc<str>>) -> ArrayRef {
    Arc::new(ticks.reinterpret_cast::<T>().with_timezone_opt(zone.clone()))
}

/// For DATE, TIME or a timestamp. What the type has no room for is cut off.
pub(super) fn datetimes(
    ty: SqlType,
    arguments: Vec<Value>,
    body: impl Fn(Row) -> Outcome<Option<NaiveDateTime>> + Shared,
) -> Value {
    integers(ty.clone(), arguments, move |row| body(row)?.map(|time| calendar::to_ticks(time, &ty)).transpose())
}

pub(super) fn floats(ty: SqlType, arguments: Vec<Value>, body: impl Fn(Row) -> Outcome<Option<f64>> + Shared) -> Value {
    let single = ty == SqlType::Float;
    rows(ty, arguments, move |rows| {
        let (values, nulls) = rows.collect(&body)?;
        let wide = PrimitiveArray::<Float64Type>::new(values.into(), nulls);
        Ok(if single { Arc::new(wide.unary::<_, Float32Type>(|value| value as f32)) } else { Arc::new(wide) })
    })
}

/// The closure gives the unscaled value. One with too many digits becomes NULL, as in Flink.
pub(super) fn decimals(
    (precision, scale): (u8, u8),
    arguments: Vec<Value>,
    body: impl Fn(Row) -> Outcome<Option<i128>> + Shared,
) -> Value {
    let (ty, bound) = (SqlType::Decimal { precision, scale }, 10_u128.pow(precision.into()));
    let data_type = ty.arrow();
    rows(ty, arguments, move |rows| {
        let (values, nulls) = rows.collect(|row| Ok(body(row)?.filter(|value| value.unsigned_abs() < bound)))?;
        Ok(Arc::new(PrimitiveArray::<Decimal128Type>::new(values.into(), nulls).with_data_type(data_type.clone())))
    })
}

/// The closure appends its result to an empty string, and returns false for NULL.
pub(super) fn texts(arguments: Vec<Value>, body: impl Fn(Row, &mut String) -> Outcome<bool> + Shared) -> Value {
    rows(SqlType::String, arguments, move |rows| {
        let (mut results, mut text) = (StringBuilder::with_capacity(rows.len, 0), String::new());
        for row in rows.iter() {
            text.clear();
            let present = row.map_or(Ok(false), |row| body(row, &mut text))?;
            check_room(&results, text.len())?;
            results.append_option(present.then_some(&text));
        }
        Ok(Arc::new(results.finish()))
    })
}

/// The closure picks a part of an argument.
pub(super) fn slices(arguments: Vec<Value>, body: impl for<'a> Fn(Row<'a>) -> Option<&'a str> + Shared) -> Value {
    texts(arguments, move |row, out| Ok(body(row).map(|part| out.push_str(part)).is_some()))
}

pub(super) fn check_text_length(bytes: usize) -> Outcome<()> {
    if bytes > MAX_TEXT_BYTES { Err(format!("a string would be over {} MiB", MAX_TEXT_BYTES >> 20)) } else { Ok(()) }
}

/// Arrow's builder panics when its offsets overflow. On an error the operator tries smaller batches.
pub(super) fn check_room(results: &StringBuilder, bytes: usize) -> Outcome<()> {
    check_text_length(bytes)?;
    if results.values_slice().len() + bytes > i32::MAX as usize {
        Err("a batch of strings is too long".into())
    } else {
        Ok(())
    }
}

enum Reader<'a> {
    Booleans(&'a BooleanBuffer),
    Int8(&'a [i8]),
    Int16(&'a [i16]),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Float32(&'a [f32]),
    Float64(&'a [f64]),
    Decimal(&'a [i128]),
    Text(&'a StringArray),
    Other,
}

impl<'a> Reader<'a> {
    fn new(array: &'a ArrayRef) -> Self {
        fn values<T: ArrowPrimitiveType>(array: &ArrayRef) -> &[T::Native] {
            array.as_primitive::<T>().values()
        }
        match array.data_type() {
            DataType::Boolean => Self::Booleans(array.as_boolean().values()),
            DataType::Int8 => Self::Int8(values::<Int8Type>(array)),
            DataType::Int16 => Self::Int16(values::<Int16Type>(array)),
            DataType::Int32 => Self::Int32(values::<Int32Type>(array)),
            DataType::Date32 => Self::Int32(values::<Date32Type>(array)),
            DataType::Time32(_) => Self::Int32(values::<Time32MillisecondType>(array)),
            DataType::Int64 => Self::Int64(values::<Int64Type>(array)),
            DataType::Timestamp(TimeUnit::Millisecond, _) => Self::Int64(values::<TimestampMillisecondType>(array)),
            DataType::Timestamp(TimeUnit::Microsecond, _) => Self::Int64(values::<TimestampMicrosecondType>(array)),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => Self::Int64(values::<TimestampNanosecondType>(array)),
            DataType::Float32 => Self::Float32(values::<Float32Type>(array)),
            DataType::Float64 => Self::Float64(values::<Float64Type>(array)),
            DataType::Decimal128(..) => Self::Decimal(values::<Decimal128Type>(array)),
            DataType::Utf8 => Self::Text(array.as_string()),
            _ => Self::Other,
        }
    }
}

struct Argument<'a> {
    array: &'a ArrayRef,
    reader: Reader<'a>,
    /// 0 for a constant, which is an array of one.
    stride: usize,
}

pub(super) struct Rows<'a> {
    arguments: Vec<Argument<'a>>,
    /// Where any argument is NULL.
    pub(super) nulls: Option<NullBuffer>,
    pub(super) len: usize,
}

impl<'a> Rows<'a> {
    fn new(columns: &'a [(ArrayRef, usize)], len: usize) -> Self {
        let mut nulls = None;
        for (array, stride) in columns.iter().filter(|(array, _)| array.logical_null_count() > 0) {
            let own = if *stride == 0 { Some(NullBuffer::new_null(len)) } else { array.logical_nulls() };
            nulls = NullBuffer::union(nulls.as_ref(), own.as_ref());
        }
        let arguments =
            columns.iter().map(|(array, stride)| Argument { array, reader: Reader::new(array), stride: *stride });
        Self { arguments: arguments.collect(), nulls, len }
    }

    pub(super) fn array(&self, argument: usize) -> &ArrayRef {
        self.arguments[argument].array
    }

    /// `None` for a row where any argument is NULL.
    pub(super) fn iter(&self) -> impl Iterator<Item = Option<Row<'_>>> {
        (0..self.len).map(|index| {
            let present = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(index));
            present.then_some(Row { arguments: &self.arguments, index })
        })
    }

    fn collect<T: Default>(&self, body: impl Fn(Row) -> Outcome<Option<T>>) -> Outcome<(Vec<T>, Option<NullBuffer>)> {
        let (mut values, mut nulls) = (Vec::with_capacity(self.len), arrow::array::NullBufferBuilder::new(self.len));
        for row in self.iter() {
            let value = row.map_or(Ok(None), &body)?;
            nulls.append(value.is_some());
            values.push(value.unwrap_or_default());
        }
        Ok((values, nulls.finish()))
    }
}

/// One row's arguments, none of them NULL. Reading one as the wrong type is a bug in its function, and panics.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    arguments: &'a [Argument<'a>],
    index: usize,
}

impl<'a> Row<'a> {
    pub(super) fn len(self) -> usize {
        self.arguments.len()
    }

    /// The argument's array, and this row's place in it.
    pub(super) fn slot(self, argument: usize) -> (&'a ArrayRef, usize) {
        let Argument { array, stride, .. } = self.arguments[argument];
        (array, self.index * stride)
    }

    #[inline]
    fn read(self, argument: usize) -> (&'a Reader<'a>, usize) {
        let Argument { reader, stride, .. } = &self.arguments[argument];
        (reader, self.index * stride)
    }

    #[inline]
    pub(super) fn int(self, argument: usize) -> i64 {
        match self.read(argument) {
            (Reader::Int64(values), at) => values[at],
            (Reader::Int32(values), at) => values[at].into(),
            (Reader::Int16(values), at) => values[at].into(),
            (Reader::Int8(values), at) => values[at].into(),
            (Reader::Booleans(values), at) => values.value(at).into(),
            _ => unreachable!("the argument is held as an integer"),
        }
    }

    /// An optional last argument.
    pub(super) fn int_or(self, argument: usize, default: i64) -> i64 {
        if argument < self.len() { self.int(argument) } else { default }
    }

    #[inline]
    pub(super) fn float(self, argument: usize) -> f64 {
        match self.read(argument) {
            (Reader::Float64(values), at) => values[at],
            (Reader::Float32(values), at) => values[at].into(),
            _ => self.int(argument) as f64,
        }
    }

    /// The digits of an exact number, without its point.
    #[inline]
    pub(super) fn unscaled(self, argument: usize) -> i128 {
        match self.read(argument) {
            (Reader::Decimal(values), at) => values[at],
            _ => self.int(argument).into(),
        }
    }

    #[inline]
    pub(super) fn text(self, argument: usize) -> &'a str {
        match self.read(argument) {
            (Reader::Text(values), at) => values.value(at),
            _ => unreachable!("the argument is a string"),
        }
    }

    /// A DATE reads as its midnight, and a TIME as that time on 1970-01-01.
    pub(super) fn datetime(self, argument: usize) -> Outcome<NaiveDateTime> {
        calendar::from_ticks(self.int(argument), self.arguments[argument].array.data_type())
    }
}

impl PhysicalExpr for Kernel {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        (self.body)(&self.arguments, batch).map(ColumnarValue::Array)
    }

    fn children(&self) -> Vec<&Physical> {
        self.arguments.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, arguments: Vec<Physical>) -> Result<Physical> {
        Ok(Arc::new(Self { arguments, ..Arc::unwrap_or_clone(self) }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.data_type).field(&self.arguments).finish()
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.body, &other.body) && self.arguments == other.arguments
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.arguments.hash(state);
    }
}
