//! Runs a pure state machine over an internal partition. Topics, groups and transactions all work this way.
//!
//! Records are applied as soon as they have their offsets, so that the next decision builds on them and many
//! decisions share a sync. In return, an answer leaves only once all that it may depend on is committed.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use trift_config::broker::limits::MAX_BATCH_BYTES;

use crate::batch::{Batch, BatchBuilder};
use crate::env::{Clock, Env};
use crate::log::Budget;
use crate::partition::{Commit, Partition, Reign};
use crate::replicas::Replicas;
use crate::stored::{self, checksum, damage};
use crate::types::{Offset, Outcome, PartitionId, Producer, Term, Uuid};
use crate::wire::ErrorCode;

const LOAD_BUDGET: Budget = Budget { bytes: 4 << 20, at_least_one: true };

/// Where a record is in its partition.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub(crate) offset: Offset,
    /// The producer whose transaction the record belongs to.
    pub(crate) transaction: Option<i64>,
}

/// A record replaces all earlier ones with its key, so the partition can be compacted.
pub(crate) trait Machine: Default + Send + 'static {
    type Key: Serialize + DeserializeOwned;
    type Value: Serialize + DeserializeOwned;

    /// The only writer of durable state, both live and during recovery. `None` deletes.
    fn apply(&mut self, origin: Origin, key: Self::Key, value: Option<Self::Value>);

    /// Takes a marker, in a machine whose records can be transactional.
    fn end_transaction(&mut self, _producer_id: i64, _outcome: Outcome) {}

    /// Called once the partition is replayed, just before the machine serves.
    fn resume(&mut self) {}
}

pub(crate) type Record<M> = (<M as Machine>::Key, Option<<M as Machine>::Value>);

pub(crate) struct Coordinator<M> {
    machine: Mutex<M>,
    partition: Arc<Partition>,
    /// The machine mirrors the partition only for as long as this lasts.
    reign: Reign,
    clock: Arc<dyn Clock>,
}

/// Sole access to a machine, and the means to change it.
pub(crate) struct Turn<'a, M> {
    pub(crate) machine: &'a mut M,
    coordinator: &'a Coordinator<M>,
}

/// Which of `count` coordinators has the group or transactional id. It is part of the stored format.
pub(crate) fn shard_of(id: &str, count: usize) -> usize {
    checksum(id.as_bytes()) as usize % count
}

/// Waits for a coordinator's records. Whatever goes wrong, the client should look for the coordinator and ask again.
pub(crate) async fn committed(commit: Commit) -> Result<(), ErrorCode> {
    commit.wait_a_while().await.map_err(|_| ErrorCode::NOT_COORDINATOR)
}

/// The coordinators of one kind, each of which runs here for as long as this node leads its partition.
pub(crate) struct Shards<M> {
    topic: Uuid,
    env: Env,
    replicas: Arc<Replicas>,
    /// Held while loading, so that requests wait for the load instead of being sent away.
    slots: Vec<tokio::sync::Mutex<Option<Arc<Coordinator<M>>>>>,
}

impl<M: Machine> Shards<M> {
    pub(crate) fn new(env: &Env, replicas: &Arc<Replicas>, topic: Uuid, count: usize) -> Self {
        let slots = (0..count).map(|_| tokio::sync::Mutex::default()).collect();
        Self { topic, env: env.clone(), replicas: Arc::clone(replicas), slots }
    }

    pub(crate) fn partition(&self, index: usize) -> PartitionId {
        PartitionId { topic: self.topic, index: index as i32 }
    }

    pub(crate) async fn get(&self, index: usize) -> Result<Arc<Coordinator<M>>, ErrorCode> {
        let mut slot = self.slots.get(index).ok_or(ErrorCode::NOT_COORDINATOR)?.lock().await;
        slot.take_if(|shard| shard.partition.reign() != Some(shard.reign));
        if let Some(shard) = &*slot {
            return Ok(Arc::clone(shard));
        }
        let partition = self.replicas.get(self.partition(index)).map_err(|_| ErrorCode::NOT_COORDINATOR)?;
        Ok(Arc::clone(slot.insert(Arc::new(Coordinator::load(&self.env, partition).await?))))
    }

    /// Those that run here. Calling it regularly loads a new one ahead of its requests, and frees a deposed one.
    pub(crate) async fn running(&self) -> Vec<Arc<Coordinator<M>>> {
        self.each().await.flatten().collect()
    }

    /// The same for a listing, which must not leave out one that this node leads and cannot load.
    pub(crate) async fn led(&self) -> Result<Vec<Arc<Coordinator<M>>>, ErrorCode> {
        self.each().await.filter(|shard| !matches!(shard, Err(ErrorCode::NOT_COORDINATOR))).collect()
    }

    async fn each(&self) -> impl Iterator<Item = Result<Arc<Coordinator<M>>, ErrorCode>> {
        futures::future::join_all((0..self.slots.len()).map(|index| self.get(index))).await.into_iter()
    }
}

impl<M: Machine> Coordinator<M> {
    /// Replays a partition that this node leads, and that nothing else writes to.
    async fn load(env: &Env, partition: Arc<Partition>) -> Result<Self, ErrorCode> {
        let commit = partition.barrier().map_err(|_| ErrorCode::NOT_COORDINATOR)?;
        let (reign, range, source) = (commit.reign, partition.bounds().start..commit.end, Arc::clone(&partition));
        let mut machine: M = env.disk.run(move || replay(&source, range)).await.map_err(|error| {
            partition.read_failed(&error);
            ErrorCode::COORDINATOR_NOT_AVAILABLE
        })?;
        rare!(CompactedCoordinatorLoaded, partition.log().clean_end() > Offset(0));
        machine.resume();
        Ok(Self { machine: Mutex::new(machine), partition, reign, clock: Arc::clone(&env.clock) })
    }

