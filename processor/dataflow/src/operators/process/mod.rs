//! The frame of the operators that go row by row: whole rows are shuffled by key, and a [`Logic`] works on them with
//! ordered state and alarms.

mod context;
mod shipping;

pub(crate) use self::context::{Context, FIRST_SECTION, Sequence};
pub use self::context::{ordered_time, time_at};
pub(crate) use self::shipping::{Arrival, Shipment, Shipper, sort_keys};
use super::keyed::{Site, Timing};
use super::{Receiver, Turn};
use crate::batch::Batch;
use crate::collections::Collections;
use crate::counts::Counts;
use crate::effects::Rejects;
use crate::error::Result;
use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;

/// Named by time and then key.
const ALARMS: u8 = 0;
/// Rows that were put off, named by sequence number and then key.
const BACKLOG: u8 = 1;
/// Rows handed to a logic at once.
const RUN_ROWS: usize = 2048;
/// What a row that has waited takes of a step's allowance: its alarm, its release and its output.
const COST_OF_RELEASE: usize = 3;

/// Between steps a logic keeps nothing but in its context's state.
pub(crate) trait Logic: Send {
    /// Takes rows of one input, in their order, and says how many it took. That must be all, unless the input may be put
    /// off: then it is at least one, and it stops once [`Context::is_full`].
    fn take(&mut self, rows: &[Arrival<'_>], context: &mut Context<'_, '_>) -> Result<usize>;

    /// The watermark has reached an alarm of this key. The step's rows have all been taken. If it stops early for
    /// [`Context::is_full`], it sets an alarm for the time of the first thing left.
    fn wake(&mut self, _key: &[u8], _time: i64, _context: &mut Context<'_, '_>) -> Result<()> {
        Ok(())
    }

    /// Ends each step, for work that is done for many keys at once.
    fn finish(&mut self, _context: &mut Context<'_, '_>) -> Result<()> {
        Ok(())
    }

    /// As [`Receiver::take_row_watermarks`].
    fn take_row_watermarks(&mut self) -> Vec<i64> {
        Vec::new()
    }

    /// As [`Receiver::take_counts`].
    fn take_counts(&mut self, _counts: &mut Counts) {}

    /// Whether this input's rows may wait for a later step, because one of them can give any number of rows.
    fn may_put_off(&self, _side: usize) -> bool {
        false
    }
}

pub(crate) struct Process<L> {
    logic: L,
    state: Collections,
    sequence: Sequence,
    inputs: Vec<SchemaRef>,
    output: SchemaRef,
    rows_per_step: usize,
    stamps_rows: bool,
    /// Without a store, this is also where rows that are put off wait.
    received: Vec<Parcel>,
    received_bytes: usize,
    next_alarm: Option<i64>,
    has_backlog: bool,
    /// A lookup's table may have been incomplete when the rows at hand were sent.
    was_loading: bool,
}

struct Parcel {
    shipment: Shipment,
    /// The operator's, when it came.
    watermark: i64,
    taken: usize,
}

impl Parcel {
    fn is_taken(&self) -> bool {
        self.taken == self.shipment.keys.len()
    }

    /// The rows that are yet to be taken. In processing time, `stamp` is the clock.
    fn rest(&self, stamp: Option<i64>) -> impl Iterator<Item = Arrival<'_>> {
        self.shipment.rows_from(self.taken).map(move |row| match stamp {
            Some(time) => Arrival { time, watermark: i64::MIN, ..row },
            None => Arrival { watermark: row.watermark.max(self.watermark), ..row },
        })
    }
}

impl<L: Logic + 'static> Process<L> {
    pub(crate) fn open(logic: L, site: Site<'_>, timing: Timing) -> Result<Box<dyn Receiver>> {
        let mut process = Self {
            logic,
            sequence: Sequence::open(site.label, &site.backing)?,
            state: Collections::new(site.backing)?,
            inputs: site.inputs.iter().map(|input| input.schema.clone()).collect(),
            output: site.output.schema.clone(),
            rows_per_step: site.rows_per_step,
            stamps_rows: matches!(timing, Timing::ProcessingTime),
            received: Vec::new(),
            received_bytes: 0,
            next_alarm: None,
            has_backlog: false,
            was_loading: matches!(timing, Timing::Lookup),
        };
        process.look_ahead()?;
        Ok(Box::new(process))
    }

    fn look_ahead(&mut self) -> Result<()> {
        self.next_alarm = self.state.open(ALARMS, &[]).first()?.map(|(name, _)| time_at(name)).transpose()?;
        self.has_backlog = !self.received.is_empty() || self.state.open(BACKLOG, &[]).first()?.is_some();
        Ok(())
    }
}

