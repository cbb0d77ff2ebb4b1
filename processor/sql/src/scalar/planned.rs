//! Operations that no script names, and that the planner builds others of.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32Array, ListArray, StructArray, TimestampMillisecondArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Int64Type, TimestampMillisecondType};
use datafusion_common::{Result, exec_err};
use trift_dataflow::Window;

use super::{Outcome, Value, kernel};
use crate::types::SqlType;

/// The elements that one batch may be given. A larger one is tried again in halves.
const MAX_ELEMENTS: usize = 1 << 24;
/// The same for windows, each of which takes far more. One row's always fit.
const MAX_WINDOWS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Planned {
    /// Of a subquery's value and its number of rows: the value, if there is at most one.
    OnlyValue,
    /// An array with as many elements as the argument says.
    Copies,
    /// Of an ARRAY or a MAP: an array of rows, each with an element's columns and then its number.
    Numbered,
}

pub(super) fn apply(planned: Planned, arguments: Vec<Value>) -> Outcome<Value> {
    Ok(match planned {
        Planned::OnlyValue => kernel::arrays(arguments[0].ty.clone(), arguments, |columns| {
            match arrow::compute::max(columns[1].as_primitive::<Int64Type>()) {
                Some(rows @ 2..) => exec_err!("a subquery that stands for one value has {rows} rows"),
                _ => Ok(columns[0].clone()),
            }
        }),
        Planned::Copies => lists(SqlType::Boolean, arguments, |columns| {
            let counts = columns[0].as_primitive::<Int64Type>().iter().map(|count| count.unwrap_or(0).max(0) as usize);
            let offsets = offsets_of(counts)?;
            let elements = BooleanArray::new_null(offsets[offsets.len() - 1] as usize);
            Ok((offsets, vec![Arc::new(elements)], None))
        }),
        Planned::Numbered => numbered(arguments),
    })
}

fn numbered(arguments: Vec<Value>) -> Value {
    let mut fields = match arguments[0].ty.parts()[..] {
        [SqlType::Row(fields)] => fields.clone(),
        [key, value] => vec![("KEY".into(), key.clone()), ("VALUE".into(), value.clone())],
        ref element => element.iter().map(|ty| ("EXPR$0".into(), (*ty).clone())).collect(),
    };
    fields.push(("ORDINALITY".into(), SqlType::Int));
    lists(SqlType::Row(fields), arguments, |columns| {
        let (offsets, elements) = match columns[0].as_map_opt() {
            Some(map) => (map.offsets(), Arc::new(map.entries().clone()) as ArrayRef),
            None => (columns[0].as_list::<i32>().offsets(), columns[0].as_list::<i32>().values().clone()),
        };
        let numbers = Int32Array::from_iter_values(offsets.lengths().flat_map(|len| 1..=len as i32));
        let elements = elements.slice(offsets[0] as usize, numbers.len());
        let mut parts = elements.as_struct_opt().map_or_else(|| vec![elements.clone()], |rows| rows.flatten().1);
        parts.push(Arc::new(numbers));
        Ok((OffsetBuffer::from_lengths(offsets.lengths()), parts, columns[0].nulls().cloned()))
    })
}

/// The start and the end of each window that holds a millisecond timestamp, as an array of rows.
pub(crate) fn windows_of(time: Value, window: Window) -> Value {
    let bounds = ["start", "end"].map(|name| (name.into(), SqlType::TIMESTAMP));
    lists(SqlType::Row(bounds.into()), vec![time], move |columns| {
        let (mut starts, mut ends, mut counts) = (Vec::new(), Vec::new(), Vec::new());
        for time in columns[0].as_primitive::<TimestampMillisecondType>() {
            let before = starts.len();
            for (start, end) in time.into_iter().flat_map(|time| window.bounds_of(time)) {
                starts.push(start);
                ends.push(end);
            }
            if starts.len() > MAX_WINDOWS {
                return exec_err!("a batch has too many windows");
            }
            counts.push(starts.len() - before);
        }
        let parts = [starts, ends].map(|bounds| Arc::new(TimestampMillisecondArray::from(bounds)) as ArrayRef);
        Ok((offsets_of(counts.into_iter())?, parts.into(), None))
    })
}

/// The last millisecond of the window with this end.
pub(crate) fn window_time(end: Value, window: Window, ty: SqlType) -> Value {
    kernel::integers(ty, vec![end], move |row| Ok(Some(window.last_instant(row.int(0)))))
}

/// `body` gives the arrays' offsets, the elements' columns, and which arrays are NULL.
fn lists(
    element: SqlType,
    arguments: Vec<Value>,
    body: impl Fn(&[ArrayRef]) -> Result<(OffsetBuffer<i32>, Vec<ArrayRef>, Option<NullBuffer>)> + kernel::Shared,
) -> Value {
    let field = Arc::new(arrow::datatypes::Field::new("item", element.arrow(), true));
    kernel::arrays(SqlType::Array(Box::new(element)), arguments, move |columns| {
        let (offsets, mut parts, nulls) = body(columns)?;
        let elements = match field.data_type() {
            DataType::Struct(fields) => Arc::new(StructArray::try_new(fields.clone(), parts, None)?),
            _ => parts.remove(0),
        };
        Ok(Arc::new(ListArray::try_new(field.clone(), offsets, elements, nulls)?))
    })
}

fn offsets_of(lengths: impl Iterator<Item = usize>) -> Result<OffsetBuffer<i32>> {
    let lengths: Vec<_> = lengths.collect();
    check_count(lengths.iter().fold(0, |sum, len| len.saturating_add(sum)))?;
    Ok(OffsetBuffer::from_lengths(lengths))
}

fn check_count(elements: usize) -> Result<()> {
    if elements > MAX_ELEMENTS { exec_err!("a row may be repeated {MAX_ELEMENTS} times at most") } else { Ok(()) }
}