    /// Runs `act`, and waits for nothing. What it sees may not be committed yet.
    pub(crate) fn with<T>(&self, act: impl FnOnce(&mut Turn<'_, M>) -> Result<T, ErrorCode>) -> Result<T, ErrorCode> {
        let mut machine = self.machine.lock();
        self.barrier()?;
        act(&mut Turn { machine: &mut machine, coordinator: self })
    }

    /// Runs `act`, and returns its answer once all that it saw and wrote is committed, and no later coordinator can
    /// have known better.
    pub(crate) async fn decide<T>(
        &self,
        act: impl FnOnce(&mut Turn<'_, M>) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        let (before, answer, commit) = self.with(|turn| Ok((self.barrier()?.end, act(turn), self.barrier()?)))?;
        // Committing a record of its own proves as much.
        if commit.end == before {
            self.partition.confirm(self.reign).await.map_err(|_| ErrorCode::NOT_COORDINATOR)?;
        }
        committed(commit).await?;
        answer
    }

    /// A claim on all that was written so far.
    pub(crate) fn barrier(&self) -> Result<Commit, ErrorCode> {
        self.partition.barrier().ok().filter(|commit| commit.reign == self.reign).ok_or(ErrorCode::NOT_COORDINATOR)
    }

    /// Waits until this node no longer coordinates.
    pub(crate) async fn deposed(&self) {
        self.partition.ended(self.reign).await;
    }

    pub(crate) fn reign(&self) -> Reign {
        self.reign
    }

    pub(crate) fn is_committed(&self, offset: Offset) -> bool {
        self.partition.is_committed(self.reign, offset)
    }

    pub(crate) fn term(&self) -> Term {
        self.reign.term
    }
}

impl<M: Machine> Turn<'_, M> {
    /// Appends the records as one batch, so that all or none survive, and applies them.
    pub(crate) fn write(&mut self, transaction: Option<Producer>, records: Vec<Record<M>>) -> Result<(), ErrorCode> {
        if records.is_empty() {
            return Ok(());
        }
        let mut batch = BatchBuilder::new(self.coordinator.clock.unix_ms(), transaction);
        for (key, value) in &records {
            batch.push(Some(&stored::encode(key)), value.as_ref().map(stored::encode).as_deref());
            if batch.size() > MAX_BATCH_BYTES {
                return Err(ErrorCode::MESSAGE_TOO_LARGE);
            }
        }
        let base_offset = self.append(batch.finish())?;
        let transaction = transaction.map(|producer| producer.id);
        for ((key, value), delta) in records.into_iter().zip(0..) {
            self.machine.apply(Origin { offset: base_offset + delta, transaction }, key, value);
        }
        Ok(())
    }

    pub(crate) fn write_marker(&mut self, marker: Batch) -> Result<(), ErrorCode> {
        self.append(marker.clone())?;
        apply_marker(self.machine, &marker);
        Ok(())
    }

    fn append(&self, batch: Batch) -> Result<Offset, ErrorCode> {
        match self.coordinator.partition.append_in(self.coordinator.reign, batch) {
            Err(ErrorCode::NOT_LEADER_OR_FOLLOWER) => Err(ErrorCode::NOT_COORDINATOR),
            Err(ErrorCode::NOT_ENOUGH_REPLICAS) => Err(ErrorCode::COORDINATOR_NOT_AVAILABLE),
            appended => appended.map(|(offset, _)| offset),
        }
    }
}

/// Says whether the batch was a marker.
fn apply_marker(machine: &mut impl Machine, batch: &Batch) -> bool {
    let marker = batch.producer().zip(batch.marker());
    marker.map(|(producer, outcome)| machine.end_transaction(producer.id, outcome)).is_some()
}

/// What the committed records in `range` add up to. Blocks.
pub(crate) fn replay<M: Machine>(partition: &Partition, range: Range<Offset>) -> io::Result<M> {
    let (mut machine, name, mut next) = (M::default(), partition.name(), range.start);
    while next < range.end {
        let batches = partition.log().batches(next..range.end, LOAD_BUDGET)?;
        next = batches.last().ok_or_else(|| damage(name, "its log ends early"))?.end_offset();
        for batch in batches {
            if !apply_marker(&mut machine, &batch) {
                for (origin, (key, value)) in decode::<M>(name, &batch)? {
                    machine.apply(origin, key, value);
                }
            }
        }
    }
    Ok(machine)
}

fn decode<M: Machine>(name: &str, batch: &Batch) -> io::Result<Vec<(Origin, Record<M>)>> {
    let transaction = batch.producer().map(|producer| producer.id);
    let mut records = Vec::new();
    let walked = batch.for_each_record(|record| {
        let origin = Origin { offset: batch.base_offset() + record.offset_delta, transaction };
        let key = stored::decode(name, record.key.unwrap_or_default());
        let value = record.value.map(|value| stored::decode(name, value)).transpose();
        records.push(key.and_then(|key| Ok((origin, (key, value?)))));
        Ok(())
    });
    walked.map_err(|_| damage(name, "a batch is unreadable"))?;
    records.into_iter().collect()
}
