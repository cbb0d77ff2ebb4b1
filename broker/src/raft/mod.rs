//! The only module that knows openraft: one group over one log, feeding one `Replica`.

mod command;
mod election;
mod machine;
mod messages;
mod network;
mod purging;
mod roster;
mod space;
mod storage;
#[cfg(test)]
mod suite;
mod transfer;

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::watch::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::raft::linearizable_read::LinearizerOption;
use openraft::raft::responder::Responder;
use openraft::storage::RaftLogStorage;
use openraft::vote::leader_id_std::{CommittedLeaderId, LeaderId};
use openraft::{Config, EmptyNode, Raft, RaftLogReader, RaftTypeConfig, ServerState, SnapshotPolicy};

use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

pub(crate) use command::Command;
pub(crate) use election::Election;
use election::Voting;
use machine::Machine;
pub(crate) use machine::Replica;
use messages::Reception;
pub(crate) use messages::{Append, Appended, Ballot, To, Transfer, Transferred, Voted};
use network::{Routes, Transfers};
pub(crate) use roster::{Change, Roster};
pub(crate) use space::{Space, trim_ballast};
use storage::Storage;
pub(crate) use storage::forget_group;
use transfer::Segments;

use crate::env::{Disk, NodeStore, Random};
use crate::log::Log;
use crate::metrics::Metrics;
use crate::peers::Peers;
use crate::stored::damage;
use crate::types::{LogIndex, PartitionId, ReplicaId, Term};

/// openraft's timers have no part to play, as liveness is judged per node, and no read relies on a lease.
const NEVER_MS: u64 = 30 * 24 * 60 * 60 * 1000;
/// How long one round of heartbeats may take to confirm a leader.
const CONFIRM_ROUND: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Types;

impl RaftTypeConfig for Types {
    type D = Command;
    type R = ();
    type NodeId = ReplicaId;
    type Node = EmptyNode;
    type Term = u64;
    /// The standard kind allows one leader a term, so that the term can be Kafka's leader epoch.
    type LeaderId = LeaderId<u64, ReplicaId>;
    type Vote = openraft::Vote<Self::LeaderId>;
    type Payload = openraft::EntryPayload<Command, ReplicaId, EmptyNode>;
    type Entry = openraft::Entry<CommittedLeaderId<u64>, Self::Payload>;
    type Responder<T: Send + 'static> = Answer<T>;
    type Batch<T: Send + 'static> = openraft::impls::InlineBatch<T>;
    type AsyncRuntime = openraft::TokioRuntime;
    type ErrorSource = openraft::impls::BoxedErrorSource;
}

type LogId = openraft::type_config::alias::LogIdOf<Types>;

fn log_id(term: Term, index: LogIndex) -> LogId {
    LogId::new(CommittedLeaderId::new(term.0), index.0)
}

/// Unlike openraft's own responders, it does not warn when nobody listens.
struct Answer<T>(oneshot::Sender<T>);

impl<T: Send + 'static> Responder<Types, T> for Answer<T> {
    fn on_complete(self, result: T) {
        drop(self.0.send(result));
    }
}

/// What all the groups of a node share.
pub(crate) struct Host {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) store: Arc<dyn NodeStore>,
    pub(crate) random: Arc<dyn Random>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) space: Arc<Space>,
    pub(crate) peers: Arc<Peers>,
    /// Holds a folder for each group.
    pub(crate) folder: PathBuf,
}

/// Which replica of which group to open.
#[derive(Clone)]
pub(crate) struct Blueprint {
    pub(crate) partition: PartitionId,
    /// The name of its folder.
    pub(crate) name: String,
    pub(crate) id: ReplicaId,
    /// The group's first voters. Any other replica starts empty, and waits for a leader to add it.
    pub(crate) founders: BTreeSet<ReplicaId>,
    pub(crate) segment_bytes: u64,
}

pub(crate) struct Group<R: Replica> {
    id: ReplicaId,
    partition: PartitionId,
    host: Arc<Host>,
    raft: Raft<Types, Machine<R>>,
    machine: Machine<R>,
    log: Arc<Log>,
    batch_appended: Arc<Notify>,
    voting: Voting,
    transfers: Transfers,
    reception: tokio::sync::Mutex<Reception>,
}