impl<L: Logic + 'static> Receiver for Process<L> {
    fn apply(&mut self, rows: &RecordBatch, watermark: i64, _: &mut Rejects<'_>) -> Result<()> {
        let shipment = Shipment::of(rows, self.inputs.len())?;
        self.received_bytes += shipment.bytes();
        self.received.push(Parcel { shipment, watermark, taken: 0 });
        Ok(())
    }

    fn flush(&mut self, mut turn: Turn<'_>) -> Result<Vec<Batch>> {
        let (logic, is_loading, clock_ms) = (&mut self.logic, turn.is_loading, turn.clock_ms);
        let context = &mut Context::new(
            &mut self.state,
            &mut self.sequence,
            (&self.inputs, &self.output),
            (turn.watermark, clock_ms, self.rows_per_step),
            &mut turn.rejects,
        );
        let is_durable = context.state.backing().is_durable();
        let (mut is_behind, mut taken) = (self.has_backlog && is_durable, 0);
        if std::mem::replace(&mut self.was_loading, is_loading) {
            // The table's last rows can come in the step that ends its loading, behind probes that must see them.
            self.received.sort_by_key(|parcel| logic.may_put_off(parcel.shipment.side));
        }
        for mut parcel in std::mem::take(&mut self.received) {
            let may_wait = logic.may_put_off(parcel.shipment.side);
            let stamp = self.stamps_rows.then_some(clock_ms);
            while !(parcel.is_taken() || may_wait && (is_behind || is_loading || context.is_full())) {
                let run: Vec<_> = parcel.rest(stamp).take(RUN_ROWS).collect();
                let count = logic.take(&run, context)?;
                (parcel.taken, taken) = (parcel.taken + count, taken + count);
            }
            is_behind |= !parcel.is_taken();
            if is_durable {
                for row in parcel.rest(stamp) {
                    let name = [&context.next_sequence().to_be_bytes(), row.key].concat();
                    context.state.open(BACKLOG, &[]).on_behalf_of(row.key).put(&name, &row.encode());
                }
            } else if !parcel.is_taken() {
                self.received.push(parcel);
            }
        }
        while is_behind && is_durable && !is_loading && !context.is_full() {
            is_behind = take_from_backlog(logic, context)?;
        }
        // Rows must leave as fast as they come. Otherwise each is written, only to be deleted by a later step.
        context.allow_at_least(self.rows_per_step.div_ceil(2), COST_OF_RELEASE * taken);
        let mut key = Vec::new();
        while !is_behind
            && !context.is_full()
            && let Some(time) = context.next_due_alarm(&mut key)?
        {
            logic.wake(&key, time, context)?;
        }
        logic.finish(context)?;
        let output = context.take_output()?;
        self.received_bytes = 0;
        self.look_ahead()?;
        self.state.checkpoint(turn.changes);
        self.sequence.checkpoint(turn.changes);
        Ok(output)
    }

    fn pending_bytes(&self) -> usize {
        self.received_bytes + self.state.written_bytes()
    }

    fn take_row_watermarks(&mut self) -> Vec<i64> {
        self.logic.take_row_watermarks()
    }

    fn take_counts(&mut self, counts: &mut Counts) {
        self.logic.take_counts(counts);
    }

    fn earliest_held(&self) -> Option<i64> {
        self.next_alarm
    }

    fn has_backlog(&self) -> bool {
        self.has_backlog
    }

    fn cached_bytes(&self) -> usize {
        self.state.cached_bytes()
    }

    fn evict(&mut self, kept_bytes: usize) {
        self.state.evict(kept_bytes);
    }
}

/// Whether any rows are left.
fn take_from_backlog(logic: &mut impl Logic, context: &mut Context<'_, '_>) -> Result<bool> {
    let mut backlog = context.state.open(BACKLOG, &[]);
    let stored: Vec<_> = backlog.leading(RUN_ROWS)?.map(|(name, value)| (name.to_vec(), value.to_vec())).collect();
    let rows = stored.iter().map(|(name, value)| Arrival::decode(name.get(8..).unwrap_or_default(), value));
    let (rows, mut taken) = (rows.collect::<Result<Vec<_>>>()?, 0);
    for run in rows.chunk_by(|one, next| one.side == next.side) {
        let count = logic.take(run, context)?;
        taken += count;
        if count < run.len() || context.is_full() {
            break;
        }
    }
    let mut backlog = context.state.open(BACKLOG, &[]);
    stored.iter().zip(&rows).take(taken).for_each(|((name, _), row)| backlog.on_behalf_of(row.key).remove(name));
    Ok(backlog.first()?.is_some())
}
