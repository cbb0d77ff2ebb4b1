//! One group under the consumer protocol of KIP-848. It has no clock and does no I/O.
//!
//! Each change of members or topics raises the group's epoch, and gives every member a target. A member moves there at
//! its own pace, heartbeat by heartbeat: it gives up what it must, then takes the group's epoch, and then gets each new
//! partition once nobody else holds it.
//!
//! A decision returns the group's next state and changes nothing, so one that cannot be stored has no effect.

mod assignors;
mod classic;
pub(crate) mod embedded;
mod sessions;
mod subscription;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use trift_config::broker::limits::MAX_GROUP_MEMBERS;

pub(crate) use assignors::Assignor;
pub(super) use sessions::Sessions;
pub(crate) use subscription::{Match, Subscription};

use super::roster::Profile;
use crate::types::{PartitionId, Uuid};
use crate::wire::{ErrorCode, Refusal};

/// The epochs by which a member joins, leaves, and leaves a static place to its successor.
pub(crate) const JOIN: i32 = 0;
pub(crate) const LEAVE: i32 = -1;
pub(crate) const STEP_OUT: i32 = -2;

pub(crate) type Partitions = BTreeSet<PartitionId>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) instance_id: Option<String>,
    pub(crate) rack: Option<String>,
    pub(crate) client_id: String,
    pub(crate) client_host: String,
    rebalance_timeout: Duration,
    assignor: Option<Assignor>,
    pub(crate) subscription: Subscription,
    /// What the subscription came to.
    pub(super) topics: BTreeSet<Uuid>,
    pub(crate) epoch: i32,
    /// What it still believes if it missed the answer that raised its epoch.
    previous_epoch: i32,
    pub(crate) target: Partitions,
    pub(crate) assigned: Partitions,
    /// Taken from it, and held until it confirms.
    revoking: Partitions,
    /// Its last JoinGroup, if it speaks the classic protocol. The record has it beside the member.
    #[serde(skip)]
    pub(crate) classic: Option<Arc<Profile>>,
}

/// A heartbeat. `None` means "as before".
#[derive(Clone, Debug, Default)]
pub(crate) struct Beat {
    pub(crate) member_id: String,
    pub(crate) epoch: i32,
    pub(crate) instance_id: Option<String>,
    pub(crate) rack: Option<String>,
    pub(crate) client_id: String,
    pub(crate) client_host: String,
    pub(crate) rebalance_timeout: Option<Duration>,
    pub(crate) assignor: Option<Assignor>,
    pub(crate) owned: Option<Partitions>,
    /// The JoinGroup that it stands for.
    pub(crate) classic: Option<Arc<Profile>>,
    /// That JoinGroup came without a member id.
    pub(crate) is_restart: bool,
    /// Those of the member's topics that no longer exist.
    pub(crate) deleted: Vec<Uuid>,
}

#[derive(Debug, Default)]
pub(crate) struct Answer {
    pub(crate) epoch: i32,
    /// Only if the member may not know it.
    pub(crate) assignment: Option<Partitions>,
    /// Whether it has yet to reach its target.
    pub(crate) is_moving: bool,
}

/// What is stored of a group besides its members.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) epoch: i32,
    /// The partition count of each topic that a member reads.
    sizes: BTreeMap<Uuid, i32>,
}

/// Invariant: no partition is assigned to, or being revoked from, two members.
#[derive(Clone, Debug, Default)]
pub(crate) struct ConsumerGroup {
    pub(crate) header: Header,
    pub(crate) members: BTreeMap<String, Arc<Member>>,
}

