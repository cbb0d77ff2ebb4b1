//! A window's calls, and their results for a batch of rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Float64Array, Int64Array};
use arrow::datatypes::SchemaRef;
use trift_config::job::MAX_ROW_BYTES;

use super::TOTALS;
use crate::batch::{Batch, record_batch};
use crate::codec::{RowDecoder, encode_rows};
use crate::effects::RejectKind;
use crate::error::{Error, Result};
use crate::graph::{AggregateCall, AggregateFunction, Frame, Over, OverCall, Place};
use crate::operators::aggregate::tally::Tally;
use crate::operators::process::Context;
use crate::operators::{BATCH_BYTES, BATCH_ROWS};
use crate::packed::Packed;

const ENCODED_NULL: &[u8] = &[0];

pub(super) struct Calls {
    pub(super) tracks: Vec<Track>,
    pub(super) shifts: Vec<Shift>,
    calls: Vec<OverCall>,
    input: SchemaRef,
    output: SchemaRef,
}

/// The aggregates that share a frame.
pub(super) struct Track {
    pub(super) frame: Frame,
    pub(super) tally: Tally,
    /// Tells its state from that of the partition's other tracks.
    pub(super) part: [u8; 2],
    /// Taking a row away leaves a rounding error.
    pub(super) sums_floats: bool,
}

pub(super) struct Shift {
    pub(super) distance: i64,
    argument: usize,
    default: Option<usize>,
}

impl Calls {
    pub(super) fn new(over: &Over, input: &SchemaRef, output: &SchemaRef) -> Result<Self> {
        let (mut framed, mut shifts) = (Vec::<(Frame, Vec<AggregateCall>)>::new(), Vec::new());
        for call in &over.calls {
            match *call {
                OverCall::Aggregate(ref call, frame) => match framed.iter_mut().find(|(known, _)| *known == frame) {
                    Some((_, calls)) => calls.push(call.clone()),
                    None => framed.push((frame, vec![call.clone()])),
                },
                OverCall::Shift { argument, distance, default } => shifts.push(Shift { distance, argument, default }),
                _ => {}
            }
        }
        let sums_floats = |call: &AggregateCall| {
            matches!(call.function, AggregateFunction::Sum | AggregateFunction::Avg)
                && input.field(call.arguments[0]).data_type().is_floating()
        };
        let track = |(index, (frame, calls)): (usize, (Frame, Vec<_>))| {
            let tally = Tally::new(&calls, input, frame.start.is_some(), TOTALS)?;
            Ok(Track { frame, tally, part: (index as u16).to_be_bytes(), sums_floats: calls.iter().any(sums_floats) })
        };
        let tracks = framed.into_iter().enumerate().map(track).collect::<Result<_>>()?;
        Ok(Self { tracks, shifts, calls: over.calls.clone(), input: input.clone(), output: output.clone() })
    }
}

/// Where a row stands in its partition. All are counted from 1.
#[derive(Clone, Copy, Default)]
pub(super) struct Standing {
    pub(super) number: i64,
    pub(super) rank: i64,
    pub(super) dense_rank: i64,
    /// These two are known only without a time.
    pub(super) last_peer: i64,
    pub(super) last: i64,
}

impl Standing {
    /// The first buckets take one row more each, until the remainder is used up.
    fn bucket(&self, buckets: u64) -> i64 {
        let buckets = buckets.min(self.last as u64) as i64;
        let (size, larger, before) = (self.last / buckets, self.last % buckets, self.number - 1);
        1 + if before < larger * (size + 1) { before / (size + 1) } else { (before - larger) / size }
    }
}

/// Is filled in row by row: its cells are set, and [`Sheet::end_row`] records them. A cell stays until it is set again.
pub(super) struct Sheet<'a> {
    calls: &'a Calls,
    pub(super) rows: Batch,
    encoded: &'a Packed,
    /// For each track, what each row adds to it.
    pub(super) contributions: Vec<BinaryArray>,
    /// For each shift, each row's encoded argument, and its default.
    arguments: Vec<(BinaryArray, Option<BinaryArray>)>,
    /// Those of the tracks, then those of the shifts.
    cells: Vec<Cell>,
    /// Of the rows from `start` on.
    standings: Vec<Standing>,
    start: usize,
    done: Vec<(usize, Batch)>,
}

#[derive(Default)]
struct Cell {
    current: Vec<u8>,
    is_oversized: bool,
    recorded: Packed,
}

impl<'a> Sheet<'a> {
    pub(super) fn new(calls: &'a Calls, input: &'a Packed) -> Result<Self> {
        let columns = RowDecoder::for_schema(&calls.input)?.decode(input.iter())?;
        let rows = Batch::insertions(record_batch(&calls.input, columns, input.len())?);
        let contributions = calls.tracks.iter().map(|track| track.tally.contributions(&rows)).collect::<Result<_>>()?;
        let encoded = |column: usize| encode_rows(&rows.rows.columns()[column..=column], rows.len());
        let of_shift = |shift: &Shift| Ok((encoded(shift.argument)?, shift.default.map(encoded).transpose()?));
        let arguments = calls.shifts.iter().map(of_shift).collect::<Result<_>>()?;
        let cells = (0..calls.tracks.len() + calls.shifts.len()).map(|_| Cell::default()).collect();
        Ok(Self {
            calls,
            rows,
            encoded: input,
            contributions,
            arguments,
            cells,
            standings: Vec::new(),
            start: 0,
            done: Vec::new(),
        })
    }

