//! The transaction coordinator. This module is the driver: it stores the shard's decisions and writes their markers.
//!
//! Transactional batches and markers are both sequenced under the shard's lock. So no batch can slip in behind its
//! transaction's marker, and no late marker can end the next transaction.

mod shard;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use trift_config::broker::limits::{MAX_ID_BYTES, MAX_TRANSACTION_TIMEOUT};

pub(crate) use shard::Participant;
use shard::{Decision, Registration, TransactionShard};

use crate::batch::BatchBuilder;
use crate::coordinator::{Coordinator, Turn, committed, shard_of};
use crate::env::{Clock, Env};
use crate::groups::Groups;
use crate::partition::{Commit, Partition};
use crate::topics::Topics;
use crate::types::{Outcome, Producer, Term};
use crate::wire::ErrorCode;

pub(crate) struct Transactions {
    shards: Vec<Coordinator<TransactionShard>>,
    topics: Arc<Topics>,
    groups: Arc<Groups>,
    clock: Arc<dyn Clock>,
}

fn store(turn: &mut Turn<'_, TransactionShard>, id: &str, change: Option<Registration>) -> Result<(), ErrorCode> {
    turn.write(None, change.into_iter().map(|registration| (id.to_owned(), Some(registration))).collect())
}

impl Transactions {
    pub(crate) async fn load(
        env: &Env,
        partitions: Vec<Arc<Partition>>,
        topics: Arc<Topics>,
        groups: Arc<Groups>,
    ) -> io::Result<Self> {
        let shards = try_join_all(partitions.into_iter().map(|partition| Coordinator::load(env, partition))).await?;
        Ok(Self { shards, topics, groups, clock: Arc::clone(&env.clock) })
    }

    fn shard(&self, id: &str) -> &Coordinator<TransactionShard> {
        &self.shards[shard_of(id, self.shards.len())]
    }

    /// Decides once the last transaction's markers are written. Told to retry, a client would sleep for 20-100 ms.
    async fn decide_settled<T>(
        &self,
        id: &str,
        act: impl Fn(&mut Turn<'_, TransactionShard>) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        loop {
            match self.shard(id).decide(&act).await {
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
        let unused_producer_id = self.topics.new_producer_id().await?;
        let registered = self.decide_settled(id, |turn| {
            let registration = turn.machine.init(id, timeout_ms.into(), claimed, unused_producer_id)?;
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
        added: BTreeSet<Participant>,
    ) -> Result<(), ErrorCode> {
        self.decide_settled(id, |turn| store(turn, id, turn.machine.add(self.clock.unix_ms(), id, producer, &added)?))
            .await
    }

    /// Returns once the markers are committed, so whoever reads next sees the outcome.
    pub(crate) async fn end(&self, id: &str, producer: Producer, outcome: Outcome) -> Result<(), ErrorCode> {
        self.shard(id).decide(|turn| store(turn, id, turn.machine.end(id, producer, outcome)?)).await?;
        self.settle(id).await
    }

    /// Notes a producer's connection, and returns the newest that it has used.
    pub(crate) fn note_connection(&self, id: &str, producer: Producer, connection: u64) -> u64 {
        self.shard(id).with(|turn| Ok(turn.machine.note_connection(id, producer, connection))).unwrap_or(connection)
    }

    /// Runs `append` only if `participant` is durably part of the producer's open transaction.
    pub(crate) async fn while_open<T>(
        &self,
        id: &str,
        producer: Producer,
        participant: Participant,
        append: impl FnOnce() -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        let (shard, mut append) = (self.shard(id), Some(append));
        loop {
            let appended = shard.with(|turn| {
                let recorded_at = turn.machine.verify(id, producer, participant)?;
                append.take_if(|_| shard.is_committed(recorded_at)).map(|append| append()).transpose()
            });
            // Only the coordinator's own APIs may say PRODUCER_FENCED.
            match appended.map_err(|code| code.for_client(false))? {
                Some(appended) => return Ok(appended),
                None => committed(shard.barrier()?).await?,
            }
        }
    }

    /// Sees to the markers of the last decision, if it lacks them. Any number of callers may do so at once.
    async fn settle(&self, id: &str) -> Result<(), ErrorCode> {
        let shard = self.shard(id);
        let Some(decided_at) = shard.with(|turn| Ok(turn.machine.unmarked(id).map(|(at, _)| at)))? else {
            return Ok(());
        };
        if !shard.is_committed(decided_at) {
            committed(shard.barrier()?).await?;
        }
        let markers = shard.with(|turn| {
            let still_unmarked = turn.machine.unmarked(id).filter(|(at, _)| *at == decided_at);
            Ok(still_unmarked.map(|(_, decision)| self.send_markers(decision, shard.term())).unwrap_or_default())
        })?;
        for marker in markers {
            committed(marker.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)?).await?;
        }
        shard.with(|turn| {
            turn.machine.markers_written(id, decided_at);
            Ok(())
        })
    }

    /// A partition that fails does not keep the others from their markers. One that was deleted needs none.
    fn send_markers(&self, decision: &Decision, term: Term) -> Vec<Result<Commit, ErrorCode>> {
        let marker = BatchBuilder::marker(self.clock.unix_ms(), decision.producer, decision.outcome, term);
        let send = |participant: &Participant| match *participant {
            Participant::Offsets(partition) => Some(self.groups.write_marker(partition, marker.clone())),
            Participant::Data { topic, partition } => {
                let topic = self.topics.with_id(topic).ok()?;
                Some(topic.partition(partition).ok()?.append(marker.clone()).map(|(_, commit)| commit))
            }
        };
        decision.participants.iter().filter_map(send).collect()
    }

    /// Aborts overdue transactions, and writes all missing markers. What fails is tried again by the next call.
    pub(crate) async fn tick(&self) {
        let mut unmarked = Vec::new();
        for shard in &self.shards {
            let ids = shard.with(|turn| {
                for (id, aborted) in turn.machine.expire(self.clock.unix_ms()) {
                    tracing::info!("aborting the transaction of {id:?}, which has timed out");
                    store(turn, &id, Some(aborted))?;
                }
                Ok(turn.machine.unmarked_ids())
            });
            unmarked.extend(ids.unwrap_or_default());
        }
        join_all(unmarked.iter().map(|id| self.settle(id))).await;
    }
}

#[cfg(test)]
mod tests;
