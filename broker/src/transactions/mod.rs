//! The transaction coordinator. This module is the driver: it stores the shard's decisions and sends their markers.
//! `participant` is the other end, at the leader of each partition that a transaction writes to.

mod participant;
mod shard;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use tokio::time::sleep;
use trift_config::broker::limits::{MAX_ID_BYTES, MAX_TRANSACTION_TIMEOUT};

use participant::Entrance;
pub(crate) use participant::{IsUnmarked, Marker, Protocol, Route, Verify};
pub(crate) use shard::Summary;
use shard::{Registration, TransactionShard, renewed};

use crate::api::Client;
use crate::cluster::coordinator_partitions;
use crate::coordinator::{Coordinator, Shards, Turn, committed, shard_of};
use crate::env::{Clock, Env};
use crate::groups::Groups;
use crate::peers::Peers;
use crate::replicas::Replicas;
use crate::topics::Topics;
use crate::types::{Offset, Outcome, PartitionId, Producer, Uuid};
use crate::wire::ErrorCode;

/// How long a request waits for a marker, which covers an election. Then its client is told to ask again.
const MARKER_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Transactions {
    shards: Shards<TransactionShard>,
    replicas: Arc<Replicas>,
    peers: Arc<Peers>,
    topics: Arc<Topics>,
    groups: Arc<Groups>,
    clock: Arc<dyn Clock>,
    /// Of the open transactions, as of the last review. `i64::MAX` if there is none.
    oldest_start_ms: AtomicI64,
}

fn store(turn: &mut Turn<'_, TransactionShard>, id: &str, change: Option<Registration>) -> Result<(), ErrorCode> {
    turn.write(None, change.into_iter().map(|registration| (id.to_owned(), Some(registration))).collect())
}

impl Transactions {
    pub(crate) fn new(
        env: &Env,
        replicas: &Arc<Replicas>,
        peers: Arc<Peers>,
        topics: Arc<Topics>,
        groups: Arc<Groups>,
    ) -> Self {
        let shards = Shards::new(env, replicas, Uuid::TRANSACTIONS, coordinator_partitions());
        Self {
            shards,
            replicas: Arc::clone(replicas),
            peers,
            topics,
            groups,
            clock: Arc::clone(&env.clock),
            oldest_start_ms: AtomicI64::new(i64::MAX),
        }
    }

    /// The age of the oldest open transaction that this node coordinates, or zero.
    pub(crate) fn oldest_open(&self) -> Duration {
        let age_ms = self.clock.unix_ms().saturating_sub(self.oldest_start_ms.load(Ordering::Relaxed));
        Duration::from_millis(age_ms.max(0) as u64)
    }

    /// The partition that holds a transactional id.
    fn partition_of(&self, id: &str) -> PartitionId {
        self.shards.partition(shard_of(id, coordinator_partitions()))
    }

    async fn shard(&self, id: &str) -> Result<Arc<Coordinator<TransactionShard>>, ErrorCode> {
        self.shards.get(shard_of(id, coordinator_partitions())).await
    }

    /// Decides once the last transaction's markers are written. Told to retry, a client would sleep for 20-100 ms.
    async fn decide_settled<T>(
        &self,
        id: &str,
        act: impl Fn(&mut Turn<'_, TransactionShard>) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        loop {
            match self.shard(id).await?.decide(&act).await {
                Err(ErrorCode::CONCURRENT_TRANSACTIONS) => self.settle(id).await?,
                answer => return answer,
            }
        }
    }

    /// Fences every earlier holder of `id`, and returns once its open transaction is aborted in all partitions.
    pub(crate) async fn init(
        &self,
        id: &str,
        timeout_ms: i32,
        claimed: Option<Producer>,
    ) -> Result<Producer, ErrorCode> {
        if !(1..=MAX_ID_BYTES).contains(&id.len()) {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        if !(1..=MAX_TRANSACTION_TIMEOUT.as_millis() as i32).contains(&timeout_ms) {
            return Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT);
        }
        self.shard(id).await?;
        let unused_producer_id = self.topics.new_producer_id().await?;
        let registered = self.decide_settled(id, |turn| {
            let registration =
                turn.machine.init(self.clock.unix_ms(), id, timeout_ms.into(), claimed, unused_producer_id)?;
            let producer = registration.producer;
            store(turn, id, Some(registration)).map(|()| producer)
        });
        let producer = registered.await?;
        self.settle(id).await?;
        Ok(producer)
    }

