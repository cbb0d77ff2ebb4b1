//! The operators. A stateless one is a function of a batch. A keyed one has two halves, which an [`Exchange`] joins.

mod aggregate;
mod exchange;
mod foreign;
mod join;
mod keyed;
mod keyed_rows;
mod over;
mod pattern;
mod process;
mod project;
mod rank;
mod source;
mod spilling;
mod unnest;
mod upserts;
mod view;

use arrow::array::RecordBatch;

pub(crate) use self::exchange::Exchange;
pub(crate) use self::foreign::transform;
pub(crate) use self::keyed::{Keyed, Timing};
pub use self::keyed_rows::CountedRow;
pub(crate) use self::process::{Context, FIRST_SECTION, Sequence, Shipment};
pub use self::process::{ordered_time, time_at};
pub(crate) use self::project::{Runs, filter};
pub use self::source::{Prepared, RecordTimes};
pub use self::spilling::{Piles, Shelf, Shelved, Spill};
pub(crate) use self::unnest::{unnest, without_oversized};
use crate::batch::Batch;
use crate::counts::Counts;
use crate::effects::Rejects;
use crate::error::Result;
use crate::state::Changes;

/// Rows in a batch that an operator makes: enough to hide the cost of a call, few enough to stay in the CPU's cache.
pub(crate) const BATCH_ROWS: usize = 8192;
/// Large rows make shorter batches, as a column of bytes holds at most 2 GiB.
pub(crate) const BATCH_BYTES: usize = 16 << 20;

/// The half of a keyed operator that runs where its input is.
pub(crate) trait Sender: Send {
    fn push(&mut self, batch: &Batch, lateness: Lateness<'_>, rejects: &mut Rejects<'_>) -> Result<()>;

    /// All that was pushed since the last drain, with encoded keys as the first column.
    fn drain(&mut self) -> Result<Vec<RecordBatch>>;

    /// Merges what a like sender has drained into what this one holds. Only an aggregate's can.
    fn absorb(&mut self, _drained: &RecordBatch) -> Result<()> {
        Err(crate::shuffle::MISSHAPEN)
    }

    fn pending_bytes(&self) -> usize;

    /// Adds what only it can count, since the last call.
    fn take_counts(&mut self, _counts: &mut Counts) {}
}

/// The half that runs where the key's state is.
pub(crate) trait Receiver: Send {
    /// `watermark` is the one that the last flush was given.
    fn apply(&mut self, rows: &RecordBatch, watermark: i64, rejects: &mut Rejects<'_>) -> Result<()>;

    /// The step's output.
    fn flush(&mut self, turn: Turn<'_>) -> Result<Vec<Batch>>;

    fn pending_bytes(&self) -> usize;

    /// The event time of the earliest row that it has yet to emit.
    fn earliest_held(&self) -> Option<i64> {
        None
    }

    /// For each row of the last flush, the watermark by which later operators are to judge it. It may give none.
    fn take_row_watermarks(&mut self) -> Vec<i64> {
        Vec::new()
    }

    /// As [`Sender::take_counts`].
    fn take_counts(&mut self, _counts: &mut Counts) {}

    /// Whether it has put off rows that it received.
    fn has_backlog(&self) -> bool {
        false
    }

    fn cached_bytes(&self) -> usize {
        0
    }

    /// Forgets what the store will hold once this step commits, down to `kept_bytes` or further.
    fn evict(&mut self, _kept_bytes: usize) {}
}

/// What a receiver is told at the end of a step.
pub(crate) struct Turn<'a> {
    /// In processing time, the millisecond before the clock's. `i64::MAX` at the end of input.
    watermark: i64,
    clock_ms: i64,
    /// A lookup's table is not whole yet.
    is_loading: bool,
    changes: &'a mut Changes,
    rejects: Rejects<'a>,
}

/// The watermarks by which a pushed row is judged.
#[derive(Clone, Copy)]
pub(crate) struct Lateness<'a> {
    /// For each origin, its partition's watermark at its offset. It may be empty.
    by_origin: &'a [i64],
    /// The operator's own, which is ahead only after idleness.
    operator: i64,
}

impl Lateness<'_> {
    pub(crate) fn watermark(&self, origin: Option<u32>) -> i64 {
        let own = origin.and_then(|origin| self.by_origin.get(origin as usize));
        own.map_or(self.operator, |&own| own.max(self.operator))
    }

    fn of_rows(&self, batch: &Batch) -> arrow::array::Int64Array {
        (0..batch.len()).map(|row| self.watermark(batch.origin(row))).collect::<Vec<_>>().into()
    }
}

/// For a message.
fn spelled_time(ms: i64) -> String {
    arrow::temporal_conversions::timestamp_ms_to_datetime(ms).map_or(format!("{ms} ms"), |time| time.to_string())
}

/// Timestamps, in whatever zone, as plain milliseconds.
pub(crate) fn milliseconds(timestamps: &dyn arrow::array::Array) -> Result<arrow::array::Int64Array> {
    use arrow::array::AsArray;
    use arrow::datatypes::TimestampMillisecondType;
    let typed = timestamps.as_primitive_opt::<TimestampMillisecondType>();
    let typed = typed.ok_or_else(|| crate::Error::Unsupported("event time must be in milliseconds".into()))?;
    Ok(typed.reinterpret_cast())
}
