//! What a partition's committed entries add up to. It has no clock and does no I/O.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::producers::Producers;
use crate::batch::Batch;
use crate::raft::Command;
use crate::types::{Offset, Outcome, Term};

/// How far a partition can be read.
///
/// Invariant: `start <= stable <= committed`, and none moves back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub(crate) start: Offset,
    /// No record from `start` up to it belongs to an open transaction.
    pub(crate) stable: Offset,
    /// The high watermark.
    pub(crate) committed: Offset,
}

impl Bounds {
    pub(crate) fn end(&self, read_committed: bool) -> Offset {
        if read_committed { self.stable } else { self.committed }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Aborted {
    pub(crate) producer_id: i64,
    pub(crate) first_offset: Offset,
    pub(super) marker_offset: Offset,
    /// No transaction that is aborted later starts below this, which lets a search stop.
    stable_after: Offset,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PartitionState {
    start: Offset,
    committed: Offset,
    pub(super) producers: Producers,
    /// In the order of their markers.
    aborted: Vec<Aborted>,
    /// Each term that the log has seen, with its first offset.
    terms: Vec<(Term, Offset)>,
}

impl PartitionState {
    pub(super) fn apply(&mut self, term: Term, command: Option<&Command>) -> Result<(), String> {
        if let Some(Command::Batch(batch)) = command
            && batch.base_offset() != self.committed
        {
            let (found, due) = (batch.base_offset().0, self.committed.0);
            return Err(format!("has a batch with the base offset {found}, where the log has reached offset {due}"));
        }
        if term > self.term() {
            self.terms.push((term, self.committed));
        }
        match command {
            Some(Command::Batch(batch)) => self.append(batch),
            Some(Command::Trim(offset)) => self.trim(*offset),
            None => {}
        }
        Ok(())
    }

    fn append(&mut self, batch: &Batch) {
        self.committed = batch.end_offset();
        if let Some(first_offset) = self.producers.apply(batch)
            && let (Some(Outcome::Abort), Some(producer)) = (batch.marker(), batch.producer())
        {
            let marker_offset = batch.base_offset();
            let stable_after = self.producers.first_open_offset().unwrap_or(self.committed);
            self.aborted.push(Aborted { producer_id: producer.id, first_offset, marker_offset, stable_after });
        }
    }

    fn trim(&mut self, offset: Offset) {
        self.start = offset.clamp(self.start, self.committed);
        self.forget_aborted_before(self.start);
        let begun = self.terms.partition_point(|(_, first)| *first <= self.start);
        self.terms.drain(..begun.saturating_sub(1));
    }

    /// Forgets the aborted transactions whose markers lie below `end`. None of their records may be served any more.
    pub(super) fn forget_aborted_before(&mut self, end: Offset) {
        self.aborted.drain(..self.aborted.partition_point(|aborted| aborted.marker_offset < end));
    }

    pub(super) fn term(&self) -> Term {
        self.terms.last().map_or(Term(0), |(term, _)| *term)
    }

    pub(super) fn bounds(&self) -> Bounds {
        let stable = self.producers.first_open_offset().unwrap_or(self.committed).max(self.start);
        Bounds { start: self.start, stable, committed: self.committed }
    }

    /// The aborted transactions that overlap `range`, by first offset. Below the stable offset this never changes.
    pub(super) fn aborted_within(&self, range: Range<Offset>) -> Vec<Aborted> {
        let mut found = Vec::new();
        for aborted in &self.aborted[self.aborted.partition_point(|aborted| aborted.marker_offset < range.start)..] {
            if aborted.first_offset < range.end {
                found.push(*aborted);
            }
            if aborted.stable_after >= range.end {
                break;
            }
        }
        found.sort_by_key(|aborted| aborted.first_offset);
        found
    }

    /// The leader epoch in which `offset` was written, or will be.
    pub(super) fn epoch_at(&self, offset: Offset) -> i32 {
        self.terms.iter().rfind(|(_, start)| *start <= offset).map_or(-1, |(term, _)| term.leader_epoch())
    }

    /// The latest leader epoch up to `epoch`, and the offset at which it ended (KIP-101).
    pub(super) fn end_of_epoch(&self, epoch: i32) -> Option<(i32, Offset)> {
        let reached = self.terms.partition_point(|(term, _)| term.leader_epoch() <= epoch);
        let latest = self.terms[..reached].last().map_or(epoch, |(term, _)| term.leader_epoch());
        match self.terms.get(reached) {
            _ if epoch < 0 => None,
            Some((_, next_start)) => Some((latest, self.start.max(*next_start))),
            None => (latest == epoch).then_some((epoch, self.committed)),
        }
    }
}
