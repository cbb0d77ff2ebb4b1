//! Between upserts, where a key's latest row replaces the one before, and retractions with insertions.

use std::collections::BTreeMap;
use std::mem::take;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::keyed_rows::{Change, CountedRow, Received, decode_changes, row_digest};
use super::{Receiver, Turn};
use crate::batch::Batch;
use crate::effects::Rejects;
use crate::error::{Error, Result};
use crate::shuffle::{integer_column, key_group};
use crate::state::{Backing, StateMap};

const NO_WATERMARK: Error = Error::Damaged("a stored row has no watermark");

/// Remembers each key's row, in order to retract it when the next upsert comes.
///
/// A value is the watermark that judged the row, as 8 big-endian bytes, then the row.
pub(super) struct Normalize {
    schema: SchemaRef,
    rows: StateMap,
    received: Received,
    /// Before a window, each change is emitted, with the watermark of the record that caused it. A row counts in a
    /// window that closes before it is replaced, wherever a step ends.
    goes_by_row: bool,
    received_watermarks: Vec<i64>,
    emitted_watermarks: Vec<i64>,
}

impl Normalize {
    pub(super) fn new(schema: SchemaRef, backing: Backing, goes_by_row: bool) -> Self {
        let (received, received_watermarks, emitted_watermarks) = Default::default();
        Self { schema, rows: StateMap::new(backing), received, goes_by_row, received_watermarks, emitted_watermarks }
    }
}

impl Receiver for Normalize {
    fn apply(&mut self, rows: &RecordBatch, watermark: i64, _: &mut Rejects<'_>) -> Result<()> {
        if self.goes_by_row {
            self.received_watermarks.extend(integer_column(rows, 3)?.values().iter().map(|&own| own.max(watermark)));
        }
        self.received.add(rows)
    }

    fn flush(&mut self, Turn { changes, .. }: Turn<'_>) -> Result<Vec<Batch>> {
        let mut output = Vec::new();
        let (received, watermarks) = (take(&mut self.received), take(&mut self.received_watermarks));
        let upserts = if self.goes_by_row { received.changes().collect() } else { received.last_of_each_key() };
        for (place, upsert) in upserts.into_iter().enumerate() {
            let stored = self.rows.get(upsert.key)?;
            let before = stored.as_ref().map(|value| value.split_first_chunk().ok_or(NO_WATERMARK)).transpose()?;
            let after = (upsert.weight > 0).then_some(upsert.row);
            if before.map(|(_, row)| row) == after && !self.rows.backing.keys_expire {
                continue;
            }
            let watermark = watermarks.get(place).copied().unwrap_or(i64::MIN);
            // A row that came too late for its window must not be taken out of it.
            let retraction = before.map(|(judged, row)| (row, -1, watermark.max(i64::from_be_bytes(*judged))));
            for (row, weight, watermark) in retraction.into_iter().chain(after.map(|row| (row, 1, watermark))) {
                output.push((row.to_vec(), weight));
                self.emitted_watermarks.extend(self.goes_by_row.then_some(watermark));
            }
            let value = after.map(|row| [&watermark.to_be_bytes(), row].concat());
            self.rows.write(key_group(upsert.key), upsert.key.to_vec(), value);
        }
        self.rows.checkpoint(changes);
        decode_changes(&self.schema, &output)
    }

    fn pending_bytes(&self) -> usize {
        self.received.bytes
    }

    fn take_row_watermarks(&mut self) -> Vec<i64> {
        take(&mut self.emitted_watermarks)
    }
}

/// Passes on each key's last change. It needs no state, since one shard sees all of a key's changes in order.
pub(super) struct Upserts {
    schema: SchemaRef,
    received: Received,
}

impl Upserts {
    pub(super) fn new(schema: SchemaRef) -> Self {
        Self { schema, received: Received::default() }
    }
}

impl Receiver for Upserts {
    fn apply(&mut self, rows: &RecordBatch, _: i64, _: &mut Rejects<'_>) -> Result<()> {
        self.received.add(rows)
    }

