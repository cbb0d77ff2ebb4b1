//! openraft's own tests for a log store and a state machine, and ours for what they leave out.
//!
//! Every case runs, with its assertions as they are. Three habits of the suite are not Raft's, and the wrappers here
//! make up for them: it starts logs at entry 1 or 2, it takes snapshots of entries that it never appended, and it
//! hands a snapshot to another machine without a network.

mod catching_up;
mod transfers;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::{EntryOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf};
use openraft::{LogState, RaftLogReader, StorageError, Vote};
use tokio::time::timeout;

use transfers::Terms;

use super::machine::Machine;
use super::storage::Storage;
use super::transfer::Segments;
use super::{LogId, Types, log_id};
use crate::batch::BatchBuilder;
use crate::batch::tests::batch_of;
use crate::env::memory::MemoryDisk;
use crate::log::{Entry, Log, Payload};
use crate::types::{LogIndex, ReplicaId, Term};

impl From<u64> for ReplicaId {
    fn from(node: u64) -> Self {
        Self { node: node as i32, incarnation: 0 }
    }
}

fn open(disk: &MemoryDisk, id: u64, segment_bytes: u64) -> (Storage, Machine<Terms>) {
    let disk = Arc::new(disk.clone());
    let log = Log::open(disk.clone(), "log".into(), segment_bytes, Arc::default()).unwrap();
    let machine = Machine::open(disk.clone(), "log".as_ref(), Arc::clone(&log), Arc::default()).unwrap();
    (Storage::over(disk.clone(), disk, "".as_ref(), "log", id.into(), log).unwrap(), machine)
}

/// Appends blank entries up to the one before `end`.
async fn fill(log: &Arc<Log>, term: u64, end: u64) -> io::Result<()> {
    let blank = |index| Entry { index: LogIndex(index), term: Term(term), payload: Payload::Blank };
    log.append((log.next_index().0..end).map(blank), Box::new(drop));
    log.drain().await
}

struct SuiteStorage(Storage);

impl RaftLogStorage<Types> for SuiteStorage {
    type LogReader = Storage;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.0.get_log_state().await
    }

    async fn get_log_reader(&mut self) -> Storage {
        self.0.get_log_reader().await
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.0.save_vote(vote).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        fill(&self.0.log, entries[0].log_id.leader_id.term, entries[0].log_id.index).await?;
        self.0.append(entries, callback).await
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        self.0.truncate_after(last_kept).await
    }

    async fn purge(&mut self, last_purged: LogId) -> io::Result<()> {
        self.0.purge(last_purged).await
    }
}

struct SuiteMachine(Machine<Terms>, Arc<Log>);

impl RaftStateMachine<Types> for SuiteMachine {
    type SnapshotData = Segments;
    type SnapshotBuilder = Machine<Terms>;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        self.0.applied_state().await
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        self.0.apply(entries).await
    }

    async fn get_snapshot_builder(&mut self) -> Machine<Terms> {
        if let Some(last) = self.0.applied_state().await.unwrap().0 {
            fill(&self.1, last.leader_id.term, last.index + 1).await.unwrap();
        }
        self.0.get_snapshot_builder().await
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, mut snapshot: Segments) -> io::Result<()> {
        let mut arrival = self.0.begin_receiving().await?;
        while let Some(piece) = snapshot.next_piece().await? {
            arrival.add(piece).await?;
        }
        self.0.install_snapshot(meta, arrival.finish().await?).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Segments>>> {
        self.0.get_current_snapshot().await
    }
}

struct Builder {
    segment_bytes: u64,
}

impl StoreBuilder<Types, SuiteStorage, SuiteMachine> for Builder {
    async fn build(&self) -> Result<((), SuiteStorage, SuiteMachine), StorageError<Types>> {
        let (storage, machine) = open(&MemoryDisk::new(0), 0, self.segment_bytes);
        let log = Arc::clone(&storage.log);
        Ok(((), SuiteStorage(storage), SuiteMachine(machine, log)))
    }
}

#[tokio::test(start_paused = true)]
async fn openrafts_storage_suite_passes() {
    for segment_bytes in [1, u64::MAX] {
        Suite::test_all(Builder { segment_bytes }).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_for_a_follower_is_bounded_and_ends_with_its_term_or_a_purge() {
    let (mut storage, _) = open(&MemoryDisk::new(0), 0, u64::MAX);
    let entries = [400, 400, 400, 2000, 1].into_iter().zip(0..).map(|(kib, index)| {
        let payload = Payload::Batch(batch_of(BatchBuilder::new(0, None), &[vec![0; kib << 10]]));
        Entry { index: LogIndex(index), term: Term(1), payload }
    });
    storage.log.append(entries, Box::new(drop));
    storage.log.drain().await.unwrap();
    let mut reader = storage.get_log_reader().await;
    for _from_memory_and_from_disk in 0..2 {
        for (start, count) in [(0, 2), (2, 1), (3, 1), (4, 1), (5, 0)] {
            assert_eq!(reader.limited_get_log_entries(start, 9).await.unwrap().len(), count);
        }
        storage.log.release(LogIndex(5));
        storage.log.observe(0);
    }
    assert_eq!([0, 5].map(|index| storage.log.bytes_from(LogIndex(index)) >> 10), [3201, 0]);

    storage.purge(log_id(Term(1), LogIndex(0))).await.unwrap();
    assert!(reader.limited_get_log_entries(0, 9).await.unwrap().is_empty());
    storage.truncate_after(Some(log_id(Term(1), LogIndex(3)))).await.unwrap();
    fill(&storage.log, 2, 5).await.unwrap();
    assert!(reader.limited_get_log_entries(4, 5).await.unwrap().is_empty());
    assert_eq!(storage.get_log_reader().await.limited_get_log_entries(4, 5).await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_vote_and_a_truncation_wait_for_room() {
    let disk = MemoryDisk::new(0);
    let (mut storage, _) = open(&disk, 0, 1);
    for end in 1..5 {
        fill(&storage.log, 1, end).await.unwrap();
    }
    let (vote, mut voter) = (Vote::new(2, 1.into()), storage.clone());
    disk.set_free_bytes(0);
    let both =
        futures::future::try_join(voter.save_vote(&vote), storage.truncate_after(Some(log_id(Term(1), LogIndex(0)))));
    let mut both = std::pin::pin!(both);
    timeout(Duration::from_secs(5), &mut both).await.unwrap_err();
    disk.set_free_bytes(u64::MAX);
    both.await.unwrap();
    let (mut storage, _) = open(&disk.reboot(), 0, 1);
    assert_eq!((storage.read_vote().await.unwrap(), storage.log.next_index()), (Some(vote), LogIndex(1)));
}
