//! The group coordinator. This module is the driver: it brings the clock, the log and the waiting requests to the
//! state machines beside it.

pub(crate) mod consumer;
mod expiry;
mod heartbeats;
mod membership;
mod mixed;
mod offsets;
mod roster;
mod shard;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;
use trift_config::broker::limits::MAX_ID_BYTES;

use expiry::{Fate, Interest, Stamp};
use membership::{Effects, Membership, Ticket};
pub(crate) use offsets::{OffsetKey, Offsets, Position};
pub(crate) use roster::{Arrival, Claim, Profile, Roster};
pub(crate) use shard::Listing;
use shard::{Committer, GroupShard, Key, Value};

use crate::batch::Batch;
use crate::cluster::coordinator_partitions;
use crate::coordinator::{Coordinator, Record, Shards, Turn, committed, shard_of};
use crate::env::{Clock, Env};
use crate::partition::{Commit, Reign};
use crate::replicas::Replicas;
use crate::topics::{Topic, Topics};
use crate::types::{PartitionId, Producer, Uuid};
use crate::wire::ErrorCode;

/// So many fit in a batch even with the longest group id.
const TOMBSTONES_PER_BATCH: usize = 200;

/// What an OffsetCommit says besides its positions.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    /// Whether its version has member epochs.
    pub(crate) knows_epochs: bool,
    /// In place of the time of arrival.
    pub(crate) committed_ms: Option<i64>,
    pub(crate) retention_ms: Option<i64>,
}

pub(crate) struct Groups {
    clock: Arc<dyn Clock>,
    shards: Shards<GroupShard>,
    waiting: Mutex<BTreeMap<Ticket, oneshot::Sender<Result<Roster, ErrorCode>>>>,
    next_ticket: AtomicU64,
}

impl Groups {
    pub(crate) fn new(env: &Env, replicas: &Arc<Replicas>) -> Self {
        let shards = Shards::new(env, replicas, Uuid::GROUPS, coordinator_partitions());
        Self { clock: Arc::clone(&env.clock), shards, waiting: Mutex::default(), next_ticket: AtomicU64::new(0) }
    }

    /// Expires sessions and overdue rebalances.
    pub(crate) async fn tick(&self, topics: &Topics) {
        self.waiting.lock().retain(|_, waiter| !waiter.is_closed());
        for shard in self.shards.running().await {
            // A shard that has just lost its partition has nothing left to do.
            let _ = shard.with(|turn| {
                for (group, effects) in turn.machine.tick(Instant::now()) {
                    self.perform(turn, &group, effects);
                }
                let session_of = |group: &str| topics.pace_of(group).session;
                let overdue = turn.machine.overdue_consumers(Instant::now(), self.clock.unix_ms(), session_of);
                overdue.into_iter().try_for_each(|records| turn.write(None, records))?;
                for (group, records) in turn.machine.downgrades(self.clock.unix_ms(), mixed::name_of(topics)) {
                    // A group that cannot be stored as a classic one carries on as it is.
                    if turn.write(None, records).is_ok() {
                        turn.machine.revive(Instant::now(), group);
                    }
                }
                Ok(())
            });
        }
    }

    /// Removes expired offsets, those of deleted topics, and abandoned groups.
    pub(crate) async fn expire(&self, topics: &Topics) {
        let fate = |id| match topics.with_id(id) {
            Ok(topic) => Fate::Named(topic.name.clone()),
            Err(_) if topics.is_deleted(id) => Fate::Deleted,
            Err(_) => Fate::Unheard,
        };
        for shard in self.shards.running().await {
            // What cannot be written now is found again next time.
            let _ = shard.with(|turn| write_tombstones(turn, turn.machine.expired(self.clock.unix_ms(), fate)));
        }
    }

    /// The partition that holds `group`.
    pub(crate) fn partition_of(&self, group: &str) -> Result<PartitionId, ErrorCode> {
        let is_valid = (1..=MAX_ID_BYTES).contains(&group.len());
        let partition = self.shards.partition(shard_of(group, coordinator_partitions()));
        if is_valid { Ok(partition) } else { Err(ErrorCode::INVALID_GROUP_ID) }
    }

    async fn shard(&self, group: &str) -> Result<Arc<Coordinator<GroupShard>>, ErrorCode> {
        self.shards.get(self.partition_of(group)?.index as usize).await
    }

    /// The coordinator of a partition, if it runs in `reign`.
    async fn shard_in(&self, partition: PartitionId, reign: Reign) -> Result<Arc<Coordinator<GroupShard>>, ErrorCode> {
        let shard = self.shards.get(partition.index as usize).await?;
        if shard.reign() == reign { Ok(shard) } else { Err(ErrorCode::NOT_COORDINATOR) }
    }

    fn perform(&self, turn: &mut Turn<'_, GroupShard>, group: &str, effects: Effects) {
        let renamed =
            || effects.replaced.and_then(|(former, new)| turn.machine.stored_with_member_renamed(group, &former, &new));
        let record = effects
            .store
            .or_else(renamed)
            .map(|roster| (Key::Roster(group.into()), Some(Value::Roster(roster, self.clock.unix_ms()))));
        let stored = turn.write(None, record.into_iter().collect());
        for (ticket, answer) in effects.answers {
            if let Some(waiter) = self.waiting.lock().remove(&ticket) {
                drop(waiter.send(stored.and(answer)));
            }
        }
    }

