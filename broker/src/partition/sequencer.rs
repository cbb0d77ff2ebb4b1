//! Gives batches their offsets before Raft sees them, so that appends need not wait for one another's commits.

use std::collections::VecDeque;

use super::producers::{Producers, Verdict};
use super::state::PartitionState;
use crate::batch::Batch;
use crate::types::{Offset, Term};
use crate::wire::ErrorCode;

/// The partition as it will be once all that was proposed commits. It is dropped with the leadership.
pub(super) struct Sequencer {
    term: Term,
    next_offset: Offset,
    producers: Producers,
    /// The end offset and size of each batch that was not yet committed when last looked at, and their total size.
    uncommitted: VecDeque<(Offset, usize)>,
    uncommitted_bytes: usize,
}

impl Sequencer {
    /// `state` must cover the whole log.
    pub(super) fn new(term: Term, state: &PartitionState) -> Self {
        let (next_offset, producers) = (state.bounds().committed, state.producers.clone());
        Self { term, next_offset, producers, uncommitted: VecDeque::new(), uncommitted_bytes: 0 }
    }

    pub(super) fn next_offset(&self) -> Offset {
        self.next_offset
    }

    pub(super) fn knows(&self, producer_id: i64) -> bool {
        self.producers.knows(producer_id)
    }

    pub(super) fn is_in_transaction(&self, producer_id: i64) -> bool {
        self.producers.open_since(producer_id).is_some()
    }

    pub(super) fn uncommitted_bytes(&mut self, committed: Offset) -> usize {
        while let Some((_, bytes)) = self.uncommitted.pop_front_if(|(end, _)| *end <= committed) {
            self.uncommitted_bytes -= bytes;
        }
        self.uncommitted_bytes
    }

    /// Returns the batch's offset, and the batch itself unless the log has no need of it.
    pub(super) fn sequence(&mut self, mut batch: Batch) -> Result<(Offset, Option<Batch>), ErrorCode> {
        let verdict = self.producers.check(&batch);
        rare!(DuplicateBatchAnswered, matches!(verdict, Ok(Verdict::Retry(_))));
        rare!(SequenceGapRefused, verdict == Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
        match verdict? {
            Verdict::Retry(offset) => Ok((offset, None)),
            Verdict::Needless => Ok((self.next_offset, None)),
            Verdict::Append => {
                batch.assign(self.next_offset, self.term);
                self.next_offset = batch.end_offset();
                self.producers.apply(&batch);
                self.uncommitted.push_back((batch.end_offset(), batch.size()));
                self.uncommitted_bytes += batch.size();
                Ok((batch.base_offset(), Some(batch)))
            }
        }
    }
}
