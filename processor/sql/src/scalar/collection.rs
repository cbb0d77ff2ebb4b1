//! Building and reading ROW, ARRAY and MAP values. Whatever is absent reads as NULL.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, UInt32Array, make_comparator,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, interleave, is_null, nullif, take};
use arrow::datatypes::{DataType, Field};
use datafusion_common::DataFusionError;

use super::kernel::{self, Row};
use super::signature::Parameter::{Any, Integer};
use super::signature::{convert, exactly, unify};
use super::{Function, Outcome, Value, cast};
use crate::error::suggestion;
use crate::types::SqlType;

pub(super) const FUNCTIONS: &[Function] = &[
    ("CARDINALITY", |arguments| match exactly(arguments, [Any])? {
        [collection @ Value { ty: SqlType::Array(_) | SqlType::Map(..), .. }] => {
            Ok(kernel::integers(SqlType::Int, vec![collection], |row| Ok(Some(elements(row).len() as i64))))
        }
        [other] => Err(format!("expected an ARRAY or a MAP, found {}", other.ty)),
    }),
    ("ARRAY_CONTAINS", array_contains),
    ("MAP_KEYS", |arguments| map_side(arguments, 0)),
    ("MAP_VALUES", |arguments| map_side(arguments, 1)),
];

/// Where the elements of the row's first argument are in its array's values.
fn elements(row: Row) -> Range<usize> {
    let (array, index) = row.slot(0);
    let offsets = array.as_map_opt().map_or_else(|| array.as_list::<i32>().offsets(), MapArray::offsets);
    offsets[index] as usize..offsets[index + 1] as usize
}

pub(super) fn field(row: Value, name: &str) -> Outcome<Value> {
    let SqlType::Row(fields) = &row.ty else {
        return Err(format!("{} has no field `{name}`: it is not a ROW", row.ty));
    };
    let index = fields.iter().position(|(known, _)| known == name).ok_or_else(|| {
        format!("the ROW has no field `{name}`{}", suggestion(name, fields.iter().map(|(known, _)| known)))
    })?;
    Ok(kernel::arrays(fields[index].1.clone(), vec![row], move |columns| {
        let values = columns[0].as_struct().column(index);
        // Arrow lets a NULL struct hide any value.
        let plain = columns[0].null_count() == 0 || values.data_type().is_null();
        Ok(if plain { values.clone() } else { nullif(values, &is_null(&columns[0])?)? })
    }))
}

pub(super) fn item(collection: Value, key: Value) -> Outcome<Value> {
    let pick =
        |values: &ArrayRef, indices: UInt32Array| take(values, &indices, None).map_err(|error| error.to_string());
    match collection.ty.clone() {
        SqlType::Array(element) => {
            let index = convert(key, Integer)?;
            if index.constant_integer().is_some_and(|index| index < 1) {
                return Err("an ARRAY's first element is number 1".into());
            }
            Ok(kernel::rows(*element, vec![collection, index], move |rows| {
                let find = |row: Row| elements(row).nth(usize::try_from(row.int(1)).ok()?.checked_sub(1)?);
                pick(rows.array(0).as_list::<i32>().values(), rows.iter().map(|row| Some(find(row?)? as u32)).collect())
            }))
        }
        SqlType::Map(key_type, value_type) => {
            let key = comparable(key, &key_type)?;
            Ok(kernel::rows(*value_type, vec![collection, key], move |rows| {
                let maps = rows.array(0).as_map();
                let order = make_comparator(maps.keys(), rows.array(1), SortOptions::default());
                let order = order.map_err(|error| error.to_string())?;
                // Of two entries with one key, the last counts.
                let find = |row: Row| elements(row).rev().find(|entry| order(*entry, row.slot(1).1).is_eq());
                pick(maps.values(), rows.iter().map(|row| Some(find(row?)? as u32)).collect())
            }))
        }
        other => Err(format!("`[]` applies to an ARRAY or a MAP, not to {other}")),
    }
}

fn comparable(wanted: Value, element: &SqlType) -> Outcome<Value> {
    if *element == SqlType::Null || !wanted.ty.assigns_to(element) {
        return Err(format!("cannot look for {} among values of type {element}: add a CAST", wanted.ty));
    }
    cast(wanted, element)
}

