//! Rows that wait for the end of the run, to have their retractions folded in and to be sorted.

use std::mem;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use trift_connectors::JsonRows;
use trift_dataflow::Batch;

/// Shards emit in no fixed order. A result up to this size is sorted, so that it reads well and every run prints the
/// same. A larger one is not worth the time and the memory.
const MAX_SORTED_ROWS: usize = 100_000;
const ROWS_PER_BATCH: usize = 8_192;

pub(crate) struct HeldRows {
    updating: bool,
    batches: Vec<Batch>,
    /// With those already given back.
    rows_added: usize,
}

impl HeldRows {
    pub(crate) fn new(updating: bool) -> Self {
        Self { updating, batches: Vec::new(), rows_added: 0 }
    }

    /// Gives back the rows that there is no reason to hold any longer.
    pub(crate) fn add(&mut self, batch: Batch) -> Vec<Batch> {
        self.rows_added += batch.len();
        self.batches.push(batch);
        if !self.updating && self.rows_added > MAX_SORTED_ROWS { mem::take(&mut self.batches) } else { Vec::new() }
    }

    /// Batches in which every row is one insertion.
    pub(crate) fn into_final_rows(self) -> Result<Vec<Batch>, ArrowError> {
        let only_insertions = |batch: &Batch| batch.weights.iter().flatten().all(|&weight| weight == 1);
        if self.batches.is_empty() || self.rows_added > MAX_SORTED_ROWS && self.batches.iter().all(only_insertions) {
            return Ok(self.batches);
        }
        let columns: Vec<_> = self.batches.iter().map(|batch| sortable_columns(&batch.rows)).collect();
        let converter = RowConverter::new(columns[0].iter().map(sort_field).collect())?;
        let keys = columns.iter().map(|columns| converter.convert_columns(columns)).collect::<Result<Vec<_>, _>>()?;
        let mut rows = Vec::with_capacity(self.rows_added);
        for (batch, keys) in keys.iter().enumerate() {
            rows.extend(keys.iter().enumerate().map(|(row, key)| (key.data(), (batch, row))));
        }
        rows.sort_unstable_by_key(|&(key, _)| key);

        let mut survivors = Vec::new();
        for equal in rows.chunk_by(|(left, _), (right, _)| left == right) {
            let copies: i64 = equal.iter().map(|&(_, (batch, row))| self.batches[batch].weight(row)).sum();
            survivors.extend((0..copies).map(|_| equal[0].1));
        }
        let batches: Vec<_> = self.batches.iter().map(|batch| &batch.rows).collect();
        let gather = |places| interleave_record_batch(&batches, places).map(Batch::insertions);
        survivors.chunks(ROWS_PER_BATCH).map(gather).collect()
    }
}

fn sort_field(column: &ArrayRef) -> SortField {
    SortField::new(column.data_type().clone())
}

/// A column that Arrow cannot order is ordered by its text.
fn sortable_columns(rows: &RecordBatch) -> Vec<ArrayRef> {
    let as_text = |column: usize| {
        let json = JsonRows::new(rows);
        let texts = (0..rows.num_rows()).map(|row| {
            let mut text = Vec::new();
            json.write_text(row, column, &mut text).then_some(text)
        });
        Arc::new(texts.collect::<BinaryArray>()) as ArrayRef
    };
    let sortable = |column: &ArrayRef| RowConverter::supports_fields(&[sort_field(column)]);
    let columns = rows.columns().iter().enumerate();
    columns.map(|(index, column)| if sortable(column) { column.clone() } else { as_text(index) }).collect()
}
