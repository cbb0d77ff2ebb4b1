//! Builds the batches that the broker itself writes: coordinators' records, transaction markers and holes.

use std::ops::Range;

use trift_records::{ABORT_KEY, COMMIT_KEY, Draft, Origin};

use super::{Batch, CONTROL, NO_TIMESTAMP, TRANSACTIONAL};
use crate::types::{Offset, Outcome, Producer, Term};

/// An uncompressed batch whose records share one timestamp.
pub(crate) struct BatchBuilder {
    timestamp: i64,
    attributes: i16,
    producer: Producer,
    base_sequence: i32,
    draft: Draft,
}

impl BatchBuilder {
    pub(crate) fn new(timestamp: i64, transaction: Option<Producer>) -> Self {
        Self {
            timestamp,
            attributes: if transaction.is_some() { TRANSACTIONAL } else { 0 },
            producer: transaction.unwrap_or(Producer::ABSENT),
            base_sequence: -1,
            draft: Draft::new(timestamp),
        }
    }

    /// Makes it a batch as an idempotent client would send it.
    #[cfg(test)]
    pub(crate) fn sequenced(self, producer: Producer, base_sequence: i32) -> Self {
        Self { producer, base_sequence, ..self }
    }

    pub(crate) fn marker(timestamp: i64, producer: Producer, outcome: Outcome, coordinator_term: Term) -> Batch {
        let mut builder = Self::new(timestamp, Some(producer));
        builder.attributes |= CONTROL;
        let key = if outcome == Outcome::Commit { COMMIT_KEY } else { ABORT_KEY };
        let version_and_epoch = [[0, 0].as_slice(), &coordinator_term.leader_epoch().to_be_bytes()].concat();
        builder.push(Some(key), Some(&version_and_epoch));
        // A lookup by time should find data, not a marker that happens to be younger.
        Batch { max_timestamp: NO_TIMESTAMP, ..builder.finish() }
    }

    /// A batch without records, which takes a reader over offsets that compaction has emptied, or as many as it can.
    pub(crate) fn hole(offsets: Range<Offset>) -> Batch {
        let offset_count = i32::try_from(offsets.end.0 - offsets.start.0).unwrap_or(i32::MAX);
        Batch { base_offset: offsets.start, leader_epoch: -1, ..Self::new(NO_TIMESTAMP, None).spanning(offset_count) }
    }

    pub(crate) fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.draft.push(self.timestamp, [key, value], &[], usize::MAX);
    }

    pub(crate) fn size(&self) -> usize {
        self.draft.size()
    }

    pub(crate) fn finish(self) -> Batch {
        let offset_count = self.draft.count();
        self.spanning(offset_count)
    }

    fn spanning(self, offset_count: i32) -> Batch {
        let Self { timestamp, attributes, producer, base_sequence, draft } = self;
        let origin = Origin { attributes, producer_id: producer.id, producer_epoch: producer.epoch, base_sequence };
        Batch::from_log(draft.finish(origin, offset_count).into(), timestamp).expect("the header was just written")
    }
}