/// Looking for NULL finds a NULL element.
fn array_contains(arguments: Vec<Value>) -> Outcome<Value> {
    let [array, wanted] = exactly(arguments, [Any, Any])?;
    let SqlType::Array(element) = &array.ty else { return Err(format!("expected an ARRAY, found {}", array.ty)) };
    let element = element.common(&wanted.ty).unwrap_or_else(|| (**element).clone());
    let arguments = vec![cast(array, &SqlType::Array(Box::new(element.clone())))?, comparable(wanted, &element)?];
    Ok(kernel::arrays(SqlType::Boolean, arguments, |columns| {
        let lists = columns[0].as_list::<i32>();
        let order = make_comparator(lists.values(), &columns[1], SortOptions::default())?;
        let found = lists.offsets().windows(2).enumerate().map(|(row, ends)| {
            lists.is_valid(row).then(|| (ends[0]..ends[1]).any(|at| order(at as usize, row) == Ordering::Equal))
        });
        Ok(Arc::new(found.collect::<BooleanArray>()))
    }))
}

fn map_side(arguments: Vec<Value>, side: usize) -> Outcome<Value> {
    let [map] = exactly(arguments, [Any])?;
    let SqlType::Map(..) = &map.ty else { return Err(format!("expected a MAP, found {}", map.ty)) };
    Ok(kernel::arrays(SqlType::Array(Box::new(map.ty.parts()[side].clone())), vec![map], move |columns| {
        let maps = columns[0].as_map();
        let values = maps.entries().column(side).clone();
        let element = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(element, maps.offsets().clone(), values, maps.nulls().cloned())?))
    }))
}

pub(super) fn row(fields: Vec<Value>) -> Value {
    let ty =
        SqlType::Row(fields.iter().enumerate().map(|(n, field)| (format!("EXPR${n}"), field.ty.clone())).collect());
    let DataType::Struct(layout) = ty.arrow() else { unreachable!("a ROW is a struct") };
    kernel::arrays(ty, fields, move |columns| {
        Ok(Arc::new(StructArray::try_new(layout.clone(), columns.to_vec(), None)?))
    })
}

/// Each row's values of the columns, in turn.
fn row_by_row(columns: &[ArrayRef]) -> datafusion_common::Result<(OffsetBuffer<i32>, ArrayRef)> {
    let (rows, arrays) = (columns[0].len(), columns.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    let order: Vec<_> = (0..rows).flat_map(|row| (0..columns.len()).map(move |column| (column, row))).collect();
    Ok((OffsetBuffer::from_lengths(std::iter::repeat_n(columns.len(), rows)), interleave(&arrays, &order)?))
}

pub(super) fn array(elements: Vec<Value>) -> Outcome<Value> {
    let (ty, elements) = unify(elements)?;
    let element = Arc::new(Field::new_list_field(ty.arrow(), true));
    Ok(kernel::arrays(SqlType::Array(Box::new(ty)), elements, move |columns| {
        let (offsets, values) = row_by_row(columns)?;
        Ok(Arc::new(ListArray::try_new(element.clone(), offsets, values, None)?))
    }))
}

pub(super) fn map(items: Vec<Value>) -> Outcome<Value> {
    if items.len() % 2 == 1 {
        return Err("MAP takes keys and values in turn, and the last key has no value".into());
    }
    let (key_type, keys) = unify(items.iter().step_by(2).cloned().collect())?;
    let (value_type, values) = unify(items.into_iter().skip(1).step_by(2).collect())?;
    let ty = SqlType::Map(Box::new(key_type), Box::new(value_type));
    let DataType::Map(entry, _) = ty.arrow() else { unreachable!("a MAP is a map") };
    let DataType::Struct(layout) = entry.data_type().clone() else { unreachable!("a map's entry is a struct") };
    Ok(kernel::arrays(ty, [keys, values].concat(), move |columns| {
        let (keys, values) = columns.split_at(columns.len() / 2);
        let (width, (_, keys), (_, values)) = (keys.len(), row_by_row(keys)?, row_by_row(values)?);
        if keys.logical_null_count() > 0 {
            return Err(DataFusionError::Execution("a MAP's key is NULL".into()));
        }
        let order = make_comparator(&keys, &keys, SortOptions::default())?;
        let is_last_of_its_key = |at: &usize| (at + 1..(at / width + 1) * width).all(|later| order(*at, later).is_ne());
        let kept: Vec<_> = (0..keys.len()).filter(is_last_of_its_key).map(|at| at as u32).collect();
        let lengths = kept.chunk_by(|a, b| *a as usize / width == *b as usize / width).map(<[u32]>::len);
        let (offsets, kept) = (OffsetBuffer::from_lengths(lengths), UInt32Array::from(kept));
        let entries =
            StructArray::try_new(layout.clone(), vec![take(&keys, &kept, None)?, take(&values, &kept, None)?], None)?;
        Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, None, false)?))
    }))
}