impl ConsumerGroup {
    /// Kafka's name for the state. Targets are computed at once, so it is never "Assigning".
    pub(crate) fn state_name(&self) -> &'static str {
        match self.members.values().all(|member| self.has_arrived(member)) {
            _ if self.members.is_empty() => "Empty",
            true => "Stable",
            false => "Reconciling",
        }
    }

    fn has_arrived(&self, member: &Member) -> bool {
        member.epoch == self.header.epoch && member.revoking.is_empty() && member.assigned == member.target
    }

    /// Whether the next move is the member's. A classic one learns its target only by joining again.
    fn waits_for(&self, member: &Member) -> bool {
        !member.revoking.is_empty() || member.classic.is_some() && member.epoch != self.header.epoch
    }

    fn has_grown(&self, matches: &[Match]) -> bool {
        matches.iter().any(|it| self.header.sizes.get(&it.id).is_none_or(|size| *size < it.size))
    }

    /// The one that most members ask for.
    pub(crate) fn assignor(&self) -> Assignor {
        let votes = |assignor| self.members.values().filter(|member| member.assignor == Some(assignor)).count();
        if votes(Assignor::Range) > votes(Assignor::Uniform) { Assignor::Range } else { Assignor::Uniform }
    }

    /// At least the size of its records, however its partitions come to be spread.
    pub(super) fn stored_bytes(&self, id_bytes: usize) -> usize {
        const ITEM: usize = 24;
        let members = self.members.iter().map(|(id, member)| {
            let Member { instance_id, rack, client_id, client_host, subscription, topics, .. } = &**member;
            let texts = [instance_id, rack, &subscription.pattern].into_iter().flatten();
            let texts = texts.chain([id, client_id, client_host]).chain(&subscription.names);
            let plain = id_bytes + texts.map(|text| text.len() + 2).sum::<usize>() + (topics.len() + 4) * ITEM;
            // A profile repeats the member's ids.
            plain
                + member.classic.as_ref().map_or(0, |profile| {
                    plain + profile.protocols.iter().map(|(name, bytes)| name.len() + bytes.len() + ITEM).sum::<usize>()
                })
        });
        let partitions = self.header.sizes.values().map(|size| (2 * *size as usize + 1) * ITEM);
        2 * id_bytes + members.sum::<usize>() + partitions.sum::<usize>()
    }

    /// Checks the epoch that comes with a commit or a fetch of offsets.
    pub(super) fn check_epoch(&self, member_id: &str, epoch: i32) -> Result<(), ErrorCode> {
        let member = self.members.get(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        if member.epoch == epoch { Ok(()) } else { Err(ErrorCode::STALE_MEMBER_EPOCH) }
    }

    /// The member that a heartbeat comes from or takes over from, with its id. `None` for a newcomer.
    fn sender(&self, beat: &Beat) -> Result<Option<(&String, &Member)>, Refusal> {
        let own = self.members.get_key_value(&beat.member_id);
        let holder = match own {
            _ if beat.instance_id.is_none() => own,
            Some((_, member)) if member.instance_id == beat.instance_id => own,
            Some(_) => return Err(ErrorCode::FENCED_INSTANCE_ID.because("the member joined as another instance")),
            None => self.members.iter().find(|(_, member)| member.instance_id == beat.instance_id),
        };
        match holder {
            None if beat.epoch == JOIN => Ok(None),
            None => Err(ErrorCode::UNKNOWN_MEMBER_ID.because("the group has no such member")),
            Some((id, member)) if own.is_some() || beat.succeeds(member) => Ok(Some((id, member))),
            Some((id, _)) => {
                let is_join = beat.epoch == JOIN && beat.classic.is_none();
                let code = if is_join { ErrorCode::UNRELEASED_INSTANCE_ID } else { ErrorCode::FENCED_INSTANCE_ID };
                Err(code.because(format!("member {id} holds this instance id")))
            }
        }
    }

    /// `matches` is what `subscription` comes to now. The group is borrowed if nothing changes.
    pub(super) fn heartbeat(
        &self,
        beat: &Beat,
        subscription: Subscription,
        matches: &[Match],
    ) -> Result<(Cow<'_, Self>, Answer), Refusal> {
        let sender = self.sender(beat)?;
        match sender {
            Some((id, member)) if beat.epoch < JOIN => {
                return Ok((Cow::Owned(self.after_leave(id, member, beat)), Answer::leaving(beat)));
            }
            Some((_, member)) if beat.epoch > JOIN => member.check_heartbeat(beat)?,
            None if self.members.len() >= MAX_GROUP_MEMBERS => {
                let problem = format!("a group may have {MAX_GROUP_MEMBERS} members");
                return Err(ErrorCode::GROUP_MAX_SIZE_REACHED.because(problem));
            }
            _ => {}
        }
        if beat.classic.as_ref().is_some_and(|it| self.shared_protocol(it, sender.map(|(id, _)| id)).is_none()) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL.into());
        }
        let before = sender.map(|(_, member)| member);
        let member = before.cloned().unwrap_or_default().updated(beat, subscription, matches);
        let wants_the_same = before.is_some_and(|before| {
            (&before.subscription, &before.topics, before.assignor)
                == (&member.subscription, &member.topics, member.assignor)
        });
        let has_grown = self.has_grown(matches);

        let (mut next, id) = (Cow::Borrowed(self), &beat.member_id);
        if let Some((predecessor, _)) = sender.filter(|(holder, _)| *holder != id) {
            next.to_mut().members.remove(predecessor);
        }
        if next.members.get(id).is_none_or(|known| **known != member) {
            next.to_mut().members.insert(id.clone(), Arc::new(member));
        }
        // From all at once, or those who still had it would be thought to have enough and lose other partitions.
        for topic in beat.deleted.iter().filter(|_| !wants_the_same) {
            for member in next.to_mut().members.values_mut().filter(|member| member.topics.contains(topic)) {
                Arc::make_mut(member).topics.remove(topic);
            }
        }
        if has_grown {
            next.to_mut().learn(id, matches);
        }
        if has_grown || !wants_the_same {
            next.to_mut().retarget();
        }
        let member = next.advanced(&next.members[id], beat);
        // Even if unchanged: after a timeout librdkafka repeats its heartbeat, with no sign that it missed an answer.
        let assignment = Some(member.assigned.clone());
        let answer = Answer { epoch: member.epoch, assignment, is_moving: !next.has_arrived(&member) };
        if *next.members[id] != member {
            next.to_mut().members.insert(id.clone(), Arc::new(member));
        }
        Ok((next, answer))
    }

    fn after_leave(&self, id: &String, member: &Member, beat: &Beat) -> Self {
        if beat.epoch == LEAVE {
            return self.without(std::slice::from_ref(id));
        }
        let mut next = self.clone();
        next.members
            .insert(id.clone(), Arc::new(Member { epoch: STEP_OUT, revoking: Partitions::new(), ..member.clone() }));
        next
    }

    pub(super) fn without(&self, ids: &[String]) -> Self {
        let mut next = self.clone();
        ids.iter().for_each(|id| drop(next.members.remove(id)));
        next.retarget();
        next
    }

    /// A new topic goes at once to all who ask alike, or its finder would get all of it only to give most back.
    /// One who may not see it drops it again at its own heartbeat, before it is told of it.
    fn learn(&mut self, finder: &str, matches: &[Match]) {
        let pattern = self.members[finder].subscription.pattern.clone();
        for found in matches.iter().filter(|found| !self.header.sizes.contains_key(&found.id)) {
            for member in self.members.values_mut() {
                let Subscription { names, pattern: own } = &member.subscription;
                if names.contains(&found.name) || found.is_by_pattern && *own == pattern {
                    Arc::make_mut(member).topics.insert(found.id);
                }
            }
        }
        for found in matches {
            let size = self.header.sizes.entry(found.id).or_default();
            *size = found.size.max(*size);
        }
    }

    fn retarget(&mut self) {
        self.header.epoch = self.header.epoch.checked_add(1).unwrap_or(1);
        let read: BTreeSet<_> = self.members.values().flat_map(|member| &member.topics).collect();
        self.header.sizes.retain(|topic, _| read.contains(topic));
        let assignor = self.assignor();
        // By instance id, so that a static member keeps its range under a new member id.
        let mut members: Vec<_> = self.members.values_mut().collect();
        members.sort_by(|left, right| left.instance_id.cmp(&right.instance_id));
        let candidates: Vec<_> = members.iter().map(|member| (&member.topics, &member.target)).collect();
        let targets = assignor.assign(&self.header.sizes, &candidates);
        for (member, target) in members.into_iter().zip(targets) {
            if member.target != target {
                Arc::make_mut(member).target = target;
            }
        }
    }

    /// The member, as much nearer to its target as is safe.
    fn advanced(&self, member: &Member, beat: &Beat) -> Member {
        let mut member = member.clone();
        let may_own = |partitions: &Partitions| {
            !partitions.is_empty() && beat.owned.as_ref().is_none_or(|owned| !owned.is_disjoint(partitions))
        };
        if may_own(&member.revoking) {
            return member;
        }
        member.revoking = &member.assigned - &member.target;
        member.assigned = &member.assigned & &member.target;
        if may_own(&member.revoking) {
            return member;
        }
        member.revoking.clear();
        if member.epoch != self.header.epoch {
            (member.previous_epoch, member.epoch) = (beat.epoch, self.header.epoch);
        }
        let mut free = &member.target - &member.assigned;
        if !free.is_empty() {
            for (_, other) in self.members.iter().filter(|(id, _)| **id != beat.member_id) {
                for held in other.assigned.iter().chain(&other.revoking) {
                    free.remove(held);
                }
            }
            member.assigned.append(&mut free);
        }
        member
    }
}

