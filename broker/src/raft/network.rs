//! Raft's calls to the other replicas of a group, over the node's shared connections.

use std::io;
use std::iter;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt, stream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendError, StreamAppendResult, VoteRequest,
    VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::timeout;

use super::election::Voting;
use super::messages::{Append, Appended, Ballot, To, Transfer, TransferStep, Transferred, batch_bytes};
use super::{Host, Segments, Types};
use crate::log::Log;
use crate::peers::{Call, Lane};
use crate::types::{LogIndex, PartitionId, ReplicaId, Term};
use crate::wire::Refusal;

/// A dead node fails its calls sooner than this. It is for a disk that hangs.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
const INSTALL_PATIENCE: Duration = Duration::from_secs(120);
/// Appends to one replica that may await their answers.
const PIPELINE_DEPTH: usize = 16;
/// A replica that lacks more committed data than this is catching up, and is throttled.
const CATCHING_UP_BYTES: u64 = 32 << 20;
/// A replica that returns asks for an end to the pause.
const RETRY_PAUSES_MS: ([u64; 4], u64) = ([20, 100, 300, 1000], 2000);

/// For each transfer under way, the entry after its last.
pub(super) type Transfers = Arc<Mutex<Vec<Weak<LogIndex>>>>;

#[derive(Clone)]
pub(super) struct Routes {
    pub(super) transfers: Transfers,
    pub(super) voting: Voting,
    pub(super) host: Arc<Host>,
    pub(super) partition: PartitionId,
    pub(super) log: Arc<Log>,
}

pub(super) struct Route {
    from: Routes,
    target: ReplicaId,
}

impl RaftNetworkFactory<Types> for Routes {
    type Network = Route;

    async fn new_client(&mut self, target: ReplicaId, _node: &EmptyNode) -> Route {
        Route { from: self.clone(), target }
    }
}

fn unreachable(problem: impl ToString) -> Unreachable<Types> {
    Unreachable::new(&io::Error::other(problem.to_string()))
}

fn refused(refusal: Refusal) -> Unreachable<Types> {
    unreachable(refusal.message.unwrap_or_else(|| format!("error {}", refusal.code.0)))
}

impl Route {
    fn call<M: Serialize>(
        &self,
        lane: Lane,
        message: M,
        patience: Duration,
    ) -> impl Future<Output = Result<<To<M> as Call>::Reply, Unreachable<Types>>> + Send + use<M>
    where
        To<M>: Call,
    {
        let call = To { partition: self.from.partition, replica: self.target, message };
        self.from.host.peers.call(self.target.node, lane, &call, patience).map(|reply| reply.map_err(refused))
    }

    /// Gives up after a while, since Raft purges nothing that it believes to be on its way.
    async fn await_target(&self) -> Result<(), Unreachable<Types>> {
        let liveness = &self.from.host.peers.liveness;
        let mut changes = liveness.watcher(self.from.partition).subscribe();
        let live = async { while !liveness.is_live(self.target.node) && changes.changed().await.is_ok() {} };
        timeout(Duration::from_millis(RETRY_PAUSES_MS.1), live).await.map_err(|_| unreachable("its node is down"))
    }

