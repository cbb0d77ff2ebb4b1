//! Snapshots between two machines, with cleaning, damage and power loss on the way.

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures::stream;
use openraft::RaftSnapshotBuilder;
use openraft::storage::RaftStateMachine;
use openraft::type_config::alias::SnapshotMetaOf;
use parking_lot::Mutex;

use crate::batch::{Batch, BatchBuilder};
use crate::env::memory::MemoryDisk;
use crate::log::{Budget, Entry, Log, Payload, Piece, Rules};
use crate::raft::machine::Machine;
use crate::raft::storage::to_raft;
use crate::raft::transfer::Segments;
use crate::raft::{Command, Replica, Types};
use crate::stored;
use crate::types::{LogIndex, Offset, Term};

/// The term of every entry that was applied.
#[derive(Default)]
pub(super) struct Terms(Mutex<Vec<Term>>);

impl Replica for Terms {
    type State = Vec<Term>;

    fn apply(&self, term: Term, _command: Option<&Command>) -> Result<(), String> {
        self.0.lock().push(term);
        Ok(())
    }

    fn publish(&self) {}

    fn state(&self) -> Vec<Term> {
        self.0.lock().clone()
    }

    fn restore(&self, state: Vec<Term>) {
        *self.0.lock() = state;
    }
}

/// A log whose every entry is one record, and its machine.
struct Subject {
    disk: MemoryDisk,
    log: Arc<Log>,
    terms: Arc<Terms>,
    machine: Machine<Terms>,
}

impl Subject {
    fn open(disk: MemoryDisk) -> Self {
        let log = Log::open(Arc::new(disk.clone()), "log".into(), 2000, Arc::default()).unwrap();
        let terms = Arc::<Terms>::default();
        let machine = Machine::open(Arc::new(disk.clone()), Path::new("log"), Arc::clone(&log), Arc::clone(&terms));
        Self { disk, log, terms, machine: machine.unwrap() }
    }

    async fn with(seed: u64, term: u64, appended: u64, applied: u64) -> Self {
        let mut subject = Self::open(MemoryDisk::new(seed));
        subject.append(term, appended, 200).await;
        subject.apply(applied).await;
        subject
    }

    async fn append(&self, term: u64, count: u64, value_bytes: usize) {
        for _ in 0..count {
            let (index, mut builder) = (self.log.next_index(), BatchBuilder::new(0, None));
            builder.push(Some(&[(index.0 % 7) as u8]), Some(&vec![term as u8; value_bytes]));
            let mut batch = builder.finish();
            batch.assign(Offset(index.0 as i64), Term(term));
            self.log.append([Entry { index, term: Term(term), payload: Payload::Batch(batch) }], Box::new(drop));
            self.log.drain().await.unwrap();
        }
    }

    async fn apply(&mut self, end: u64) {
        while let next = self.terms.state().len() as u64
            && next < end
        {
            let entries = self.log.entries(LogIndex(next)..LogIndex(end), 1 << 20).await.unwrap();
            let entries = entries.into_iter().map(|entry| Ok((to_raft(entry)?, None)));
            self.machine.apply(stream::iter(entries)).await.unwrap();
        }
    }

    /// Compacts all that is applied, and deletes what lies below `start`.
    async fn clean(&mut self, start: Offset) {
        let last = self.machine.build_snapshot().await.unwrap().meta.last_log_id.unwrap();
        self.log.purge((Term(last.leader_id.term), LogIndex(last.index)));
        self.log.delete_below(start).await.unwrap();
        let rules = Rules { start, aborted: Default::default(), now_ms: 0, delete_retention_ms: 0, max_keys: 99 };
        self.log.compaction(Offset(i64::MAX)).run(&rules).unwrap();
    }

    fn batches(&self, end: i64) -> Vec<Batch> {
        let (mut all, mut next) = (Vec::new(), self.log.observe(0)[0].start.offset);
        while next < Offset(end) {
            all.extend(self.log.batches(next..Offset(end), Budget { bytes: 1 << 20, at_least_one: true }).unwrap());
            assert!(std::mem::replace(&mut next, all.last().unwrap().end_offset()) < next);
        }
        all
    }

