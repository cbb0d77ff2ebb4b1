//! A partition leader's part in transactions. Its coordinator may be on another node, and messages may be late.
//!
//! Two things must never happen: a batch that lands behind its transaction's marker, which would hang the partition,
//! and a late marker that ends the next transaction. Both pass the producer's gate, and whoever cannot tell from the
//! partition's own state asks the coordinator while holding it.
//!
//! Under KIP-890 the question also adds the partition. A late one opens nothing, as its epoch has ended.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Transactions;
use crate::batch::BatchBuilder;
use crate::partition::{Opened, Partition, Reign};
use crate::types::{Offset, Outcome, PartitionId, Producer, Term, Uuid};
use crate::wire::ErrorCode;

/// It covers an election. Meanwhile the client's connection waits.
const COORDINATOR_PATIENCE: Duration = Duration::from_secs(3);

/// What a write's version says about its client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// It adds each partition before it writes there.
    Classic,
    /// The same, and it knows TRANSACTION_ABORTABLE.
    Abortable,
    /// Its first write adds the partition (KIP-890).
    Implicit,
}

impl Protocol {
    /// In each API, the version that adds implicitly follows the one that brought the error code.
    pub(crate) fn of(version: i16, implicit_from: i16) -> Self {
        match version - implicit_from {
            0.. => Self::Implicit,
            -1 => Self::Abortable,
            _ => Self::Classic,
        }
    }
}

/// How a write has come.
pub(crate) struct Route {
    pub(crate) protocol: Protocol,
    /// A later connection has a greater number.
    pub(crate) connection: u64,
}

/// What the coordinator does about a partition that is not part of the transaction.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Entrance {
    IfAdded,
    /// Answers CONCURRENT_TRANSACTIONS while the last transaction lacks markers.
    Add,
    /// Waits for those markers, so the caller must not hold the gate that they have to pass.
    AddOnceSettled,
}

/// Is the partition part of the producer's open transaction?
#[derive(Serialize, Deserialize)]
pub(crate) struct Verify {
    pub(super) id: String,
    pub(super) producer: Producer,
    pub(super) partition: PartitionId,
    pub(super) entrance: Entrance,
}

/// Is this still the last decision, with markers to be written?
#[derive(Serialize, Deserialize)]
pub(crate) struct IsUnmarked {
    pub(super) id: String,
    pub(super) decided_at: Offset,
}

/// Ends a transaction in one partition. The reply says that this is committed there, now or since earlier.
#[derive(Serialize, Deserialize)]
pub(crate) struct Marker {
    pub(super) id: String,
    pub(super) partition: PartitionId,
    pub(super) producer: Producer,
    pub(super) outcome: Outcome,
    /// The offset of the decision in the coordinator's log.
    pub(super) decided_at: Offset,
    /// The coordinator's.
    pub(super) term: Term,
}

impl Transactions {
    /// Runs `append` only if the partition is durably part of the producer's open transaction.
    /// NOT_ENOUGH_REPLICAS means that the coordinator could not be asked.
    ///
    /// NETWORK_EXCEPTION means that the producer has moved on from `connection`. What was delayed there may be of an
    /// aborted transaction, whose sequences this one has taken over.
    pub(crate) async fn while_open<T, F: Future<Output = Result<T, ErrorCode>>>(
        &self,
        id: &str,
        producer: Producer,
        Route { protocol, connection }: Route,
        partition: &Partition,
        append: impl FnOnce(Reign) -> F,
    ) -> Result<T, ErrorCode> {
        let ask = |entrance| async move {
            let call = Verify { id: id.to_owned(), producer, partition: partition.id(), entrance };
            let verified = self.peers.call_leader(self.partition_of(id), &call, COORDINATOR_PATIENCE).await;
            verified.map_err(|refusal| match refusal.code {
                code if code.is_passing() => ErrorCode::NOT_ENOUGH_REPLICAS,
                ErrorCode::INVALID_TXN_STATE if protocol != Protocol::Classic => ErrorCode::TRANSACTION_ABORTABLE,
                // Only the coordinator's own APIs may say PRODUCER_FENCED.
                code => code.for_client(false),
            })
        };
        let entrance = if protocol == Protocol::Implicit { Entrance::Add } else { Entrance::IfAdded };
        loop {
            let mut pass = partition.enter_gate(producer.id).await?;
            if pass.opened.is_none_or(|opened| opened.producer != producer) {
                match ask(entrance).await {
                    // A new coordinator resends the last markers. What it says outside the gate proves nothing.
                    Err(ErrorCode::CONCURRENT_TRANSACTIONS) => {
                        rare!(WriteWaitedForMarkers);
                        drop(pass);
                        ask(Entrance::AddOnceSettled).await?;
                        continue;
                    }
                    verified => *pass.opened = Some(Opened { producer, recorded_at: verified?, connection }),
                }
            }
            if let Some(opened) = pass.opened.as_mut().filter(|_| protocol != Protocol::Implicit) {
                if connection < opened.connection {
                    return Err(ErrorCode::NETWORK_EXCEPTION);
                }
                opened.connection = connection;
            }
            return append(pass.reign).await;
        }
    }

    pub(crate) async fn on_marker(&self, marker: Marker) -> Result<(), ErrorCode> {
        let Marker { id, producer, outcome, decided_at, term, .. } = marker;
        let partition = self.replicas.get(marker.partition)?;
        let pass = partition.enter_gate(producer.id).await?;
        let is_due = match *pass.opened {
            _ if !pass.is_open => false,
            Some(opened) => opened.recorded_at < decided_at,
            None => {
                let (coordinator, call) = (self.partition_of(&id), IsUnmarked { id, decided_at });
                self.peers.call_leader(coordinator, &call, COORDINATOR_PATIENCE).await.map_err(|it| it.code)?
            }
        };
        rare!(MarkerAfterLeaderChange, is_due && pass.opened.is_none());
        rare!(LateMarkerIgnored, !is_due && pass.is_open);
        let batch = BatchBuilder::marker(self.clock.unix_ms(), producer, outcome, term);
        let commit = match marker.partition.topic {
            _ if !is_due => partition.barrier()?,
            Uuid::GROUPS => self.groups.write_marker(marker.partition, pass.reign, batch).await?,
            _ => partition.append_in(pass.reign, batch)?.1,
        };
        if commit.reign != pass.reign {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        drop(pass);
        // A deposed leader sees nothing open, where its successor may.
        if !is_due {
            partition.confirm(commit.reign).await?;
        }
        commit.wait_a_while().await
    }
}
