//! The state machine of one group partition: the membership and offsets of the groups that hash to it.
//!
//! A group is classic or uses the consumer protocol. It takes the latter with its first such member, and
//! is classic again after the last. Its offsets stay.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use trift_config::broker::limits::MAX_BATCH_BYTES;

use super::consumer::{Answer, Beat, ConsumerGroup, Header, JOIN, Match, Member, Sessions, Subscription};
use super::expiry::{EMPTY_GROUP_MS, Fate, Interest, Stamp};
use super::membership::{Effects, Membership};
use super::offsets::{OffsetKey, Offsets, Position};
use super::roster::{CONSUMER, Claim, Profile, Roster};
use crate::coordinator::{Machine, Origin, Record};
use crate::types::{Outcome, Uuid};
use crate::wire::{ErrorCode, Refusal};

/// For a request that meets a group as it changes protocol. Clients repeat it at the same coordinator.
const TRY_AGAIN: ErrorCode = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS;

#[derive(Serialize, Deserialize)]
pub(super) enum Key {
    Roster(Arc<str>),
    Offset(OffsetKey),
    Header(Arc<str>),
    Member(Arc<str>, String),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Value {
    /// With the time of writing, which for an empty group is when it became so.
    Roster(Roster, i64),
    Offset(Position, Stamp),
    /// With the time of writing too.
    Header(Header, i64),
    Member(Arc<Member>),
    ClassicMember(Arc<Member>, Arc<Profile>),
}

/// A group, as ListGroups shows it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Listing {
    pub(crate) id: Arc<str>,
    pub(crate) state: &'static str,
    pub(crate) protocol_type: String,
    pub(crate) group_type: &'static str,
}

/// The kind of request that commits offsets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Committer {
    Transaction,
    /// Of a version from before member epochs.
    Classic,
    Current,
}

#[derive(Default)]
struct Consumers {
    group: ConsumerGroup,
    written_ms: i64,
    sessions: Sessions,
}

#[derive(Default)]
pub(super) struct GroupShard {
    pub(super) offsets: Offsets,
    /// Each group's last assigned generation.
    stored: BTreeMap<Arc<str>, (Roster, i64)>,
    /// Runs ahead of `stored` during a rebalance, which a restart sends back to its beginning.
    live: BTreeMap<Arc<str>, Membership>,
    consumers: BTreeMap<Arc<str>, Consumers>,
}

impl Machine for GroupShard {
    type Key = Key;
    type Value = Value;

    fn apply(&mut self, origin: Origin, key: Key, value: Option<Value>) {
        match (key, value) {
            (Key::Roster(group), Some(Value::Roster(roster, at))) => drop(self.stored.insert(group, (roster, at))),
            (Key::Roster(group), _) => {
                self.stored.remove(&group);
                self.live.remove(&group);
            }
            (Key::Offset(key), Some(Value::Offset(position, stamp))) => {
                self.offsets.apply(origin, key, Some((position, stamp)))
            }
            (Key::Offset(key), _) => self.offsets.apply(origin, key, None),
            (Key::Header(group), Some(Value::Header(header, at))) => {
                let consumers = self.consumers.entry(group).or_default();
                (consumers.group.header, consumers.written_ms) = (header, at);
            }
            (Key::Header(group), _) => drop(self.consumers.remove(&group)),
            // After compaction a member can come before its header.
            (Key::Member(group, id), Some(Value::Member(member))) => {
                self.consumers.entry(group).or_default().group.members.insert(id, member);
            }
            (Key::Member(group, id), Some(Value::ClassicMember(mut member, profile))) => {
                Arc::make_mut(&mut member).classic = Some(profile);
                self.consumers.entry(group).or_default().group.members.insert(id, member);
            }
            (Key::Member(group, id), _) => drop(self.consumers.get_mut(&group).map(|it| it.group.members.remove(&id))),
        }
    }

    fn end_transaction(&mut self, producer_id: i64, outcome: Outcome) {
        self.offsets.end_transaction(producer_id, outcome);
    }

    /// Brings the stored generations to life. Their members get a whole session to find the new coordinator.
    fn resume(&mut self) {
        let now = Instant::now();
        let resumed =
            self.stored.iter().map(|(id, (roster, _))| (Arc::clone(id), Membership::resume(now, roster.clone())));
        rare!(GenerationResumed, self.stored.values().any(|(roster, _)| !roster.members.is_empty()));
        self.live = resumed.collect();
    }
}

