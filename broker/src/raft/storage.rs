//! Gives openraft the segment log for its entries, and the node store for its vote.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds, RangeInclusive};
use std::path::Path;
use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, VoteOf};
use openraft::{EmptyNode, EntryPayload, LogState, Membership, RaftLogReader, Vote};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::{Command, Host, LogId, Types, log_id};
use crate::env::{Disk, NodeStore};
use crate::log::{Entry, Log, Payload};
use crate::stored::{self, damage};
use crate::types::{LogIndex, ReplicaId, Term};

/// How much of the log one read for Raft brings into memory.
const READ_BYTES: usize = 4 << 20;
/// The entries of one message to a follower, unless the first is larger.
const MESSAGE_BYTES: usize = 1 << 20;

/// A group's entry in the node store. Stored types are our own, so that no upgrade of openraft changes a format.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct HardState {
    vote: Option<StoredVote>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct StoredVote {
    term: Term,
    candidate: ReplicaId,
    won: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Members {
    /// Two sets during a change, and none before the group is founded.
    voters: Vec<BTreeSet<ReplicaId>>,
    learners: Vec<ReplicaId>,
}

impl From<&Membership<ReplicaId, EmptyNode>> for Members {
    fn from(membership: &Membership<ReplicaId, EmptyNode>) -> Self {
        Self { voters: membership.get_joint_config().clone(), learners: membership.learner_ids().collect() }
    }
}

impl From<Members> for Membership<ReplicaId, EmptyNode> {
    fn from(members: Members) -> Self {
        Self::new_with_defaults(members.voters, members.learners)
    }
}

fn store_key(group: &str) -> String {
    format!("group/{group}")
}

/// Removes all that a stopped group has stored. Blocks.
pub(crate) fn forget_group(host: &Host, name: &str) -> io::Result<()> {
    // The folder goes last: while it exists, start-up knows that there is something to clear away.
    host.store.put(&store_key(name), None)?;
    host.disk.remove_dir(&host.folder.join(name))
}

#[derive(Clone)]
pub(super) struct Storage {
    pub(super) log: Arc<Log>,
    pub(super) batch_appended: Arc<Notify>,
    disk: Arc<dyn Disk>,
    store: Arc<dyn NodeStore>,
    key: Arc<str>,
    hard_state: Arc<Mutex<HardState>>,
    /// `Log::rewrites` when Raft took this as a reader.
    rewrites: u64,
}

impl Storage {
    /// Blocks.
    pub(super) fn open(host: Arc<Host>, name: &str, id: ReplicaId, log: Arc<Log>) -> io::Result<Self> {
        Self::over(Arc::clone(&host.disk), Arc::clone(&host.store), &host.folder, name, id, log)
    }

    /// Like `open`, from just the parts of a host that it needs.
    pub(super) fn over(
        disk: Arc<dyn Disk>,
        store: Arc<dyn NodeStore>,
        folder: &Path,
        name: &str,
        id: ReplicaId,
        log: Arc<Log>,
    ) -> io::Result<Self> {
        let key = store_key(name);
        let stored = store.get(&key)?.map(|bytes| stored::decode(&key, &bytes)).transpose()?;
        let hard_state: HardState = stored.unwrap_or_default();
        let voted_in = hard_state.vote.map_or(Term(0), |vote| vote.term);
        let folder = folder.join(name);
        match log.last_entry() {
            Some((term, _)) if term > voted_in => {
                return Err(damage(folder.display(), "its vote in the node store is older than its log"));
            }
            None if hard_state.vote.is_some_and(|vote| vote.won && vote.candidate == id) => {
                return Err(damage(folder.display(), "this node has led it, but its log is gone"));
            }
            _ => {}
        }
        let hard_state = Arc::new(Mutex::new(hard_state));
        Ok(Self {
            rewrites: log.rewrites(),
            log,
            batch_appended: Arc::default(),
            disk,
            store,
            key: key.into(),
            hard_state,
        })
    }

    /// Writes the first entry of a new group, as `Raft::initialize` would. That also calls an election at once, and
    /// then warns of its own entry's late sync. This way a new group starts as a restarted one does.
    pub(super) async fn found(&self, voters: BTreeSet<ReplicaId>) -> io::Result<()> {
        let members = Members { voters: vec![voters], learners: Vec::new() };
        let payload = Payload::Membership(stored::encode(&members).into());
        self.log.append([Entry { index: LogIndex(0), term: Term(0), payload }], Box::new(drop));
        self.log.drain().await
    }

    async fn save(&self, change: impl FnOnce(&mut HardState)) -> io::Result<()> {
        // Raft needs its writes to reach the disk in the order it made them.
        self.log.drain().await?;
        let mut changed = *self.hard_state.lock();
        change(&mut changed);
        loop {
            let (store, key) = (Arc::clone(&self.store), Arc::clone(&self.key));
            match self.disk.run(move || store.put(&key, Some(&stored::encode(&changed)))).await {
                Err(error) if stored::is_full(&error) && self.log.wait_for_room().await => {}
                saved => {
                    rare!(VoteNotSaved, saved.is_err());
                    break saved?;
                }
            }
        }
        *self.hard_state.lock() = changed;
        Ok(())
    }

    /// The part of `range` that the log holds and has not purged.
    fn clamp(&self, range: impl RangeBounds<u64>) -> Range<LogIndex> {
        let start = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => index + 1,
            Bound::Excluded(index) => *index,
            Bound::Unbounded => u64::MAX,
        };
        self.log.first_unpurged().max(LogIndex(start))..self.log.next_index().min(LogIndex(end))
    }

    /// Reads piece by piece, so that replaying a long log takes little memory.
    fn stream(&self, range: Range<LogIndex>) -> impl Stream<Item = io::Result<EntryOf<Types>>> + Send + use<> {
        let pieces = stream::try_unfold((Arc::clone(&self.log), range), |(log, range)| async move {
            let entries = log.entries(range.clone(), READ_BYTES).await?;
            let Some(rest) = entries.last().map(|last| last.index.next()..range.end) else {
                return io::Result::Ok(None);
            };
            Ok(Some((stream::iter(entries.into_iter().map(to_raft)), (log, rest))))
        });
        pieces.try_flatten()
    }
}