    fn step(
        &self,
        turn: &mut Turn<'_, GroupShard>,
        group: &str,
        step: impl FnOnce(&mut Membership, &mut Effects) -> Result<(), ErrorCode>,
    ) -> Result<(), ErrorCode> {
        let mut effects = Effects::default();
        let result = turn.machine.step(group, |membership| step(membership, &mut effects));
        self.perform(turn, group, effects);
        result
    }

    /// Runs a step that takes a ticket, and waits until some step answers it and its records are committed.
    async fn park(
        &self,
        group: &str,
        prepare: impl FnOnce(&mut Turn<'_, GroupShard>) -> Result<(), ErrorCode>,
        step: impl FnOnce(&mut Membership, Ticket, &mut Effects) -> Result<(), ErrorCode>,
    ) -> Result<Roster, ErrorCode> {
        let shard = self.shard(group).await?;
        let ticket = Ticket(self.next_ticket.fetch_add(1, Ordering::Relaxed));
        let (waiter, answer) = oneshot::channel();
        self.waiting.lock().insert(ticket, waiter);
        let parked = shard.with(|turn| {
            prepare(turn)?;
            self.step(turn, group, |membership, effects| step(membership, ticket, effects))
        });
        let answer = async {
            parked?;
            tokio::select! {
                answer = answer => answer.map_err(|_| ErrorCode::NOT_COORDINATOR),
                () = shard.deposed() => Err(ErrorCode::NOT_COORDINATOR),
            }
        };
        let answer = answer.await.inspect_err(|_| drop(self.waiting.lock().remove(&ticket)))?;
        committed(shard.barrier()?).await?;
        answer
    }

    /// Returns once the rebalance's first half is over. Only the leader's roster lists the members.
    pub(crate) async fn join(
        &self,
        group: &str,
        (protocol_type, profile, arrival): (String, Profile, Arrival),
        topics: &Topics,
        may_describe: impl Fn(&str) -> bool,
    ) -> Result<Roster, ErrorCode> {
        if self.shard(group).await?.with(|turn| Ok(turn.machine.has_consumers(group)))? {
            return self.join_consumers(group, (protocol_type, profile, arrival), topics, may_describe).await;
        }
        let initial_delay = topics.initial_rebalance_delay();
        let convert = |turn: &mut Turn<'_, GroupShard>| turn.write(None, turn.machine.make_classic(group)?);
        self.park(group, convert, |membership, ticket, effects| {
            membership.initial_delay = initial_delay;
            membership.join(Instant::now(), ticket, (protocol_type, profile), arrival, effects)
        })
        .await
    }

    /// Returns once the leader has assigned. The roster lists the claimant alone.
    pub(crate) async fn sync(
        &self,
        group: &str,
        claim: Claim<'_>,
        assignments: BTreeMap<String, Bytes>,
        topics: &Topics,
    ) -> Result<Roster, ErrorCode> {
        let shard = self.shard(group).await?;
        if let Some(member) = mixed::hear(&shard, group, claim)? {
            return mixed::sync(&shard, &member, topics).await;
        }
        self.park(
            group,
            |_| Ok(()),
            |membership, ticket, effects| membership.sync(Instant::now(), ticket, claim, assignments, effects),
        )
        .await
    }

    /// Never waits for the disk, which could make a live member look dead.
    pub(crate) async fn heartbeat(&self, group: &str, claim: Claim<'_>, topics: &Topics) -> Result<(), ErrorCode> {
        let shard = self.shard(group).await?;
        if let Some(member) = mixed::hear(&shard, group, claim)? {
            return mixed::heartbeat(&shard, group, &member, topics).await;
        }
        shard.with(|turn| match turn.machine.has_consumers(group) {
            // It was upgraded a moment ago.
            true => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            false => turn.machine.step(group, |membership| membership.heartbeat(Instant::now(), claim)),
        })
    }

    pub(crate) async fn leave(&self, group: &str, member_id: &str, instance_id: Option<&str>) -> Result<(), ErrorCode> {
        let shard = self.shard(group).await?;
        let left = shard.decide(|turn| {
            if turn.machine.has_consumers(group) {
                let records = turn.machine.without_consumer(self.clock.unix_ms(), group, (member_id, instance_id))?;
                return turn.write(None, records);
            }
            self.step(turn, group, |membership, effects| {
                membership.leave(Instant::now(), member_id, instance_id, effects)
            })
        });
        left.await
    }

    /// Appends the positions at once, and returns what to wait for. In a transaction they count from its commit.
    pub(crate) async fn commit_offsets(
        &self,
        group: &str,
        claim: Claim<'_>,
        transaction: Option<(Producer, Reign)>,
        positions: BTreeMap<OffsetKey, Position>,
    ) -> Result<Commit, ErrorCode> {
        let terms = Terms { knows_epochs: true, committed_ms: None, retention_ms: None };
        self.commit_offsets_on(terms, group, claim, transaction, positions).await
    }

    /// As `commit_offsets`, for a request with terms of its own.
    pub(crate) async fn commit_offsets_on(
        &self,
        terms: Terms,
        group: &str,
        claim: Claim<'_>,
        transaction: Option<(Producer, Reign)>,
        positions: BTreeMap<OffsetKey, Position>,
    ) -> Result<Commit, ErrorCode> {
        let committer = match transaction {
            Some(_) => Committer::Transaction,
            None if terms.knows_epochs => Committer::Current,
            None => Committer::Classic,
        };
        let committed_ms = terms.committed_ms.unwrap_or_else(|| self.clock.unix_ms());
        let stamp = Stamp { committed_ms, retention_ms: terms.retention_ms };
        let (shard, transaction) = match transaction {
            Some((producer, reign)) => (self.shard_in(self.partition_of(group)?, reign).await?, Some(producer)),
            None => (self.shard(group).await?, None),
        };
        shard.with(|turn| {
            turn.machine.admit_commit(Instant::now(), group, claim, committer)?;
            let records =
                positions.into_iter().map(|(key, position)| (Key::Offset(key), Some(Value::Offset(position, stamp))));
            turn.write(transaction, records.collect())?;
            shard.barrier()
        })
    }

    /// Ends a transaction's offsets in a partition.
    pub(crate) async fn write_marker(
        &self,
        partition: PartitionId,
        reign: Reign,
        marker: Batch,
    ) -> Result<Commit, ErrorCode> {
        let shard = self.shard_in(partition, reign).await?;
        shard.with(|turn| turn.write_marker(marker).and_then(|()| shard.barrier()))
    }

    /// A reader that gives its `member` id and epoch is checked, if the group uses the consumer protocol.
    pub(crate) async fn read_offsets<T>(
        &self,
        group: &str,
        member: Option<(&str, i32)>,
        read: impl FnOnce(&Offsets) -> T,
    ) -> Result<T, ErrorCode> {
        let shard = self.shard(group).await?;
        let found = shard.decide(|turn| {
            if let Some((consumers, (id, epoch))) = turn.machine.consumer_group(group).zip(member) {
                consumers.check_epoch(id, epoch)?;
            }
            Ok(read(&turn.machine.offsets))
        });
        found.await
    }

    /// Deletes the offsets of these partitions, but for the topics that members read, which it returns.
    pub(crate) async fn delete_offsets(
        &self,
        group: &str,
        wanted: &[(&Topic, &[i32])],
    ) -> Result<BTreeSet<Uuid>, ErrorCode> {
        let shard = self.shard(group).await?;
        let deleted = shard.decide(|turn| {
            let interest = turn.machine.interest(group).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
            if matches!(interest, Interest::Opaque) {
                return Err(ErrorCode::NON_EMPTY_GROUP);
            }
            let (mut in_use, mut doomed) = (BTreeSet::new(), BTreeSet::new());
            for (topic, partitions) in wanted {
                if interest.covers(topic.id, &topic.name) {
                    in_use.insert(topic.id);
                } else {
                    doomed.extend(partitions.iter().map(|index| (topic.id, *index)));
                }
            }
            let keys = turn.machine.offset_keys(group).filter(|key| doomed.contains(&(key.topic, key.partition)));
            let records = keys.map(|key| (Key::Offset(key.clone()), None)).collect();
            write_tombstones(turn, records).map(|()| in_use)
        });
        deleted.await
    }

    /// A classic group's state, by Kafka's name, and its roster.
    pub(crate) async fn describe(&self, group: &str) -> Result<Option<(&'static str, Roster)>, ErrorCode> {
        self.shard(group).await?.decide(|turn| Ok(turn.machine.describe(group))).await
    }

    /// The groups that this node coordinates, in order of id.
    pub(crate) async fn list(&self) -> Result<Vec<Listing>, ErrorCode> {
        let mut groups = Vec::new();
        for shard in self.shards.led().await? {
            groups.extend(shard.decide(|turn| Ok(turn.machine.list().collect::<Vec<_>>())).await?);
        }
        groups.sort();
        Ok(groups)
    }

    pub(crate) async fn delete(&self, group: &str) -> Result<(), ErrorCode> {
        let delete = |turn: &mut Turn<'_, GroupShard>| {
            // A caller that has waited out the last member's session need not wait for the next tick too.
            self.step(turn, group, |membership, effects| {
                membership.tick(Instant::now(), effects);
                Ok(())
            })?;
            write_tombstones(turn, turn.machine.delete(group)?)
        };
        self.shard(group).await?.decide(delete).await
    }
}

fn write_tombstones(turn: &mut Turn<'_, GroupShard>, records: Vec<Record<GroupShard>>) -> Result<(), ErrorCode> {
    let mut records = records.into_iter().peekable();
    while records.peek().is_some() {
        turn.write(None, records.by_ref().take(TOMBSTONES_PER_BATCH).collect())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