impl GroupShard {
    /// Runs one step of a group. One that does not exist is empty, and is kept only if the step makes use of it.
    pub(super) fn step<T>(&mut self, group: &str, step: impl FnOnce(&mut Membership) -> T) -> T {
        if let Some(membership) = self.live.get_mut(group) {
            return step(membership);
        }
        let mut membership = Membership::default();
        let result = step(&mut membership);
        if !membership.is_unused() {
            self.live.insert(group.into(), membership);
        }
        result
    }

    pub(super) fn tick(&mut self, now: Instant) -> Vec<(Arc<str>, Effects)> {
        let mut changed = Vec::new();
        self.live.retain(|group, membership| {
            let mut effects = Effects::default();
            membership.tick(now, &mut effects);
            if effects.store.is_some() || !effects.answers.is_empty() {
                changed.push((Arc::clone(group), effects));
            }
            !membership.is_unused()
        });
        changed
    }

    /// Decides, and changes nothing.
    pub(super) fn stored_with_member_renamed(&self, group: &str, former: &str, new: &str) -> Option<Roster> {
        let mut roster = self.stored.get(group)?.0.clone();
        let ids = roster.members.iter_mut().map(|(profile, _)| &mut profile.id).chain([&mut roster.leader]);
        ids.filter(|id| *id == former).for_each(|id| new.clone_into(id));
        Some(roster)
    }

    pub(super) fn consumer_group(&self, group: &str) -> Option<&ConsumerGroup> {
        self.consumers.get(group).map(|consumers| &consumers.group)
    }

    pub(super) fn has_consumers(&self, group: &str) -> bool {
        self.consumer_group(group).is_some_and(|consumers| !consumers.members.is_empty())
    }

    pub(super) fn has_classic_members(&self, group: &str) -> bool {
        self.live.get(group).is_some_and(|classic| !classic.is_empty())
    }

    /// The records that free the id for a classic member. Decides, and changes nothing.
    pub(super) fn make_classic(&self, group: &str) -> Result<Vec<Record<Self>>, ErrorCode> {
        match self.consumer_group(group) {
            Some(consumers) if consumers.members.is_empty() => Ok(vec![(Key::Header(group.into()), None)]),
            Some(_) => Err(TRY_AGAIN),
            None => Ok(Vec::new()),
        }
    }

