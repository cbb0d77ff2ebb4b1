//! Pre-aggregation for the logics: each [cell](super::cells) is sent as one contribution to a [`Tally`].

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, Int64Array, RecordBatch};
use foldhash::fast::RandomState;
use hashbrown::HashMap;
use trift_config::job::{MAX_KEY_BYTES, MAX_ROW_BYTES};

use super::bags::{BagKind, Item};
use super::cells::{Cell, Cells, NOWHERE};
use super::lanes::Lane;
use super::tally::Tally;
use super::totals;
use crate::batch::Batch;
use crate::codec::{RowDecoder, encode_rows};
use crate::effects::Rejects;
use crate::error::Result;
use crate::graph::{Aggregate, AggregateFunction};
use crate::key_table::KeyTable;
use crate::operators::keyed_rows::too_long;
use crate::operators::process::{Arrival, Shipment, ordered_time, time_at};
use crate::operators::{BATCH_BYTES, BATCH_ROWS, Lateness, Sender};

/// A cell with more values than this is sent in pieces, of which the first has the lanes.
const PIECE_BYTES: usize = 64 << 10;

pub(super) struct Partials {
    tally: Arc<Tally>,
    key: Vec<usize>,
    pub(super) cells: Cells,
    lanes: Vec<Box<dyn Lane>>,
    bags: Vec<Values>,
}

impl Partials {
    pub(super) fn new(aggregate: &Aggregate, tally: Arc<Tally>) -> Self {
        Self {
            key: aggregate.keys.clone(),
            cells: Cells::new(aggregate.window, aggregate.calls.iter().any(|call| call.depends_on_order())),
            lanes: tally.layout.lanes.iter().map(|kind| kind.create()).collect(),
            bags: tally.bags.iter().map(|_| Values::default()).collect(),
            tally,
        }
    }

    /// How many cells make a batch.
    pub(super) fn batch_len(&self) -> usize {
        (BATCH_BYTES / (self.pending_bytes() / self.cells.all.len()).max(1)).clamp(1, BATCH_ROWS)
    }

    pub(super) fn totals(&self, cells: &[u32]) -> Vec<ArrayRef> {
        self.lanes.iter().map(|lane| lane.take(cells)).collect()
    }

    pub(super) fn clear(&mut self) {
        self.cells.clear();
        self.lanes.iter_mut().for_each(|lane| lane.resize(0));
        self.bags.iter_mut().for_each(Values::clear);
    }
}

impl Sender for Partials {
    fn push(&mut self, batch: &Batch, lateness: Lateness<'_>, rejects: &mut Rejects<'_>) -> Result<()> {
        let key_columns: Vec<_> = self.key.iter().map(|&column| batch.rows.column(column).clone()).collect();
        let keys = encode_rows(&key_columns, batch.len())?;
        let contributions = self.tally.layout.contributions(batch)?;
        let values = self.tally.bags.iter().map(|bag| bag.values(&batch.rows)).collect::<Result<Vec<_>>>()?;

        let mut left_out = too_long(batch, &keys, "its key", MAX_KEY_BYTES, rejects);
        // Escaping can double an encoded value in a lane.
        let limit = MAX_ROW_BYTES / (2 * contributions.len());
        for arguments in contributions.iter().filter_map(|lane| lane.as_binary_opt()).chain(&values) {
            left_out.extend(too_long(batch, arguments, "an aggregate's argument", limit, rejects));
        }
        let mut is_left_out = vec![false; batch.len()];
        left_out.into_iter().for_each(|row| is_left_out[row] = true);

        let cells = self.cells.assign(batch, (&keys, &is_left_out), lateness, rejects)?;
        for (lane, added) in self.lanes.iter_mut().zip(&contributions) {
            lane.resize(self.cells.all.len());
            lane.merge(&cells, added);
        }
        for ((held, bag), values) in self.bags.iter_mut().zip(&self.tally.bags).zip(&values) {
            held.add(&bag.kind, batch, &cells, values);
        }
        Ok(())
    }