fn config(name: &str) -> io::Result<Arc<Config>> {
    let config = Config {
        cluster_name: name.to_owned(),
        // Ticks make idle groups cost CPU. Elections are called explicitly.
        enable_tick: false,
        heartbeat_interval: NEVER_MS / 4,
        election_timeout_min: NEVER_MS / 2,
        election_timeout_max: NEVER_MS,
        install_snapshot_timeout: NEVER_MS,
        // A leader that resumes its term after a restart can lose acknowledged writes.
        enable_leader_restore: Some(false),
        // A follower may have cut a damaged last write as torn. It is sent those entries again.
        allow_log_reversion: Some(true),
        snapshot_policy: SnapshotPolicy::Never,
        // The cleaner says when to purge.
        max_in_snapshot_log_to_keep: u64::MAX,
        api_batch_capacity: 16,
        log_stage_capacity: Some(1),
        ..Config::default()
    };
    config.validate().map(Arc::new).map_err(io::Error::other)
}

impl<R: Replica> Group<R> {
    /// Recovers or creates a replica. It follows until it is told to call an election.
    pub(crate) async fn open(host: &Arc<Host>, blueprint: &Blueprint, replica: Arc<R>) -> io::Result<Self> {
        let (mut storage, machine) = {
            let (host, blueprint) = (Arc::clone(host), blueprint.clone());
            Arc::clone(&host.disk).run(move || Self::recover(host, &blueprint, replica)).await?
        };
        let Blueprint { partition, name, id, founders, .. } = blueprint;
        let (log, batch_appended) = (Arc::clone(&storage.log), Arc::clone(&storage.batch_appended));
        if storage.get_log_state().await?.last_log_id.is_none() {
            if storage.read_vote().await?.is_some() {
                // The two cannot be told apart, so the replica gets a new id in either case.
                rare!(CrashBeforeFirstEntry, !founders.contains(id));
                let problem = "it has known a leader, but its log is gone, unless it crashed before its first entry";
                return Err(damage(host.folder.join(name).display(), problem));
            }
            if founders.contains(id) {
                storage.found(founders.clone()).await?;
            }
        }
        let (partition, transfers, voting) = (*partition, Transfers::default(), Voting::default());
        let routes = Routes {
            host: Arc::clone(host),
            partition,
            log: Arc::clone(&log),
            transfers: Arc::clone(&transfers),
            voting: voting.clone(),
        };
        let raft = Raft::new(*id, config(name)?, routes, storage, machine.clone()).await;
        let raft = raft.map_err(|error| match log.damage().borrow().is_some() {
            true => damage(host.folder.join(name).display(), error),
            false => io::Error::other(error),
        })?;
        // Its metrics show the stored state only once it has served a request.
        raft.with_raft_state(|_| ()).await.map_err(io::Error::other)?;
        rare!(OpenedInJointMembership, raft.metrics().borrow_watched().membership_config.get_joint_config().len() > 1);
        let (host, reception) = (Arc::clone(host), tokio::sync::Mutex::default());
        Ok(Self { id: *id, partition, transfers, host, raft, machine, log, batch_appended, voting, reception })
    }

    fn recover(host: Arc<Host>, blueprint: &Blueprint, replica: Arc<R>) -> io::Result<(Storage, Machine<R>)> {
        let folder = host.folder.join(&blueprint.name);
        let metrics = Arc::clone(&host.metrics);
        let log = Log::open(Arc::clone(&host.disk), folder.clone(), blueprint.segment_bytes, metrics)?;
        let machine = Machine::open(Arc::clone(&host.disk), &folder, Arc::clone(&log), replica)?;
        Ok((Storage::open(host, &blueprint.name, blueprint.id, log)?, machine))
    }

    pub(crate) fn id(&self) -> ReplicaId {
        self.id
    }

    pub(crate) fn log(&self) -> &Arc<Log> {
        &self.log
    }

    fn vote(&self) -> <Types as RaftTypeConfig>::Vote {
        self.raft.server_metrics().borrow_watched().vote
    }

    pub(crate) fn term(&self) -> Term {
        Term(self.vote().leader_id.term)
    }

    pub(crate) fn last_entry(&self) -> Option<(Term, LogIndex)> {
        let last = self.raft.data_metrics().borrow_watched().last_log;
        last.map(|id| (Term(id.leader_id.term), LogIndex(id.index)))
    }

