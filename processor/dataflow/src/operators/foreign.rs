//! Runs foreign code: a transform of each batch, or a router and a handler as the halves of a keyed operator.

use arrow::array::RecordBatch;

use super::keyed::{Halves, Keyed, Site, Timing};
use super::process::{Arrival, Context, Logic, Process, time_at};
use super::{BATCH_BYTES, BATCH_ROWS, Lateness, Sender};
use crate::batch::{Batch, record_batch};
use crate::code::{CLOCK_TIMERS, Code, Domain, Element, Handler, Input, Parcels, RESUME, Router, Scope};
use crate::codec::RowDecoder;
use crate::effects::Rejects;
use crate::error::Result;
use crate::graph::{Foreign, Retention};

/// Hands `emit` the output in batches, however much comes of one row.
pub(crate) fn transform(
    foreign: &Foreign,
    batch: &Batch,
    rejects: Rejects<'_>,
    mut emit: impl FnMut(Batch) -> Result<()>,
) -> Result<()> {
    let code = foreign.code.code(|code| if let Code::Transform(code) = code { Some(code) } else { None })?;
    let mut close = |rows: RowDecoder, from: Vec<u32>| {
        let rows = record_batch(&foreign.output, rows.finish()?, from.len())?;
        let origins = batch.origins.as_ref().map(|origins| from.iter().map(|&row| origins[row as usize]).collect());
        emit(Batch { rows, weights: None, origins })
    };
    let (mut rows, mut from, mut bytes) = (RowDecoder::for_schema(&foreign.output)?, Vec::new(), 0);
    let mut add = |row: usize, encoded: &[u8]| {
        rows.push(encoded)?;
        from.push(row as u32);
        bytes += encoded.len();
        if from.len() >= BATCH_ROWS || bytes >= BATCH_BYTES {
            bytes = 0;
            close(std::mem::replace(&mut rows, RowDecoder::for_schema(&foreign.output)?), std::mem::take(&mut from))?;
        }
        Ok(())
    };
    code.apply(&mut Input::new(batch, foreign.time, None, rejects)?, &mut add)?;
    close(rows, from)
}

impl Keyed for Foreign {
    fn open(&self, site: Site<'_>) -> Result<Halves> {
        let (router, mut handler) =
            self.code.code(|code| if let Code::Keyed(code) = code { Some(code.open()) } else { None })?;
        handler.set_shards(site.peers);
        let sender = Routing { router, time: self.time, parcels: Parcels::default() };
        Ok((vec![Box::new(sender)], Process::open(Handling { handler }, site, self.timing())?))
    }

    fn timing(&self) -> Timing {
        if self.time.is_some() { Timing::EventTime { delay_ms: 0 } } else { Timing::Timeless }
    }

    /// A row for each key expires as an aggregate's does. Other code frees its own state.
    fn retention(&self) -> Retention {
        let has_rows = self.keying.is_some_and(|keying| keying.key_columns.is_some());
        if has_rows { Retention::UntilExpired } else { Retention::UntilClosed }
    }

    fn reads_clock(&self) -> bool {
        self.keying.is_some_and(|keying| keying.key_columns.is_none())
    }

    fn depends_on_arrival_order(&self) -> bool {
        self.keying.is_some_and(|keying| !keying.takes_any_order)
    }
}

struct Routing {
    router: Box<dyn Router>,
    time: Option<usize>,
    parcels: Parcels,
}

impl Sender for Routing {
    fn push(&mut self, batch: &Batch, lateness: Lateness<'_>, rejects: &mut Rejects<'_>) -> Result<()> {
        let rejects = Rejects { node: rejects.node, list: rejects.list };
        self.router.push(&mut Input::new(batch, self.time, Some(lateness), rejects)?, &mut self.parcels)
    }

    fn drain(&mut self) -> Result<Vec<RecordBatch>> {
        self.router.drain(&mut self.parcels)?;
        self.parcels.take()
    }

    fn pending_bytes(&self) -> usize {
        self.parcels.bytes() + self.router.held_bytes()
    }
}

struct Handling {
    handler: Box<dyn Handler>,
}

impl Handling {
    /// The frame's alarms go by the watermark. These go by the clock, until the input ends.
    fn fire_clock_timers(&mut self, until: i64, context: &mut Context<'_, '_>) -> Result<()> {
        loop {
            let is_full = context.is_full();
            let mut timers = context.state.open(CLOCK_TIMERS, &[]);
            let Some(name) = timers.first()?.map(|(name, _)| name.to_vec()) else { return Ok(()) };
            let (time, key) = (time_at(&name)?, &name[size_of::<i64>()..]);
            if time > until {
                return Ok(());
            } else if is_full {
                context.set_alarm(&[], RESUME);
                return Ok(());
            }
            timers.on_behalf_of(key).remove(&name);
            context.charge(1);
            self.handler.wake(key, (Domain::Processing, time), &mut Scope(context))?;
        }
    }
}

impl Logic for Handling {
    fn take(&mut self, rows: &[Arrival<'_>], context: &mut Context<'_, '_>) -> Result<usize> {
        self.fire_clock_timers(context.clock_ms, context)?;
        for (place, &Arrival { key, row, time, watermark, .. }) in rows.iter().enumerate() {
            self.handler.take(Element { key, value: row, time, watermark }, &mut Scope(context))?;
            if context.is_full() && self.handler.may_put_off() {
                return Ok(place + 1);
            }
        }
        Ok(rows.len())
    }

    fn may_put_off(&self, _: usize) -> bool {
        self.handler.may_put_off()
    }

    fn wake(&mut self, key: &[u8], time: i64, context: &mut Context<'_, '_>) -> Result<()> {
        if time == RESUME { Ok(()) } else { self.handler.wake(key, (Domain::Event, time), &mut Scope(context)) }
    }

    fn finish(&mut self, context: &mut Context<'_, '_>) -> Result<()> {
        self.fire_clock_timers(if context.watermark == i64::MAX { i64::MAX } else { context.clock_ms }, context)?;
        self.handler.finish(&mut Scope(context))
    }
}
