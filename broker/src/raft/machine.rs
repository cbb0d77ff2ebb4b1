//! Applies committed entries to a `Replica`, and checkpoints it so that a restart replays only the log's tail.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{EntryOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::storage::{Members, to_raft};
use super::transfer::{Arrival, Segments};
use super::{Command, LogId, Types, log_id};
use crate::env::Disk;
use crate::log::Log;
use crate::stored::{self, damage};
use crate::types::{LogIndex, Offset, Term};

/// A checkpoint is due after this much replay work. It costs two syncs.
const CHECKPOINT_AFTER_BYTES: usize = 64 << 20;
/// What replaying an entry costs besides its bytes.
const ENTRY_COST_BYTES: usize = 2 << 10;
/// How much of the log is in memory at once while the machine catches up by itself.
const REPLAY_BYTES: usize = 4 << 20;

/// What a group's committed entries add up to.
pub(crate) trait Replica: Send + Sync + 'static {
    type State: Serialize + DeserializeOwned + Send + 'static;

    /// Takes the next entry, which is committed and synced here. Raft's own entries have no command.
    /// An error says why the entry cannot follow the earlier ones, and leaves the state as it was.
    fn apply(&self, term: Term, command: Option<&Command>) -> Result<(), String>;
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
    fn to_meta(&self) -> SnapshotMetaOf<Types> {
        let as_id = |entry: Option<_>| entry.map(|(term, index)| log_id(term, index));
        let last_membership = StoredMembership::new(as_id(self.members_entry), self.members.clone().into());
        SnapshotMeta { last_log_id: as_id(self.last), last_membership }
    }

    fn end(&self) -> LogIndex {
        self.last.map_or(LogIndex(0), |(_, index)| index.next())
    }
}

struct Progress {
    applied: Applied,
    /// What the durable checkpoint covers. Raft purges no further.
    checkpointed: Applied,
    replay_bytes: usize,
    closed: bool,
}

pub(super) struct Machine<R> {
    replica: Arc<R>,
    log: Arc<Log>,
    disk: Arc<dyn Disk>,
    folder: Arc<Path>,
    /// Held while applying, so that it always matches the replica's state.
    progress: Arc<Mutex<Progress>>,
}

impl<R> Clone for Machine<R> {
    fn clone(&self) -> Self {
        Self {
            replica: Arc::clone(&self.replica),
            log: Arc::clone(&self.log),
            disk: Arc::clone(&self.disk),
            folder: Arc::clone(&self.folder),
            progress: Arc::clone(&self.progress),
        }
    }
}

fn stopped() -> io::Error {
    io::Error::other("the replica has stopped")
}

impl<R: Replica> Machine<R> {
    /// Blocks.
    pub(super) fn open(disk: Arc<dyn Disk>, folder: &Path, log: Arc<Log>, replica: Arc<R>) -> io::Result<Self> {
        let mut applied = Applied::default();
        if let Some(checkpoint) = log.load_checkpoint()? {
            let state;
            (applied, state) = stored::decode(folder.display(), &checkpoint)?;
            if applied.last > log.last_entry() || applied.end() > log.next_index() {
                return Err(damage(folder.display(), "its log ends before entries that were committed"));
            }
            replica.restore(state);
            replica.publish();
        }
        if applied.last < log.purged() {
            return Err(damage(folder.display(), "its checkpoint is older than its first entry"));
        }
        let progress = Progress { checkpointed: applied.clone(), applied, replay_bytes: 0, closed: false };
        Ok(Self { replica, log, disk, folder: folder.into(), progress: Arc::new(Mutex::new(progress)) })
    }

    async fn checkpoint(&self, progress: &mut Progress) -> io::Result<()> {
        if progress.closed {
            return Err(stopped());
        }
        progress.replay_bytes = 0;
        let (checkpoint, log) = ((progress.applied.clone(), self.replica.state()), Arc::clone(&self.log));
        self.disk.run(move || log.save_checkpoint(&stored::encode(&checkpoint).into())).await?;
        progress.checkpointed = progress.applied.clone();
        Ok(())
    }

    /// For a checkpoint that can wait: without it a start is slower, and cleaning is put off.
    async fn try_checkpoint(&self, progress: &mut Progress) {
        if !progress.closed
            && progress.checkpointed.last < progress.applied.last
            && let Err(error) = self.checkpoint(progress).await
        {
            tracing::warn!("cannot write a checkpoint in {}: {error}", self.folder.display());
        }
    }

    /// Writes a last checkpoint, and closes the log. With it, damage to an applied entry cannot pass for a torn write.
    pub(super) async fn close(&self) -> io::Result<()> {
        self.log.stop_waiting();
        let mut progress = self.progress.lock().await;
        let is_due = progress.replay_bytes > 0 && !progress.closed;
        let saved = if is_due { self.checkpoint(&mut progress).await } else { Ok(()) };
        progress.closed = true;
        self.log.close().await.and(saved)
    }

