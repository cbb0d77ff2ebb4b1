//! A partition: a Raft group whose entries are record batches, with a sequencer in front while this node leads.
//!
//! Topics' partitions and the broker's own are the same thing. This module is what requests see. `life`, `leading`,
//! `following` and `members` are what a replica does of its own accord.

mod cleaning;
mod following;
mod gates;
mod leading;
mod life;
mod members;
mod producers;
mod sequencer;
mod state;

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::io;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};
use trift_config::broker::limits::MAX_UNCOMMITTED_BYTES;

pub(crate) use following::{Canvass, Opinion, TakeOver};
use gates::Gates;
pub(crate) use gates::Opened;
pub(crate) use life::Ending;
use life::Health;
use members::Roll;
pub(crate) use members::{CheckIn, ConfirmLead, Release};
use sequencer::Sequencer;
use state::PartitionState;
pub(crate) use state::{Aborted, Bounds};

use crate::batch::Batch;
use crate::log::Log;
use crate::peers::{Liveness, Peers};
use crate::raft::{Blueprint, Command, Group, Host, Replica};
use crate::types::{Offset, PartitionId, Term};
use crate::wire::ErrorCode;

/// A leader that loses its majority resigns sooner than this. It is for nodes that are alive and do not answer.
const QUORUM_PATIENCE: Duration = Duration::from_secs(10);

/// One unbroken spell as leader. Offsets that were assigned ahead mean nothing outside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reign {
    pub(crate) term: Term,
    pub(crate) began: Instant,
    number: u64,
}

/// What readers and writers wait on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Status {
    bounds: Bounds,
    reign: Option<Reign>,
    /// How far the latest reign's own batches are committed. It outlasts the reign, for writers that wake late.
    proven: Option<(Reign, Offset)>,
}

/// A claim on everything that was sequenced up to some moment.
#[derive(Clone)]
pub(crate) struct Commit {
    status: watch::Receiver<Status>,
    pub(crate) reign: Reign,
    pub(crate) end: Offset,
}

impl Commit {
    /// Waits until it is committed. On an error it may yet be, so the code must not say "not written".
    pub(crate) async fn wait(mut self) -> Result<(), ErrorCode> {
        let holds = |status: &Status| status.proven.is_some_and(|(reign, end)| reign == self.reign && end >= self.end);
        match self.status.wait_for(|status| holds(status) || status.reign != Some(self.reign)).await {
            Ok(status) if holds(&status) => Ok(()),
            _ => Err(ErrorCode::REQUEST_TIMED_OUT),
        }
    }

    /// Like `wait`, for a caller that has no deadline of its own.
    pub(crate) async fn wait_a_while(self) -> Result<(), ErrorCode> {
        timeout(QUORUM_PATIENCE, self.wait()).await.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT))
    }
}

struct Committed {
    state: Mutex<PartitionState>,
    status: watch::Sender<Status>,
}

impl Replica for Committed {
    type State = PartitionState;

    fn apply(&self, term: Term, command: Option<&Command>) -> Result<(), String> {
        self.state.lock().apply(term, command)
    }

    fn publish(&self) {
        let state = self.state.lock();
        self.status.send_modify(|status| {
            status.bounds = state.bounds();
            if let Some(reign) = status.reign.filter(|reign| reign.term == state.term()) {
                status.proven = Some((reign, status.bounds.committed));
            }
        });
    }

    fn state(&self) -> PartitionState {
        self.state.lock().clone()
    }

    fn restore(&self, state: PartitionState) {
        *self.state.lock() = state;
    }
}

struct Leader {
    reign: Reign,
    sequencer: Sequencer,
    gates: Gates,
    proposals: mpsc::UnboundedSender<Command>,
}

/// What the controller wants of a partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Duty {
    /// The nodes that should vote, the preferred leader first.
    pub(crate) voters: Vec<i32>,
    /// Set where every other node keeps a copy too, and then lists the nodes that have left the cluster.
    pub(crate) observed_except_by: Option<BTreeSet<i32>>,
    /// A restarted node works from an old catalog at first, and must take no member away on its word.
    pub(crate) is_current: bool,
}

impl Duty {
    pub(crate) fn includes(&self, node: i32) -> bool {
        self.voters.contains(&node) || self.observed_except_by.is_some()
    }
}

