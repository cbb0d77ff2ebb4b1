//! The unit in which rows move between operators.

use arrow::array::{ArrayRef, AsArray, BooleanArray, PrimitiveArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{FilterBuilder, take, take_arrays};
use arrow::datatypes::{ArrowPrimitiveType, Int64Type, SchemaRef, UInt32Type};

use crate::error::Result;

/// Rows with signed weights: an update is a retraction followed by an insertion.
///
/// Invariant: `weights` and `origins`, where present, have one entry a row.
#[derive(Clone, Debug)]
pub struct Batch {
    pub rows: RecordBatch,
    /// `None` when every row is one insertion.
    pub weights: Option<ScalarBuffer<i64>>,
    /// For each row, which of the records being pushed it came from. `None` past the first keyed operator.
    pub origins: Option<ScalarBuffer<u32>>,
}

impl Batch {
    pub fn insertions(rows: RecordBatch) -> Self {
        Self { rows, weights: None, origins: None }
    }

    pub fn len(&self) -> usize {
        self.rows.num_rows()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn weight(&self, row: usize) -> i64 {
        self.weights.as_ref().map_or(1, |weights| weights[row])
    }

    pub fn origin(&self, row: usize) -> Option<u32> {
        self.origins.as_ref().map(|origins| origins[row])
    }

    pub fn slice(&self, start: usize, len: usize) -> Self {
        Self {
            rows: self.rows.slice(start, len),
            weights: self.weights.as_ref().map(|weights| weights.slice(start, len)),
            origins: self.origins.as_ref().map(|origins| origins.slice(start, len)),
        }
    }

    /// The same rows, weights and origins under other columns.
    pub(crate) fn with_columns(&self, schema: &SchemaRef, columns: Vec<ArrayRef>) -> Result<Self> {
        let rows = record_batch(schema, columns, self.len())?;
        Ok(Self { rows, weights: self.weights.clone(), origins: self.origins.clone() })
    }

    /// Keeps the rows whose entry is true, and so drops NULL.
    pub(crate) fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        if keep.true_count() == self.len() {
            return Ok(self.clone());
        }
        let predicate = FilterBuilder::new(keep).optimize().build();
        let columns = self.rows.columns().iter().map(|column| predicate.filter(column)).collect::<Result<_, _>>()?;
        let rows = record_batch(self.rows.schema_ref(), columns, predicate.count())?;
        self.select(rows, |side| Ok(predicate.filter(&side)?))
    }

    pub(crate) fn take(&self, indices: &UInt32Array) -> Result<Self> {
        let columns = take_arrays(self.rows.columns(), indices, None)?;
        let rows = record_batch(self.rows.schema_ref(), columns, indices.len())?;
        self.select(rows, |side| Ok(take(&side, indices, None)?))
    }

    /// Pairs `rows` with the weights and origins that the same selection leaves.
    fn select(&self, rows: RecordBatch, selection: impl Fn(ArrayRef) -> Result<ArrayRef>) -> Result<Self> {
        fn side<T: ArrowPrimitiveType>(
            values: &Option<ScalarBuffer<T::Native>>,
            selection: impl Fn(ArrayRef) -> Result<ArrayRef>,
        ) -> Result<Option<ScalarBuffer<T::Native>>> {
            let Some(values) = values else { return Ok(None) };
            let selected = selection(std::sync::Arc::new(PrimitiveArray::<T>::new(values.clone(), None)))?;
            Ok(Some(selected.as_primitive::<T>().values().clone()))
        }
        let weights = side::<Int64Type>(&self.weights, &selection)?;
        Ok(Self { rows, weights, origins: side::<UInt32Type>(&self.origins, &selection)? })
    }
}

/// Unlike Arrow's plain constructor, this allows rows without columns, as `COUNT(*)` reads.
pub(crate) fn record_batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows)).with_match_field_names(false);
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
