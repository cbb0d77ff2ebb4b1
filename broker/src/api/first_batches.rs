//! Keeps a producer's first batches in order.
//!
//! A partition lets a producer that it does not know start at any sequence. So if the first batch fails, as during an
//! election, the second, which is already on its way, would be accepted ahead of it. Both use the same connection.

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::Mutex;
use trift_config::broker::limits::{MAX_PARTITIONS, MAX_TOPIC_NAME_BYTES};

use crate::batch::{Batch, NO_TIMESTAMP};
use crate::types::Producer;
use crate::wire::ErrorCode;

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

/// The earliest batch that one connection has yet to send again, by topic and partition.
#[derive(Default)]
pub(crate) struct FailedBatches(Mutex<BTreeMap<(String, i32), Turn>>);

impl FailedBatches {
    pub(super) fn is_overtaken_by(&self, topic: &str, index: i32, turn: Turn) -> bool {
        let failed = self.0.lock();
        !failed.is_empty() && failed.get(&(topic.to_owned(), index)).is_some_and(|earlier| turn.follows(*earlier))
    }

    pub(super) fn note(&self, topic: &str, index: i32, turn: Turn, outcome: ErrorCode) {
        let (mut failed, key) = (self.0.lock(), || (topic.to_owned(), index));
        let will_return = outcome.is_passing()
            || matches!(outcome, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::KAFKA_STORAGE_ERROR);
        if outcome == ErrorCode::NONE && !failed.is_empty() {
            failed.remove(&key());
        } else if will_return && failed.len() < MAX_PARTITIONS && topic.len() <= MAX_TOPIC_NAME_BYTES {
            let earliest = failed.entry(key()).or_insert(turn);
            if !turn.follows(*earliest) {
                *earliest = turn;
            }
        }
    }
}