    async fn snapshot(&mut self) -> (SnapshotMetaOf<Types>, Segments) {
        self.machine.get_current_snapshot().await.unwrap().map(|it| (it.meta, it.snapshot)).unwrap()
    }

    async fn receive(&mut self, meta: &SnapshotMetaOf<Types>, pieces: &[Piece]) -> io::Result<()> {
        let mut arrival = self.machine.begin_receiving().await?;
        for piece in pieces {
            arrival.add(stored::decode("a piece", &stored::encode(piece))?).await?;
        }
        self.machine.install_snapshot(meta, arrival.finish().await?).await
    }
}

async fn pieces_of(mut segments: Segments) -> io::Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    while let Some(piece) = segments.next_piece().await? {
        pieces.push(piece);
    }
    Ok(pieces)
}

#[tokio::test(start_paused = true)]
async fn power_loss_at_any_step_leaves_the_old_replica_or_the_new() {
    let mut sender = Subject::with(0, 2, 30, 30).await;
    sender.clean(Offset(9)).await;
    sender.append(2, 12, 200).await;
    sender.apply(40).await;
    let (meta, segments) = sender.snapshot().await;
    let (pieces, mut installed) = (pieces_of(segments).await.unwrap(), 0);
    for changes in 0..240 {
        let mut receiver = Subject::with(changes, 1, 15, 3).await;
        receiver.machine.build_snapshot().await.unwrap();
        let old = receiver.batches(15);
        receiver.disk.lose_power_after(changes as usize / 4);
        let outcome = receiver.receive(&meta, &pieces).await;

        let mut receiver = Subject::open(receiver.disk.reboot());
        if outcome.is_err() && receiver.log.next_index() == LogIndex(15) {
            assert_eq!((receiver.terms.state(), receiver.batches(15)), (vec![Term(1); 3], old));
            receiver.receive(&meta, &pieces).await.unwrap();
        }
        installed += u32::from(outcome.is_ok());
        let last = Some((Term(2), LogIndex(39)));
        assert_eq!((receiver.log.last_entry(), receiver.log.purged()), (last, last));
        assert_eq!((receiver.terms.state(), receiver.batches(40)), (sender.terms.state(), sender.batches(40)));
        assert_eq!(receiver.log.clean_end(), sender.log.clean_end());
        assert_eq!(receiver.snapshot().await.0, meta);
        receiver.append(3, 1, 1).await;
        assert_eq!(receiver.batches(41).last().unwrap().leader_epoch(), 3);
    }
    assert!((1..200).contains(&installed), "{installed} transfers came through");
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_has_the_snapshots_entry_keeps_those_beyond_it() {
    let (mut sender, mut receiver) = (Subject::with(0, 1, 20, 20).await, Subject::with(1, 1, 25, 2).await);
    sender.clean(Offset(0)).await;
    let (before, (meta, segments)) = (receiver.batches(25), sender.snapshot().await);
    receiver.receive(&meta, &pieces_of(segments).await.unwrap()).await.unwrap();
    let receiver = Subject::open(receiver.disk.reboot());
    assert_eq!((receiver.terms.state(), receiver.batches(25)), (sender.terms.state(), before));
}

#[tokio::test(start_paused = true)]
async fn a_transfer_outlives_cleaning_and_truncation_and_then_frees_its_files() {
    let (mut sender, mut receiver) = (Subject::with(0, 1, 40, 30).await, Subject::open(MemoryDisk::new(1)));
    let (before, (meta, mut segments)) = (sender.batches(30), sender.snapshot().await);
    let mut pieces = vec![segments.next_piece().await.unwrap().unwrap()];
    sender.log.truncate(LogIndex(30)).await.unwrap();
    sender.append(2, 9, 77).await;
    sender.apply(39).await;
    sender.clean(Offset(20)).await;
    assert!(sender.batches(30).len() < 10);
    pieces.extend(pieces_of(segments).await.unwrap());
    receiver.receive(&meta, &pieces).await.unwrap();
    assert_eq!(receiver.batches(30), before);

    assert!(sender.log.has_litter());
    sender.log.delete_below(Offset(0)).await.unwrap();
    let logs = sender.disk.paths().into_iter().filter(|path| path.extension().is_some_and(|it| it == "log"));
    assert_eq!(logs.count(), sender.log.observe(0).len());
}

#[tokio::test(start_paused = true)]
async fn a_large_batch_travels_in_small_pieces_that_must_all_arrive_unchanged() {
    let (mut sender, mut receiver) = (Subject::with(0, 1, 2, 2).await, Subject::open(MemoryDisk::new(1)));
    sender.append(1, 1, 3 << 20).await;
    sender.apply(3).await;
    let (meta, segments) = sender.snapshot().await;
    let pieces = pieces_of(segments).await.unwrap();
    assert!(pieces.iter().all(|it| stored::encode(it).len() <= it.size() && it.size() < 1030 << 10));
    for lost in 0..pieces.len() {
        let mut others = pieces.clone();
        let mut bytes = stored::encode(&others.remove(lost));
        receiver.receive(&meta, &others).await.unwrap_err();
        *bytes.last_mut().unwrap() ^= 1;
        others.insert(lost, stored::decode("a piece", &bytes).unwrap());
        receiver.receive(&meta, &others).await.unwrap_err();
    }
    receiver.disk.set_free_bytes(2 << 20);
    assert!(receiver.receive(&meta, &pieces).await.is_err_and(|error| stored::is_full(&error)));
    receiver.disk.set_free_bytes(u64::MAX);
    let mut superseded = receiver.machine.begin_receiving().await.unwrap();
    receiver.receive(&meta, &pieces).await.unwrap();
    superseded.add(pieces[0].clone()).await.unwrap_err();
    assert_eq!(receiver.batches(3), sender.batches(3));
    assert_eq!(*receiver.log.damage().borrow(), None);
}

#[tokio::test(start_paused = true)]
async fn damage_is_named_and_not_sent() {
    let mut sender = Subject::with(0, 1, 20, 20).await;
    let path = sender.disk.paths().remove(1);
    sender.disk.tamper(&path, |bytes| bytes[500] ^= 1);
    assert!(pieces_of(sender.snapshot().await.1).await.is_err_and(|error| stored::is_damage(&error)));
    assert!(sender.log.damage().borrow().as_ref().is_some_and(|named| named.contains(path.to_str().unwrap())));
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_cannot_be_written_allows_no_purge_and_one_that_is_needed_must_be_sound() {
    let mut subject = Subject::with(0, 1, 20, 20).await;
    subject.disk.set_free_bytes(0);
    assert_eq!(subject.machine.build_snapshot().await.unwrap().meta.last_log_id, None);
    subject.disk.set_free_bytes(u64::MAX);
    subject.clean(Offset(9)).await;

    let disk = subject.disk.reboot();
    disk.tamper(Path::new("log/0.checkpoint"), |bytes| bytes[14] ^= 1);
    let log = Log::open(Arc::new(disk.clone()), "log".into(), 2000, Arc::default()).unwrap();
    let opened = Machine::open(Arc::new(disk), Path::new("log"), log, Arc::<Terms>::default());
    assert!(opened.is_err_and(|error| stored::is_damage(&error)));
}

#[tokio::test(start_paused = true)]
async fn a_log_whose_every_entry_was_deleted_can_be_sent() {
    let (mut sender, mut receiver) = (Subject::with(0, 1, 20, 20).await, Subject::with(1, 1, 5, 5).await);
    sender.log.roll().await.unwrap();
    sender.clean(Offset(20)).await;
    let (meta, segments) = sender.snapshot().await;
    receiver.receive(&meta, &pieces_of(segments).await.unwrap()).await.unwrap();
    let receiver = Subject::open(receiver.disk.reboot());
    assert_eq!((receiver.terms.state(), receiver.log.next_index()), (sender.terms.state(), sender.log.next_index()));
    assert_eq!(receiver.log.observe(0)[0].start.offset, Offset(20));
}
