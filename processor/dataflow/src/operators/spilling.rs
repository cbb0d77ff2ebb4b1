//! For a batch whose state may not fit the memory. Rows are dealt into partitions by key and set aside. At the end of
//! input one partition after another goes through a receiver of its own, which is then dropped.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;

use super::{Receiver, Turn};
use crate::batch::Batch;
use crate::effects::Rejects;
use crate::error::Result;
use crate::shuffle::binary_column;

pub(crate) const PARTITIONS: usize = 64;

/// Where a runner keeps rows that it has no memory for.
pub trait Shelf: Send + Sync {
    fn put(&self, batches: &[RecordBatch]) -> Result<Shelved>;

    fn take(&self, shelved: Shelved) -> Result<Vec<RecordBatch>>;
}

/// It means something only to its shelf.
#[derive(Clone, Debug)]
pub struct Shelved(pub std::ops::Range<u64>);

#[derive(Clone)]
pub struct Spill {
    pub shelf: Arc<dyn Shelf>,
    /// What each pile may hold in memory.
    pub held_bytes: usize,
}

/// Rows in partitions, each in the order of their coming.
pub struct Piles {
    spill: Spill,
    partitions: Vec<(VecDeque<Shelved>, Vec<RecordBatch>)>,
    held_bytes: usize,
}

/// By other bits than those that choose a key's shard.
pub(crate) fn partition_of(key: &[u8]) -> usize {
    xxhash_rust::xxh3::xxh3_64(key) as usize % PARTITIONS
}

impl Piles {
    pub const PARTITIONS: usize = PARTITIONS;

    pub fn new(spill: Spill) -> Self {
        Self { spill, partitions: vec![Default::default(); PARTITIONS], held_bytes: 0 }
    }

    /// `keys` has one for each row.
    pub fn add<'a>(&mut self, rows: &RecordBatch, keys: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let mut places = vec![Vec::new(); PARTITIONS];
        (0..).zip(keys).for_each(|(row, key)| places[partition_of(key)].push(row));
        for (places, (_, held)) in places.into_iter().zip(&mut self.partitions).filter(|(it, _)| !it.is_empty()) {
            let share = take_record_batch(rows, &UInt32Array::from(places))?;
            self.held_bytes += share.get_array_memory_size();
            held.push(share);
        }
        if self.held_bytes > self.spill.held_bytes {
            self.held_bytes = 0;
            for (shelved, held) in self.partitions.iter_mut().filter(|(_, held)| !held.is_empty()) {
                shelved.push_back(self.spill.shelf.put(&std::mem::take(held))?);
            }
        }
        Ok(())
    }

    /// Takes a partition's earliest rows. It gives none once the partition is empty.
    pub fn take(&mut self, partition: usize) -> Result<Vec<RecordBatch>> {
        let (shelved, held) = &mut self.partitions[partition];
        shelved.pop_front().map_or_else(|| Ok(std::mem::take(held)), |shelved| self.spill.shelf.take(shelved))
    }
}

pub(crate) struct Spilling {
    piles: Piles,
    /// For the partitions that are left, the next one first.
    receivers: VecDeque<Box<dyn Receiver>>,
    /// Probes wait until all of a partition's table has been applied.
    is_lookup: bool,
    has_ended: bool,
}

impl Spilling {
    pub(crate) fn new(spill: Spill, receivers: VecDeque<Box<dyn Receiver>>, is_lookup: bool) -> Self {
        Self { piles: Piles::new(spill), receivers, is_lookup, has_ended: false }
    }
}

impl Receiver for Spilling {
    fn apply(&mut self, rows: &RecordBatch, _: i64, _: &mut Rejects<'_>) -> Result<()> {
        self.piles.add(rows, binary_column(rows, 0)?.iter().map(Option::unwrap_or_default))
    }

    fn flush(&mut self, mut turn: Turn<'_>) -> Result<Vec<Batch>> {
        self.has_ended = turn.watermark == i64::MAX;
        let partition = PARTITIONS - self.receivers.len();
        let Some(receiver) = self.receivers.front_mut().filter(|_| self.has_ended) else { return Ok(Vec::new()) };
        let batches = self.piles.take(partition)?;
        if !batches.is_empty() {
            batches.iter().try_for_each(|rows| receiver.apply(rows, i64::MIN, &mut turn.rejects))?;
            return receiver.flush(Turn { watermark: i64::MIN, is_loading: self.is_lookup, ..turn });
        }
        let output = receiver.flush(turn)?;
        if !receiver.has_backlog() && receiver.earliest_held().is_none() {
            self.receivers.pop_front();
        }
        Ok(output)
    }

    fn pending_bytes(&self) -> usize {
        0
    }

    fn has_backlog(&self) -> bool {
        self.has_ended && !self.receivers.is_empty()
    }
}
