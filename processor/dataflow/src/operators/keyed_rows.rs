//! Whole rows under a key, as views and upsert operators shuffle and store them.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use trift_config::job::{MAX_KEY_BYTES, MAX_ROW_BYTES};

use super::project::without;
use super::{BATCH_BYTES, BATCH_ROWS, Lateness, Sender};
use crate::batch::{Batch, record_batch};
use crate::codec::{RowDecoder, encode_rows};
use crate::effects::{RejectKind, Rejects};
use crate::error::{Error, Result};
use crate::key_table::KeyTable;
use crate::shuffle::{binary_column, integer_column};

/// A stored row and how many times it occurs: the count as 8 big-endian bytes, then the encoded row.
#[derive(Clone, Copy, Debug)]
pub struct CountedRow<'a> {
    pub count: i64,
    pub row: &'a [u8],
}

impl<'a> CountedRow<'a> {
    pub fn decode(value: &'a [u8]) -> Result<Self> {
        let (count, row) = value.split_first_chunk().ok_or(Error::Damaged("a stored row has no count"))?;
        Ok(Self { count: i64::from_be_bytes(*count), row })
    }

    pub(super) fn encode(self) -> Vec<u8> {
        [&self.count.to_be_bytes(), self.row].concat()
    }
}

/// Stands for a row in a key, whatever the row's size.
pub(super) fn row_digest(row: &[u8]) -> [u8; 16] {
    xxhash_rust::xxh3::xxh3_128(row).to_be_bytes()
}

pub(super) enum KeyOf {
    Columns(Vec<usize>),
    WholeRow,
}

/// Sends each change as (key, row, weight), and its watermark too if asked.
pub(super) struct RowSender {
    key: KeyOf,
    sends_watermarks: bool,
    pending: Vec<RecordBatch>,
    pending_bytes: usize,
}

impl RowSender {
    pub(super) fn new(key: KeyOf, sends_watermarks: bool) -> Self {
        Self { key, sends_watermarks, pending: Vec::new(), pending_bytes: 0 }
    }
}

impl Sender for RowSender {
    fn push(&mut self, batch: &Batch, lateness: Lateness<'_>, rejects: &mut Rejects<'_>) -> Result<()> {
        let rows = encode_rows(batch.rows.columns(), batch.len())?;
        let keys = match &self.key {
            KeyOf::Columns(key) => encode_rows(batch.rows.project(key)?.columns(), batch.len())?,
            KeyOf::WholeRow => BinaryArray::from_iter_values((0..batch.len()).map(|row| row_digest(rows.value(row)))),
        };
        let mut oversized = too_long(batch, &keys, "its key", MAX_KEY_BYTES, rejects);
        oversized.extend(too_long(batch, &rows, "it", MAX_ROW_BYTES, rejects));
        self.pending_bytes += keys.value_data().len() + rows.value_data().len();
        let weights = Int64Array::from_iter_values((0..batch.len()).map(|row| batch.weight(row)));
        let mut columns: Vec<(_, ArrayRef)> =
            vec![("key", Arc::new(keys)), ("row", Arc::new(rows)), ("weight", Arc::new(weights))];
        columns.extend(self.sends_watermarks.then(|| ("watermark", Arc::new(lateness.of_rows(batch)) as _)));
        self.pending.push(without(&Batch::insertions(RecordBatch::try_from_iter(columns)?), &oversized)?.rows);
        Ok(())
    }

    fn drain(&mut self) -> Result<Vec<RecordBatch>> {
        self.pending_bytes = 0;
        Ok(std::mem::take(&mut self.pending))
    }

    fn pending_bytes(&self) -> usize {
        self.pending_bytes
    }
}

/// Rejects and lists the rows whose entry in `encoded` is over `limit` bytes.
pub(super) fn too_long(
    batch: &Batch,
    encoded: &BinaryArray,
    what: &str,
    limit: usize,
    rejects: &mut Rejects<'_>,
) -> Vec<usize> {
    let over = encoded.offsets().lengths().enumerate().filter(|&(_, len)| len > limit);
    over.map(|(row, len)| {
        rejects.add(batch, row, RejectKind::Failed, || format!("{what} takes {len} bytes, and the limit is {limit}"));
        row
    })
    .collect()
}

#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    pub(super) key: &'a [u8],
    pub(super) row: &'a [u8],
    pub(super) weight: i64,
}

/// What a [`RowSender`] sent during one step.
#[derive(Default)]
pub(super) struct Received {
    batches: Vec<(BinaryArray, BinaryArray, Int64Array)>,
    pub(super) bytes: usize,
}

impl Received {
    pub(super) fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        let (keys, encoded) = (binary_column(rows, 0)?, binary_column(rows, 1)?);
        let weights = integer_column(rows, 2)?;
        self.bytes += keys.value_data().len() + encoded.value_data().len();
        self.batches.push((keys.clone(), encoded.clone(), weights.clone()));
        Ok(())
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        self.batches.iter().flat_map(|(keys, rows, weights)| {
            weights.values().iter().enumerate().map(|(at, &weight)| Change {
                key: keys.value(at),
                row: rows.value(at),
                weight,
            })
        })
    }

    /// Folds each key's changes in their order. Keys come in the order in which they first appeared.
    pub(super) fn by_key<'a, T>(
        &'a self,
        first: impl Fn(Change<'a>) -> T,
        next: impl Fn(&mut T, Change<'a>),
    ) -> Vec<T> {
        let (mut keys, mut folded) = (KeyTable::default(), Vec::new());
        for change in self.changes() {
            match folded.get_mut(keys.intern(change.key) as usize) {
                Some(so_far) => next(so_far, change),
                None => folded.push(first(change)),
            }
        }
        folded
    }

    pub(super) fn last_of_each_key(&self) -> Vec<Change<'_>> {
        self.by_key(|change| change, |last, change| *last = change)
    }
}

/// Encoded rows and their weights as batches.
pub(super) fn decode_changes(schema: &SchemaRef, changes: &[(impl AsRef<[u8]>, i64)]) -> Result<Vec<Batch>> {
    let batch = |changes: &[(_, i64)]| {
        let rows = changes.iter().map(|(row, _)| AsRef::<[u8]>::as_ref(row));
        let rows = record_batch(schema, RowDecoder::for_schema(schema)?.decode(rows)?, changes.len())?;
        Ok(Batch { rows, weights: Some(changes.iter().map(|&(_, weight)| weight).collect()), origins: None })
    };
    let longest = changes.iter().map(|(row, _)| row.as_ref().len()).max().unwrap_or(0);
    changes.chunks((BATCH_BYTES / longest.max(1)).clamp(1, BATCH_ROWS)).map(batch).collect()
}