    /// Sends once there is room, and returns the wait for the answer.
    async fn start_append(
        &self,
        is_first: bool,
        request: AppendEntriesRequest<Types>,
    ) -> BoxFuture<'static, Result<StreamAppendResult<Types>, RPCError<Types>>> {
        let (peers, log) = (&self.from.host.peers, &self.from.log);
        let (bytes, previous) = (batch_bytes(&request), request.prev_log_id);
        let last = request.entries.last().map(|entry| entry.log_id).or(previous);
        let bytes_after = |id: Option<super::LogId>| log.bytes_from(LogIndex(id.map_or(0, |id| id.index + 1)));
        if last < request.leader_commit
            && peers.liveness.is_live(self.target.node)
            && bytes_after(last).saturating_sub(bytes_after(request.leader_commit))
                > shrinkable!(CATCHING_UP_BYTES, 4096)
        {
            rare!(CatchUpThrottled);
            peers.throttle(bytes).await;
        }
        // A heartbeat is a stream of one empty request. It follows nothing, so it may overtake.
        let (lane, room) = match is_first && request.entries.is_empty() {
            true => (Lane::Control, None),
            false => (Lane::Entries, peers.reserve(self.target.node, bytes).await),
        };
        let answer = self.call(lane, Append(request), PATIENCE);
        Box::pin(async move {
            let Appended(response) = answer.await?;
            drop(room);
            Ok(match (response, previous) {
                (AppendEntriesResponse::Success, _) => Ok(last),
                (AppendEntriesResponse::HigherVote(vote), _) => Err(StreamAppendError::HigherVote(vote)),
                (AppendEntriesResponse::Conflict, Some(previous)) => Err(StreamAppendError::Conflict(previous)),
                _ => return Err(unreachable("its answer does not fit the request").into()),
            })
        })
    }

    async fn transfer(
        &self,
        vote: VoteOf<Types>,
        mut snapshot: SnapshotOf<Types, Segments>,
    ) -> Result<SnapshotResponse<Types>, Unreachable<Types>> {
        let host = &self.from.host;
        self.await_target().await?;
        let end = Arc::new(LogIndex(snapshot.meta.last_log_id.map_or(0, |id| id.index + 1)));
        {
            let mut transfers = self.from.transfers.lock();
            transfers.retain(|earlier| earlier.strong_count() > 0);
            transfers.push(Arc::downgrade(&end));
        }
        let (_turn, number) = (host.peers.transfer_turn().await, host.random.next_u64());
        let send = async |step, patience| {
            let Transferred(answer) = self.call(Lane::Segments, Transfer { vote, number, step }, patience).await?;
            Ok::<_, Unreachable<Types>>(answer)
        };
        let mut answer = send(TransferStep::Begin, PATIENCE).await?;
        while answer.is_none() {
            answer = match snapshot.snapshot.next_piece().await.map_err(unreachable)? {
                Some(piece) => {
                    host.peers.throttle(piece.size()).await;
                    host.metrics.transferred_bytes.inc_by(piece.size() as u64);
                    let taken = send(TransferStep::Piece(piece), PATIENCE).await;
                    rare!(TransferInterrupted, taken.is_err());
                    taken?
                }
                None => Some(
                    send(TransferStep::Finish(snapshot.meta.clone()), INSTALL_PATIENCE)
                        .await?
                        .ok_or_else(|| unreachable("it did not install the segments"))?,
                ),
            };
        }
        host.metrics.transfers.inc();
        answer.ok_or_else(|| unreachable("the transfer has no outcome"))
    }
}

impl RaftNetworkV2<Types> for Route {
    type SnapshotData = Segments;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _option: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        Ok(self.call(Lane::Entries, Append(request), PATIENCE).await?.0)
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _option: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<StreamAppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let route = &*self;
        // Taking a request reads its entries from disk, and holds them through the pause after a failure.
        let answers = route.await_target().map(move |live| match live {
            Ok(()) => {
                let started = requests.enumerate().then(|(count, request)| route.start_append(count == 0, request));
                started.buffered(PIPELINE_DEPTH).left_stream()
            }
            Err(down) => stream::iter([Err(down.into())]).right_stream(),
        });
        std::future::ready(Ok(answers.flatten_stream().boxed())).boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let term = Term(request.vote.leader_id.term);
        let answer = self.call(Lane::Control, Ballot(request), PATIENCE).await;
        self.from.voting.note_answer(term);
        Ok(answer?.0)
    }

    /// Partitions hold their own pre-vote, which knows who is alive. openraft's default would grant this one.
    async fn pre_vote(&mut self, _: VoteRequest<Types>, _: RPCOption) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Err(unreachable("pre-votes do not pass through Raft").into())
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Segments>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            outcome = self.transfer(vote, snapshot) => Ok(outcome?),
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        let (first, rest) = RETRY_PAUSES_MS;
        Some(Backoff::new(first.into_iter().chain(iter::repeat(rest)).map(Duration::from_millis)))
    }
}