    /// Decides, and changes nothing.
    pub(super) fn consumer_heartbeat(
        &self,
        now_ms: i64,
        group: &str,
        beat: &Beat,
        (subscription, matches): (Subscription, &[Match]),
        find: impl Fn(&str) -> Option<Match>,
    ) -> Result<(Vec<Record<Self>>, Answer), Refusal> {
        if beat.classic.is_some() && !self.has_consumers(group) {
            return Err(TRY_AGAIN.into());
        }
        let classic = self.live.get(group);
        let upgraded = classic.filter(|classic| beat.epoch == JOIN && !classic.is_empty());
        let upgraded = upgraded.map(|classic| upgrade(classic, find)).transpose()?;
        rare!(GroupUpgraded, upgraded.is_some());
        let unused = ConsumerGroup::default();
        let before = self.consumer_group(group).unwrap_or(&unused);
        let (next, answer) = upgraded.as_ref().unwrap_or(before).heartbeat(beat, subscription, matches)?;
        let Cow::Owned(next) = next else { return Ok((Vec::new(), answer)) };
        // Any later change, such as dropping a member, must fit in one batch.
        if beat.epoch >= JOIN && next.stored_bytes(group.len()) > MAX_BATCH_BYTES {
            let problem = format!("the group's subscriptions and assignments would exceed {MAX_BATCH_BYTES} bytes");
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED.because(problem));
        }
        let mut records = differences(now_ms, &group.into(), before, &next);
        records.extend(classic.map(|_| (Key::Roster(group.into()), None)));
        Ok((records, answer))
    }

    pub(super) fn hear_consumer(&mut self, now: Instant, group: &str, member_id: &str) {
        if let Some(Consumers { group, sessions, .. }) = self.consumers.get_mut(group) {
            sessions.hear(now, group, member_id);
        }
    }

    /// For each group with overdue members, the records that drop them.
    pub(super) fn overdue_consumers(
        &mut self,
        now: Instant,
        now_ms: i64,
        session_of: impl Fn(&str) -> Duration,
    ) -> Vec<Vec<Record<Self>>> {
        let changes = self.consumers.iter_mut().filter_map(|(id, Consumers { group, sessions, .. })| {
            let overdue = sessions.overdue(now, group, session_of(id));
            rare!(ConsumerExpired, !overdue.is_empty());
            (!overdue.is_empty()).then(|| differences(now_ms, id, group, &group.without(&overdue)))
        });
        changes.collect()
    }

    /// The records that drop a member at a LeaveGroup's word. Decides, and changes nothing.
    pub(super) fn without_consumer(
        &self,
        now_ms: i64,
        group: &str,
        (member_id, instance_id): (&str, Option<&str>),
    ) -> Result<Vec<Record<Self>>, ErrorCode> {
        let before = self.consumer_group(group).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        let next = before.without(std::slice::from_ref(before.named(member_id, instance_id)?));
        Ok(differences(now_ms, &group.into(), before, &next))
    }

    /// The groups that can be classic again, each with the records that make it so. `revive` must follow those.
    pub(super) fn downgrades(
        &self,
        now_ms: i64,
        name_of: impl Fn(Uuid) -> Option<String>,
    ) -> Vec<(Arc<str>, Vec<Record<Self>>)> {
        let changes = self.consumers.iter().filter_map(|(id, Consumers { group, .. })| {
            let roster = (Key::Roster(Arc::clone(id)), Some(Value::Roster(group.downgraded(&name_of)?, now_ms)));
            let members = group.members.keys().map(|member| (Key::Member(Arc::clone(id), member.clone()), None));
            Some((Arc::clone(id), members.chain([(Key::Header(Arc::clone(id)), None), roster]).collect()))
        });
        changes.collect()
    }

    pub(super) fn revive(&mut self, now: Instant, group: Arc<str>) {
        if let Some((roster, _)) = self.stored.get(&group) {
            rare!(GroupDowngraded);
            self.live.insert(group, Membership::resume_leaderless(now, roster.clone()));
        }
    }

    /// Whether the claimant may commit offsets. One without an epoch stands outside the group.
    pub(super) fn admit_commit(
        &mut self,
        now: Instant,
        group: &str,
        claim: Claim<'_>,
        committer: Committer,
    ) -> Result<(), ErrorCode> {
        let transactional = committer == Committer::Transaction;
        let Some(consumers) = self.consumer_group(group) else {
            return self.step(group, |membership| membership.admit_commit(now, claim, transactional));
        };
        if claim.generation < 0 && (consumers.members.is_empty() || transactional && claim.member_id.is_empty()) {
            return Ok(());
        }
        if consumers.members.get(claim.member_id).is_some_and(|member| member.classic.is_some()) {
            return consumers.classic_member(claim).map(drop);
        }
        match (consumers.check_epoch(claim.member_id, claim.generation), committer) {
            (Ok(()) | Err(ErrorCode::STALE_MEMBER_EPOCH), Committer::Classic) => Err(ErrorCode::UNSUPPORTED_VERSION),
            // Producers know a stale epoch only by its classic name.
            (Err(ErrorCode::STALE_MEMBER_EPOCH), Committer::Transaction) => Err(ErrorCode::ILLEGAL_GENERATION),
            (checked, _) => checked,
        }
    }

    /// The groups that have had members, or have offsets.
    fn group_ids(&self) -> BTreeSet<&Arc<str>> {
        self.live.keys().chain(self.consumers.keys()).chain(self.offsets.groups()).collect()
    }

    pub(super) fn list(&self) -> impl Iterator<Item = Listing> {
        self.group_ids().into_iter().filter_map(|id| {
            let (state, protocol_type, group_type) = match self.consumer_group(id) {
                Some(group) => (group.state_name(), CONSUMER.to_owned(), "consumer"),
                None => self.describe(id).map(|(state, roster)| (state, roster.protocol_type, "classic"))?,
            };
            Some(Listing { id: Arc::clone(id), state, protocol_type, group_type })
        })
    }

    /// A classic group's state, by Kafka's name, and its roster.
    pub(super) fn describe(&self, group: &str) -> Option<(&'static str, Roster)> {
        let describe = |membership: &Membership| (membership.state_name(), membership.roster());
        let only_offsets = || self.offsets.keys_of(group).next().map(|_| describe(&Membership::default()));
        self.live.get(group).map(describe).or_else(only_offsets).filter(|_| !self.consumers.contains_key(group))
    }

    /// `None` if there is no such group.
    pub(super) fn interest(&self, group: &str) -> Option<Interest> {
        let classic = || self.live.get(group).map(|membership| Interest::of_classic(&membership.roster()));
        let only_offsets = || self.offset_keys(group).next().map(|_| Interest::NoMembers);
        self.consumer_group(group).map(Interest::of_consumers).or_else(classic).or_else(only_offsets)
    }

    /// Those in open transactions too.
    pub(super) fn offset_keys<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a OffsetKey> {
        self.offsets.keys_of(group).chain(self.offsets.unstable_keys_of(group))
    }

    /// The record that removes an empty group itself.
    fn tombstone(&self, group: &str) -> Option<Record<Self>> {
        let classic = || self.live.get(group).map(|_| Key::Roster(group.into()));
        self.consumers.get(group).map(|_| Key::Header(group.into())).or_else(classic).map(|key| (key, None))
    }

    /// Decides, and changes nothing.
    pub(super) fn delete(&self, group: &str) -> Result<Vec<Record<Self>>, ErrorCode> {
        let Interest::NoMembers = self.interest(group).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)? else {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        };
        Ok(self.offset_keys(group).map(|key| (Key::Offset(key.clone()), None)).chain(self.tombstone(group)).collect())
    }

    /// The records that remove expired offsets, and the empty groups that have none left. Changes nothing.
    pub(super) fn expired(&self, now_ms: i64, fate: impl Fn(Uuid) -> Fate) -> Vec<Record<Self>> {
        let mut records = Vec::new();
        for group in self.group_ids() {
            let Some(interest) = self.interest(group) else { continue };
            let written_ms =
                self.consumers.get(group).map(|it| it.written_ms).or_else(|| Some(self.stored.get(group)?.1));
            let emptied_ms = written_ms.filter(|_| matches!(interest, Interest::NoMembers));
            let has_expired = |key: &&OffsetKey| match fate(key.topic) {
                // A tombstone would take an open transaction's offset with it.
                _ if self.offsets.is_unstable(key) => false,
                Fate::Named(name) if interest.covers(key.topic, &name) => false,
                Fate::Named(_) => self.offsets.stamp(key).is_some_and(|stamp| stamp.has_expired(now_ms, emptied_ms)),
                Fate::Deleted => true,
                Fate::Unheard => false,
            };
            let (expired, kept): (Vec<_>, Vec<_>) = self.offset_keys(group).partition(has_expired);
            records.extend(expired.into_iter().map(|key| (Key::Offset(key.clone()), None)));
            if kept.is_empty() && emptied_ms.is_some_and(|at| at.saturating_add(EMPTY_GROUP_MS) <= now_ms) {
                records.extend(self.tombstone(group));
            }
        }
        records
    }
}

