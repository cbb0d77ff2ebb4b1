//! Deals with a batch that follows a failed one on its connection, as happens during an election.
//!
//! A partition lets a producer that it does not know start at any sequence, so it would take the second batch ahead of
//! the first. If it does know the producer it finds a gap, and on hearing of one librdkafka takes a new epoch. It then
//! sends all its unanswered batches again, and those that were stored are stored twice.

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::Mutex;
use trift_config::broker::limits::{MAX_PARTITIONS, MAX_TOPIC_NAME_BYTES};

use crate::batch::{Batch, NO_TIMESTAMP};
use crate::types::Producer;
use crate::wire::{ErrorCode, Refusal};

pub(super) const OVERTAKING: &str = "an earlier batch has yet to be sent again";

/// A batch's place in its producer's order.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) producer: Producer,
    sequence: i32,
}

impl Turn {
    pub(super) fn of(records: &Bytes) -> Option<Self> {
        let batch = Batch::from_log(records.clone(), NO_TIMESTAMP)?;
        Some(Self { producer: batch.producer()?, sequence: batch.base_sequence() })
    }

    pub(super) fn is_first(self) -> bool {
        self.sequence == 0
    }

    fn follows(self, other: Self) -> bool {
        self.producer == other.producer && self.sequence > other.sequence
    }
}

struct Failure {
    /// The earliest batch that has yet to be sent again.
    earliest: Turn,
    /// The latest that was told to wait for it.
    excused: Turn,
}

/// Of one connection, by topic and partition.
#[derive(Default)]
pub(crate) struct FailedBatches(Mutex<BTreeMap<(String, i32), Failure>>);

impl FailedBatches {
    pub(super) fn is_overtaken_by(&self, topic: &str, index: i32, turn: Turn) -> bool {
        let failed = self.0.lock();
        !failed.is_empty() && failed.get(&(topic.to_owned(), index)).is_some_and(|it| turn.follows(it.earliest))
    }

    /// Makes a gap that a failed batch has left a passing error. Only once, in case the client has given that batch up.
    pub(super) fn excuse(&self, topic: &str, index: i32, turn: Turn, refusal: &mut Refusal) {
        if refusal.code == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER
            && let Some(failure) = self.0.lock().get_mut(&(topic.to_owned(), index))
            && turn.follows(failure.excused)
        {
            failure.excused = turn;
            *refusal = ErrorCode::NOT_ENOUGH_REPLICAS.because(OVERTAKING);
        }
    }

    pub(super) fn note(&self, topic: &str, index: i32, turn: Turn, outcome: ErrorCode) {
        let (mut failed, key) = (self.0.lock(), || (topic.to_owned(), index));
        let will_return = outcome.is_passing()
            || matches!(outcome, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::KAFKA_STORAGE_ERROR);
        if outcome == ErrorCode::NONE && !failed.is_empty() {
            failed.remove(&key());
        } else if will_return && failed.len() < MAX_PARTITIONS && topic.len() <= MAX_TOPIC_NAME_BYTES {
            let fresh = || Failure { earliest: turn, excused: turn };
            let failure = failed.entry(key()).or_insert_with(fresh);
            if !turn.follows(failure.earliest) {
                *failure = fresh();
            }
        }
    }
}
