//! Rows on their way to a logic.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, Int8Array, Int64Array, RecordBatch};
use arrow::datatypes::Int8Type;
use trift_config::job::{MAX_KEY_BYTES, MAX_ROW_BYTES};

use crate::batch::Batch;
use crate::codec::encode_rows;
use crate::effects::{RejectKind, Rejects};
use crate::error::{Error, Result};
use crate::graph::SortKey;
use crate::operators::keyed_rows::too_long;
use crate::operators::project::without;
use crate::operators::{Lateness, Sender, milliseconds};
use crate::shuffle::{MISSHAPEN, binary_column, integer_column};

/// The sort keys are part of a key in the store, beside the partition's.
const MAX_ORDER_BYTES: usize = 2 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) row: &'a [u8],
    /// Sorts as the row does, and is no prefix of another row's.
    pub(crate) order: &'a [u8],
    /// Which input it is from.
    pub(crate) side: usize,
    pub(crate) weight: i64,
    /// In processing time, the clock. `i64::MIN` if it has none.
    pub(crate) time: i64,
    /// What it is judged by: its partition's watermark at its offset, or the operator's if that is ahead.
    pub(crate) watermark: i64,
}

impl<'a> Arrival<'a> {
    /// All but the key.
    pub(super) fn encode(&self) -> Vec<u8> {
        let numbers = [self.side as i64, self.weight, self.time, self.watermark, self.order.len() as i64];
        [numbers.map(i64::to_be_bytes).as_flattened(), self.order, self.row].concat()
    }

    pub(super) fn decode(key: &'a [u8], mut bytes: &'a [u8]) -> Result<Self> {
        let mut read = || {
            let mut number = || Some(i64::from_be_bytes(*bytes.split_off(..8)?.first_chunk()?));
            let (side, weight, time, watermark, order_len) = (number()?, number()?, number()?, number()?, number()?);
            let (order, row) = bytes.split_at_checked(order_len as usize)?;
            Some(Self { key, row, order, side: usize::from(side != 0), weight, time, watermark })
        };
        read().ok_or(Error::Damaged("a row that was put off cannot be read"))
    }
}

/// Arrivals of one input, as the columns of a shuffled batch.
pub(crate) struct Shipment {
    pub(crate) keys: BinaryArray,
    pub(crate) rows: BinaryArray,
    pub(crate) orders: BinaryArray,
    pub(crate) side: usize,
    pub(crate) weights: Int64Array,
    pub(crate) times: Int64Array,
    pub(crate) watermarks: Int64Array,
}

impl Shipment {
    pub(crate) fn into_batch(self) -> Result<RecordBatch> {
        let sides = Int8Array::from_value(self.side as i8, self.keys.len());
        let columns: [(_, ArrayRef); 7] = [
            ("key", Arc::new(self.keys)),
            ("row", Arc::new(self.rows)),
            ("order", Arc::new(self.orders)),
            ("side", Arc::new(sides)),
            ("weight", Arc::new(self.weights)),
            ("time", Arc::new(self.times)),
            ("watermark", Arc::new(self.watermarks)),
        ];
        Ok(RecordBatch::try_from_iter(columns)?)
    }

    pub(crate) fn of(batch: &RecordBatch, sides: usize) -> Result<Self> {
        let bytes = |column| binary_column(batch, column).cloned();
        let numbers = |column| integer_column(batch, column).cloned();
        let side = batch.columns().get(3).and_then(|sides| sides.as_primitive_opt::<Int8Type>()).ok_or(MISSHAPEN)?;
        Ok(Self {
            keys: bytes(0)?,
            rows: bytes(1)?,
            orders: bytes(2)?,
            side: Some(side.values().first().map_or(0, |&side| side as usize))
                .filter(|&side| side < sides)
                .ok_or(MISSHAPEN)?,
            weights: numbers(4)?,
            times: numbers(5)?,
            watermarks: numbers(6)?,
        })
    }

