//! What a partition remembers of its producers: enough to recognise a retry, a gap and a zombie (KIP-98).

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use trift_config::broker::limits::{MAX_PRODUCERS_PER_PARTITION, REMEMBERED_BATCHES};

use super::Partition;
use crate::batch::Batch;
use crate::sabotage::Sabotage;
use crate::types::{Offset, Producer};
use crate::wire::ErrorCode;

/// Invariant: every producer in `open_transactions` is in `known`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Producers {
    known: BTreeMap<i64, History>,
    /// The first offset of each producer's open transaction.
    open_transactions: BTreeMap<i64, Offset>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct History {
    epoch: i16,
    last_offset: Offset,
    last_timestamp: i64,
    /// That of the latest marker.
    coordinator_epoch: Option<i32>,
    /// The latest batches of this epoch, oldest first.
    batches: VecDeque<Remembered>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Remembered {
    sequence: i32,
    next_sequence: i32,
    base_offset: Offset,
    /// Of a transaction's batch.
    fingerprint: Option<u32>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Append,
    /// The batch is already in the log, at this offset.
    Retry(Offset),
    /// A marker with no transaction to end.
    Needless,
}

/// What tools are told about a producer.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Activity {
    pub(crate) producer: Producer,
    /// `None` if it has not written in this epoch.
    pub(crate) last_sequence: Option<i32>,
    pub(crate) last_timestamp: i64,
    pub(crate) coordinator_epoch: Option<i32>,
    pub(crate) open_since: Option<Offset>,
}

impl Partition {
    /// The producers of the committed batches, in order of id.
    pub(crate) fn describe_producers(&self) -> Vec<Activity> {
        self.committed.state.lock().producers.describe()
    }
}

/// A marker's value is a version of two bytes, and then this.
fn coordinator_epoch(marker: &Batch) -> Option<i32> {
    let mut epoch = None;
    let walked = marker.for_each_record(|record| {
        epoch = record.value.and_then(|value| value.get(2..)?.first_chunk().copied()).map(i32::from_be_bytes);
        Ok(())
    });
    walked.ok().and(epoch)
}

/// Sequences wrap from `i32::MAX` to 0.
fn next_sequence(batch: &Batch) -> i32 {
    ((i64::from(batch.base_sequence()) + batch.offset_count()) & i64::from(i32::MAX)) as i32
}

impl Producers {
    /// Decides, and changes nothing.
    pub(super) fn check(&self, batch: &Batch) -> Result<Verdict, ErrorCode> {
        let Some(producer) = batch.producer() else { return Ok(Verdict::Append) };
        let in_transaction = self.open_transactions.contains_key(&producer.id);
        if batch.marker().is_some() {
            return Ok(if in_transaction { Verdict::Append } else { Verdict::Needless });
        }
        // A producer that was forgotten cannot know it, so it may resume at any sequence.
        let Some(history) = self.known.get(&producer.id) else { return Ok(Verdict::Append) };
        if producer.epoch < history.epoch {
            return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
        }
        if self.reuses_a_sequence(batch, producer, history) {
            // Clients then abort, and take a new epoch.
            return Err(ErrorCode::UNKNOWN_PRODUCER_ID);
        }
        let sequence = batch.base_sequence();
        if sequence >= 0 && !Sabotage::NoDeduplication.is_on() {
            let mut expected = 0;
            for earlier in history.batches.iter().filter(|_| producer.epoch == history.epoch) {
                if (earlier.sequence, earlier.next_sequence) == (sequence, next_sequence(batch)) {
                    return Ok(Verdict::Retry(earlier.base_offset));
                }
                expected = earlier.next_sequence;
            }
            if sequence != expected {
                return Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
            }
        }
        if in_transaction && !batch.is_transactional() {
            Err(ErrorCode::INVALID_TXN_STATE)
        } else {
            Ok(Verdict::Append)
        }
    }

    /// When librdkafka aborts, it gives the sequences of unanswered batches to later records. Those would pass for
    /// retries, and be lost, if the first batch was stored in its own transaction or arrived late in the next.
    fn reuses_a_sequence(&self, batch: &Batch, producer: Producer, history: &History) -> bool {
        let has_ended = |it: &Remembered| self.open_since(producer.id).is_none_or(|first| it.base_offset < first);
        let differs = |it: &Remembered| it.fingerprint.is_some_and(|stored| stored != batch.fingerprint());
        batch.is_transactional()
            && producer.epoch == history.epoch
            && history.batches.iter().any(|it| it.sequence == batch.base_sequence() && (has_ended(it) || differs(it)))
    }

    /// Takes a batch that has its offset. For a marker, returns the first offset of the transaction it ends.
    pub(super) fn apply(&mut self, batch: &Batch) -> Option<Offset> {
        let producer = batch.producer()?;
        if self.known.len() >= MAX_PRODUCERS_PER_PARTITION && !self.known.contains_key(&producer.id) {
            self.forget_longest_silent();
        }
        let history = self.known.entry(producer.id).or_default();
        history.last_offset = batch.base_offset();
        if producer.epoch > history.epoch {
            history.epoch = producer.epoch;
            history.batches.clear();
        }
        if batch.marker().is_some() {
            history.coordinator_epoch = coordinator_epoch(batch);
            return self.open_transactions.remove(&producer.id);
        }
        history.last_timestamp = batch.max_timestamp();
        if batch.base_sequence() >= 0 {
            if history.batches.len() == REMEMBERED_BATCHES {
                history.batches.pop_front();
            }
            let (sequence, base_offset) = (batch.base_sequence(), batch.base_offset());
            let (next_sequence, fingerprint) =
                (next_sequence(batch), batch.is_transactional().then(|| batch.fingerprint()));
            history.batches.push_back(Remembered { sequence, next_sequence, base_offset, fingerprint });
        }
        if batch.is_transactional() {
            self.open_transactions.entry(producer.id).or_insert(batch.base_offset());
        }
        None
    }

    pub(super) fn first_open_offset(&self) -> Option<Offset> {
        self.open_transactions.values().min().copied()
    }

    /// The first offset of the producer's open transaction.
    pub(super) fn open_since(&self, producer_id: i64) -> Option<Offset> {
        self.open_transactions.get(&producer_id).copied()
    }

    pub(super) fn knows(&self, producer_id: i64) -> bool {
        self.known.contains_key(&producer_id)
    }

    fn describe(&self) -> Vec<Activity> {
        let describe = |(&id, history): (&i64, &History)| Activity {
            producer: Producer { id, epoch: history.epoch },
            last_sequence: history.batches.back().map(|last| (last.next_sequence - 1) & i32::MAX),
            last_timestamp: history.last_timestamp,
            coordinator_epoch: history.coordinator_epoch,
            open_since: self.open_since(id),
        };
        self.known.iter().map(describe).collect()
    }

    fn forget_longest_silent(&mut self) {
        let idle = self.known.iter().filter(|(id, _)| !self.open_transactions.contains_key(id));
        if let Some((&id, _)) = idle.min_by_key(|(_, history)| history.last_offset) {
            self.known.remove(&id);
        }
    }
}
