//! Rows on their way into foreign code, and elements on their way between its halves.

use arrow::array::{Array, BinaryArray, BinaryBuilder, Int64Array, RecordBatch};
use trift_config::job::{MAX_KEY_BYTES, MAX_ROW_BYTES};

use crate::batch::Batch;
use crate::effects::{RejectKind, Rejects};
use crate::error::Result;
use crate::operators::{BATCH_BYTES, BATCH_ROWS, Lateness, Shipment, milliseconds};

pub struct Input<'a> {
    batch: &'a Batch,
    times: Option<Int64Array>,
    lateness: Option<Lateness<'a>>,
    rejects: Rejects<'a>,
}

impl<'a> Input<'a> {
    pub(crate) fn new(
        batch: &'a Batch,
        time: Option<usize>,
        lateness: Option<Lateness<'a>>,
        rejects: Rejects<'a>,
    ) -> Result<Self> {
        let times = time.map(|column| milliseconds(batch.rows.column(column))).transpose()?;
        Ok(Self { batch, times, lateness, rejects })
    }

    pub fn batch(&self) -> &'a Batch {
        self.batch
    }

    /// `i64::MIN` if the stream has no event time, and `None` if only this row lacks it.
    #[inline]
    pub fn time(&self, row: usize) -> Option<i64> {
        self.times.as_ref().map_or(Some(i64::MIN), |times| times.is_valid(row).then(|| times.value(row)))
    }

    /// What the row is judged by.
    #[inline]
    pub fn watermark(&self, row: usize) -> i64 {
        self.lateness.map_or(i64::MIN, |lateness| lateness.watermark(self.batch.origin(row)))
    }

    /// Makes a dead letter of the row, even of a retraction.
    pub fn fail(&mut self, row: usize, reason: String) {
        let failed = Batch { weights: None, ..self.batch.slice(row, 1) };
        self.rejects.add(&failed, 0, RejectKind::Failed, || reason);
    }
}

#[derive(Clone, Copy)]
pub struct Element<'a> {
    /// No key of an operator may begin with another.
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub time: i64,
    pub watermark: i64,
}

impl Element<'_> {
    #[inline]
    pub fn check_size(&self) -> Result<(), String> {
        let parts = [("key", self.key.len(), MAX_KEY_BYTES), ("value", self.value.len(), MAX_ROW_BYTES)];
        match parts.into_iter().find(|(_, bytes, limit)| bytes > limit) {
            Some((part, bytes, limit)) => Err(format!("its {part} has {bytes} bytes, over the limit of {limit}")),
            None => Ok(()),
        }
    }
}

/// Collects elements into the batches of a shuffle.
#[derive(Default)]
pub struct Parcels {
    keys: BinaryBuilder,
    values: BinaryBuilder,
    times: Vec<i64>,
    watermarks: Vec<i64>,
    open_bytes: usize,
    closed: Vec<Shipment>,
    closed_bytes: usize,
}

impl Parcels {
    /// Its size must have been checked.
    pub fn send(&mut self, element: Element<'_>) {
        self.keys.append_value(element.key);
        self.values.append_value(element.value);
        self.times.push(element.time);
        self.watermarks.push(element.watermark);
        self.open_bytes += element.key.len() + element.value.len() + 5 * size_of::<i64>();
        if self.times.len() >= BATCH_ROWS || self.open_bytes >= BATCH_BYTES {
            self.close();
        }
    }

    fn close(&mut self) {
        let len = self.times.len();
        self.closed_bytes += std::mem::take(&mut self.open_bytes);
        self.closed.extend((len > 0).then(|| Shipment {
            keys: self.keys.finish(),
            rows: self.values.finish(),
            orders: BinaryArray::from_iter_values(std::iter::repeat_n([], len)),
            side: 0,
            weights: Int64Array::from_value(1, len),
            times: std::mem::take(&mut self.times).into(),
            watermarks: std::mem::take(&mut self.watermarks).into(),
        }));
    }

    pub(crate) fn bytes(&self) -> usize {
        self.closed_bytes + self.open_bytes
    }

    pub(crate) fn take(&mut self) -> Result<Vec<RecordBatch>> {
        self.close();
        self.closed_bytes = 0;
        self.closed.drain(..).map(Shipment::into_batch).collect()
    }
}