    pub(crate) fn rows_from(&self, start: usize) -> impl Iterator<Item = Arrival<'_>> {
        (start..self.keys.len()).map(|at| Arrival {
            key: self.keys.value(at),
            row: self.rows.value(at),
            order: self.orders.value(at),
            side: self.side,
            weight: self.weights.value(at),
            time: self.times.value(at),
            watermark: self.watermarks.value(at),
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        let variable: usize =
            [&self.keys, &self.rows, &self.orders].map(|column| column.value_data().len()).iter().sum();
        variable + self.keys.len() * 5 * size_of::<i64>()
    }
}

/// Sends one input's rows whole.
#[derive(Default)]
pub(crate) struct Shipper {
    side: usize,
    key: Vec<usize>,
    order: Vec<SortKey>,
    time: Option<usize>,
    pending: Vec<RecordBatch>,
    pending_bytes: usize,
}

impl Shipper {
    /// An insertion without its `time` is rejected.
    pub(crate) fn new(side: usize, key: &[usize], order: &[SortKey], time: Option<usize>) -> Self {
        Self { side, key: key.to_vec(), order: order.to_vec(), time, ..Self::default() }
    }
}

impl Sender for Shipper {
    fn push(&mut self, batch: &Batch, lateness: Lateness<'_>, rejects: &mut Rejects<'_>) -> Result<()> {
        let len = batch.len();
        let key_columns: Vec<_> = self.key.iter().map(|&column| batch.rows.column(column).clone()).collect();
        let mut shipment = Shipment {
            keys: encode_rows(&key_columns, len)?,
            rows: encode_rows(batch.rows.columns(), len)?,
            orders: sort_keys(&batch.rows, &self.order)?,
            side: self.side,
            weights: Int64Array::from_iter_values((0..len).map(|row| batch.weight(row))),
            times: Int64Array::from_value(i64::MIN, len),
            watermarks: lateness.of_rows(batch),
        };
        let mut left_out = too_long(batch, &shipment.keys, "its key", MAX_KEY_BYTES, rejects);
        left_out.extend(too_long(batch, &shipment.orders, "what it is ordered by", MAX_ORDER_BYTES, rejects));
        left_out.extend(too_long(batch, &shipment.rows, "it", MAX_ROW_BYTES, rejects));
        if let Some(column) = self.time {
            shipment.times = milliseconds(batch.rows.column(column))?;
            if shipment.times.null_count() > 0 {
                for row in (0..len).filter(|&row| shipment.times.is_null(row) && batch.weight(row) > 0) {
                    rejects.add(batch, row, RejectKind::Failed, || "it has no event time".into());
                    left_out.push(row);
                }
                shipment.times =
                    Int64Array::from_iter_values(shipment.times.iter().map(|time| time.unwrap_or(i64::MIN)));
            }
        }
        self.pending_bytes += shipment.bytes();
        self.pending.push(without(&Batch::insertions(shipment.into_batch()?), &left_out)?.rows);
        Ok(())
    }

    fn drain(&mut self) -> Result<Vec<RecordBatch>> {
        self.pending_bytes = 0;
        Ok(std::mem::take(&mut self.pending))
    }

    fn pending_bytes(&self) -> usize {
        self.pending_bytes
    }
}

/// For each row, bytes that sort in the given order.
pub(crate) fn sort_keys(rows: &RecordBatch, order: &[SortKey]) -> Result<BinaryArray> {
    let len = rows.num_rows();
    let encoded = order.iter().map(|key| encode_rows(std::slice::from_ref(rows.column(key.column)), len));
    let encoded = encoded.collect::<Result<Vec<_>>>()?;
    let total = encoded.iter().map(|column| column.value_data().len()).sum();
    let (mut keys, mut bytes) = (BinaryBuilder::with_capacity(len, total), Vec::new());
    for row in 0..len {
        bytes.clear();
        for (key, column) in order.iter().zip(&encoded) {
            let (presence, value) = column.value(row).split_at(1);
            let flip = if key.descending { u8::MAX } else { 0 };
            bytes.push(presence[0] ^ u8::from(!key.nulls_first));
            bytes.extend(value.iter().map(|byte| byte ^ flip));
        }
        keys.append_value(&bytes);
    }
    Ok(keys.finish())
}