fn upgrade(classic: &Membership, find: impl Fn(&str) -> Option<Match>) -> Result<ConsumerGroup, Refusal> {
    let roster = classic.roster();
    let problem = "the group's classic members need their own assignor; stop them all before changing group.protocol";
    match roster.protocol_type.as_str() {
        // Only then is it known who holds what.
        CONSUMER if !classic.is_stable() => {
            return Err(TRY_AGAIN.because("the group's classic members are rebalancing"));
        }
        CONSUMER => ConsumerGroup::upgraded(&roster, find),
        _ => None,
    }
    .ok_or_else(|| ErrorCode::GROUP_ID_NOT_FOUND.because(problem))
}

/// The records that turn `before` into `next`.
fn differences(now_ms: i64, group: &Arc<str>, before: &ConsumerGroup, next: &ConsumerGroup) -> Vec<Record<GroupShard>> {
    let key = |id: &String| Key::Member(Arc::clone(group), id.clone());
    let gone = before.members.keys().filter(|id| !next.members.contains_key(*id)).map(|id| (key(id), None));
    let changed = next.members.iter().filter(|(id, member)| before.members.get(*id) != Some(member));
    let changed = changed.map(|(id, member)| match member.classic.clone() {
        Some(profile) => (key(id), Some(Value::ClassicMember(Arc::clone(member), profile))),
        None => (key(id), Some(Value::Member(Arc::clone(member)))),
    });
    let header = (before.header != next.header).then(|| Value::Header(next.header.clone(), now_ms));
    gone.chain(changed).chain(header.map(|header| (Key::Header(Arc::clone(group)), Some(header)))).collect()
}
