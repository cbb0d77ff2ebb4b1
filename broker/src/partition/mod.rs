//! A partition: a Raft group whose entries are record batches, with a sequencer in front while this node leads.
//!
//! Topics' partitions and the coordinators' internal ones are the same thing.

mod producers;
mod sequencer;
mod state;

use std::cmp::Ordering;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use trift_config::broker::limits::MAX_UNCOMMITTED_BYTES;

use sequencer::Sequencer;
use state::PartitionState;
pub(crate) use state::{Aborted, Bounds};

use crate::batch::Batch;
use crate::log::Log;
use crate::raft::{Group, Host, Replica};
use crate::types::{Offset, Term};
use crate::wire::ErrorCode;

/// One unbroken spell as leader. Offsets that were assigned ahead mean nothing outside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reign {
    pub(crate) term: Term,
    number: u64,
}

/// What readers and writers wait on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Status {
    bounds: Bounds,
    applied_term: Term,
    reign: Option<Reign>,
}

/// A claim on everything that was sequenced up to some moment.
#[derive(Clone)]
pub(crate) struct Commit {
    status: watch::Receiver<Status>,
    pub(crate) reign: Reign,
    end: Offset,
}

impl Commit {
    /// Waits until it is committed. On an error it may yet be, so the code must not say "not written".
    pub(crate) async fn wait(mut self) -> Result<(), ErrorCode> {
        let holds = |status: &Status| status.reign == Some(self.reign) && status.applied_term == self.reign.term;
        match self.status.wait_for(|status| !holds(status) || status.bounds.committed >= self.end).await {
            Ok(status) if holds(&status) => Ok(()),
            _ => Err(ErrorCode::REQUEST_TIMED_OUT),
        }
    }
}

struct Committed {
    state: Mutex<PartitionState>,
    status: watch::Sender<Status>,
}

impl Replica for Committed {
    type State = PartitionState;

    fn apply(&self, term: Term, batch: Option<&Batch>) {
        self.state.lock().apply(term, batch);
    }

    fn publish(&self) {
        let state = self.state.lock();
        self.status.send_modify(|status| (status.bounds, status.applied_term) = (state.bounds(), state.term()));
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
    proposals: mpsc::UnboundedSender<Batch>,
}

pub(crate) struct Partition {
    name: String,
    group: Group<Committed>,
    committed: Arc<Committed>,
    leader: Mutex<Option<Leader>>,
    stopping: CancellationToken,
}

impl Partition {
    /// Recovers or creates the partition, and returns once this node leads it. It runs until `stop`.
    pub(crate) async fn open(host: &Arc<Host>, name: String, segment_bytes: u64) -> io::Result<Arc<Self>> {
        let committed = Arc::new(Committed { state: Mutex::default(), status: watch::Sender::default() });
        let group = Group::open(host, &name, segment_bytes, Arc::clone(&committed)).await?;
        let partition =
            Arc::new(Self { name, group, committed, leader: Mutex::new(None), stopping: CancellationToken::new() });
        let term = partition.group.leadership().await?;
        let reign = Reign { term, number: 0 };
        tokio::spawn(Arc::clone(&partition).lead(reign, partition.begin(reign)));
        Ok(partition)
    }

    fn begin(&self, reign: Reign) -> mpsc::UnboundedReceiver<Batch> {
        let (proposals, receiver) = mpsc::unbounded_channel();
        let sequencer = Sequencer::new(reign.term, &self.committed.state.lock());
        self.committed.status.send_modify(|status| status.reign = Some(reign));
        *self.leader.lock() = Some(Leader { reign, sequencer, proposals });
        receiver
    }

    fn resign(&self) {
        *self.leader.lock() = None;
        self.committed.status.send_modify(|status| status.reign = None);
    }

    /// Feeds sequenced batches to Raft, reign after reign, until the group stops.
    async fn lead(self: Arc<Self>, mut reign: Reign, mut proposals: mpsc::UnboundedReceiver<Batch>) {
        loop {
            let feed = async {
                while let Some(batch) = proposals.recv().await
                    && self.group.propose(reign.term, batch).await
                {}
            };
            tokio::select! {
                biased;
                () = self.stopping.cancelled() => return,
                () = feed => {}
                () = self.group.deposed(reign.term) => {}
            }
            self.resign();
            let Ok(term) = self.group.leadership().await else { return };
            reign = Reign { term, number: reign.number + 1 };
            proposals = self.begin(reign);
        }
    }

    pub(crate) async fn stop(&self) {
        // openraft logs an error for each call that reaches a stopped group.
        self.stopping.cancel();
        if let Err(error) = self.group.stop().await {
            tracing::warn!("partition {} did not stop cleanly: {error}", self.name);
        }
        self.resign();
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Checks the batch's producer, and fixes its offset and its order at once. A retry gets its first offset.
    pub(crate) fn append(&self, batch: Batch) -> Result<(Offset, Commit), ErrorCode> {
        let mut leader = self.leader.lock();
        let leader = leader.as_mut().ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        // A request that times out leaves its batch queued, so the limits on connections do not bound this.
        if leader.sequencer.uncommitted_bytes(self.bounds().committed) > MAX_UNCOMMITTED_BYTES {
            return Err(ErrorCode::NOT_ENOUGH_REPLICAS);
        }
        let (offset, batch) = leader.sequencer.sequence(batch)?;
        if let Some(batch) = batch {
            leader.proposals.send(batch).map_err(|_| ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        }
        Ok((offset, self.commit_of(leader)))
    }

    /// A claim on all that was appended so far.
    pub(crate) fn barrier(&self) -> Result<Commit, ErrorCode> {
        self.leader.lock().as_ref().map(|leader| self.commit_of(leader)).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    fn commit_of(&self, leader: &Leader) -> Commit {
        Commit { status: self.subscribe(), reign: leader.reign, end: leader.sequencer.next_offset() }
    }

    /// Changes whenever the bounds or the leadership do.
    pub(crate) fn subscribe(&self) -> watch::Receiver<Status> {
        self.committed.status.subscribe()
    }

    /// The leader epoch, while this node leads.
    pub(crate) fn leader_epoch(&self) -> Option<i32> {
        self.committed.status.borrow().reign.map(|reign| reign.term.leader_epoch())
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

    pub(crate) fn aborted_within(&self, range: Range<Offset>) -> Vec<Aborted> {
        self.committed.state.lock().aborted_within(range)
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
            // Its topic was deleted under the reader.
            return ErrorCode::NOT_LEADER_OR_FOLLOWER;
        }
        tracing::error!("cannot read partition {}: {error}", self.name);
        ErrorCode::KAFKA_STORAGE_ERROR
    }
}

#[cfg(test)]
mod tests;
