//! Merges partial results. A node's children are chosen by their keys, so an insertion regroups only its neighbours.

use std::ops::Range;

use parking_lot::Mutex;
use trift_dataflow::Shard;
use xxhash_rust::xxh3::xxh3_128;

use super::store::{Key, Partial};
use super::{CacheReport, Setback, Work};

const MEAN_CHILDREN: Key = 8;
const CHILDREN: Range<usize> = 2..32;

/// From the leaves to the root: each node's key, and its children's places in the level before.
pub(super) struct Tree(Vec<Vec<(Key, Range<usize>)>>);

impl Tree {
    pub(super) fn over(leaves: Vec<Key>) -> Self {
        let mut levels = vec![Vec::from_iter(leaves.into_iter().map(|key| (key, 0..0)))];
        while let Some(below) = levels.last().filter(|level| level.len() > 1) {
            let (mut level, mut start) = (Vec::new(), 0);
            for (end, (key, _)) in (1..).zip(below) {
                let len = end - start;
                if end == below.len() || len == CHILDREN.end || len >= CHILDREN.start && key % MEAN_CHILDREN == 0 {
                    let keys: Vec<_> = below[start..end].iter().flat_map(|(key, _)| key.to_le_bytes()).collect();
                    level.push((xxh3_128(&keys), std::mem::replace(&mut start, end)..end));
                }
            }
            levels.push(level);
        }
        Self(levels)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        self.0.iter().flatten().map(|(key, _)| *key)
    }

    /// The leaves must be stored.
    pub(super) fn evaluate(&self, work: &Work<'_>, report: &mut CacheReport) -> Result<Partial, Setback> {
        for levels in self.0.windows(2) {
            let missing: Vec<_> = levels[1].iter().filter(|(key, _)| !work.store.touch(*key)).collect();
            report.merges.add(missing.len() as u64, false);
            report.merges.add((levels[1].len() - missing.len()) as u64, true);
            let missing = Mutex::new(missing);
            work.share(|| {
                let mut shard = Shard::in_memory(work.plan.graph.clone(), 0, 1)?;
                while let Some((key, children)) = { missing.lock().pop() } {
                    let mut skipped = vec![0; work.plan.sources.len()];
                    for (child, _) in &levels[0][children.clone()] {
                        let partial = work.store.read(*child)?;
                        partial.rows.iter().try_for_each(|(operator, rows)| shard.add_partial(*operator, rows))?;
                        skipped.iter_mut().zip(partial.skipped).for_each(|(all, own)| *all += own);
                    }
                    work.store.write(*key, &Partial { rows: shard.take_partials()?, skipped })?;
                }
                Ok(())
            })?;
        }
        self.keys().last().map_or(Ok(Partial::default()), |root| work.store.read(root))
    }
}
