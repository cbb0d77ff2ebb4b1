//! What a writer keeps for one topic: its leaders, its sequences, and the batches that are being filled.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use trift_records::Draft;

use super::OutRecord;
use super::brokers::{Brokers, Setback};
use crate::wire::code;

/// After this long, partitions that were added get their share of the keys.
const MAX_AGE: Duration = Duration::from_secs(300);

pub(super) struct Topic {
    pub(super) name: String,
    pub(super) partitions: Vec<Partition>,
    /// Those that have drafts.
    pub(super) written: Vec<usize>,
    /// Where records without a key go. It moves on with each batch.
    turn: usize,
    looked_up: Instant,
}

#[derive(Default)]
pub(super) struct Partition {
    /// `None` once it has failed.
    pub(super) leader: Option<String>,
    pub(super) next_sequence: i32,
    /// It has stored a batch of this writer. Until then it would take any sequence, so none may overtake the first.
    pub(super) knows_writer: bool,
    pub(super) drafts: Vec<Draft>,
}

impl Topic {
    pub(super) fn look_up(name: &str, brokers: &mut Brokers) -> Result<Self, Setback> {
        let (partitions, written) = Default::default();
        let mut topic = Self { name: name.to_owned(), partitions, written, turn: 0, looked_up: Instant::now() };
        topic.refresh(brokers)?;
        Ok(topic)
    }

    pub(super) fn is_old(&self) -> bool {
        self.looked_up.elapsed() > MAX_AGE
    }

    pub(super) fn refresh(&mut self, brokers: &mut Brokers) -> Result<(), Setback> {
        self.looked_up = Instant::now();
        let found = brokers.directory.topics(&[&self.name])?.remove(&self.name);
        let (error, mut leaders) = found.map_or((code::NONE, BTreeMap::new()), |it| (it.error, it.leaders));
        if leaders.is_empty() {
            let error = if error == code::NONE { code::UNKNOWN_TOPIC_OR_PARTITION } else { error };
            return Err(Setback::of(Some(&self.name), error));
        }
        // A broker that is behind may know of fewer.
        self.partitions.resize_with(self.partitions.len().max(leaders.len()), Partition::default);
        for (index, partition) in (0..).zip(&mut self.partitions) {
            partition.leader = leaders.remove(&index).flatten().map(|leader| leader.address);
        }
        Ok(())
    }

    /// Gives its partition, unless the topic lacks the one that it names.
    #[inline]
    pub(super) fn push(&mut self, record: &OutRecord<'_>, now_ms: i64, batch_bytes: usize) -> Option<usize> {
        let (count, timestamp) = (self.partitions.len(), record.timestamp_ms.unwrap_or(now_ms));
        let push = |draft: &mut Draft| draft.push(timestamp, [record.key, record.value], record.headers, batch_bytes);
        let mut index = match (record.partition, record.key) {
            (Some(index), _) => usize::try_from(index).ok()?,
            (None, Some(key)) => (murmur2(key) & i32::MAX as u32) as usize % count,
            (None, None) => self.turn,
        };
        if self.partitions.get_mut(index)?.drafts.last_mut().is_some_and(push) {
            return Some(index);
        }
        if record.partition.is_none() && record.key.is_none() {
            self.turn = (self.turn + 1) % count;
            index = self.turn;
        }
        let (drafts, mut draft) = (&mut self.partitions[index].drafts, Draft::new(timestamp));
        self.written.extend(drafts.is_empty().then_some(index));
        push(&mut draft);
        drafts.push(draft);
        Some(index)
    }
}

/// MurmurHash2 with the seed by which Java's client places keys.
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const FACTOR: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(FACTOR);
        hash.wrapping_mul(FACTOR) ^ (word ^ word >> 24).wrapping_mul(FACTOR)
    });
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(FACTOR);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(FACTOR);
    hash ^ hash >> 15
}
