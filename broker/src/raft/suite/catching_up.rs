//! Two real Raft nodes on our storage, to show that purging and installing agree with what openraft does around them.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{Config, EmptyNode, Raft, RaftNetworkFactory, RaftNetworkV2, Snapshot, SnapshotPolicy};
use parking_lot::Mutex;

use super::open;
use super::transfers::Terms;
use crate::batch::tests::batch_of;
use crate::batch::{Batch, BatchBuilder};
use crate::env::memory::MemoryDisk;
use crate::log::{Budget, Log};
use crate::raft::machine::Machine;
use crate::raft::transfer::Segments;
use crate::raft::{Command, Types};
use crate::types::{LogIndex, Offset, ReplicaId, Term};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

#[derive(Clone)]
struct Member {
    raft: Raft<Types, Machine<Terms>>,
    machine: Machine<Terms>,
    log: Arc<Log>,
}

impl Member {
    async fn start(disk: &MemoryDisk, id: u64, link: Link) -> Self {
        let (storage, machine) = open(disk, id, 1500);
        let log = Arc::clone(&storage.log);
        if id == 0 {
            storage.found(BTreeSet::from([0.into()])).await.unwrap();
        }
        let config = Config {
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            ..Config::default()
        };
        let raft = Raft::new(id.into(), Arc::new(config.validate().unwrap()), link, storage, machine.clone());
        Self { raft: raft.await.unwrap(), machine, log }
    }

    fn batches(&self, mut next: Offset) -> Vec<Batch> {
        let (mut all, budget) = (Vec::new(), Budget { bytes: 0, at_least_one: true });
        while let Some(batch) = self.log.batches(next..Offset(i64::MAX), budget).unwrap().pop() {
            next = batch.end_offset();
            all.push(batch);
        }
        all
    }
}

/// The way to the follower, while it is up.
#[derive(Clone, Default)]
struct Link(Arc<Mutex<Option<Member>>>);

fn unreachable(error: impl std::fmt::Display) -> Unreachable<Types> {
    Unreachable::new(&io::Error::other(error.to_string()))
}

impl Link {
    fn follower(&self) -> Result<Member, Unreachable<Types>> {
        self.0.lock().clone().ok_or_else(|| unreachable("it is down"))
    }
}

impl RaftNetworkFactory<Types> for Link {
    type Network = Self;

    async fn new_client(&mut self, _target: ReplicaId, _node: &EmptyNode) -> Self {
        self.clone()
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Segments;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _option: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        Ok(self.follower()?.raft.append_entries(request).await.map_err(unreachable)?)
    }

    async fn vote(&mut self, _: VoteRequest<Types>, _: RPCOption) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Err(unreachable("a learner has no vote").into())
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        Snapshot { meta, mut snapshot }: SnapshotOf<Types, Segments>,
        _cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let follower = self.follower()?;
        let mut arrival = follower.machine.begin_receiving().await.map_err(unreachable)?;
        while let Some(piece) = snapshot.next_piece().await.map_err(unreachable)? {
            arrival.add(piece).await.map_err(unreachable)?;
        }
        let snapshot = arrival.finish().await.map_err(unreachable)?;
        Ok(follower.raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await.map_err(unreachable)?)
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_misses_purged_entries_gets_segments_and_then_entries_again() {
    let (link, mut disk) = (Link::default(), MemoryDisk::new(1));
    let leader = Member::start(&MemoryDisk::new(0), 0, link.clone()).await;
    let wait = leader.raft.wait(PATIENCE);
    wait.applied_index(Some(1), "lead").await.unwrap();
    leader.raft.add_learner(1.into(), EmptyNode::default(), false).await.unwrap();
    let write = async |offsets: std::ops::Range<i64>| {
        let mut last = 0;
        for offset in offsets {
            let mut batch = batch_of(BatchBuilder::new(0, None), &[[offset as u8; 200]]);
            batch.assign(Offset(offset), Term(1));
            last = leader.raft.client_write(Command::Batch(batch)).await.unwrap().log_id.index;
        }
        last
    };
    for first in (0..240).step_by(60) {
        let purged = write(first..first + 20).await;
        leader.raft.trigger().snapshot().await.unwrap();
        wait.metrics(|now| now.snapshot.is_some_and(|id| id.index == purged), "checkpoint").await.unwrap();
        leader.raft.trigger().purge_log(purged).await.unwrap();
        wait.metrics(|now| now.purged.is_some_and(|id| id.index == purged), "purge").await.unwrap();
        let start = Offset(first + 15);
        leader.log.delete_below(start).await.unwrap();
        write(first + 20..first + 30).await;

        let follower = Member::start(&disk, 1, Link::default()).await;
        *link.0.lock() = Some(follower.clone());
        let caught_up = follower.raft.wait(PATIENCE);
        for offsets in [first + 30..first + 50, first + 50..first + 60] {
            caught_up.applied_index(Some(write(offsets).await), "catch up").await.unwrap();
        }
        assert!(follower.log.first_unpurged() > LogIndex(purged));
        assert_eq!(follower.batches(start).len(), 45);
        assert_eq!(follower.batches(start), leader.batches(start));

        link.0.lock().take();
        follower.raft.shutdown().await.unwrap();
        disk = disk.reboot();
    }
}
