//! Pre-aggregation before the shuffle. Rows are judged late here, while their origins are still known.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use trift_config::job::{MAX_KEY_BYTES, MAX_ROW_BYTES};

use super::groups::Groups;
use super::layout::Layout;
use super::windows::late_reason;
use crate::batch::Batch;
use crate::codec::encode_rows;
use crate::effects::{RejectKind, Rejects};
use crate::error::Result;
use crate::graph::Grid;
use crate::operators::keyed_rows::too_long;
use crate::operators::project::without;
use crate::operators::{Lateness, Sender, milliseconds};

/// With a window, a key begins with the window's end.
pub(crate) struct Combine {
    layout: Layout,
    groups: Groups,
}

impl Combine {
    pub(crate) fn new(layout: Layout) -> Self {
        Self { groups: Groups::new(&layout.lanes), layout }
    }
}

impl Sender for Combine {
    fn push(&mut self, batch: &Batch, lateness: Lateness<'_>, rejects: &mut Rejects<'_>) -> Result<()> {
        let mut key_columns: Vec<ArrayRef> = Vec::new();
        let mut left_out = Vec::new();
        if let Some(window) = self.layout.aggregate.tumble() {
            key_columns.push(Arc::new(window_ends(window, batch, lateness, rejects, &mut left_out)?));
        }
        key_columns.extend(self.layout.aggregate.keys.iter().map(|&column| batch.rows.column(column).clone()));
        let keys = encode_rows(&key_columns, batch.len())?;
        left_out.extend(too_long(batch, &keys, "its key", MAX_KEY_BYTES, rejects));

        let contributions = self.layout.contributions(batch)?;
        // Escaping can double an encoded value when it is stored.
        let lane_limit = MAX_ROW_BYTES / (2 * contributions.len());
        for extremes in contributions.iter().filter_map(|lane| lane.as_binary_opt()) {
            left_out.extend(too_long(batch, extremes, "an aggregate's argument", lane_limit, rejects));
        }

        let partials = without(&Batch::insertions(partials(Arc::new(keys), contributions)?), &left_out)?;
        self.absorb(&partials.rows)
    }

    fn absorb(&mut self, drained: &RecordBatch) -> Result<()> {
        let (keys, totals) = self.layout.split(drained)?;
        let groups = self.groups.keys.intern_all(keys);
        self.groups.merge(&groups, totals);
        Ok(())
    }

    fn drain(&mut self) -> Result<Vec<RecordBatch>> {
        let all: Vec<u32> = (0..self.groups.len() as u32).collect();
        let batch = |groups: &[u32]| partials(Arc::new(self.groups.keys.keys(groups)), self.groups.totals(groups));
        let batches = all.chunks(self.groups.batch_len()).map(batch).collect();
        if !all.is_empty() {
            self.groups.clear();
        }
        batches
    }

    fn pending_bytes(&self) -> usize {
        self.groups.memory_bytes()
    }
}

pub(super) fn partials(keys: ArrayRef, totals: Vec<ArrayRef>) -> Result<RecordBatch> {
    let columns = std::iter::once(keys).chain(totals).enumerate();
    Ok(RecordBatch::try_from_iter(columns.map(|(index, column)| (index.to_string(), column)))?)
}

/// Under Flink's rule, a row is late once the watermark has reached its window's last millisecond.
fn window_ends(
    (time, window): (usize, Grid),
    batch: &Batch,
    lateness: Lateness<'_>,
    rejects: &mut Rejects<'_>,
    left_out: &mut Vec<usize>,
) -> Result<Int64Array> {
    let times = milliseconds(batch.rows.column(time))?;
    let mut ends = Vec::with_capacity(batch.len());
    let mut end = i64::MIN;
    for (row, &time) in times.values().iter().enumerate() {
        // Neighbours mostly share a window, which spares a division.
        if time >= end || time < end.saturating_sub(window.size_ms) {
            end = window.end_of(time);
        }
        ends.push(end);
        if times.is_null(row) {
            rejects.add(batch, row, RejectKind::Failed, || "it has no time for its window".into());
            left_out.push(row);
        } else if end - 1 <= lateness.watermark(batch.origin(row)) {
            rejects.add(batch, row, RejectKind::Late, || late_reason(end));
            left_out.push(row);
        }
    }
    Ok(ends.into())
}
