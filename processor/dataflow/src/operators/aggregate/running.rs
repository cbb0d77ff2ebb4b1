//! GROUP BY without a window: each step retracts a changed group's former row and inserts its new one.

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, RecordBatch};

use super::cache::GroupCache;
use super::layout::Layout;
use crate::batch::{Batch, record_batch};
use crate::codec::encode_rows;
use crate::effects::Rejects;
use crate::error::Result;
use crate::operators::{Receiver, Turn};
use crate::state::Backing;

pub(crate) struct RunningTotals {
    layout: Layout,
    backing: Backing,
    cache: GroupCache,
    /// The groups first changed by each batch of this step, with their totals before it.
    before: Vec<(Vec<u32>, Vec<ArrayRef>)>,
    /// This shard has the only group, and must emit it at the end of input even if it is empty.
    owes_a_row: bool,
}

impl RunningTotals {
    pub(crate) fn open(layout: Layout, backing: Backing, owes_a_row: bool) -> Result<Self> {
        let cache = GroupCache::new(&layout, backing.scan(&[], &[], 1)?.is_empty());
        Ok(Self { layout, backing, cache, before: Vec::new(), owes_a_row })
    }

    fn touch(&mut self, keys: &BinaryArray) -> Result<Vec<u32>> {
        let groups = self.cache.find(keys, &self.layout, &self.backing)?;
        let fresh = self.cache.touch(&groups).to_vec();
        if !fresh.is_empty() {
            let totals = self.cache.groups.totals(&fresh);
            self.before.push((fresh, totals));
        }
        Ok(groups)
    }

    /// The retractions, then the insertions, of the groups whose results differ from those of `before`.
    fn updates(&self, groups: &[u32], before: &[ArrayRef]) -> Result<[Batch; 2]> {
        use arrow::array::AsArray;
        let had_rows = before[0].as_primitive::<arrow::datatypes::Int64Type>().values();
        let (old, new) = (self.layout.results(before)?, self.layout.results(&self.cache.groups.totals(groups))?);
        let (old_bytes, new_bytes) = (encode_rows(&old, groups.len())?, encode_rows(&new, groups.len())?);
        let (mut retract, mut insert) = (Vec::with_capacity(groups.len()), Vec::with_capacity(groups.len()));
        for (index, &group) in groups.iter().enumerate() {
            let (was, is) = (had_rows[index] != 0, self.cache.groups.has_rows(group) || self.owes_a_row);
            let changed = self.backing.keys_expire || was != is || old_bytes.value(index) != new_bytes.value(index);
            retract.push(was && changed);
            insert.push(is && changed);
        }
        let keys = self.layout.key_columns(groups.iter().map(|&group| self.cache.groups.keys.key(group)))?;
        let select = |results: Vec<ArrayRef>, chosen: Vec<bool>| {
            let rows = record_batch(&self.layout.output, [keys.clone(), results].concat(), groups.len())?;
            Batch::insertions(rows).filter(&BooleanArray::from(chosen))
        };
        let mut retractions = select(old, retract)?;
        retractions.weights = Some(vec![-1; retractions.len()].into());
        Ok([retractions, select(new, insert)?])
    }
}

impl Receiver for RunningTotals {
    fn apply(&mut self, partials: &RecordBatch, _: i64, _: &mut Rejects<'_>) -> Result<()> {
        let (keys, totals) = self.layout.split(partials)?;
        let groups = self.touch(keys)?;
        self.cache.groups.merge(&groups, totals);
        Ok(())
    }

    fn flush(&mut self, Turn { watermark, changes, .. }: Turn<'_>) -> Result<Vec<Batch>> {
        let at_end = watermark == i64::MAX;
        if !at_end && !self.backing.is_durable() {
            return Ok(Vec::new());
        }
        if at_end && self.owes_a_row {
            self.touch(&BinaryArray::from_iter_values([b""]))?;
        }
        let mut batches = Vec::new();
        for (groups, before) in std::mem::take(&mut self.before) {
            // An emptied group starts afresh, without the rounding errors of its floating-point sums.
            for &group in &groups {
                let is_awaited = !self.backing.keys_expire && self.cache.groups.has_remainder(group);
                if !self.backing.keeps(self.cache.groups.rows(group)) && !is_awaited {
                    self.cache.groups.reset(group);
                }
            }
            batches.extend(self.updates(&groups, &before)?);
        }
        self.owes_a_row &= !at_end;
        self.cache.checkpoint(&self.backing, changes)?;
        Ok(batches)
    }

    fn pending_bytes(&self) -> usize {
        self.cache.pending_bytes()
    }

    fn cached_bytes(&self) -> usize {
        self.cache.groups.memory_bytes()
    }

    fn evict(&mut self, _: usize) {
        self.cache = GroupCache::new(&self.layout, false);
    }
}
