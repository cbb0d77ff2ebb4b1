//! Gives batches their offsets before Raft sees them, so that appends need not wait for one another's commits.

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
}

impl Sequencer {
    /// `state` must cover the whole log.
    pub(super) fn new(term: Term, state: &PartitionState) -> Self {
        Self { term, next_offset: state.bounds().committed, producers: state.producers.clone() }
    }

    pub(super) fn next_offset(&self) -> Offset {
        self.next_offset
    }

    /// Returns the batch's offset, and the batch itself unless the log has no need of it.
    pub(super) fn sequence(&mut self, mut batch: Batch) -> Result<(Offset, Option<Batch>), ErrorCode> {
        match self.producers.check(&batch)? {
            Verdict::Retry(offset) => Ok((offset, None)),
            Verdict::Needless => Ok((self.next_offset, None)),
            Verdict::Append => {
                batch.assign(self.next_offset, self.term);
                self.next_offset = batch.end_offset();
                self.producers.apply(&batch);
                Ok((batch.base_offset(), Some(batch)))
            }
        }
    }
}
