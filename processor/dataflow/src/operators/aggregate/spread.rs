//! Where a row is in only a few windows, its cell's lanes go to each of them, and they close as tumbling ones do.
//! Merging columns a few times over is cheaper than waking each key for each window.

use std::sync::Arc;

use arrow::array::{BinaryBuilder, RecordBatch};

use super::combine::{Combine, partials};
use super::partials::Partials;
use super::totals::integer_bytes;
use crate::batch::Batch;
use crate::effects::Rejects;
use crate::error::Result;
use crate::operators::{Lateness, Sender};

/// With more windows to a row, they share slices.
pub(super) const MOST_WINDOWS: i64 = 8;

pub(super) struct Spread {
    /// Without bags.
    pub(super) held: Partials,
    /// From one window's end to the next.
    pub(super) step_ms: i64,
    /// What it has absorbed, which is spread already.
    pub(super) absorbed: Combine,
}

impl Sender for Spread {
    fn push(&mut self, batch: &Batch, lateness: Lateness<'_>, rejects: &mut Rejects<'_>) -> Result<()> {
        self.held.push(batch, lateness, rejects)
    }

    fn drain(&mut self) -> Result<Vec<RecordBatch>> {
        let (cells, mut batches, mut key) = (&self.held.cells, self.absorbed.drain()?, Vec::new());
        for numbers in cells.numbers().chunks(self.held.batch_len().div_ceil(MOST_WINDOWS as usize)) {
            let (mut keys, mut copies) = (BinaryBuilder::new(), Vec::new());
            for &number in numbers {
                let cell = &cells.all[number as usize];
                for end in (cell.span.0..=cell.span.1).step_by(self.step_ms as usize) {
                    key.clear();
                    key.extend(integer_bytes(end));
                    key.extend_from_slice(cells.keys.key(cell.key));
                    keys.append_value(&key);
                    copies.push(number);
                }
            }
            batches.push(partials(Arc::new(keys.finish()), self.held.totals(&copies))?);
        }
        self.held.clear();
        Ok(batches)
    }

    fn absorb(&mut self, drained: &RecordBatch) -> Result<()> {
        self.absorbed.absorb(drained)
    }

    fn pending_bytes(&self) -> usize {
        self.held.pending_bytes() * MOST_WINDOWS as usize + self.absorbed.pending_bytes()
    }
}