pub(crate) struct Partition {
    id: PartitionId,
    name: String,
    host: Arc<Host>,
    group: Group<Committed>,
    committed: Arc<Committed>,
    leader: Mutex<Option<Leader>>,
    duty: Mutex<Duty>,
    health: Mutex<Health>,
    roll: Mutex<Roll>,
    /// Held through a change of members.
    changing: tokio::sync::Mutex<()>,
    /// Held while it waits for a turn to stand, and canvasses.
    standing: tokio::sync::Mutex<()>,
    /// Changes with all that the replica's own decisions depend on.
    wake: watch::Sender<()>,
}

impl Partition {
    /// Recovers or creates a replica. `damage` is what an earlier run of it has found.
    pub(crate) async fn open(host: &Arc<Host>, blueprint: &Blueprint, damage: Option<String>) -> io::Result<Arc<Self>> {
        let committed = Arc::new(Committed { state: Mutex::default(), status: watch::Sender::default() });
        Ok(Arc::new(Self {
            id: blueprint.partition,
            name: blueprint.name.clone(),
            host: Arc::clone(host),
            group: Group::open(host, blueprint, Arc::clone(&committed)).await?,
            committed,
            leader: Mutex::new(None),
            duty: Mutex::default(),
            health: Mutex::new(Health::new(damage)),
            roll: Mutex::default(),
            changing: tokio::sync::Mutex::default(),
            standing: tokio::sync::Mutex::default(),
            wake: host.peers.liveness.watcher(blueprint.partition),
        }))
    }

    fn peers(&self) -> &Peers {
        &self.host.peers
    }

    fn liveness(&self) -> &Liveness {
        &self.host.peers.liveness
    }

    fn stir(&self) {
        self.wake.send_replace(());
    }