    /// Runs `act` while no entry is applied and no snapshot installed, so that the log and the state agree.
    pub(super) async fn at_rest<T>(&self, act: impl FnOnce() -> T) -> T {
        let _progress = self.progress.lock().await;
        act()
    }

    /// Starts to take another replica's segments. Any earlier `Arrival` fails from now on.
    pub(super) async fn begin_receiving(&self) -> io::Result<Arrival> {
        let incoming = self.log.incoming();
        // What an earlier one left behind may be in the way on a small disk.
        if self.log.has_litter() {
            self.log.delete_below(Offset::ABSENT).await?;
        }
        Ok(Arrival::new(Arc::clone(&self.disk), incoming))
    }

    fn apply_one(&self, progress: &mut Progress, entry: &EntryOf<Types>) -> io::Result<()> {
        let (term, index) = (Term(entry.log_id.leader_id.term), LogIndex(entry.log_id.index));
        let command = match &entry.payload {
            EntryPayload::Normal(command) => Some(command),
            EntryPayload::Blank => None,
            EntryPayload::Membership(membership) => {
                progress.applied.members = membership.into();
                progress.applied.members_entry = Some((term, index));
                None
            }
        };
        self.replica.apply(term, command).map_err(|problem| {
            damage(self.folder.display(), format_args!("entry {} of term {} {problem}", index.0, term.0))
        })?;
        progress.applied.last = Some((term, index));
        progress.replay_bytes += command.map_or(0, |command| ENTRY_COST_BYTES + command.size());
        self.log.release(index.next());
        Ok(())
    }

    /// Applies this replica's own entries up to `last`, and checkpoints them.
    async fn catch_up(&self, progress: &mut Progress, last: LogIndex) -> io::Result<()> {
        while progress.applied.end() <= last {
            let entries = self.log.entries(progress.applied.end()..last.next(), REPLAY_BYTES).await?;
            if entries.is_empty() {
                return Err(damage(self.folder.display(), "entries that were never applied are gone"));
            }
            for entry in entries {
                self.apply_one(progress, &to_raft(entry)?)?;
            }
        }
        loop {
            match self.checkpoint(progress).await {
                Err(error) if stored::is_full(&error) && self.log.wait_for_room().await => {}
                saved => return saved,
            }
        }
    }
}

impl<R: Replica> RaftStateMachine<Types> for Machine<R> {
    type SnapshotData = Segments;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let meta = self.progress.lock().await.applied.to_meta();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut progress = self.progress.lock().await;
        while let Some((entry, responder)) = entries.try_next().await? {
            // Readers go to the files, and a majority can be faster than this node's disk.
            self.log.durable(self.log.next_index().min(LogIndex(entry.log_id.index).next())).await?;
            self.apply_one(&mut progress, &entry)?;
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        self.replica.publish();
        if progress.replay_bytes >= shrinkable!(CHECKPOINT_AFTER_BYTES, 32 << 10) {
            rare!(CheckpointForSize);
            self.try_checkpoint(&mut progress).await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    /// Raft has cut off any entries that conflict with the snapshot, and changes nothing in the log until this returns.
    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, snapshot: Segments) -> io::Result<()> {
        let received = snapshot.into_received()?;
        let (applied, state): (Applied, R::State) = stored::decode("a snapshot", &received.checkpoint)?;
        let last = applied.last.filter(|_| applied.to_meta().last_log_id == meta.last_log_id);
        let (term, index) = last.ok_or_else(|| io::Error::other("a snapshot is not of the entry that it claims"))?;
        let mut progress = self.progress.lock().await;
        self.log.drain().await?;
        if self.log.terms().iter().find(|(_, last)| *last >= index).is_some_and(|(own, _)| *own == term) {
            // This log has all that was sent, and may have acknowledged more. The sender's state would not fit it,
            // since that leaves out the aborted transactions that its own compaction has removed.
            self.catch_up(&mut progress, index).await?;
        } else {
            rare!(TransferInstalled);
            self.log.install(received).await?;
            self.replica.restore(state);
            (progress.checkpointed, progress.applied, progress.replay_bytes) = (applied.clone(), applied, 0);
        }
        self.replica.publish();
        Ok(())
    }

    /// All that is applied by now, which is at least what was purged. It takes no disk call.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Segments>>> {
        let progress = self.progress.lock().await;
        Ok(progress.applied.last.map(|last| {
            let checkpoint = Bytes::from(stored::encode(&(&progress.applied, self.replica.state())));
            let snapshot = Segments::outgoing(Arc::clone(&self.disk), self.log.outgoing(last, checkpoint));
            Snapshot { meta: progress.applied.to_meta(), snapshot }
        }))
    }
}

impl<R: Replica> RaftSnapshotBuilder<Types> for Machine<R> {
    type SnapshotData = Segments;

    /// Raft takes from it only how far it may purge. An error would stop the group, so a checkpoint that cannot be
    /// written leaves that where it was.
    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Segments>> {
        let mut progress = self.progress.lock().await;
        self.try_checkpoint(&mut progress).await;
        Ok(Snapshot { meta: progress.checkpointed.to_meta(), snapshot: Segments::none() })
    }
}
