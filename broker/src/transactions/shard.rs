//! The state machine of one transaction partition (KIP-98, KIP-360, KIP-890). It has no clock and does no I/O.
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

/// An id is forgotten once it has been unused for this long: a week, as in Kafka.
pub(super) const ID_EXPIRY_MS: i64 = 7 * 24 * 60 * 60 * 1000;

const NEVER: i64 = -1;

/// The producer's next epoch, unless it needs a new id.
pub(super) fn renewed(producer: Producer) -> Option<Producer> {
    (producer.epoch < LAST_EPOCH - 1).then(|| Producer { epoch: producer.epoch + 1, ..producer })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Decision {
    pub(super) outcome: Outcome,
    /// Whose markers to write. The epoch is raised, which fences what comes late, unless an older client decided.
    pub(super) producer: Producer,
    pub(super) participants: BTreeSet<PartitionId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Phase {
    Unused,
    Open { participants: BTreeSet<PartitionId> },
    Decided(Decision),
}

/// All that is stored for a transactional id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Registration {
    pub(super) producer: Producer,
    /// The same client's earlier epoch, with which it may still ask for the current one.
    previous: Option<Producer>,
    timeout_ms: i64,
    /// When the latest transaction opened.
    started_ms: i64,
    used_ms: i64,
    phase: Phase,
}

/// What tools are told about a transactional id.
#[derive(Debug, PartialEq)]
pub(crate) struct Summary {
    pub(crate) producer: Producer,
    /// By Kafka's name.
    pub(crate) state: &'static str,
    pub(crate) timeout_ms: i64,
    /// When the latest transaction opened, or -1.
    pub(crate) started_ms: i64,
    /// Empty once the transaction has its markers.
    pub(crate) participants: BTreeSet<PartitionId>,
}

struct Entry {
    stored: Registration,
    recorded_at: Offset,
    markers_written: bool,
    newest_connection: u64,
    /// The participants that have asked about the latest transaction, as each does before its first batch. Only they
    /// need markers. `None` if it opened under an earlier coordinator.
    verified: Option<BTreeSet<PartitionId>>,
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

    fn summary(&self) -> Summary {
        let Registration { producer, timeout_ms, started_ms, ref phase, .. } = self.stored;
        let (state, participants) = match phase {
            Phase::Unused => ("Empty", None),
            Phase::Open { participants } => ("Ongoing", Some(participants)),
            Phase::Decided(Decision { outcome, participants, .. }) => match (outcome, self.markers_written) {
                (Outcome::Commit, false) => ("PrepareCommit", Some(participants)),
                (Outcome::Abort, false) => ("PrepareAbort", Some(participants)),
                (Outcome::Commit, true) => ("CompleteCommit", None),
                (Outcome::Abort, true) => ("CompleteAbort", None),
            },
        };
        Summary { producer, state, timeout_ms, started_ms, participants: participants.cloned().unwrap_or_default() }
    }
}

impl Registration {
    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open { .. })
    }

    fn next_epoch(&self) -> Producer {
        Producer { epoch: self.producer.epoch.saturating_add(1), ..self.producer }
    }

    /// The phase once whatever is open has been aborted over the producer's head.
    fn fenced_phase(&self) -> Phase {
        let Phase::Open { participants } = &self.phase else { return Phase::Unused };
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
            let same_producer = earlier.as_ref().filter(|entry| entry.stored.producer == stored.producer);
            let newest_connection = same_producer.map_or(0, |entry| entry.newest_connection);
            let same_transaction = earlier.filter(|entry| entry.stored.is_open() || !stored.is_open());
            let verified = same_transaction.map_or(Some(BTreeSet::new()), |entry| entry.verified);
            let recorded_at = origin.offset;
            self.entries.insert(id, Entry { stored, recorded_at, markers_written: false, newest_connection, verified });
        }
    }

    fn resume(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.verified = None);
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
        now_ms: i64,
        id: &str,
        timeout_ms: i64,
        claimed: Option<Producer>,
        unused_producer_id: i64,
    ) -> Result<Registration, ErrorCode> {
        let fresh = Producer { id: unused_producer_id, epoch: 0 };
        let register = |producer, phase| Registration {
            producer,
            previous: claimed,
            timeout_ms,
            started_ms: NEVER,
            used_ms: now_ms,
            phase,
        };
        let Some(entry) = self.entries.get(id) else { return Ok(register(fresh, Phase::Unused)) };
        let stored = entry.settled()?;
        let is_retry = claimed.is_some() && claimed == stored.previous;
        if is_retry && stored.producer.epoch < LAST_EPOCH {
            return Ok(Registration { used_ms: now_ms, ..stored.clone() });
        }
        if !is_retry && claimed.is_some_and(|claimed| claimed != stored.producer) {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        Ok(register(renewed(stored.producer).unwrap_or(fresh), stored.fenced_phase()))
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
        let (started_ms, participants) = match &stored.phase {
            Phase::Open { participants } if participants.is_superset(added) => return Ok(None),
            Phase::Open { participants } => (stored.started_ms, participants | added),
            // After an abort a batch of the last transaction may still be on its way, and must not get in.
            Phase::Decided(last)
                if last.outcome == Outcome::Commit && last.participants.len() <= MAX_INHERITED_PARTICIPANTS =>
            {
                (now_ms, &last.participants | added)
            }
            Phase::Decided(_) | Phase::Unused => (now_ms, added.clone()),
        };
        let phase = Phase::Open { participants };
        Ok(Some(Registration { previous: None, started_ms, used_ms: now_ms, phase, ..*stored }))
    }

    /// For a client that keeps its epoch. `None` if this repeats the last decision.
    pub(super) fn end(
        &self,
        now_ms: i64,
        id: &str,
        producer: Producer,
        outcome: Outcome,
    ) -> Result<Option<Registration>, ErrorCode> {
        let stored = &self.owned_by(id, producer)?.stored;
        match &stored.phase {
            Phase::Open { participants } => {
                let phase = Phase::Decided(Decision { outcome, producer, participants: participants.clone() });
                Ok(Some(Registration { used_ms: now_ms, phase, ..*stored }))
            }
            Phase::Decided(decision) if decision.outcome == outcome => Ok(None),
            Phase::Decided(_) | Phase::Unused => Err(ErrorCode::INVALID_TXN_STATE),
        }
    }

    /// Ends the transaction and its epoch together (KIP-890), and returns who the client is from now on.
    /// That is `successor`, unless this repeats the last decision.
    pub(super) fn end_epoch(
        &self,
        now_ms: i64,
        id: &str,
        (producer, successor): (Producer, Producer),
        outcome: Outcome,
    ) -> Result<(Producer, Option<Registration>), ErrorCode> {
        let hand_over = |stored: &Registration, decision| {
            let (previous, phase) = (Some(producer), Phase::Decided(decision));
            Ok((successor, Some(Registration { producer: successor, previous, used_ms: now_ms, phase, ..*stored })))
        };
        if let Some(entry) = self.entries.get(id).filter(|entry| entry.stored.previous == Some(producer))
            && let Phase::Decided(last) = &entry.stored.phase
        {
            return match (last.outcome, outcome) {
                (Outcome::Commit, Outcome::Abort) => Err(ErrorCode::INVALID_TXN_STATE),
                // It has timed out. The client carries on by aborting too.
                (Outcome::Abort, Outcome::Commit) => Err(ErrorCode::TRANSACTION_ABORTABLE),
                _ if entry.stored.producer.epoch < LAST_EPOCH => Ok((entry.stored.producer, None)),
                // A timeout has taken the last epoch.
                _ => hand_over(entry.settled()?, last.clone()),
            };
        }
        let stored = self.owned_by(id, producer)?.settled()?;
        let participants = match (&stored.phase, outcome) {
            (Phase::Open { participants }, _) => participants.clone(),
            // The client cannot know whether a batch opened a transaction, or is yet to arrive and open one.
            (_, Outcome::Abort) => BTreeSet::new(),
            (_, Outcome::Commit) => return Err(ErrorCode::INVALID_TXN_STATE),
        };
        hand_over(stored, Decision { outcome, producer: stored.next_epoch(), participants })
    }

    /// The ids to forget. One with an open transaction or missing markers is still needed.
    pub(super) fn unused_ids(&self, now_ms: i64) -> Vec<String> {
        let is_unused = |stored: &Registration| !stored.is_open() && stored.used_ms + ID_EXPIRY_MS <= now_ms;
        self.entries
            .iter()
            .filter(|(_, entry)| entry.settled().is_ok_and(is_unused))
            .map(|(id, _)| id.clone())
            .collect()
    }

    pub(super) fn describe(&self, id: &str) -> Option<Summary> {
        self.entries.get(id).map(Entry::summary)
    }

    pub(super) fn describe_all(&self) -> Vec<(String, Summary)> {
        self.entries.iter().map(|(id, entry)| (id.clone(), entry.summary())).collect()
    }

    /// When the oldest transaction opened that readers still wait for.
    pub(super) fn oldest_start_ms(&self) -> Option<i64> {
        let open = self.entries.values().filter(|entry| entry.stored.is_open() || entry.unmarked().is_some());
        open.map(|entry| entry.stored.started_ms).filter(|started| *started != NEVER).min()
    }

    /// Aborts the transactions whose time is up. So is that of one which opened as far in the future: readers must not
    /// wait for a clock that was set back, or that is behind the last coordinator's.
    pub(super) fn expire(&self, now_ms: i64) -> Vec<(String, Registration)> {
        let is_overdue =
            |stored: &Registration| stored.is_open() && (now_ms - stored.started_ms).abs() >= stored.timeout_ms;
        let overdue = self.entries.iter().filter(|(_, entry)| is_overdue(&entry.stored));
        let abort = |stored: &Registration| Registration {
            producer: stored.next_epoch(),
            previous: Some(stored.producer),
            used_ms: now_ms,
            phase: stored.fenced_phase(),
            ..*stored
        };
        overdue.map(|(id, entry)| (id.clone(), abort(&entry.stored))).collect()
    }

    /// Checks that a producer may write to `participant`, which holds once the record at this offset is committed.
    pub(super) fn verify(
        &mut self,
        id: &str,
        producer: Producer,
        participant: PartitionId,
    ) -> Result<Offset, ErrorCode> {
        let entry = self.owned_by(id, producer)?;
        let recorded_at = match &entry.stored.phase {
            Phase::Open { participants } if participants.contains(&participant) => entry.recorded_at,
            _ => return Err(ErrorCode::INVALID_TXN_STATE),
        };
        if let Some(verified) = self.entries.get_mut(id).and_then(|entry| entry.verified.as_mut()) {
            verified.insert(participant);
        }
        Ok(recorded_at)
    }

    /// Notes a connection that the producer uses.
    pub(super) fn note_connection(&mut self, id: &str, producer: Producer, connection: u64) {
        if let Some(entry) = self.entries.get_mut(id).filter(|entry| entry.stored.producer == producer) {
            entry.newest_connection = entry.newest_connection.max(connection);
        }
    }

    /// Whether the producer may have given up this connection. If that is older than this coordinator and has not been
    /// used with it, the producer may have gone on through another.
    pub(super) fn may_have_left(&self, id: &str, producer: Producer, connection: u64, is_older: bool) -> bool {
        let newest = |entry: &Entry| entry.newest_connection;
        self.owned_by(id, producer).map(newest).is_ok_and(|it| connection < it || (connection > it && is_older))
    }

    /// The decision that still needs its markers, with the offset of its record.
    pub(super) fn unmarked(&self, id: &str) -> Option<(Offset, &Decision)> {
        let entry = self.entries.get(id)?;
        Some((entry.recorded_at, entry.unmarked()?))
    }

    /// Whether the latest transaction may have records in one of its participants.
    pub(super) fn may_have_written(&self, id: &str, participant: PartitionId) -> bool {
        let verified = self.entries.get(id).and_then(|entry| entry.verified.as_ref());
        rare!(MarkersResentByNewCoordinator, verified.is_none());
        verified.is_none_or(|verified| verified.contains(&participant))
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