    /// Looks again after each stir, until there is an answer.
    async fn until<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        let mut wake = self.wake.subscribe();
        loop {
            if let Some(found) = look() {
                return found;
            }
            wake.changed().await.expect("the sender lives as long as `self`");
        }
    }

    pub(crate) fn assign(&self, duty: &Duty) {
        if std::mem::replace(&mut *self.duty.lock(), duty.clone()) != *duty {
            self.stir();
        }
    }

    pub(crate) fn id(&self) -> PartitionId {
        self.id
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn group(&self) -> &Group<impl Replica> {
        &self.group
    }

    /// Checks the batch's producer, and fixes its offset and its order at once. A retry gets its first offset.
    pub(crate) fn append(&self, batch: Batch) -> Result<(Offset, Commit), ErrorCode> {
        self.with_leader(None, |leader| self.sequence(leader, batch))
    }

    /// Like `append`, for a batch that rests on what was seen during `reign`.
    pub(crate) fn append_in(&self, reign: Reign, batch: Batch) -> Result<(Offset, Commit), ErrorCode> {
        self.with_leader(Some(reign), |leader| self.sequence(leader, batch))
    }

    pub(crate) fn knows_producer(&self, producer_id: i64) -> Result<bool, ErrorCode> {
        self.with_leader(None, |leader| Ok(leader.sequencer.knows(producer_id)))
    }

    fn with_leader<T>(
        &self,
        reign: Option<Reign>,
        act: impl FnOnce(&mut Leader) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        let mut leader = self.leader.lock();
        let leader = leader.as_mut().filter(|leader| reign.is_none_or(|reign| reign == leader.reign));
        act(leader.ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?)
    }

    fn sequence(&self, leader: &mut Leader, batch: Batch) -> Result<(Offset, Commit), ErrorCode> {
        // A request that times out leaves its batch queued, so the limits on connections do not bound this.
        if leader.sequencer.uncommitted_bytes(self.bounds().committed) > MAX_UNCOMMITTED_BYTES {
            return Err(ErrorCode::NOT_ENOUGH_REPLICAS);
        }
        let (offset, batch) = leader.sequencer.sequence(batch)?;
        if let Some(batch) = batch {
            self.host.space.spend(batch.size());
            leader.proposals.send(Command::Batch(batch)).map_err(|_| ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        }
        Ok((offset, self.commit_of(leader)))
    }

    /// Raises the log's start on all replicas, to at most the high watermark. Returns once that is applied here.
    pub(crate) async fn trim(&self, offset: Offset) -> Result<(), ErrorCode> {
        let offset = offset.min(self.bounds().committed);
        let reign = self.with_leader(None, |leader| {
            let sent = leader.proposals.send(Command::Trim(offset));
            sent.map(|()| leader.reign).map_err(|_| ErrorCode::NOT_LEADER_OR_FOLLOWER)
        })?;
        let mut status = self.subscribe();
        let ended = status.wait_for(|status| status.bounds.start >= offset || status.reign != Some(reign));
        drop(timeout(QUORUM_PATIENCE, ended).await);
        if self.bounds().start >= offset { Ok(()) } else { Err(ErrorCode::REQUEST_TIMED_OUT) }
    }

    /// A claim on all that was appended so far.
    pub(crate) fn barrier(&self) -> Result<Commit, ErrorCode> {
        self.with_leader(None, |leader| Ok(self.commit_of(leader)))
    }

    fn commit_of(&self, leader: &Leader) -> Commit {
        Commit { status: self.subscribe(), reign: leader.reign, end: leader.sequencer.next_offset() }
    }

    /// Whether the batch that `reign` put at `offset` is committed. A successor may have put another there.
    pub(crate) fn is_committed(&self, reign: Reign, offset: Offset) -> bool {
        self.committed.status.borrow().proven.is_some_and(|(proven, end)| proven == reign && offset < end)
    }

    /// Makes sure that no later leader had been elected when this was called. A deposed one may not know yet.
    pub(crate) async fn confirm_lead(&self) -> Result<(), ErrorCode> {
        self.confirm(self.reign().ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?).await
    }

    /// Like `confirm_lead`, for what was seen during `reign`.
    pub(crate) async fn confirm(&self, reign: Reign) -> Result<(), ErrorCode> {
        let is_confirmed = self.roll.lock().is_sole_voter
            || tokio::select! {
                confirmed = timeout(QUORUM_PATIENCE, self.group.confirm(reign.term)) => confirmed.unwrap_or(false),
                () = self.ended(reign) => false,
            };
        rare!(LeadNotConfirmed, !is_confirmed);
        if is_confirmed && self.reign() == Some(reign) { Ok(()) } else { Err(ErrorCode::NOT_LEADER_OR_FOLLOWER) }
    }

    /// Waits until `reign` is over.
    pub(crate) async fn ended(&self, reign: Reign) {
        self.until(|| (self.reign() != Some(reign)).then_some(())).await;
    }

    /// Changes whenever the bounds or the leadership do.
    pub(crate) fn subscribe(&self) -> watch::Receiver<Status> {
        self.committed.status.subscribe()
    }

    pub(crate) fn reign(&self) -> Option<Reign> {
        self.committed.status.borrow().reign
    }

    /// The leader epoch, while this node leads.
    pub(crate) fn leader_epoch(&self) -> Option<i32> {
        self.reign().map(|reign| reign.term.leader_epoch())
    }

    pub(crate) fn bounds(&self) -> Bounds {
        self.committed.status.borrow().bounds
    }

    /// The bounds, if this node leads in the epoch that the client believes in. A negative one matches any.
    pub(crate) fn bounds_as_leader(&self, client_epoch: i32) -> Result<Bounds, ErrorCode> {
        let status = *self.committed.status.borrow();
        let reign = status.reign.ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        match client_epoch.cmp(&reign.term.leader_epoch()) {
            Ordering::Less if client_epoch >= 0 => Err(ErrorCode::FENCED_LEADER_EPOCH),
            Ordering::Greater => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
            _ => Ok(status.bounds),
        }
    }

    /// Read it only below the bounds.
    pub(crate) fn log(&self) -> &Arc<Log> {
        self.group.log()
    }

    pub(crate) fn epoch_at(&self, offset: Offset) -> i32 {
        self.committed.state.lock().epoch_at(offset)
    }

    pub(crate) fn end_of_epoch(&self, epoch: i32) -> Option<(i32, Offset)> {
        self.committed.state.lock().end_of_epoch(epoch)
    }

    /// Logs a failed read, and returns the code for the client.
    pub(crate) fn read_failed(&self, error: &io::Error) -> ErrorCode {
        if self.leader_epoch().is_none() {
            // Its topic was deleted, or its replica moved, under the reader.
            return ErrorCode::NOT_LEADER_OR_FOLLOWER;
        }
        tracing::error!(partition = %self.name, "cannot read a partition: {error}");
        ErrorCode::KAFKA_STORAGE_ERROR
    }
}

#[cfg(test)]
mod tests;
