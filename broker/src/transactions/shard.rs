//! The state machine of one transaction partition (KIP-98, KIP-360). It has no clock and does no I/O.
//!
//! A transaction costs two records, `Open` and `Decided`. Kafka's third, which says that the markers are written, is
//! not needed: a partition ignores a marker when the producer has nothing open there, and the next `Open` is
//! written only after the markers are committed. So a new coordinator sends the last decision's markers again.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::coordinator::{Machine, Origin};
use crate::types::{Offset, Outcome, PartitionId, Producer};
use crate::wire::ErrorCode;

/// A transaction opens with its predecessor's participants, up to this many. A producer that keeps to the same
/// partitions then pays one sync for all its AddPartitionsToTxn and AddOffsetsToTxn requests.
const MAX_INHERITED_PARTICIPANTS: usize = 64;

/// At this epoch a producer gets a new id instead, which leaves an epoch to fence it with.
const LAST_EPOCH: i16 = i16::MAX - 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Decision {
    pub(super) outcome: Outcome,
    /// Whose markers to write. An abort by the coordinator raises the epoch, which fences the producer.
    pub(super) producer: Producer,
    pub(super) participants: BTreeSet<PartitionId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Phase {
    Unused,
    Open { deadline_ms: i64, participants: BTreeSet<PartitionId> },
    Decided(Decision),
}

/// All that is stored for a transactional id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Registration {
    pub(super) producer: Producer,
    /// The same client's earlier epoch, with which it may still ask for the current one.
    previous: Option<Producer>,
    timeout_ms: i64,
    phase: Phase,
}

struct Entry {
    stored: Registration,
    recorded_at: Offset,
    markers_written: bool,
    newest_connection: u64,
}

impl Entry {
    fn unmarked(&self) -> Option<&Decision> {
        match &self.stored.phase {
            Phase::Decided(decision) if !self.markers_written => Some(decision),
            _ => None,
        }
    }

    /// CONCURRENT_TRANSACTIONS tells the driver to write the markers and ask again. Clients never see it.
    fn settled(&self) -> Result<&Registration, ErrorCode> {
        if self.unmarked().is_some() { Err(ErrorCode::CONCURRENT_TRANSACTIONS) } else { Ok(&self.stored) }
    }
}

impl Registration {
    fn next_epoch(&self) -> Producer {
        Producer { epoch: self.producer.epoch.saturating_add(1), ..self.producer }
    }

    /// The phase once whatever is open has been aborted over the producer's head.
    fn fenced_phase(&self) -> Phase {
        let Phase::Open { participants, .. } = &self.phase else { return Phase::Unused };
        let participants = participants.clone();
        Phase::Decided(Decision { outcome: Outcome::Abort, producer: self.next_epoch(), participants })
    }
}

/// Methods that return a `Registration` decide and change nothing: it is the record to write.
#[derive(Default)]
pub(super) struct TransactionShard {
    entries: BTreeMap<String, Entry>,
}

impl Machine for TransactionShard {
    type Key = String;
    type Value = Registration;

    fn apply(&mut self, origin: Origin, id: String, value: Option<Registration>) {
        let earlier = self.entries.remove(&id);
        if let Some(stored) = value {
            let same_producer = earlier.filter(|entry| entry.stored.producer == stored.producer);
            let newest_connection = same_producer.map_or(0, |entry| entry.newest_connection);
            self.entries
                .insert(id, Entry { stored, recorded_at: origin.offset, markers_written: false, newest_connection });
        }
    }
}

impl TransactionShard {
    fn owned_by(&self, id: &str, producer: Producer) -> Result<&Entry, ErrorCode> {
        let entry = self.entries.get(id).filter(|entry| entry.stored.producer.id == producer.id);
        let entry = entry.ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?;
        if entry.stored.producer == producer { Ok(entry) } else { Err(ErrorCode::PRODUCER_FENCED) }
    }

