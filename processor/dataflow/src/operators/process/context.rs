//! What a logic works with during a step.

use arrow::datatypes::SchemaRef;

use super::{ALARMS, Arrival};
use crate::batch::{Batch, record_batch};
use crate::ceiling::bytes_of;
use crate::codec::RowDecoder;
use crate::collections::Collections;
use crate::effects::{RejectKind, Rejects};
use crate::error::{Error, Result};
use crate::graph::OperatorId;
use crate::operators::keyed_rows::decode_changes;
use crate::operators::{BATCH_BYTES, BATCH_ROWS};
use crate::state::{Backing, Changes, Keyspace, Store};

/// A logic's own sections of state are numbered from this.
pub(crate) const FIRST_SECTION: u8 = 2;
/// A larger row takes more of a step's allowance.
const ORDINARY_ROW_BYTES: usize = 256;

pub(crate) struct Context<'a, 'r> {
    pub(crate) state: &'a mut Collections,
    /// What this step reaches, once its rows have been taken. Those are judged by their own.
    pub(crate) watermark: i64,
    pub(crate) clock_ms: i64,
    pub(crate) rejects: &'a mut Rejects<'r>,
    /// Spares an allocation for each row.
    pub(crate) scratch: Vec<u8>,
    sequence: &'a mut Sequence,
    inputs: &'a [SchemaRef],
    output: &'a SchemaRef,
    allowance: usize,
    /// The size of the output at which the step is full whatever its allowance.
    max_bytes: usize,
    batches: Vec<Batch>,
    batches_bytes: usize,
    /// Emitted rows that are not yet a batch, back to back, with each one's end and weight.
    bytes: Vec<u8>,
    rows: Vec<(usize, i64)>,
    alarm: Vec<u8>,
}

impl<'a, 'r> Context<'a, 'r> {
    pub(super) fn new(
        state: &'a mut Collections,
        sequence: &'a mut Sequence,
        (inputs, output): (&'a [SchemaRef], &'a SchemaRef),
        (watermark, clock_ms, allowance): (i64, i64, usize),
        rejects: &'a mut Rejects<'r>,
    ) -> Self {
        let (scratch, batches, batches_bytes, bytes, rows, alarm) = Default::default();
        Self {
            state,
            watermark,
            clock_ms,
            rejects,
            scratch,
            sequence,
            inputs,
            output,
            allowance,
            max_bytes: usize::MAX,
            batches,
            batches_bytes,
            bytes,
            rows,
            alarm,
        }
    }

    /// Emits a row, given as encoded parts that together have the output's columns.
    pub(crate) fn emit(&mut self, parts: &[&[u8]], weight: i64) -> Result<()> {
        let start = self.bytes.len();
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.rows.push((self.bytes.len(), weight));
        self.charge(1 + (self.bytes.len() - start) / ORDINARY_ROW_BYTES);
        if self.rows.len() >= BATCH_ROWS || self.bytes.len() >= BATCH_BYTES { self.close_batch() } else { Ok(()) }
    }

    pub(crate) fn emit_batch(&mut self, batch: Batch) -> Result<()> {
        self.close_batch()?;
        let bytes = bytes_of(batch.rows.columns());
        self.charge(batch.len().max(bytes / ORDINARY_ROW_BYTES));
        self.keep(batch, bytes)
    }

    fn keep(&mut self, batch: Batch, bytes: usize) -> Result<()> {
        // Rows without columns still cost their readers something.
        self.batches_bytes += bytes.max(batch.len());
        self.batches.push(batch);
        self.state.backing().ceiling.check_output(self.batches_bytes)
    }

    /// Counts work that is not emitted at once, in rows, against the step's allowance.
    pub(crate) fn charge(&mut self, rows: usize) {
        self.allowance = self.allowance.saturating_sub(rows);
    }

    /// Whether the step has done enough, so that what can wait should.
    pub(crate) fn is_full(&self) -> bool {
        self.allowance == 0 || self.output_bytes() >= self.max_bytes
    }

    fn output_bytes(&self) -> usize {
        self.batches_bytes + self.bytes.len()
    }

    /// How many more rows make the step full.
    pub(crate) fn allowance(&self) -> usize {
        self.allowance
    }

    /// Allows `rows` more, and `extra` beyond them for as long as the output is that of twice `rows` ordinary ones.
    pub(super) fn allow_at_least(&mut self, rows: usize, extra: usize) {
        let rows = self.allowance.max(rows);
        self.allowance = rows.saturating_add(extra);
        self.max_bytes = self.output_bytes().saturating_add(rows.saturating_mul(2 * ORDINARY_ROW_BYTES));
    }

    /// Has the key woken once the watermark reaches `time`. Setting the same alarm again changes nothing.
    pub(crate) fn set_alarm(&mut self, key: &[u8], time: i64) {
        self.name_alarm(key, time);
        self.state.open(ALARMS, &[]).on_behalf_of(key).put(&self.alarm, &[]);
    }

    pub(crate) fn clear_alarm(&mut self, key: &[u8], time: i64) {
        self.name_alarm(key, time);
        self.state.open(ALARMS, &[]).on_behalf_of(key).remove(&self.alarm);
    }

    fn name_alarm(&mut self, key: &[u8], time: i64) {
        self.alarm.clear();
        self.alarm.extend_from_slice(&ordered_time(time));
        self.alarm.extend_from_slice(key);
    }

