//! A window without a time. A partition keeps all its rows, and is computed again when they change.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};

use super::sheet::{Calls, Sheet, Standing, Track};
use super::{EMITTED, ROWS};
use crate::batch::Batch;
use crate::codec::encode_rows;
use crate::error::Result;
use crate::graph::{Over, SortKey};
use crate::operators::keyed::Site;
use crate::operators::keyed_rows::{CountedRow, row_digest};
use crate::operators::process::{Arrival, Context, Logic, sort_keys};
use crate::operators::rank::counted::Counter;
use crate::operators::{BATCH_BYTES, BATCH_ROWS};
use crate::packed::{Packed, refill};

/// A floating-point frame of up to so many rows is added up afresh, so that it has no error from rows that have left.
const FRESH_ROWS: usize = 64;
/// While its partition is computed, a row is in memory several times over, with its results and their digests.
const WORKING_COPIES: usize = 3;
const WORKING_BYTES: usize = 64;

pub(super) struct Whole {
    calls: Calls,
    order: Vec<SortKey>,
    input_updates: bool,
    is_final: bool,
    counter: Counter,
    /// The partitions that are to be computed together: their keys, their rows in order, and which rows each has.
    keys: Packed,
    rows: Packed,
    spans: Vec<Range<usize>>,
    entries: Packed,
}

impl Whole {
    pub(super) fn new(over: &Over, calls: Calls, site: &Site<'_>) -> Self {
        let (input_updates, is_final) = (site.inputs[0].updating, site.only_final_rows_matter);
        let (counter, keys, rows, spans, entries) = Default::default();
        Self { calls, order: over.order.clone(), input_updates, is_final, counter, keys, rows, spans, entries }
    }

    fn compute(&mut self, context: &mut Context<'_, '_>) -> Result<()> {
        if self.spans.is_empty() {
            return Ok(());
        }
        let mut sheet = Sheet::new(&self.calls, &self.rows)?;
        let measures = self.calls.tracks.iter().any(|track| track.frame.measures_values());
        let order = Order::of(&sheet.rows.rows, &self.order, measures)?;
        for (key, span) in self.keys.iter().zip(&self.spans) {
            fill(&mut sheet, &self.calls, &order, key, span.clone(), context)?;
        }
        let output = sheet.finish()?;
        if self.is_final {
            output.into_iter().try_for_each(|(_, batch)| context.emit_batch(batch))?;
        } else {
            self.emit_differences(&output, context)?;
        }
        self.keys.clear();
        self.rows.clear();
        self.spans.clear();
        Ok(())
    }

    fn emit_differences(&mut self, output: &[(usize, Batch)], context: &mut Context<'_, '_>) -> Result<()> {
        let encode = |(start, batch): &(usize, Batch)| Ok((*start, encode_rows(batch.rows.columns(), batch.len())?));
        let encoded = output.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let mut rows = encoded.iter().flat_map(|(start, rows)| (*start..).zip(rows.iter().flatten())).peekable();
        for (key, span) in self.keys.iter().zip(&self.spans) {
            self.entries.copy_entries(context.state.open(EMITTED, key).all()?.iter());
            // By digest: the row, and how often it was and is in the output.
            let mut counts = BTreeMap::new();
            for (_, value) in self.entries.entries() {
                let CountedRow { count, row } = CountedRow::decode(value)?;
                counts.insert(row_digest(row), (row, count, 0));
            }
            while let Some((_, row)) = rows.next_if(|(index, _)| span.contains(index)) {
                counts.entry(row_digest(row)).or_insert((row, 0, 0)).2 += 1;
            }
            for sign in [-1, 1] {
                for (digest, &(row, before, count)) in
                    counts.iter().filter(|(_, (_, was, is))| (is - was).signum() == sign)
                {
                    let mut emitted = context.state.open(EMITTED, key);
                    if count == 0 {
                        emitted.remove(digest)
                    } else {
                        emitted.put(digest, &CountedRow { count, row }.encode())
                    }
                    context.emit(&[row], count - before)?;
                }
            }
        }
        Ok(())
    }
}