    /// Sets a track's cell to its totals as they stand.
    pub(super) fn read(&mut self, track: usize, key: &[u8], context: &mut Context<'_, '_>) -> Result<()> {
        let (Track { tally, part, .. }, cell) = (&self.calls.tracks[track], &mut self.cells[track]);
        cell.current.clear();
        cell.is_oversized = !tally.read(context.state, (key, part), &mut cell.current)?;
        Ok(())
    }

    pub(super) fn argument(&self, shift: usize, row: usize) -> &[u8] {
        self.arguments[shift].0.value(row)
    }

    /// Sets a shift's cell to another row's argument.
    pub(super) fn shift_from(&mut self, shift: usize, row: usize) {
        let cell = &mut self.cells[self.calls.tracks.len() + shift].current;
        self.arguments[shift].0.value(row).clone_into(cell);
    }

    /// Sets a shift's cell to a value, or without one to the current row's default.
    pub(super) fn shift_to(&mut self, shift: usize, value: Option<&[u8]>) {
        let row = self.start + self.standings.len();
        let default = || self.arguments[shift].1.as_ref().map_or(ENCODED_NULL, |defaults| defaults.value(row));
        value.unwrap_or_else(default).clone_into(&mut self.cells[self.calls.tracks.len() + shift].current);
    }

    pub(super) fn end_row(&mut self, standing: Standing, context: &mut Context<'_, '_>) -> Result<()> {
        let results: usize = self.cells.iter().map(|cell| cell.current.len()).sum();
        let size = self.encoded.get(self.start + self.standings.len()).len() + results;
        if size > MAX_ROW_BYTES || self.cells.iter().any(|cell| cell.is_oversized) {
            self.close_batch()?;
            let reason = || format!("with its results it takes more than {MAX_ROW_BYTES} bytes");
            context.rejects.add(&self.rows, self.start, RejectKind::Failed, reason);
            self.start += 1;
            return Ok(());
        }
        self.standings.push(standing);
        let mut bytes = 0;
        for cell in &mut self.cells {
            cell.recorded.push(&[&cell.current]);
            bytes += cell.recorded.bytes();
        }
        if self.standings.len() >= BATCH_ROWS || bytes >= BATCH_BYTES { self.close_batch() } else { Ok(()) }
    }

    /// The output in batches, each with the index of its first row.
    pub(super) fn finish(mut self) -> Result<Vec<(usize, Batch)>> {
        self.close_batch()?;
        Ok(self.done)
    }

    fn close_batch(&mut self) -> Result<()> {
        let Self { calls, cells, standings, .. } = self;
        if standings.is_empty() {
            return Ok(());
        }
        let rows = self.rows.slice(self.start, standings.len());
        let results =
            |(track, cell): (&Track, &Cell)| Ok((track.frame, track.tally.results(cell.recorded.iter())?.into_iter()));
        let mut totals = calls.tracks.iter().zip(cells.iter()).map(results).collect::<Result<Vec<_>>>()?;
        let mut shifted = cells[calls.tracks.len()..].iter();
        let integers = |of: &dyn Fn(&Standing) -> i64| -> Option<ArrayRef> {
            Some(Arc::new(Int64Array::from_iter_values(standings.iter().map(of))))
        };
        let ratios = |of: fn(&Standing) -> (i64, i64)| -> Option<ArrayRef> {
            let ratios = standings.iter().map(of).map(|(part, whole)| part as f64 / whole.max(1) as f64);
            Some(Arc::new(Float64Array::from_iter_values(ratios)))
        };
        let mut columns = rows.rows.columns().to_vec();
        for call in &calls.calls {
            let column = match *call {
                OverCall::Aggregate(_, frame) => {
                    totals.iter_mut().find(|(own, _)| *own == frame).and_then(|(_, results)| results.next())
                }
                OverCall::Place(Place::RowNumber) => integers(&|standing| standing.number),
                OverCall::Place(Place::Rank) => integers(&|standing| standing.rank),
                OverCall::Place(Place::DenseRank) => integers(&|standing| standing.dense_rank),
                OverCall::Place(Place::Ntile(buckets)) => integers(&|standing| standing.bucket(buckets)),
                OverCall::Place(Place::PercentRank) => ratios(|standing| (standing.rank - 1, standing.last - 1)),
                OverCall::Place(Place::CumeDist) => ratios(|standing| (standing.last_peer, standing.last)),
                OverCall::Shift { argument, .. } => {
                    let values = shifted.next().into_iter().flat_map(|cell| cell.recorded.iter());
                    RowDecoder::new([calls.input.field(argument).data_type()])?.decode(values)?.pop()
                }
            };
            columns.push(column.ok_or(Error::Damaged("a call of an OVER window has no result"))?);
        }
        self.done.push((self.start, rows.with_columns(&calls.output, columns)?));
        self.start += standings.len();
        standings.clear();
        cells.iter_mut().for_each(|cell| cell.recorded.clear());
        Ok(())
    }
}
