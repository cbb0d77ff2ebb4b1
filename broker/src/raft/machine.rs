//! Applies committed entries to a `Replica`, and checkpoints it so that a restart replays only the log's tail.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::storage::Members;
use super::{LogId, Types, log_id};
use crate::batch::Batch;
use crate::env::Disk;
use crate::log::Log;
use crate::stored::{self, damage};
use crate::types::{LogIndex, Term};

/// A checkpoint is due after this much replay work. It costs two syncs.
const CHECKPOINT_AFTER_BYTES: usize = 64 << 20;
/// What replaying an entry costs besides its bytes.
const ENTRY_COST_BYTES: usize = 2 << 10;

/// What a group's committed entries add up to.
pub(crate) trait Replica: Send + Sync + 'static {
    type State: Serialize + DeserializeOwned + Send + 'static;

    /// Takes the next entry, which is committed and synced here. Raft's own entries have no batch.
    fn apply(&self, term: Term, batch: Option<&Batch>);
    /// Called after each run of `apply`, and after `restore`.
    fn publish(&self);
    fn state(&self) -> Self::State;
    fn restore(&self, state: Self::State);
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Applied {
    last: Option<(Term, LogIndex)>,
    members: Members,
    members_entry: Option<(Term, LogIndex)>,
}

impl Applied {
    fn to_raft(&self) -> (Option<LogId>, StoredMembershipOf<Types>) {
        let as_id = |entry: Option<_>| entry.map(|(term, index)| log_id(term, index));
        (as_id(self.last), StoredMembership::new(as_id(self.members_entry), self.members.clone().into()))
    }
}

struct Progress {
    applied: Applied,
    replay_bytes: usize,
    closed: bool,
}

pub(super) struct Machine<R> {
    replica: Arc<R>,
    log: Arc<Log>,
    disk: Arc<dyn Disk>,
    checkpoint_path: PathBuf,
    /// Held while applying, so that it always matches the replica's state.
    progress: Arc<Mutex<Progress>>,
}

impl<R> Clone for Machine<R> {
    fn clone(&self) -> Self {
        Self {
            replica: Arc::clone(&self.replica),
            log: Arc::clone(&self.log),
            disk: Arc::clone(&self.disk),
            checkpoint_path: self.checkpoint_path.clone(),
            progress: Arc::clone(&self.progress),
        }
    }
}

impl<R: Replica> Machine<R> {
    /// Blocks.
    pub(super) fn open(disk: Arc<dyn Disk>, folder: &Path, log: Arc<Log>, replica: Arc<R>) -> io::Result<Self> {
        let checkpoint_path = folder.join("checkpoint");
        let mut applied = Applied::default();
        if let Some(checkpoint) = stored::load_derived::<(Applied, R::State)>(&*disk, &checkpoint_path)? {
            applied = checkpoint.0;
            if applied.last > log.last_entry() {
                return Err(damage(folder.display(), "its log ends before entries that were committed"));
            }
            replica.restore(checkpoint.1);
            replica.publish();
        }
        let progress = Arc::new(Mutex::new(Progress { applied, replay_bytes: 0, closed: false }));
        Ok(Self { replica, log, disk, checkpoint_path, progress })
    }

    async fn checkpoint(&self, progress: &mut Progress) -> io::Result<()> {
        progress.replay_bytes = 0;
        let checkpoint = (progress.applied.clone(), self.replica.state());
        let (disk, path) = (Arc::clone(&self.disk), self.checkpoint_path.clone());
        self.disk.run(move || stored::save(&*disk, &path, &checkpoint)).await
    }

    /// Writes a last checkpoint. With it, damage to the log's very end cannot pass for a torn write.
    pub(super) async fn close(&self) -> io::Result<()> {
        let mut progress = self.progress.lock().await;
        progress.closed = true;
        if progress.replay_bytes > 0 { self.checkpoint(&mut progress).await } else { Ok(()) }
    }
}

impl<R: Replica> RaftStateMachine<Types> for Machine<R> {
    type SnapshotData = Vec<u8>;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok(self.progress.lock().await.applied.to_raft())
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut progress = self.progress.lock().await;
        while let Some((entry, responder)) = entries.try_next().await? {
            let (term, index) = (Term(entry.log_id.leader_id.term), LogIndex(entry.log_id.index));
            // Readers go to the files, and a majority can be faster than this node's disk.
            self.log.durable(index.next()).await?;
            let batch = match &entry.payload {
                EntryPayload::Normal(batch) => Some(batch),
                EntryPayload::Blank => None,
                EntryPayload::Membership(membership) => {
                    progress.applied.members = membership.into();
                    progress.applied.members_entry = Some((term, index));
                    None
                }
            };
            self.replica.apply(term, batch);
            progress.applied.last = Some((term, index));
            progress.replay_bytes += batch.map_or(0, |batch| ENTRY_COST_BYTES + batch.size());
            self.log.release(index.next());
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        self.replica.publish();
        if progress.replay_bytes >= CHECKPOINT_AFTER_BYTES
            && !progress.closed
            && let Err(error) = self.checkpoint(&mut progress).await
        {
            tracing::warn!("cannot write {}, so the next start is slower: {error}", self.checkpoint_path.display());
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _meta: &SnapshotMetaOf<Types>, _snapshot: Vec<u8>) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "a snapshot is no use without segment transfer between nodes"))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Vec<u8>>>> {
        Ok(None)
    }
}

impl<R: Replica> RaftSnapshotBuilder<Types> for Machine<R> {
    type SnapshotData = Vec<u8>;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Vec<u8>>> {
        let progress = self.progress.lock().await;
        let (last_log_id, last_membership) = progress.applied.to_raft();
        let snapshot = stored::encode(&self.replica.state());
        Ok(Snapshot { meta: SnapshotMeta { last_log_id, last_membership }, snapshot })
    }
}