    /// Gives `id` to a new epoch, and aborts what is open. `claimed` is the epoch of a client that renews its own.
    pub(super) fn init(
        &self,
        id: &str,
        timeout_ms: i64,
        claimed: Option<Producer>,
        unused_producer_id: i64,
    ) -> Result<Registration, ErrorCode> {
        let fresh = Producer { id: unused_producer_id, epoch: 0 };
        let Some(entry) = self.entries.get(id) else {
            return Ok(Registration { producer: fresh, previous: claimed, timeout_ms, phase: Phase::Unused });
        };
        let stored = entry.settled()?;
        let is_retry = claimed.is_some() && claimed == stored.previous;
        if is_retry && stored.producer.epoch < LAST_EPOCH {
            return Ok(stored.clone());
        }
        if !is_retry && claimed.is_some_and(|claimed| claimed != stored.producer) {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        let producer = Some(stored.next_epoch()).filter(|next| next.epoch < LAST_EPOCH).unwrap_or(fresh);
        Ok(Registration { producer, previous: claimed, timeout_ms, phase: stored.fenced_phase() })
    }

    /// Opens a transaction if none is open, and adds to it. `None` if it has all of `added` already.
    pub(super) fn add(
        &self,
        now_ms: i64,
        id: &str,
        producer: Producer,
        added: &BTreeSet<PartitionId>,
    ) -> Result<Option<Registration>, ErrorCode> {
        let stored = self.owned_by(id, producer)?.settled()?;
        let (deadline_ms, participants) = match &stored.phase {
            Phase::Open { participants, .. } if participants.is_superset(added) => return Ok(None),
            Phase::Open { deadline_ms, participants } => (*deadline_ms, participants | added),
            // After an abort a batch of the last transaction may still be on its way, and must not get in.
            Phase::Decided(last)
                if last.outcome == Outcome::Commit && last.participants.len() <= MAX_INHERITED_PARTICIPANTS =>
            {
                (now_ms + stored.timeout_ms, &last.participants | added)
            }
            Phase::Decided(_) | Phase::Unused => (now_ms + stored.timeout_ms, added.clone()),
        };
        let phase = Phase::Open { deadline_ms, participants };
        Ok(Some(Registration { producer, previous: None, timeout_ms: stored.timeout_ms, phase }))
    }

    /// `None` if this repeats the last decision.
    pub(super) fn end(
        &self,
        id: &str,
        producer: Producer,
        outcome: Outcome,
    ) -> Result<Option<Registration>, ErrorCode> {
        let stored = &self.owned_by(id, producer)?.stored;
        match &stored.phase {
            Phase::Open { participants, .. } => {
                let phase = Phase::Decided(Decision { outcome, producer, participants: participants.clone() });
                Ok(Some(Registration { phase, ..*stored }))
            }
            Phase::Decided(decision) if decision.outcome == outcome => Ok(None),
            Phase::Decided(_) | Phase::Unused => Err(ErrorCode::INVALID_TXN_STATE),
        }
    }

    /// Aborts the transactions whose time is up.
    pub(super) fn expire(&self, now_ms: i64) -> Vec<(String, Registration)> {
        let is_overdue = |phase: &Phase| matches!(phase, Phase::Open { deadline_ms, .. } if *deadline_ms <= now_ms);
        let overdue = self.entries.iter().filter(|(_, entry)| is_overdue(&entry.stored.phase));
        let abort = |stored: &Registration| Registration {
            producer: stored.next_epoch(),
            previous: Some(stored.producer),
            timeout_ms: stored.timeout_ms,
            phase: stored.fenced_phase(),
        };
        overdue.map(|(id, entry)| (id.clone(), abort(&entry.stored))).collect()
    }

    /// Checks that a producer may write to `participant`, which holds once the record at this offset is committed.
    pub(super) fn verify(&self, id: &str, producer: Producer, participant: PartitionId) -> Result<Offset, ErrorCode> {
        let entry = self.owned_by(id, producer)?;
        match &entry.stored.phase {
            Phase::Open { participants, .. } if participants.contains(&participant) => Ok(entry.recorded_at),
            _ => Err(ErrorCode::INVALID_TXN_STATE),
        }
    }

    /// Notes a producer's connection, and returns the newest that it has used.
    pub(super) fn note_connection(&mut self, id: &str, producer: Producer, connection: u64) -> u64 {
        self.entries.get_mut(id).filter(|entry| entry.stored.producer == producer).map_or(connection, |entry| {
            entry.newest_connection = entry.newest_connection.max(connection);
            entry.newest_connection
        })
    }

    /// The decision that still needs its markers, with the offset of its record.
    pub(super) fn unmarked(&self, id: &str) -> Option<(Offset, &Decision)> {
        let entry = self.entries.get(id)?;
        Some((entry.recorded_at, entry.unmarked()?))
    }

    pub(super) fn unmarked_ids(&self) -> Vec<String> {
        self.entries.iter().filter(|(_, entry)| entry.unmarked().is_some()).map(|(id, _)| id.clone()).collect()
    }

    /// Notes that the markers of the decision recorded at `decided_at` are committed.
    pub(super) fn markers_written(&mut self, id: &str, decided_at: Offset) {
        if let Some(entry) = self.entries.get_mut(id).filter(|entry| entry.recorded_at == decided_at) {
            entry.markers_written = true;
        }
    }
}
