//! What Raft sends between replicas, and how the receiver takes it.

use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse};
use openraft::type_config::alias::{EntryOf, SnapshotMetaOf, VoteOf};
use openraft::{EntryPayload, Snapshot};
use serde::{Deserialize, Serialize};

use super::transfer::{Arrival, Piece};
use super::{Command, Election, Group, Replica, Types};
use crate::types::{PartitionId, ReplicaId, Term};
use crate::wire::{ErrorCode, Refusal};

/// A message for one incarnation of a replica. A later one must not answer in its place.
#[derive(Serialize, Deserialize)]
pub(crate) struct To<M> {
    pub(crate) partition: PartitionId,
    pub(crate) replica: ReplicaId,
    pub(crate) message: M,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Append(pub(super) AppendEntriesRequest<Types>);
#[derive(Serialize, Deserialize)]
pub(crate) struct Appended(pub(super) AppendEntriesResponse<Types>);

#[derive(Serialize, Deserialize)]
pub(crate) struct Ballot(pub(super) VoteRequest<Types>);
#[derive(Serialize, Deserialize)]
pub(crate) struct Voted(pub(super) VoteResponse<Types>);

#[derive(Serialize, Deserialize)]
pub(crate) struct Transfer {
    pub(super) vote: VoteOf<Types>,
    /// Keeps the steps of an abandoned transfer out of the next.
    pub(super) number: u64,
    pub(super) step: TransferStep,
}

#[derive(Serialize, Deserialize)]
pub(super) enum TransferStep {
    Begin,
    Piece(Piece),
    Finish(SnapshotMetaOf<Types>),
}

/// `None` asks for the next step.
#[derive(Serialize, Deserialize)]
pub(crate) struct Transferred(pub(super) Option<SnapshotResponse<Types>>);

#[derive(Default)]
pub(super) enum Reception {
    #[default]
    Idle,
    Receiving(u64, Box<Arrival>),
    Closed,
}

pub(super) fn batch_bytes(request: &AppendEntriesRequest<Types>) -> usize {
    let size = |entry: &EntryOf<Types>| match &entry.payload {
        EntryPayload::Normal(Command::Batch(batch)) => batch.size(),
        _ => 0,
    };
    request.entries.iter().map(size).sum()
}

fn failed(error: impl ToString) -> Refusal {
    ErrorCode::KAFKA_STORAGE_ERROR.because(error.to_string())
}

impl<R: Replica> Group<R> {
    /// The metadata is small, and a node with a full disk must still hear that a topic is deleted.
    fn takes_up_room(&self) -> bool {
        self.partition != PartitionId::METADATA
    }

    pub(crate) async fn on_append(&self, Append(request): Append) -> Result<Appended, Refusal> {
        let indexes = request.prev_log_id.map_or(0, |id| id.index.saturating_add(1))..u64::MAX;
        if !request.entries.iter().map(|entry| entry.log_id.index).eq(indexes.take(request.entries.len())) {
            return Err(ErrorCode::INVALID_REQUEST.because("its entries are not consecutive"));
        }
        // A trim must get through, since it makes room.
        let bytes = batch_bytes(&request);
        if bytes > 0 && self.host.space.is_exhausted() && self.takes_up_room() {
            rare!(AppendRefusedForRoom);
            return Err(failed("its disk is full"));
        }
        self.host.space.spend(bytes);
        self.raft.append_entries(request).await.map(Appended).map_err(failed)
    }

    pub(crate) async fn on_ballot(&self, Ballot(mut request): Ballot) -> Result<Voted, Refusal> {
        // Without ticks a leader's lease never runs out. The candidate's pre-vote has done the lease's job.
        request.leadership_transfer = true;
        let response = self.raft.vote(request).await.map_err(failed)?;
        if response.vote_granted {
            self.voting.note_vote(Term(response.vote.leader_id.term), Election::Anothers, 0);
        }
        Ok(Voted(response))
    }

    pub(crate) async fn on_transfer(&self, Transfer { vote, number, step }: Transfer) -> Result<Transferred, Refusal> {
        let own_vote = self.vote();
        if vote.leader_id.term < own_vote.leader_id.term {
            return Ok(Transferred(Some(SnapshotResponse::new(own_vote))));
        }
        let mut reception = self.reception.lock().await;
        match (&*reception, &step) {
            (Reception::Closed, _) => return Err(failed("the replica has stopped")),
            (_, TransferStep::Begin) => {}
            (Reception::Receiving(current, _), _) if *current == number => {}
            _ => return Err(failed("the transfer was abandoned")),
        }
        match (std::mem::take(&mut *reception), step) {
            _ if self.host.space.is_low() && self.takes_up_room() => return Err(failed("its disk is full")),
            (Reception::Receiving(_, mut arrival), TransferStep::Piece(piece)) => {
                rare!(PieceArrived);
                self.host.space.spend(piece.size());
                arrival.add(piece).await.map_err(failed)?;
                *reception = Reception::Receiving(number, arrival);
            }
            (Reception::Receiving(_, arrival), TransferStep::Finish(meta)) => {
                let snapshot = Snapshot { meta, snapshot: arrival.finish().await.map_err(failed)? };
                return Ok(Transferred(Some(self.raft.install_full_snapshot(vote, snapshot).await.map_err(failed)?)));
            }
            (earlier, _) => {
                rare!(TransferBegunAgain, matches!(earlier, Reception::Receiving(..)));
                drop(earlier);
                let arrival = self.machine.begin_receiving().await.map_err(failed)?;
                *reception = Reception::Receiving(number, Box::new(arrival));
            }
        }
        Ok(Transferred(None))
    }
}