impl Logic for Whole {
    fn take(&mut self, rows: &[Arrival<'_>], context: &mut Context<'_, '_>) -> Result<usize> {
        for row in rows {
            if !self.is_final {
                context.set_alarm(row.key, i64::MIN);
            } else if context.state.open(ROWS, row.key).first()?.is_none() {
                context.set_alarm(row.key, i64::MAX);
            }
            if self.input_updates {
                self.counter.name_by_value(row);
            } else {
                refill(&mut self.counter.name, &[row.order, &context.next_sequence().to_be_bytes()]);
            }
            self.counter.count(ROWS, row, context)?;
        }
        Ok(rows.len())
    }

    fn wake(&mut self, key: &[u8], _: i64, context: &mut Context<'_, '_>) -> Result<()> {
        let (ceiling, mut bytes) = (context.state.backing().ceiling, 0_usize);
        let (mut stored, start) = (context.state.open(ROWS, key), self.rows.len());
        self.entries.clear();
        for (name, value) in stored.all()?.iter() {
            let CountedRow { count, row } = CountedRow::decode(value)?;
            let working_bytes = WORKING_COPIES * (row.len() + WORKING_BYTES * (1 + self.calls.tracks.len()));
            bytes = bytes.saturating_add(working_bytes.saturating_mul(count.max(0) as usize));
            ceiling.check_key(bytes)?;
            for _ in 0..count {
                self.rows.push(&[row]);
            }
            if self.is_final {
                self.entries.push(&[name]);
            }
        }
        self.entries.iter().for_each(|name| stored.remove(name));
        self.keys.push(&[key]);
        self.spans.push(start..self.rows.len());
        context.charge(self.rows.len() - start);
        if self.rows.len() >= BATCH_ROWS || self.rows.bytes() >= BATCH_BYTES { self.compute(context) } else { Ok(()) }
    }

    fn finish(&mut self, context: &mut Context<'_, '_>) -> Result<()> {
        self.compute(context)
    }
}

/// What the rows are sorted by.
struct Order {
    keys: BinaryArray,
    /// The only sort key as numbers that rise, if a frame measures it. NULL is beyond the reach of any distance.
    values: Vec<i128>,
}

const NULL_VALUE: i128 = i128::MAX / 2;

impl Order {
    fn of(rows: &RecordBatch, order: &[SortKey], measures: bool) -> Result<Self> {
        let mut values = Vec::new();
        if let (true, [key]) = (measures, order) {
            let (sign, null) =
                (if key.descending { -1 } else { 1 }, if key.nulls_first { -NULL_VALUE } else { NULL_VALUE });
            let numbers = cast(rows.column(key.column), &DataType::Int64)?;
            values.extend(
                numbers
                    .as_primitive::<Int64Type>()
                    .iter()
                    .map(|value| value.map_or(null, |value| sign * i128::from(value))),
            );
        }
        Ok(Self { keys: sort_keys(rows, order)?, values })
    }

    /// The frame of `row`. It begins and ends no earlier than the `former` one, that of the row before.
    fn frame(
        &self,
        track: &Track,
        row: usize,
        peers: &Range<usize>,
        span: &Range<usize>,
        former: &Range<usize>,
    ) -> Range<usize> {
        // The first row at the distance or beyond it, or with `past` the first beyond it.
        let bound = |distance: i64, past: bool, from: usize| {
            if !track.frame.is_range {
                let bound = (row as i64).saturating_add(distance).saturating_add(past.into());
                bound.clamp(span.start as i64, span.end as i64) as usize
            } else if distance == 0 || self.values[row].abs() == NULL_VALUE {
                if past { peers.end } else { peers.start }
            } else {
                let least = self.values[row] + i128::from(distance) + i128::from(past);
                (from..span.end).find(|&other| self.values[other] >= least).unwrap_or(span.end)
            }
        };
        let start = track.frame.start.map_or(span.start, |distance| bound(distance, false, former.start));
        start..track.frame.end.map_or(span.end, |distance| bound(distance, true, former.end)).max(start)
    }
}

/// Fills in the rows of one partition.
fn fill(
    sheet: &mut Sheet<'_>,
    calls: &Calls,
    order: &Order,
    key: &[u8],
    span: Range<usize>,
    context: &mut Context<'_, '_>,
) -> Result<()> {
    let (mut peers, mut dense_rank) = (span.start..span.start, 0);
    let mut frames = vec![peers.clone(); calls.tracks.len()];
    for row in span.clone() {
        if row == peers.end {
            let end = (row..span.end).find(|&other| order.keys.value(other) != order.keys.value(row));
            (peers, dense_rank) = (row..end.unwrap_or(span.end), dense_rank + 1);
        }
        for (index, (track, former)) in calls.tracks.iter().zip(&mut frames).enumerate() {
            let frame = order.frame(track, row, &peers, &span, former);
            if frame != *former || row == span.start {
                move_frame(track, key, &sheet.contributions[index], (former.clone(), frame.clone()), context)?;
                sheet.read(index, key, context)?;
                *former = frame;
            }
        }
        for (index, shift) in calls.shifts.iter().enumerate() {
            match usize::try_from((row as i64).saturating_add(shift.distance)) {
                Ok(other) if span.contains(&other) => sheet.shift_from(index, other),
                _ => sheet.shift_to(index, None),
            }
        }
        let [number, rank, last_peer, last] =
            [row + 1, peers.start + 1, peers.end, span.end].map(|at| (at - span.start) as i64);
        sheet.end_row(Standing { number, rank, dense_rank, last_peer, last }, context)?;
    }
    calls.tracks.iter().try_for_each(|track| track.tally.clear(context.state, (key, &track.part)))
}

fn move_frame(
    track: &Track,
    key: &[u8],
    contributions: &BinaryArray,
    (mut from, to): (Range<usize>, Range<usize>),
    context: &mut Context<'_, '_>,
) -> Result<()> {
    let group = (key, track.part.as_slice());
    if track.sums_floats && to.start > from.start && to.len() <= FRESH_ROWS {
        track.tally.clear(context.state, group)?;
        from = to.start..to.start;
    }
    let leaving = (from.start..from.end.min(to.start)).map(|row| (row, -1));
    let mut changes = leaving.chain((from.end.max(to.start)..to.end).map(|row| (row, 1)));
    changes.try_for_each(|(row, times)| track.tally.add(context, group, contributions.value(row), times))
}