    fn flush(&mut self, _: Turn<'_>) -> Result<Vec<Batch>> {
        let received = take(&mut self.received);
        let output: Vec<_> =
            received.last_of_each_key().into_iter().map(|last| (last.row, last.weight.signum())).collect();
        decode_changes(&self.schema, &output)
    }

    fn pending_bytes(&self) -> usize {
        self.received.bytes
    }
}

/// Upserts on a key that rows from several shards may share, so that one row's insertion can overtake another's
/// retraction. It keeps every live row of a key, and shows the one inserted last.
///
/// An entry's key is the upsert key and the row's digest. Its value is the row's rank in order of insertion, as 8
/// big-endian bytes, then a [`CountedRow`].
pub(super) struct CountedUpserts {
    schema: SchemaRef,
    entries: StateMap,
    received: Received,
}

#[derive(Clone, Copy)]
struct Candidate<'a> {
    rank: u64,
    counted: CountedRow<'a>,
}

impl CountedUpserts {
    pub(super) fn new(schema: SchemaRef, backing: Backing) -> Self {
        Self { schema, entries: StateMap::new(backing), received: Received::default() }
    }

    /// Applies one key's changes, and gives the upsert that they amount to.
    fn settle(&mut self, key: &[u8], changes: &[Change<'_>]) -> Result<Option<(Vec<u8>, i64)>> {
        let stored = self.entries.with_prefix(key)?;
        let mut candidates = BTreeMap::new();
        for (entry_key, value) in &stored {
            let (rank, counted) = value.split_first_chunk().ok_or(Error::Damaged("a stored row has no rank"))?;
            let candidate = Candidate { rank: u64::from_be_bytes(*rank), counted: CountedRow::decode(counted)? };
            candidates.insert(entry_key.clone(), candidate);
        }
        let before = newest(&candidates);
        let mut last_rank = before.map_or(0, |newest| newest.rank);
        for change in changes {
            let entry_key = [key, &row_digest(change.row)].concat();
            let absent = Candidate { rank: 0, counted: CountedRow { count: 0, row: change.row } };
            let candidate = candidates.entry(entry_key.clone()).or_insert(absent);
            let count = candidate.counted.count + change.weight;
            candidate.counted.count = if self.entries.backing.keeps(count) { count } else { 0 };
            if change.weight > 0 {
                last_rank += 1;
                candidate.rank = last_rank;
            }
            let value = [&candidate.rank.to_be_bytes(), candidate.counted.encode().as_slice()].concat();
            self.entries.write(key_group(key), entry_key, (candidate.counted.count != 0).then_some(value));
        }
        Ok(match (before.map(|shown| shown.counted.row), newest(&candidates).map(|shown| shown.counted.row)) {
            (before, after) if before == after => None,
            (_, Some(after)) => Some((after.to_vec(), 1)),
            (before, None) => before.map(|row| (row.to_vec(), -1)),
        })
    }
}

fn newest<'a>(candidates: &BTreeMap<Vec<u8>, Candidate<'a>>) -> Option<Candidate<'a>> {
    candidates.values().filter(|candidate| candidate.counted.count > 0).max_by_key(|candidate| candidate.rank).copied()
}

impl Receiver for CountedUpserts {
    fn apply(&mut self, rows: &RecordBatch, _: i64, _: &mut Rejects<'_>) -> Result<()> {
        self.received.add(rows)
    }

    fn flush(&mut self, Turn { changes, .. }: Turn<'_>) -> Result<Vec<Batch>> {
        let mut output = Vec::new();
        for of_one_key in take(&mut self.received).by_key(|change| vec![change], Vec::push) {
            output.extend(self.settle(of_one_key[0].key, &of_one_key)?);
        }
        self.entries.checkpoint(changes);
        decode_changes(&self.schema, &output)
    }

    fn pending_bytes(&self) -> usize {
        self.received.bytes
    }
}
