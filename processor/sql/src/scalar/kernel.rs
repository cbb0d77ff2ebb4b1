//! Makes physical expressions of closures.
//!
//! The row-wise builders give NULL for a row where any argument is NULL, and never call the closure for it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, BooleanArray, ListBuilder, PrimitiveArray, RecordBatch, StringBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::*;
use chrono::NaiveDateTime;
use datafusion_common::{DataFusionError, Result};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExpr;

pub(super) use super::rows::{Row, Rows};
use super::value::{Physical, Value};
use super::{Outcome, calendar};
use crate::limits::{MAX_COLUMN_BYTES, MAX_TEXT_BYTES};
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
    mark: Option<Mark>,
}

/// What the type of a kernel's result does not tell. A marked kernel is never folded into a literal.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    /// Its text goes into other JSON as it is, and not as a string.
    Json,
    /// A ROW that is written out.
    Row,
    /// The same arguments give another result the next time.
    Random,
    /// Its code comes after the planning.
    Foreign,
}

pub(super) fn marked(mark: Mark, value: Value) -> Value {
    let kernel = value.expr.downcast_ref::<Kernel>().expect("only a kernel is marked");
    Value::new(Kernel { mark: Some(mark), ..kernel.clone() }, value.ty)
}

pub(super) fn mark_of(value: &Value) -> Option<Mark> {
    value.expr.downcast_ref::<Kernel>()?.mark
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
    Value::new(Kernel { arguments, data_type: ty.arrow(), body: Arc::new(body), mark: None }, ty)
}

/// The closure gets a whole array for each argument.
pub(super) fn arrays(
    ty: SqlType,
    arguments: Vec<Value>,
    body: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Shared,
) -> Value {
    lazy(ty, arguments, move |arguments, batch| {
        let columns = arguments.iter().map(|argument| column_of(argument.evaluate(batch)?, batch.num_rows()));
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
        collect_texts(rows.iter(), |row, out| row.map_or(Ok(false), |row| body(row, out)))
    })
}

/// Like [`texts`], except that the closure also gets the rows with a NULL argument.
pub(super) fn texts_of_all(arguments: Vec<Value>, body: impl Fn(Row, &mut String) -> Outcome<bool> + Shared) -> Value {
    rows(SqlType::String, arguments, move |rows| collect_texts(rows.all(), &body))
}

pub(super) fn collect_texts<T>(
    rows: impl Iterator<Item = T>,
    mut body: impl FnMut(T, &mut String) -> Outcome<bool>,
) -> Outcome<ArrayRef> {
    let (mut results, mut text) = (StringBuilder::with_capacity(rows.size_hint().0, 0), String::new());
    for row in rows {
        text.clear();
        let present = body(row, &mut text)?;
        append_text(&mut results, present.then_some(&text))?;
    }
    Ok(Arc::new(results.finish()))
}

/// Like [`texts`], for BYTES.
pub(super) fn binaries(arguments: Vec<Value>, body: impl Fn(Row, &mut Vec<u8>) -> Outcome<bool> + Shared) -> Value {
    rows(SqlType::Bytes, arguments, move |rows| {
        let (mut results, mut bytes) = (BinaryBuilder::with_capacity(rows.len, 0), Vec::new());
        for row in rows.iter() {
            bytes.clear();
            let present = row.map_or(Ok(false), |row| body(row, &mut bytes))?;
            check_room(results.values_slice(), bytes.len())?;
            results.append_option(present.then_some(&bytes));
        }
        Ok(Arc::new(results.finish()))
    })
}

/// For an ARRAY of strings. The closure adds each with [`append_text`], or none if it returns false for NULL.
pub(super) fn text_lists(
    arguments: Vec<Value>,
    body: impl Fn(Row, &mut StringBuilder) -> Outcome<bool> + Shared,
) -> Value {
    rows(SqlType::Array(Box::new(SqlType::String)), arguments, move |rows| {
        let mut lists = ListBuilder::new(StringBuilder::new());
        for row in rows.iter() {
            let present = row.map_or(Ok(false), |row| body(row, lists.values()))?;
            check_elements(arrow::array::ArrayBuilder::len(lists.values_ref()))?;
            lists.append(present);
        }
        Ok(Arc::new(lists.finish()))
    })
}

pub(super) fn append_text(results: &mut StringBuilder, text: Option<&str>) -> Outcome<()> {
    check_room(results.values_slice(), text.map_or(0, str::len))?;
    results.append_option(text);
    Ok(())
}

/// Bounds the elements of a batch's arrays, so that Arrow's offsets hold them.
pub(super) fn check_elements(count: usize) -> Outcome<()> {
    if count > 1 << 28 { Err("a batch of arrays is too long".into()) } else { Ok(()) }
}

/// The closure picks a part of an argument.
pub(super) fn slices(arguments: Vec<Value>, body: impl for<'a> Fn(Row<'a>) -> Option<&'a str> + Shared) -> Value {
    texts(arguments, move |row, out| Ok(body(row).map(|part| out.push_str(part)).is_some()))
}

pub(super) fn check_text_length(bytes: usize) -> Outcome<()> {
    if bytes > MAX_TEXT_BYTES { Err(format!("a string would be over {} MiB", MAX_TEXT_BYTES >> 20)) } else { Ok(()) }
}

/// A value for each of `rows` rows. A long literal is copied for each, so its batches must be short.
pub(super) fn column_of(values: ColumnarValue, rows: usize) -> Result<ArrayRef> {
    match &values {
        ColumnarValue::Scalar(value) if rows > 1 && value.size().saturating_mul(rows) > MAX_COLUMN_BYTES => {
            datafusion_common::exec_err!("a batch of literals is too long")
        }
        _ => values.into_array(rows),
    }
}

/// On an error the operator tries smaller batches.
pub(super) fn check_room(used: &[u8], bytes: usize) -> Outcome<()> {
    check_text_length(bytes)?;
    if used.len() + bytes > MAX_COLUMN_BYTES { Err("a batch of strings is too long".into()) } else { Ok(()) }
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