    /// The entry after the last applied one.
    pub(crate) fn applied_end(&self) -> LogIndex {
        LogIndex(self.raft.metrics().borrow_watched().last_applied.map_or(0, |id| id.index + 1))
    }

    /// Waits until the entries before `end` are applied. `false` once the group has stopped.
    pub(crate) async fn applied(&self, end: LogIndex) -> bool {
        let wait = self.raft.wait(None);
        wait.metrics(|now| now.last_applied.map_or(0, |id| id.index + 1) >= end.0, "apply").await.is_ok()
    }

    /// `false` once the group has stopped.
    async fn until_server(&self, holds: impl Fn(&RaftServerMetrics<Types>) -> bool) -> bool {
        let mut metrics = self.raft.server_metrics();
        while !holds(&metrics.borrow_watched()) {
            if metrics.changed().await.is_err() {
                return false;
            }
        }
        true
    }

    /// Calls `note` after each change of term, role or members, and returns why the group has stopped.
    pub(crate) async fn watch(&self, note: impl Fn()) -> io::Error {
        let mut metrics = self.raft.server_metrics();
        loop {
            note();
            if metrics.changed().await.is_err() {
                let state = self.raft.metrics().borrow_watched().running_state.clone();
                return state.err().map_or_else(|| io::Error::other("Raft has stopped"), io::Error::other);
            }
        }
    }

    /// The term in which this replica leads, if it does.
    pub(crate) fn leading_term(&self) -> Option<Term> {
        let metrics = self.raft.server_metrics();
        let now = metrics.borrow_watched();
        (now.state == ServerState::Leader).then_some(Term(now.vote.leader_id.term))
    }

    /// Tells all members how far the log is committed, and finds out if a later term has begun.
    pub(crate) async fn heartbeat(&self) {
        drop(self.raft.trigger().heartbeat().await);
    }

    /// Ends the pause after failed calls to a member.
    pub(crate) async fn resume(&self, id: ReplicaId) {
        drop(self.raft.trigger().reset_backoff([id]).await);
        self.heartbeat().await;
    }

    /// Asks a majority whether this node still leads in `term`, and waits until all that was committed is applied.
    /// It does not return while no majority answers.
    pub(crate) async fn confirm(&self, term: Term) -> bool {
        while self.leading_term() == Some(term) {
            let fresh = LinearizerOption::new(Some(Duration::ZERO), true).with_wait_timeout(CONFIRM_ROUND);
            match timeout(2 * CONFIRM_ROUND, self.raft.ensure_linearizable(fresh)).await {
                Ok(Ok(read)) => return read.log_id().leader_id.term == term.0,
                Ok(Err(error)) if error.fatal().is_some() => break,
                Ok(Err(_)) | Err(_) => sleep(Duration::from_millis(10)).await,
            }
        }
        false
    }

    /// Waits until all that was ever proposed here is applied, and returns the log's end. `None` if `term` is over.
    pub(crate) async fn settle(&self, term: Term) -> Option<LogIndex> {
        // This request queues behind any proposal whose caller stopped waiting.
        let last = self.raft.with_raft_state(|state| state.log_ids.last().map(|id| id.index)).await.ok()?;
        let end = LogIndex(last.map_or(0, |index| index + 1));
        (self.applied(end).await && self.confirm(term).await).then_some(end)
    }

    /// Returns once the command is in the log's queue, or `false` if it was refused.
    ///
    /// Raft may refuse one proposal and accept the next, which would leave a hole in offsets assigned ahead. So
    /// callers propose one at a time. Syncs and commits still overlap.
    pub(crate) async fn propose(&self, term: Term, command: Command) -> bool {
        let appended = self.batch_appended.notified();
        let (sender, answer) = oneshot::channel();
        let write = self.raft.write(command).with_leader(CommittedLeaderId::new(term.0)).responder(Answer(sender));
        if write.await.is_err() {
            return false;
        }
        tokio::select! {
            biased;
            () = appended => true,
            answer = answer => matches!(answer, Ok(Ok(_))),
        }
    }

    /// Stops the group. Once this returns, nothing more is written to its folder.
    pub(crate) async fn stop(&self) -> io::Result<()> {
        self.log.stop_waiting();
        let stopped = self.raft.shutdown().await.map_err(io::Error::other);
        *self.reception.lock().await = Reception::Closed;
        let drained = self.log.drain().await;
        self.machine.close().await.and(drained).and(stopped)
    }
}
