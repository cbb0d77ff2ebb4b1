//! Ships one input of a join, less the rows that can do nothing there.

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::buffer::NullBuffer;

use super::layout::Layout;
use super::{LEFT, RIGHT};
use crate::batch::Batch;
use crate::codec::encode_rows;
use crate::counts::Counts;
use crate::effects::Rejects;
use crate::error::Result;
use crate::graph::{Deletes, Join, JoinTiming};
use crate::operators::process::Shipper;
use crate::operators::project::without;
use crate::operators::{Lateness, Sender};

pub(super) struct JoinSender {
    key: Vec<usize>,
    /// The key columns in which a NULL matches nothing.
    strict: Vec<usize>,
    /// The input is a changelog of versions, where an update is only a new version.
    shortens_updates: bool,
    keyed: Shipper,
    /// For rows with a NULL key, if the output shows them. They go under an empty key.
    unmatched: Option<Shipper>,
    side: usize,
    null_keys: u64,
}

impl JoinSender {
    pub(super) fn new(join: &Join, layout: &Layout, side: usize) -> Self {
        let columns =
            join.keys.iter().map(|key| (if side == LEFT { key.left } else { key.right }, key.null_equals_null));
        let key: Vec<_> = columns.clone().map(|(column, _)| column).collect();
        let time = join.timing.time_columns().map(|columns| columns[side]);
        let is_changelog = matches!(join.timing, JoinTiming::Temporal { deletes: Deletes::Changelog, .. });
        Self {
            strict: columns.filter(|(_, null_equals_null)| !null_equals_null).map(|(column, _)| column).collect(),
            shortens_updates: is_changelog && side == RIGHT,
            keyed: Shipper::new(side, &key, &[], time),
            unmatched: layout.shows_alone(side, false).then(|| Shipper::new(side, &[], &[], time)),
            key,
            side,
            null_keys: 0,
        }
    }

    /// The retractions after which the same record inserts a row with the same key.
    fn first_halves(&self, batch: &Batch) -> Result<Vec<usize>> {
        if !self.shortens_updates || batch.weights.is_none() {
            return Ok(Vec::new());
        }
        let keys = encode_rows(batch.rows.project(&self.key)?.columns(), batch.len())?;
        let updates = |&row: &usize| {
            (batch.weight(row) < 0 && batch.weight(row + 1) > 0)
                && batch.origin(row) == batch.origin(row + 1)
                && keys.value(row) == keys.value(row + 1)
        };
        Ok((0..batch.len().saturating_sub(1)).filter(updates).collect())
    }
}

impl Sender for JoinSender {
    fn push(&mut self, batch: &Batch, lateness: Lateness<'_>, rejects: &mut Rejects<'_>) -> Result<()> {
        let batch = &without(batch, &self.first_halves(batch)?)?;
        let nulls = self.strict.iter().map(|&column| batch.rows.column(column).logical_nulls());
        let nulls = nulls.fold(None, |all, more| NullBuffer::union(all.as_ref(), more.as_ref()));
        let Some(has_key) = nulls.filter(|nulls| nulls.null_count() > 0).map(NullBuffer::into_inner) else {
            return self.keyed.push(batch, lateness, rejects);
        };
        self.null_keys += (!&has_key).set_indices().filter(|&row| batch.weight(row) > 0).count() as u64;
        if let Some(unmatched) = &mut self.unmatched {
            unmatched.push(&batch.filter(&BooleanArray::new(!&has_key, None))?, lateness, rejects)?;
        }
        self.keyed.push(&batch.filter(&BooleanArray::new(has_key, None))?, lateness, rejects)
    }

    fn drain(&mut self) -> Result<Vec<RecordBatch>> {
        let mut batches = self.keyed.drain()?;
        if let Some(unmatched) = &mut self.unmatched {
            batches.extend(unmatched.drain()?);
        }
        Ok(batches)
    }

    fn take_counts(&mut self, counts: &mut Counts) {
        counts.null_keys[self.side] += std::mem::take(&mut self.null_keys);
    }

    fn pending_bytes(&self) -> usize {
        self.keyed.pending_bytes() + self.unmatched.as_ref().map_or(0, Shipper::pending_bytes)
    }
}