    fn drain(&mut self) -> Result<Vec<RecordBatch>> {
        let mut items: Vec<_> = (0..).zip(&self.bags).flat_map(|(bag, held)| held.items(bag)).collect();
        items.sort_by_key(|&(cell, _)| cell);
        let (mut items, mut parcel, mut piece) = (items.into_iter().peekable(), Parcel::default(), Vec::new());
        for numbers in self.cells.numbers().chunks(self.batch_len()) {
            for (&number, lanes) in numbers.iter().zip(&encode_rows(&self.totals(numbers), numbers.len())?) {
                let cell = &self.cells.all[number as usize];
                piece.clear();
                piece.extend_from_slice(lanes.unwrap_or_default());
                while let Some((_, item)) = items.next_if(|&(cell, _)| cell == number) {
                    if piece.len() > PIECE_BYTES {
                        parcel.add(self.cells.keys.key(cell.key), cell, &piece)?;
                        piece.clone_from(&self.tally.empty);
                    }
                    Item::write(item.bag, item.count, item.value, &mut piece);
                }
                parcel.add(self.cells.keys.key(cell.key), cell, &piece)?;
            }
        }
        parcel.close()?;
        self.clear();
        Ok(parcel.batches)
    }

    /// Only for rows that no watermark has judged, and calls that go by no order.
    fn absorb(&mut self, drained: &RecordBatch) -> Result<()> {
        let (shipment, layout) = (Shipment::of(drained, 1)?, &self.tally.layout);
        let (mut decoder, mut cells, mut scratch) = (RowDecoder::new(&layout.lane_types)?, Vec::new(), Vec::new());
        for piece in shipment.rows_from(0) {
            let cell = self.cells.like(piece.key, span_of(&piece)?);
            cells.push(cell);
            scratch.clone_from(&self.tally.empty);
            let mut items = totals::merge(&layout.lanes, &mut scratch, piece.row, 1)?;
            decoder.push(&piece.row[..piece.row.len() - items.len()])?;
            while !items.is_empty() {
                let Item { bag, count, value, .. } = Item::take(&mut items)?;
                self.bags.get_mut(usize::from(bag)).ok_or(totals::MALFORMED)?.count(cell, value, count, &mut scratch);
            }
        }
        for (lane, added) in self.lanes.iter_mut().zip(&decoder.finish()?) {
            lane.resize(self.cells.all.len());
            lane.merge(&cells, added);
        }
        Ok(())
    }

    fn pending_bytes(&self) -> usize {
        let lanes = self.lanes.iter().map(|lane| lane.memory_bytes());
        self.cells.memory_bytes() + lanes.chain(self.bags.iter().map(Values::memory_bytes)).sum::<usize>()
    }
}

/// The span of the cell that an arrival is from.
pub(super) fn span_of(piece: &Arrival<'_>) -> Result<(i64, i64)> {
    Ok((piece.time, time_at(piece.order)?))
}

/// The input row of a straggler that can be late.
pub(super) fn row_of<'a>(piece: &Arrival<'a>) -> Option<&'a [u8]> {
    piece.order.get(size_of::<i64>()..).filter(|row| !row.is_empty())
}

/// What the cells have for one bag.
#[derive(Default)]
struct Values {
    /// For a counted bag: a cell's number and then a value, each with its count.
    counted: KeyTable,
    counts: Vec<i64>,
    /// For an ordered one: cell, count and value.
    listed: Vec<(u32, i64, Vec<u8>)>,
    listed_bytes: usize,
    /// Each cell's place in the list, where one value is enough.
    only: HashMap<u32, usize, RandomState>,
}

