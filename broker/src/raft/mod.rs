//! The only module that knows openraft: one group over one log, feeding one `Replica`.

mod machine;
mod network;
mod storage;

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use openraft::async_runtime::watch::WatchReceiver;
use openraft::raft::responder::Responder;
use openraft::vote::leader_id_std::{CommittedLeaderId, LeaderId};
use openraft::{Config, EmptyNode, Raft, RaftTypeConfig, ReadPolicy, ServerState, SnapshotPolicy};
use tokio::sync::{Notify, oneshot};

use machine::Machine;
pub(crate) use machine::Replica;
use storage::Storage;
pub(crate) use storage::forget_group;

use crate::batch::Batch;
use crate::env::{Disk, NodeStore};
use crate::log::Log;
use crate::metrics::Metrics;
use crate::stored::damage;
use crate::types::{LogIndex, ReplicaId, Term};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Types;

impl RaftTypeConfig for Types {
    type D = Batch;
    type R = ();
    type NodeId = ReplicaId;
    type Node = EmptyNode;
    type Term = u64;
    /// The standard kind allows one leader a term, so that the term can be Kafka's leader epoch.
    type LeaderId = LeaderId<u64, ReplicaId>;
    type Vote = openraft::Vote<Self::LeaderId>;
    type Payload = openraft::EntryPayload<Batch, ReplicaId, EmptyNode>;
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
    pub(crate) id: ReplicaId,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) store: Arc<dyn NodeStore>,
    pub(crate) metrics: Arc<Metrics>,
    /// Holds a folder for each group.
    pub(crate) folder: PathBuf,
}

pub(crate) struct Group<R: Replica> {
    raft: Raft<Types, Machine<R>>,
    machine: Machine<R>,
    log: Arc<Log>,
    batch_appended: Arc<Notify>,
}

impl<R: Replica> Group<R> {
    /// Recovers or founds the group `name`, with this node as its only voter, and calls an election.
    pub(crate) async fn open(host: &Arc<Host>, name: &str, segment_bytes: u64, replica: Arc<R>) -> io::Result<Self> {
        let (storage, machine) = {
            let (host, name) = (Arc::clone(host), name.to_owned());
            Arc::clone(&host.disk).run(move || Self::recover(host, &name, segment_bytes, replica)).await?
        };
        let (log, batch_appended) = (Arc::clone(&storage.log), Arc::clone(&storage.batch_appended));
        let config = Config {
            cluster_name: name.to_owned(),
            // Ticks make idle groups cost CPU. Elections are called explicitly.
            enable_tick: false,
            // A leader that resumes its term after a restart can lose acknowledged writes.
            enable_leader_restore: Some(false),
            snapshot_policy: SnapshotPolicy::Never,
            api_batch_capacity: 16,
            ..Config::default()
        };
        let config = Arc::new(config.validate().map_err(io::Error::other)?);
        if log.last_entry().is_none() {
            storage.found(BTreeSet::from([host.id])).await?;
        }
        let raft = Raft::new(host.id, config, network::NoPeers, storage, machine.clone());
        // Starting only reads, so what stops it is damage.
        let raft = raft.await.map_err(|error| damage(host.folder.join(name).display(), error))?;
        let voters = raft.with_raft_state(|state| state.membership_state.effective().voter_ids().collect::<Vec<_>>());
        if !voters.await.map_err(io::Error::other)?.contains(&host.id) {
            return Err(damage(host.folder.join(name).display(), "it was written by another node"));
        }
        raft.trigger().elect(true).await.map_err(io::Error::other)?;
        Ok(Self { raft, machine, log, batch_appended })
    }

    fn recover(host: Arc<Host>, name: &str, segment_bytes: u64, replica: Arc<R>) -> io::Result<(Storage, Machine<R>)> {
        let folder = host.folder.join(name);
        let log = Log::open(Arc::clone(&host.disk), folder.clone(), segment_bytes, Arc::clone(&host.metrics))?;
        let machine = Machine::open(Arc::clone(&host.disk), &folder, Arc::clone(&log), replica)?;
        Ok((Storage::open(host, name, log)?, machine))
    }

    pub(crate) fn log(&self) -> &Arc<Log> {
        &self.log
    }

    /// Waits until this node leads and has applied its whole log. Fails once the group has stopped.
    pub(crate) async fn leadership(&self) -> io::Result<Term> {
        let wait = self.raft.wait(None);
        loop {
            let leading = wait.metrics(|now| now.state == ServerState::Leader || now.running_state.is_err(), "lead");
            let term = leading.await.map_err(io::Error::other)?.current_term;
            match self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await {
                Ok(_) => {}
                Err(error) if error.fatal().is_some() => return Err(io::Error::other(error)),
                Err(_) => continue,
            }
            let end = self.log.next_index().0;
            let settled = wait.metrics(
                |now| {
                    now.current_term != term
                        || now.running_state.is_err()
                        || now.last_applied.is_some_and(|applied| applied.index + 1 >= end)
                },
                "apply",
            );
            let now = settled.await.map_err(io::Error::other)?;
            now.running_state.map_err(io::Error::other)?;
            if now.current_term == term {
                return Ok(Term(term));
            }
        }
    }

    /// Waits until this node no longer leads in `term`.
    pub(crate) async fn deposed(&self, term: Term) {
        let mut metrics = self.raft.server_metrics();
        loop {
            let leads = {
                let now = metrics.borrow_watched();
                now.state == ServerState::Leader && now.vote.leader_id.term == term.0
            };
            if !leads || metrics.changed().await.is_err() {
                return;
            }
        }
    }

    /// Returns once the batch is in the log's queue, or `false` if it was refused.
    ///
    /// Raft may refuse one proposal and accept the next, which would leave a hole in offsets assigned ahead. So
    /// callers propose one at a time. Syncs and commits still overlap.
    pub(crate) async fn propose(&self, term: Term, batch: Batch) -> bool {
        let appended = self.batch_appended.notified();
        let (sender, answer) = oneshot::channel();
        let write = self.raft.write(batch).with_leader(CommittedLeaderId::new(term.0)).responder(Answer(sender));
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
        self.raft.shutdown().await.map_err(io::Error::other)?;
        let drained = self.log.drain().await;
        self.machine.close().await.and(drained)
    }
}