pub(super) fn to_raft(entry: Entry) -> io::Result<EntryOf<Types>> {
    let payload = match entry.payload {
        Payload::Blank => EntryPayload::Blank,
        Payload::Membership(bytes) => {
            EntryPayload::Membership(stored::decode::<Members>("a membership", &bytes)?.into())
        }
        Payload::Batch(batch) => EntryPayload::Normal(Command::Batch(batch)),
        Payload::Trim(offset) => EntryPayload::Normal(Command::Trim(offset)),
    };
    Ok(openraft::Entry { log_id: log_id(entry.term, entry.index), payload })
}

fn from_raft(entry: EntryOf<Types>) -> Entry {
    let payload = match entry.payload {
        EntryPayload::Blank => Payload::Blank,
        EntryPayload::Membership(membership) => Payload::Membership(stored::encode(&Members::from(&membership)).into()),
        EntryPayload::Normal(Command::Batch(batch)) => Payload::Batch(batch),
        EntryPayload::Normal(Command::Trim(offset)) => Payload::Trim(offset),
    };
    Entry { index: LogIndex(entry.log_id.index), term: Term(entry.log_id.leader_id.term), payload }
}

impl RaftLogReader<Types> for Storage {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.stream(self.clamp(range)).try_collect().await
    }

    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<EntryOf<Types>>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.stream(self.clamp(range))
    }

    /// Only replication calls it, through a reader that it took as leader. A leader never takes entries back, so
    /// after a rewrite the reader's term is over. It must not send a later leader's entries as its own.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        let entries = self.log.entries(LogIndex(start)..LogIndex(end), shrinkable!(MESSAGE_BYTES, 2048)).await?;
        if self.log.rewrites() == self.rewrites { entries.into_iter().map(to_raft).collect() } else { Ok(Vec::new()) }
    }

    /// openraft's own way searches the log, which would slow start-up as the log grows.
    async fn get_key_log_ids(&mut self, range: RangeInclusive<LogId>) -> io::Result<Vec<LogId>> {
        let (first, last) = range.into_inner();
        let ends = self.log.terms().into_iter().map(|(term, index)| log_id(term, index));
        Ok(ends.filter(|end| end.index >= first.index && end.leader_id < last.leader_id).chain([last]).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        let vote = self.hard_state.lock().vote;
        Ok(vote.map(|vote| Vote { committed: vote.won, ..Vote::new(vote.term.0, vote.candidate) }))
    }
}

impl RaftLogStorage<Types> for Storage {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged = self.log.purged();
        let as_id = |entry: Option<_>| entry.map(|(term, index)| log_id(term, index));
        Ok(LogState { last_purged_log_id: as_id(purged), last_log_id: as_id(self.log.last_entry().max(purged)) })
    }

    async fn get_log_reader(&mut self) -> Self {
        Self { rewrites: self.log.rewrites(), ..self.clone() }
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let vote =
            StoredVote { term: Term(vote.leader_id.term), candidate: vote.leader_id.voted_for, won: vote.committed };
        self.save(|state| state.vote = Some(vote)).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        let mut has_command = false;
        let entries = entries.into_iter().map(from_raft);
        let entries =
            entries.inspect(|entry| has_command |= matches!(entry.payload, Payload::Batch(_) | Payload::Trim(_)));
        self.log.append(entries, Box::new(|result| callback.io_completed(result)));
        if has_command {
            self.batch_appended.notify_waiters();
        }
        Ok(())
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        self.log.truncate(LogIndex(last_kept.map_or(0, |id| id.index + 1))).await
    }

    /// Only hides entries from Raft. Consumers still read them, and a restart may bring them back.
    async fn purge(&mut self, last_purged: LogId) -> io::Result<()> {
        self.log.purge((Term(last_purged.leader_id.term), LogIndex(last_purged.index)));
        Ok(())
    }
}