    /// A number above all that any key of this shard has had.
    pub(crate) fn next_sequence(&mut self) -> u64 {
        self.sequence.next += 1;
        self.sequence.next as u64
    }

    /// Leaves out a row that has its input's columns.
    pub(crate) fn reject(
        &mut self,
        row: &Arrival<'_>,
        kind: RejectKind,
        reason: impl FnOnce() -> String,
    ) -> Result<()> {
        let schema = &self.inputs[row.side];
        let rows = record_batch(schema, RowDecoder::for_schema(schema)?.decode([row.row])?, 1)?;
        self.rejects.add(&Batch { rows, weights: Some(vec![row.weight].into()), origins: None }, 0, kind, reason);
        Ok(())
    }

    /// Gives its time, and leaves its key in `key`.
    pub(super) fn next_due_alarm(&mut self, key: &mut Vec<u8>) -> Result<Option<i64>> {
        let mut alarms = self.state.open(ALARMS, &[]);
        let Some((name, _)) = alarms.first()? else { return Ok(None) };
        let time = time_at(name)?;
        if time > self.watermark {
            return Ok(None);
        }
        name.clone_into(key);
        alarms.on_behalf_of(&key[8..]).remove(key);
        key.drain(..8);
        self.charge(1);
        Ok(Some(time))
    }

    pub(super) fn take_output(&mut self) -> Result<Vec<Batch>> {
        self.close_batch()?;
        Ok(std::mem::take(&mut self.batches))
    }

    fn close_batch(&mut self) -> Result<()> {
        let mut start = 0;
        let rows =
            self.rows.drain(..).map(|(end, weight)| (&self.bytes[std::mem::replace(&mut start, end)..end], weight));
        for mut batch in decode_changes(self.output, &rows.collect::<Vec<_>>())? {
            batch.weights.take_if(|weights| weights.iter().all(|&weight| weight == 1));
            let bytes = bytes_of(batch.rows.columns());
            self.keep(batch, bytes)?;
        }
        self.bytes.clear();
        Ok(())
    }
}

/// Bytes that sort as the time does.
pub fn ordered_time(time: i64) -> [u8; 8] {
    (time ^ i64::MIN).to_be_bytes()
}

/// The [`ordered_time`] with which the bytes begin.
pub fn time_at(bytes: &[u8]) -> Result<i64> {
    Ok(i64::from_be_bytes(*bytes.first_chunk().ok_or(Error::Damaged("an entry has no time"))?) ^ i64::MIN)
}

/// Numbers an operator's arrivals.
pub(crate) struct Sequence {
    id: OperatorId,
    next: i64,
    /// `None` without a store.
    stored: Option<i64>,
}

impl Sequence {
    pub(crate) fn id(label: &str) -> OperatorId {
        OperatorId::of(&format!("{label}/sequence"))
    }

    /// Where an operator by processing time keeps its clock, which must not go back either.
    pub(crate) fn clock_id(label: &str) -> OperatorId {
        OperatorId::of(&format!("{label}/clock"))
    }

    pub(crate) fn stored(id: OperatorId, store: &dyn Store) -> Result<Option<i64>> {
        store.get(Keyspace::of_shard(id).prefix())?.map(|value| time_at(&value)).transpose()
    }

    pub(crate) fn write(id: OperatorId, next: i64, changes: &mut Changes) {
        changes.write(0, Keyspace::of_shard(id), &[], Some(&ordered_time(next)));
    }

    pub(super) fn open(label: &str, backing: &Backing) -> Result<Self> {
        let id = Self::id(label);
        let stored = backing.store.as_deref().map(|store| Self::stored(id, store)).transpose()?;
        Ok(Self { id, next: stored.flatten().unwrap_or(0), stored: stored.map(Option::unwrap_or_default) })
    }

    pub(super) fn checkpoint(&mut self, changes: &mut Changes) {
        if let Some(stored) = self.stored.as_mut().filter(|stored| **stored != self.next) {
            *stored = self.next;
            Self::write(self.id, self.next, changes);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::datatypes::{DataType, Field, Schema};

    use super::*;
    use crate::ceiling::Ceiling;
    use crate::graph::NodeId;

    #[test]
    fn an_extra_allowance_buys_narrow_rows_and_no_more_bytes() {
        let rows_until_full = |row_bytes: usize| {
            let (keyspace, ceiling) = (Keyspace::keyed(OperatorId(1)), Ceiling(usize::MAX));
            let backing = Backing { keyspace, store: None, keys_expire: false, ceiling };
            let (mut sequence, mut state) = (Sequence::open("", &backing).unwrap(), Collections::new(backing).unwrap());
            let output = Arc::new(Schema::new(vec![Field::new("", DataType::Utf8, true)]));
            let rejects = &mut Rejects { node: NodeId(0), list: &mut Vec::new() };
            let mut context = Context::new(&mut state, &mut sequence, (&[], &output), (0, 0, 0), rejects);
            context.allow_at_least(10, 390);
            let row = [&[1], &vec![b'x'; row_bytes - 3][..], &[0, 0]].concat();
            std::iter::from_fn(|| (!context.is_full()).then(|| context.emit(&[&row], 1).unwrap())).count()
        };
        assert_eq!([rows_until_full(8), rows_until_full(1024)], [400, 5]);
    }
}