impl Member {
    fn check_heartbeat(&self, beat: &Beat) -> Result<(), Refusal> {
        let holds = |partition| self.assigned.contains(partition) || self.revoking.contains(partition);
        let missed_an_answer = self.epoch != STEP_OUT
            && beat.epoch == self.previous_epoch
            && beat.owned.as_ref().is_some_and(|owned| owned.iter().all(holds));
        rare!(MissedEpochForgiven, beat.epoch != self.epoch && missed_an_answer);
        if beat.epoch == self.epoch || missed_an_answer {
            return Ok(());
        }
        let problem =
            format!("the member's epoch is {}, not {}; it must give up all and rejoin", self.epoch, beat.epoch);
        Err(ErrorCode::FENCED_MEMBER_EPOCH.because(problem))
    }

    fn updated(self, beat: &Beat, subscription: Subscription, matches: &[Match]) -> Self {
        Self {
            instance_id: beat.instance_id.clone().or(self.instance_id),
            rack: beat.rack.clone().or(self.rack),
            client_id: beat.client_id.clone(),
            client_host: beat.client_host.clone(),
            rebalance_timeout: beat.rebalance_timeout.unwrap_or(self.rebalance_timeout),
            assignor: beat.assignor.or(self.assignor.filter(|_| beat.epoch != JOIN)),
            classic: beat.classic.clone(),
            subscription,
            topics: matches.iter().map(|found| found.id).collect(),
            ..self
        }
    }
}

impl Beat {
    /// Whether it may take the place of the member that has its instance id. A classic member never steps out.
    fn succeeds(&self, holder: &Member) -> bool {
        match self.classic {
            Some(_) => self.is_restart,
            None => self.epoch == JOIN && (holder.epoch == STEP_OUT || holder.classic.is_some()),
        }
    }
}

impl Answer {
    fn leaving(beat: &Beat) -> Self {
        Self { epoch: beat.epoch, ..Self::default() }
    }
}

#[cfg(test)]
mod tests;
