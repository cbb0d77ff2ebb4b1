//! GROUP BY in windows that each have their own totals: a window's groups are emitted once, when the watermark passes it, and then deleted.
//!
//! A key begins with its window's end, so the store is its own index of timers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch, TimestampMillisecondArray, UInt32Array};
use arrow::compute::take_record_batch;

use super::cache::GroupCache;
use super::layout::Layout;
use crate::batch::{Batch, record_batch};
use crate::effects::{RejectKind, Rejects};
use crate::error::{Error, Result};
use crate::graph::WindowShape;
use crate::operators::{BATCH_ROWS, Receiver, Turn};
use crate::state::Backing;

/// The bytes of an encoded BIGINT.
const END_LEN: usize = 9;
/// A larger group takes more of a step's allowance.
pub(super) const ORDINARY_GROUP_BYTES: usize = 256;

pub(crate) struct WindowTotals {
    layout: Layout,
    shape: WindowShape,
    backing: Backing,
    fired_per_step: usize,
    /// Every window that has groups, cached or not, by its end.
    windows: BTreeMap<i64, Window>,
    touched: BTreeSet<i64>,
}

struct Window {
    cache: GroupCache,
    /// While it closes: the cached groups below this number have been emitted.
    next_group: u32,
    /// While it closes: the stored keys before this one have been cached.
    next_stored: Vec<u8>,
}

impl Window {
    fn new(layout: &Layout, complete: bool) -> Self {
        Self { cache: GroupCache::new(layout, complete), next_group: 0, next_stored: Vec::new() }
    }

    /// The next groups to emit, up to `limit`. None are left when it gives none.
    fn next_groups(&mut self, end: i64, limit: usize, layout: &Layout, backing: &Backing) -> Result<Vec<u32>> {
        while self.is_drained() && !self.cache.complete {
            let page = backing.scan(&end_prefix(end), &self.next_stored, limit)?;
            self.cache.complete = page.len() < limit;
            if let Some((last, _)) = page.last() {
                self.next_stored = [last.as_slice(), &[0]].concat();
            }
            self.cache.adopt(page, layout)?;
        }
        let count = (self.cache.groups.len() - self.next_group as usize).min(limit).min(self.cache.groups.batch_len());
        let first = self.next_group;
        self.next_group += count as u32;
        Ok((first..self.next_group).collect())
    }

    fn is_drained(&self) -> bool {
        self.next_group as usize == self.cache.groups.len()
    }
}

impl WindowTotals {
    pub(crate) fn open(layout: Layout, shape: WindowShape, backing: Backing, fired_per_step: usize) -> Result<Self> {
        let mut windows = BTreeMap::new();
        let mut from = Some(i64::MIN);
        while let Some(least) = from
            && let Some((key, _)) = backing.scan(&[], &end_prefix(least), 1)?.first()
        {
            let end = end_of_key(key)?;
            windows.insert(end, Window::new(&layout, false));
            from = end.checked_add(1);
        }
        Ok(Self { layout, shape, backing, fired_per_step, windows, touched: BTreeSet::new() })
    }

    fn rows(&self, end: i64, keys: &BinaryArray, totals: &[ArrayRef]) -> Result<Batch> {
        let len = totals[0].len();
        let mut columns = self.layout.key_columns((0..len).map(|row| &keys.value(row)[END_LEN..]))?;
        columns.extend(self.layout.results(totals)?);
        for bound in [self.shape.start_of(end), end] {
            columns.push(Arc::new(TimestampMillisecondArray::from_value(bound, len)));
        }
        Ok(Batch::insertions(record_batch(&self.layout.output, columns, len)?))
    }