    pub(crate) async fn add(
        &self,
        id: &str,
        producer: Producer,
        client: &Client,
        added: BTreeSet<PartitionId>,
    ) -> Result<(), ErrorCode> {
        let add = |turn: &mut Turn<'_, TransactionShard>| {
            turn.machine.note_connection(id, producer, client.connection);
            store(turn, id, turn.machine.add(self.clock.unix_ms(), id, producer, &added)?)
        };
        self.decide_settled(id, add).await
    }

    /// Returns once the markers are committed, so whoever reads next sees the outcome.
    ///
    /// Gives false, and ends nothing, on a connection that the producer may have given up: the request may have been
    /// delayed there, and would end the producer's next transaction.
    pub(crate) async fn end(
        &self,
        id: &str,
        producer: Producer,
        client: &Client,
        outcome: Outcome,
    ) -> Result<bool, ErrorCode> {
        let shard = self.shard(id).await?;
        let is_older = client.connected_at < shard.reign().began;
        let is_heeded = shard.decide(|turn| {
            if turn.machine.may_have_left(id, producer, client.connection, is_older) {
                return Ok(false);
            }
            turn.machine.note_connection(id, producer, client.connection);
            store(turn, id, turn.machine.end(self.clock.unix_ms(), id, producer, outcome)?).map(|()| true)
        });
        if is_heeded.await? { self.settle(id).await.map(|()| true) } else { Ok(false) }
    }

    /// Like `end`, for a client that takes a new epoch after each transaction. Returns that epoch.
    pub(crate) async fn end_epoch(
        &self,
        id: &str,
        producer: Producer,
        outcome: Outcome,
    ) -> Result<Producer, ErrorCode> {
        let successor = match renewed(producer) {
            Some(successor) => successor,
            None => Producer { id: self.topics.new_producer_id().await?, epoch: 0 },
        };
        let ended = self.decide_settled(id, |turn| {
            let (next, change) = turn.machine.end_epoch(self.clock.unix_ms(), id, (producer, successor), outcome)?;
            store(turn, id, change).map(|()| next)
        });
        let next = ended.await?;
        self.settle(id).await.map(|()| next)
    }

    pub(crate) async fn describe(&self, id: &str) -> Result<Summary, ErrorCode> {
        if id.is_empty() {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        self.shard(id)
            .await?
            .decide(|turn| turn.machine.describe(id).ok_or(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND))
            .await
    }

    /// The ids that this node coordinates, in order.
    pub(crate) async fn list(&self) -> Result<BTreeMap<String, Summary>, ErrorCode> {
        let mut listed = BTreeMap::new();
        for shard in self.shards.led().await? {
            listed.extend(shard.decide(|turn| Ok(turn.machine.describe_all())).await?);
        }
        Ok(listed)
    }

    /// Returns the offset of the record that makes the partition part of the producer's open transaction.
    pub(crate) async fn on_verify(&self, call: Verify) -> Result<Offset, ErrorCode> {
        let Verify { id, producer, partition, entrance } = call;
        let admit = |turn: &mut Turn<'_, TransactionShard>| {
            if entrance != Entrance::IfAdded {
                store(turn, &id, turn.machine.add(self.clock.unix_ms(), &id, producer, &[partition].into())?)?;
            }
            turn.machine.verify(&id, producer, partition)
        };
        match entrance {
            Entrance::AddOnceSettled => self.decide_settled(&id, admit).await,
            Entrance::IfAdded | Entrance::Add => self.shard(&id).await?.decide(admit).await,
        }
    }

    pub(crate) async fn on_is_unmarked(&self, IsUnmarked { id, decided_at }: IsUnmarked) -> Result<bool, ErrorCode> {
        let shard = self.shard(&id).await?;
        shard.decide(|turn| Ok(turn.machine.unmarked(&id).is_some_and(|(at, _)| at == decided_at))).await
    }

    /// Sees to the markers of the last decision, if it lacks them. Any number of callers may do so at once.
    async fn settle(&self, id: &str) -> Result<(), ErrorCode> {
        let shard = self.shard(id).await?;
        let unmarked = shard.with(|turn| {
            Ok(turn.machine.unmarked(id).map(|(at, decision)| {
                // One that was only inherited may be down, and must not hold up a producer that has no use for it.
                let mut decision = decision.clone();
                decision.participants.retain(|partition| turn.machine.may_have_written(id, *partition));
                (at, decision)
            }))
        })?;
        let Some((decided_at, decision)) = unmarked else { return Ok(()) };
        if !shard.is_committed(decided_at) {
            committed(shard.barrier()?).await?;
        }
        rare!(MarkersDue);
        // A partition that fails does not keep the others from their markers. One that was deleted needs none.
        let (producer, outcome, term) = (decision.producer, decision.outcome, shard.term());
        let sent = join_all(decision.participants.into_iter().map(|partition| async move {
            let marker = Marker { id: id.to_owned(), partition, producer, outcome, decided_at, term };
            let is_deleted = || self.topics.is_deleted(partition.topic).then_some(());
            rare!(MarkerForDeletedTopic, is_deleted().is_some());
            tokio::select! {
                biased;
                () = self.peers.liveness.until(is_deleted) => true,
                written = self.peers.call_leader(partition, &marker, MARKER_PATIENCE) => written.is_ok(),
            }
        }));
        if sent.await.contains(&false) {
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
        }
        shard.with(|turn| {
            turn.machine.markers_written(id, decided_at);
            Ok(())
        })
    }

    /// Aborts overdue transactions, forgets unused ids, and returns the ids that lack markers.
    async fn review(&self) -> BTreeSet<String> {
        let (mut unmarked, mut oldest) = (BTreeSet::new(), i64::MAX);
        for shard in self.shards.running().await {
            let ids = shard.with(|turn| {
                for (id, aborted) in turn.machine.expire(self.clock.unix_ms()) {
                    rare!(TransactionTimedOut);
                    tracing::info!(transactional_id = id, "aborting a transaction that has timed out");
                    store(turn, &id, Some(aborted))?;
                }
                for id in turn.machine.unused_ids(self.clock.unix_ms()) {
                    turn.write(None, vec![(id, None)])?;
                }
                oldest = oldest.min(turn.machine.oldest_start_ms().unwrap_or(i64::MAX));
                Ok(turn.machine.unmarked_ids())
            });
            unmarked.extend(ids.unwrap_or_default());
        }
        self.oldest_start_ms.store(oldest, Ordering::Relaxed);
        unmarked
    }

    /// Writes the markers of all that was decided, as far as that can be done now.
    pub(crate) async fn settle_all(&self) {
        join_all(self.review().await.iter().map(|id| self.settle(id))).await;
    }

    /// Aborts overdue transactions and writes missing markers, for ever. One that is stuck holds up no other.
    pub(crate) async fn keep_time(&self, tick: Duration) {
        let (found, mut unmarked) = tokio::sync::mpsc::channel(1);
        let reviews = async {
            loop {
                sleep(tick).await;
                drop(found.send(self.review().await).await);
            }
        };
        let markers = async {
            let (mut under_way, mut ids) = (FuturesUnordered::new(), BTreeSet::new());
            loop {
                tokio::select! {
                    Some(id) = under_way.next() => drop(ids.take(&id)),
                    Some(unmarked) = unmarked.recv() => {
                        for id in unmarked.into_iter().filter(|id| ids.insert(id.clone())) {
                            under_way.push(async move { (self.settle(&id).await, id).1 });
                        }
                    }
                }
            }
        };
        tokio::join!(reviews, markers);
    }
}

#[cfg(test)]
mod tests;