impl Values {
    fn add(&mut self, bag: &BagKind, batch: &Batch, cells: &[u32], values: &BinaryArray) {
        let mut name = Vec::new();
        for (row, &cell) in cells.iter().enumerate().filter(|&(row, &cell)| cell != NOWHERE && values.is_valid(row)) {
            let (value, count) = (values.value(row), batch.weight(row));
            let BagKind::Ordered(bag) = bag else {
                self.count(cell, value, count, &mut name);
                continue;
            };
            let end = self.listed.len();
            match self.listed.get_mut(if bag.keeps_one() { *self.only.entry(cell).or_insert(end) } else { end }) {
                Some(_) if bag.function == AggregateFunction::FirstValue => {}
                Some((.., kept)) => {
                    self.listed_bytes = self.listed_bytes + value.len() - kept.len();
                    value.clone_into(kept);
                }
                None => {
                    self.listed_bytes += value.len();
                    self.listed.push((cell, count, value.to_vec()));
                }
            }
        }
    }

    #[inline]
    fn count(&mut self, cell: u32, value: &[u8], count: i64, name: &mut Vec<u8>) {
        name.clear();
        name.extend(cell.to_ne_bytes());
        name.extend_from_slice(value);
        match self.counts.get_mut(self.counted.intern(name) as usize) {
            Some(so_far) => *so_far += count,
            None => self.counts.push(count),
        }
    }

    /// With their cells.
    fn items(&self, bag: u16) -> impl Iterator<Item = (u32, Item<&[u8]>)> {
        let counted = (0..).zip(&self.counts).filter_map(|(number, &count)| {
            let (cell, value) = self.counted.key(number).split_first_chunk()?;
            (count != 0).then_some((u32::from_ne_bytes(*cell), count, value))
        });
        let listed = self.listed.iter().map(|(cell, count, value)| (*cell, *count, value.as_slice()));
        counted.chain(listed).map(move |(cell, count, value)| (cell, Item { bag, count, sequence: 0, value }))
    }

    fn clear(&mut self) {
        self.counted.clear();
        self.counts.clear();
        self.listed.clear();
        self.listed_bytes = 0;
        self.only.clear();
    }

    fn memory_bytes(&self) -> usize {
        self.counted.memory_bytes() + size_of_val(&self.counts[..]) + size_of_val(&self.listed[..]) + self.listed_bytes
    }
}

/// Collects pieces into shipments. The span's start goes as the time, and its end and a straggler's row as the order.
#[derive(Default)]
struct Parcel {
    keys: BinaryBuilder,
    rows: BinaryBuilder,
    orders: BinaryBuilder,
    times: Vec<i64>,
    watermarks: Vec<i64>,
    bytes: usize,
    batches: Vec<RecordBatch>,
}

impl Parcel {
    fn add(&mut self, key: &[u8], cell: &Cell, piece: &[u8]) -> Result<()> {
        let (watermark, row) = cell.straggler.as_ref().map_or((i64::MIN, &[][..]), |it| (it.watermark, &it.row));
        self.keys.append_value(key);
        self.rows.append_value(piece);
        match row {
            [] => self.orders.append_value(ordered_time(cell.span.1)),
            _ => self.orders.append_value([&ordered_time(cell.span.1), row].concat()),
        }
        self.times.push(cell.span.0);
        self.watermarks.push(watermark);
        self.bytes += key.len() + piece.len() + row.len();
        if self.times.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES { self.close() } else { Ok(()) }
    }

    fn close(&mut self) -> Result<()> {
        if !self.times.is_empty() {
            let shipment = Shipment {
                keys: self.keys.finish(),
                rows: self.rows.finish(),
                orders: self.orders.finish(),
                side: 0,
                weights: Int64Array::from_value(1, self.times.len()),
                times: std::mem::take(&mut self.times).into(),
                watermarks: std::mem::take(&mut self.watermarks).into(),
            };
            self.bytes = 0;
            self.batches.push(shipment.into_batch()?);
        }
        Ok(())
    }
}
