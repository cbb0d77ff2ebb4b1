//! UNNEST: a row for each element of a collection.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullBufferBuilder, RecordBatch, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{is_null, nullif, take};
use arrow::datatypes::{DataType, SchemaRef};
use trift_config::job::MAX_UNNESTED_BYTES;

use super::BATCH_ROWS;
use super::project::without;
use crate::batch::Batch;
use crate::effects::{RejectKind, Rejects};
use crate::error::Result;
use crate::graph::Unnest;

/// Kept columns are copied for each element, so a row's output grows with the square of its size.
pub(crate) fn without_oversized(unnest: &Unnest, batch: &Batch, rejects: &mut Rejects<'_>) -> Result<Batch> {
    let copied_bytes = |rows: &RecordBatch| {
        let widest_row: usize = unnest.keep.iter().map(|&column| widest_value(rows.column(column))).sum();
        widest_row.saturating_mul(parts(rows.column(unnest.collection)).0.lengths().max().unwrap_or(0))
    };
    let mut oversized = Vec::new();
    if copied_bytes(&batch.rows) > MAX_UNNESTED_BYTES {
        oversized.extend((0..batch.len()).filter(|&row| copied_bytes(&batch.rows.slice(row, 1)) > MAX_UNNESTED_BYTES));
    }
    for &row in &oversized {
        let reason =
            || format!("UNNEST would copy over {MAX_UNNESTED_BYTES} bytes of its other columns: select fewer of them");
        rejects.add(batch, row, RejectKind::Failed, reason);
    }
    without(batch, &oversized)
}

fn parts(collection: &dyn Array) -> (&OffsetBuffer<i32>, ArrayRef) {
    match collection.data_type() {
        DataType::Map(..) => (collection.as_map().offsets(), Arc::new(collection.as_map().entries().clone())),
        _ => (collection.as_list::<i32>().offsets(), collection.as_list::<i32>().values().clone()),
    }
}

pub(crate) fn unnest(
    unnest: &Unnest,
    schema: &SchemaRef,
    batch: &Batch,
    mut emit: impl FnMut(Batch) -> Result<()>,
) -> Result<()> {
    let collection = batch.rows.column(unnest.collection);
    let (offsets, elements) = parts(collection);
    let total = (offsets[batch.len()] - offsets[0]) as usize;
    let (mut parents, mut children) = (Vec::with_capacity(total), Vec::with_capacity(total));
    let mut present = NullBufferBuilder::new(total);
    for row in 0..batch.len() {
        let range = if collection.is_null(row) { 0..0 } else { offsets[row] as u32..offsets[row + 1] as u32 };
        if range.is_empty() && unnest.outer {
            children.push(0);
            present.append_null();
        } else {
            present.append_n_non_nulls(range.len());
            children.extend(range);
        }
        parents.resize(children.len(), row as u32);
    }
    let (parents, children) = (UInt32Array::from(parents), UInt32Array::new(children.into(), present.finish()));

    let kept = Batch { rows: batch.rows.project(&unnest.keep)?, ..batch.clone() };
    let widest_row: usize = kept.rows.columns().iter().map(|column| widest_value(column)).sum();
    let rows_per_batch = (MAX_UNNESTED_BYTES / widest_row.max(1)).clamp(1, BATCH_ROWS);
    for start in (0..parents.len()).step_by(rows_per_batch) {
        let len = rows_per_batch.min(parents.len() - start);
        let repeated = kept.take(&parents.slice(start, len))?;
        let mut columns = repeated.rows.columns().to_vec();
        columns.extend(flatten(pick(&elements, &children.slice(start, len))?)?);
        emit(repeated.with_columns(schema, columns)?)?;
    }
    Ok(())
}

/// `indices` rise, and are nearly always consecutive: then nothing is copied.
fn pick(elements: &ArrayRef, indices: &UInt32Array) -> Result<ArrayRef> {
    let (first, last) = (indices.value(0) as usize, indices.value(indices.len() - 1) as usize);
    if indices.null_count() == 0 && last - first + 1 == indices.len() {
        Ok(elements.slice(first, indices.len()))
    } else if elements.is_empty() {
        Ok(arrow::array::new_null_array(elements.data_type(), indices.len()))
    } else {
        Ok(take(elements, indices, None)?)
    }
}

fn flatten(elements: ArrayRef) -> Result<Vec<ArrayRef>> {
    match elements.as_struct_opt() {
        None => Ok(vec![elements]),
        Some(rows) if rows.null_count() == 0 => Ok(rows.columns().to_vec()),
        Some(rows) => {
            let absent = is_null(rows)?;
            Ok(rows.columns().iter().map(|field| nullif(field, &absent)).collect::<Result<_, _>>()?)
        }
    }
}

/// An upper bound on the bytes of one value.
fn widest_value(column: &dyn Array) -> usize {
    let longest = |offsets: &OffsetBuffer<i32>| offsets.lengths().max().unwrap_or(0);
    match column.data_type() {
        DataType::Utf8 => longest(column.as_string::<i32>().offsets()),
        DataType::Binary => longest(column.as_binary::<i32>().offsets()),
        DataType::List(_) | DataType::Map(..) => {
            let (offsets, elements) = parts(column);
            let used = elements.slice(offsets[0] as usize, (offsets[column.len()] - offsets[0]) as usize);
            longest(offsets).saturating_mul(widest_value(&used))
        }
        DataType::Struct(_) => column.as_struct().columns().iter().map(|field| widest_value(field)).sum(),
        other => other.primitive_width().unwrap_or(1),
    }
}
