//! Rows that wait for the end of the run, to have their retractions folded in and to be sorted.

use std::mem;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use trift_connectors::JsonRows;
use trift_dataflow::{Batch, Error, Piles, Spill, encode_rows};

/// Shards emit in no fixed order. A result up to this size is sorted, so that it reads well and every run prints the
/// same. A larger one is not worth the time and the memory.
const MAX_SORTED_ROWS: usize = 100_000;
const ROWS_PER_BATCH: usize = 8_192;
/// Retractions are folded in before the end once they are this many, and a quarter of the rows held.
const MIN_FOLDED_RETRACTIONS: usize = 1 << 16;

/// A batch, and a row in it.
type Place = (usize, usize);

pub(crate) struct HeldRows {
    updating: bool,
    /// They come in the order that the query asks for.
    keeps_order: bool,
    batches: Vec<Batch>,
    /// With those already given back.
    rows: usize,
    /// Since the last fold.
    retractions: usize,
    /// With its own limit, by which a large result that updates is folded one partition at a time.
    piles: Option<(Piles, usize)>,
    has_piled: bool,
    bytes: usize,
}

impl HeldRows {
    pub(crate) fn new(updating: bool, keeps_order: bool, spill: Option<Spill>) -> Self {
        let piles =
            spill.filter(|_| updating && !keeps_order).map(|spill| (Piles::new(spill.clone()), spill.held_bytes));
        Self { updating, keeps_order, batches: Vec::new(), rows: 0, retractions: 0, piles, has_piled: false, bytes: 0 }
    }

    /// Gives back the rows that there is no reason to hold any longer.
    pub(crate) fn add(&mut self, batch: Batch) -> Result<Vec<Batch>, Error> {
        self.bytes += batch.rows.get_array_memory_size();
        self.rows += batch.len();
        self.retractions += batch.weights.iter().flatten().filter(|&&weight| weight < 0).count();
        self.batches.push(batch);
        if self.retractions > MIN_FOLDED_RETRACTIONS.max(self.rows / 4) {
            // A retraction that has overtaken its insertion stays.
            let folded = self.folded()?;
            (self.batches, self.rows, self.retractions) = (self.gather(&folded)?, folded.len(), 0);
        }
        if self.has_piled
            || self.rows > MAX_SORTED_ROWS && self.piles.as_ref().is_some_and(|(_, limit)| self.bytes > *limit)
        {
            self.pile_up()?;
        }
        Ok(if !self.updating && self.rows > MAX_SORTED_ROWS { mem::take(&mut self.batches) } else { Vec::new() })
    }

    /// Each row goes with its weight as a last column, to where its retractions go.
    fn pile_up(&mut self) -> Result<(), Error> {
        let Some((piles, _)) = &mut self.piles else { return Ok(()) };
        (self.has_piled, self.rows, self.retractions) = (true, 0, 0);
        for batch in self.batches.drain(..) {
            let weights: ArrayRef =
                Arc::new(Int64Array::from_iter_values((0..batch.len()).map(|row| batch.weight(row))));
            let fields =
                [&batch.rows.schema_ref().fields()[..], &[Arc::new(Field::new("", DataType::Int64, false))]].concat();
            let weighted =
                RecordBatch::try_new(Arc::new(Schema::new(fields)), [batch.rows.columns(), &[weights]].concat())?;
            piles.add(&weighted, encode_rows(batch.rows.columns(), batch.len())?.iter().flatten())?;
        }
        Ok(())
    }

    /// Batches in which every row is one insertion, some at a time.
    pub(crate) fn into_final_rows(mut self) -> impl Iterator<Item = Result<Vec<Batch>, Error>> {
        (0..if self.has_piled { Piles::PARTITIONS } else { 1 }).map(move |partition| {
            while let Some((piles, _)) = self.piles.as_mut().filter(|_| self.has_piled)
                && let taken @ [_, ..] = &mut piles.take(partition)?[..]
            {
                for rows in taken {
                    let weights =
                        rows.remove_column(rows.num_columns() - 1).as_primitive::<Int64Type>().values().clone();
                    self.rows += rows.num_rows();
                    self.batches.push(Batch { rows: rows.clone(), weights: Some(weights), origins: None });
                }
            }
            let rows = self.take_final_rows()?;
            (self.batches, self.rows) = Default::default();
            Ok(rows)
        })
    }

    fn take_final_rows(&mut self) -> Result<Vec<Batch>, ArrowError> {
        let only_insertions = |batch: &Batch| batch.weights.iter().flatten().all(|&weight| weight == 1);
        if self.batches.is_empty()
            || (self.has_piled || self.rows > MAX_SORTED_ROWS) && self.batches.iter().all(only_insertions)
        {
            return Ok(mem::take(&mut self.batches));
        }
        let copies = self.folded()?.into_iter().flat_map(|(place, copies)| (0..copies).map(move |_| (place, 1)));
        self.gather(&copies.collect::<Vec<_>>())
    }

    /// Each distinct row whose weights do not cancel, with their sum, in the order of output.
    fn folded(&self) -> Result<Vec<(Place, i64)>, ArrowError> {
        let columns: Vec<_> = self.batches.iter().map(|batch| sortable_columns(&batch.rows)).collect();
        let converter = RowConverter::new(columns[0].iter().map(sort_field).collect())?;
        let keys = columns.iter().map(|columns| converter.convert_columns(columns)).collect::<Result<Vec<_>, _>>()?;
        let mut rows = Vec::with_capacity(self.rows);
        for (batch, keys) in keys.iter().enumerate() {
            rows.extend(keys.iter().enumerate().map(|(row, key)| (key.data(), (batch, row))));
        }
        rows.sort_unstable();

        let sums = rows.chunk_by(|(left, _), (right, _)| left == right).map(|equal| {
            (equal[0].1, equal.iter().map(|&(_, (batch, row))| self.batches[batch].weight(row)).sum::<i64>())
        });
        let mut folded: Vec<_> = sums.filter(|&(_, sum)| sum != 0).collect();
        if self.keeps_order {
            folded.sort_unstable();
        }
        Ok(folded)
    }

    fn gather(&self, rows: &[(Place, i64)]) -> Result<Vec<Batch>, ArrowError> {
        let batches: Vec<_> = self.batches.iter().map(|batch| &batch.rows).collect();
        let gather = |rows: &[(Place, i64)]| {
            let (places, weights): (Vec<_>, Vec<_>) = rows.iter().copied().unzip();
            let weights = weights.iter().any(|&weight| weight != 1).then(|| weights.into());
            Ok(Batch { rows: interleave_record_batch(&batches, &places)?, weights, origins: None })
        };
        rows.chunks(ROWS_PER_BATCH).map(gather).collect()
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