    fn apply_to_window(
        &mut self,
        end: i64,
        partials: &RecordBatch,
        watermark: i64,
        rejects: &mut Rejects<'_>,
    ) -> Result<()> {
        let (keys, totals) = self.layout.split(partials)?;
        if end - 1 <= watermark {
            // Their shard was idle when the window closed. Only their totals are known here.
            let late = self.rows(end, keys, totals)?;
            (0..late.len()).for_each(|row| rejects.add(&late, row, RejectKind::Late, || late_reason(end)));
            return Ok(());
        }
        let cache = &mut self.windows.entry(end).or_insert_with(|| Window::new(&self.layout, true)).cache;
        let groups = cache.find(keys, &self.layout, &self.backing)?;
        cache.touch(&groups);
        cache.groups.merge(&groups, totals);
        self.touched.insert(end);
        Ok(())
    }
}

impl Receiver for WindowTotals {
    fn apply(&mut self, partials: &RecordBatch, watermark: i64, rejects: &mut Rejects<'_>) -> Result<()> {
        let (keys, _) = self.layout.split(partials)?;
        let mut by_end = BTreeMap::<i64, Vec<u32>>::new();
        for row in 0..partials.num_rows() {
            by_end.entry(end_of_key(keys.value(row))?).or_default().push(row as u32);
        }
        by_end.into_iter().try_for_each(|(end, rows)| {
            self.apply_to_window(end, &take_record_batch(partials, &UInt32Array::from(rows))?, watermark, rejects)
        })
    }

    fn flush(&mut self, Turn { watermark, changes, .. }: Turn<'_>) -> Result<Vec<Batch>> {
        let (mut batches, mut allowance) = (Vec::new(), self.fired_per_step);
        while allowance > 0
            && let Some(mut first) = self.windows.first_entry().filter(|first| first.key() - 1 <= watermark)
        {
            let (end, window) = (*first.key(), first.get_mut());
            let groups = window.next_groups(end, allowance.min(BATCH_ROWS), &self.layout, &self.backing)?;
            let cache = &mut window.cache;
            let (keys, totals) = (cache.groups.keys.keys(&groups), cache.groups.totals(&groups));
            allowance =
                allowance.saturating_sub(groups.len() * cache.groups.group_bytes().div_ceil(ORDINARY_GROUP_BYTES));
            cache.touch(&groups);
            groups.iter().for_each(|&group| cache.groups.reset(group));
            if window.is_drained() && window.cache.complete {
                first.remove().cache.checkpoint(&self.backing, changes)?;
            }
            self.touched.insert(end);

            batches.push(self.rows(end, &keys, &totals)?);
        }
        for end in std::mem::take(&mut self.touched) {
            if let Some(window) = self.windows.get_mut(&end) {
                window.cache.checkpoint(&self.backing, changes)?;
            }
        }
        Ok(batches)
    }

    fn pending_bytes(&self) -> usize {
        self.touched.iter().filter_map(|end| self.windows.get(end)).map(|window| window.cache.pending_bytes()).sum()
    }

    fn earliest_held(&self) -> Option<i64> {
        self.windows.first_key_value().map(|(end, _)| end - 1)
    }

    fn cached_bytes(&self) -> usize {
        self.windows.values().map(|window| window.cache.groups.memory_bytes()).sum()
    }

    fn evict(&mut self, _: usize) {
        for window in self.windows.values_mut() {
            // Stored keys before `next_stored` may have been cached and not yet emitted, so the scan starts again.
            *window = Window::new(&self.layout, false);
        }
    }
}

pub(super) fn late_reason(end: i64) -> String {
    format!("late: the window that ends at {} had closed", crate::operators::spelled_time(end))
}

fn end_prefix(end: i64) -> [u8; END_LEN] {
    let mut prefix = [1; END_LEN];
    prefix[1..].copy_from_slice(&(end ^ i64::MIN).to_be_bytes());
    prefix
}

fn end_of_key(key: &[u8]) -> Result<i64> {
    let bytes = key.get(1..).and_then(<[u8]>::first_chunk).ok_or(Error::Damaged("a window's key has no end"))?;
    Ok(i64::from_be_bytes(*bytes) ^ i64::MIN)
}
