//! One group under the classic protocol: who is in it, and how far its rebalance has got. It does no I/O.
//!
//! ```text
//! Empty ──join──► Joining ──all have joined──► Syncing ──the leader assigns──► Stable
//!                    ▲                            │                              │
//!                    └────────────────────────────┴─ a member comes or goes ─────┘
//! ```
//!
//! Subscriptions and assignments are opaque bytes.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use trift_config::broker::limits::MAX_GROUP_MEMBERS;

use super::roster::{Arrival, Claim, Profile, Roster};
use crate::wire::ErrorCode;

/// Names a JoinGroup or SyncGroup request that waits for its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(pub(super) u64);

/// What a step leaves for its driver to do: store the roster if told to, and only then send the answers.
#[derive(Debug, Default)]
pub(super) struct Effects {
    pub(super) store: Option<Roster>,
    /// A static member's former and new id. The stored roster must show it, or a restart would fence the wrong one.
    pub(super) replaced: Option<(String, String)>,
    pub(super) answers: Vec<(Ticket, Result<Roster, ErrorCode>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Empty,
    Joining {
        deadline: Instant,
    },
    Syncing {
        deadline: Instant,
    },
    Stable,
}

#[derive(Debug)]
struct Member {
    profile: Profile,
    assignment: Bytes,
    last_heard: Instant,
    /// Its join while the group is `Joining`, its sync while `Syncing`. A member that waits cannot heartbeat.
    waiting: Option<Ticket>,
}

/// Invariant: the phase is `Empty` exactly when there are no members, and all members share a protocol.
#[derive(Debug, Default)]
pub(super) struct Membership {
    phase: Phase,
    generation: i32,
    protocol_type: String,
    protocol: String,
    leader: String,
    /// Oldest first.
    members: Vec<Member>,
    /// Ids that were handed out and have not come back, with their expiry.
    offered_ids: BTreeMap<String, Instant>,
    /// How long the rebalance that ends its emptiness waits for each further member.
    pub(super) initial_delay: Duration,
    gathers_until: Option<Instant>,
}

impl Membership {
    /// Picks up a stored generation. Every member gets a full session to show up.
    pub(super) fn resume(now: Instant, roster: Roster) -> Self {
        let Roster { generation, protocol_type, protocol, leader, members, .. } = roster;
        let phase = if members.is_empty() { Phase::Empty } else { Phase::Stable };
        let members = members.into_iter();
        let members =
            members.map(|(profile, assignment)| Member { profile, assignment, last_heard: now, waiting: None });
        let members = members.collect();
        Self { phase, generation, protocol_type, protocol, leader, members, ..Self::default() }
    }

    /// Picks up a generation that the broker assigned, and asks the members to assign for themselves again.
    pub(super) fn resume_leaderless(now: Instant, roster: Roster) -> Self {
        let mut membership = Self::resume(now, roster);
        membership.start_rebalance(now, &mut Effects::default());
        membership
    }

    pub(super) fn is_stable(&self) -> bool {
        self.phase == Phase::Stable
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Whether there is nothing in it to keep.
    pub(super) fn is_unused(&self) -> bool {
        self.is_empty() && self.offered_ids.is_empty() && self.generation == 0
    }

    /// Kafka's name for the phase.
    pub(super) fn state_name(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing { .. } => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub(super) fn roster(&self) -> Roster {
        self.roster_of(&self.members)
    }

    fn roster_of(&self, members: &[Member]) -> Roster {
        Roster {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: members.iter().map(|member| (member.profile.clone(), member.assignment.clone())).collect(),
            former_leader: None,
        }
    }

    fn with_instance(&self, instance_id: Option<&str>) -> Option<usize> {
        let instance_id = instance_id?;
        self.members.iter().position(|member| member.profile.instance_id.as_deref() == Some(instance_id))
    }

    fn find(&self, member_id: &str, instance_id: Option<&str>) -> Result<usize, ErrorCode> {
        if self.with_instance(instance_id).is_some_and(|holder| self.members[holder].profile.id != member_id) {
            return Err(ErrorCode::FENCED_INSTANCE_ID);
        }
        self.members.iter().position(|member| member.profile.id == member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    /// Checks a claim, which also counts as a sign of life.
    fn hear(&mut self, now: Instant, claim: Claim<'_>) -> Result<usize, ErrorCode> {
        let index = self.find(claim.member_id, claim.instance_id)?;
        if claim.generation != self.generation {
            return Err(ErrorCode::ILLEGAL_GENERATION);
        }
        self.members[index].last_heard = now;
        Ok(index)
    }

    /// Unless this fails, `ticket` is answered by this step or a later one.
    pub(super) fn join(
        &mut self,
        now: Instant,
        ticket: Ticket,
        (protocol_type, profile): (String, Profile),
        arrival: Arrival,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        let place = match arrival {
            Arrival::Known if !self.offered_ids.contains_key(&profile.id) => {
                Some(self.find(&profile.id, profile.instance_id.as_deref())?)
            }
            // A static member that restarts takes its predecessor's place.
            _ => self.with_instance(profile.instance_id.as_deref()),
        };
        self.check_protocols(&protocol_type, &profile, place)?;
        self.offered_ids.remove(&profile.id);
        if place.is_none() && self.members.len() + self.offered_ids.len() >= MAX_GROUP_MEMBERS {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        if arrival == Arrival::NewUnconfirmed {
            self.offered_ids.insert(profile.id, now + profile.session_timeout);
            return Err(ErrorCode::MEMBER_ID_REQUIRED);
        }
        if let Some(index) = place
            && self.is_repeated_join(index, &profile)
        {
            rare!(JoinRepeated);
            self.members[index].last_heard = now;
            effects.answers.push((ticket, Ok(self.join_answer(index))));
            return Ok(());
        }
        if let Some(index) = place
            && protocol_type == self.protocol_type
            && self.is_plain_restart(index, &profile)
        {
            rare!(StaticMemberReplaced);
            let member = &mut self.members[index];
            member.last_heard = now;
            let former = std::mem::replace(&mut member.profile, profile).id;
            let former_leader =
                (former == self.leader).then(|| std::mem::replace(&mut self.leader, member.profile.id.clone()));
            effects.store = Some(self.roster());
            effects.answers.push((ticket, Ok(Roster { former_leader, ..self.join_answer(index) })));
            return Ok(());
        }
        if place.is_none() && (self.is_empty() || self.gathers_until.is_some()) {
            let deadline = match self.phase {
                Phase::Joining { deadline } => deadline,
                _ => now + profile.rebalance_timeout,
            };
            self.gathers_until = Some(deadline.min(now + self.initial_delay));
        }
        self.protocol_type = protocol_type;
        let index = place.unwrap_or(self.members.len());
        let member = Member { profile, assignment: Bytes::new(), last_heard: now, waiting: None };
        match self.members.get_mut(index) {
            Some(earlier) => {
                let is_same = earlier.profile.id == member.profile.id;
                effects.replaced = (!is_same).then(|| (earlier.profile.id.clone(), member.profile.id.clone()));
                let code = if is_same { ErrorCode::REBALANCE_IN_PROGRESS } else { ErrorCode::FENCED_INSTANCE_ID };
                effects.answers.extend(std::mem::replace(earlier, member).waiting.map(|ticket| (ticket, Err(code))));
            }
            None => self.members.push(member),
        }
        self.start_rebalance(now, effects);
        self.members[index].waiting = Some(ticket);
        self.finish_join_if_all_wait(now, effects);
        Ok(())
    }

    fn check_protocols(&self, protocol_type: &str, joiner: &Profile, place: Option<usize>) -> Result<(), ErrorCode> {
        let others = || self.members.iter().enumerate().filter(|(index, _)| Some(*index) != place);
        let is_shared = |name: &str| others().all(|(_, other)| other.profile.subscription(name).is_some());
        let type_fits = !protocol_type.is_empty() && (others().next().is_none() || protocol_type == self.protocol_type);
        let fits = type_fits && joiner.protocols.iter().any(|(name, _)| is_shared(name));
        if fits { Ok(()) } else { Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL) }
    }

    /// Whether a member only missed its answer. The leader of a stable group joins to ask for a rebalance.
    fn is_repeated_join(&self, index: usize, profile: &Profile) -> bool {
        let known = &self.members[index].profile;
        let is_unchanged = known.id == profile.id && known.protocols == profile.protocols;
        match self.phase {
            Phase::Syncing { .. } => is_unchanged,
            Phase::Stable => is_unchanged && profile.id != self.leader,
            Phase::Empty | Phase::Joining { .. } => false,
        }
    }

    /// Whether a static member's successor can carry on with its assignment, unnoticed by the others.
    fn is_plain_restart(&self, index: usize, profile: &Profile) -> bool {
        let known = &self.members[index].profile;
        let offers_the_same =
            known.protocols.iter().map(|(name, _)| name).eq(profile.protocols.iter().map(|(name, _)| name));
        let is_unchanged = offers_the_same && profile.subscribes_as(known, &self.protocol_type, &self.protocol);
        self.phase == Phase::Stable && known.id != profile.id && is_unchanged
    }

    fn join_answer(&self, index: usize) -> Roster {
        self.roster_of(if self.members[index].profile.id == self.leader { &self.members } else { &[] })
    }

    fn rebalance_deadline(&self, now: Instant) -> Instant {
        now + self.members.iter().map(|member| member.profile.rebalance_timeout).max().unwrap_or_default()
    }

    /// Answers every waiting member, whose session then starts afresh.
    fn answer_all(
        &mut self,
        now: Instant,
        effects: &mut Effects,
        answer: fn(&Self, usize) -> Result<Roster, ErrorCode>,
    ) {
        for index in 0..self.members.len() {
            if let Some(ticket) = self.members[index].waiting.take() {
                self.members[index].last_heard = now;
                effects.answers.push((ticket, answer(self, index)));
            }
        }
    }

    fn start_rebalance(&mut self, now: Instant, effects: &mut Effects) {
        if !matches!(self.phase, Phase::Joining { .. }) {
            self.answer_all(now, effects, |_, _| Err(ErrorCode::REBALANCE_IN_PROGRESS));
            self.phase = Phase::Joining { deadline: self.rebalance_deadline(now) };
        }
    }

    fn finish_join_if_all_wait(&mut self, now: Instant, effects: &mut Effects) {
        self.gathers_until = self.gathers_until.filter(|until| now < *until && !self.is_empty());
        if self.gathers_until.is_some() || self.members.iter().any(|member| member.waiting.is_none()) {
            return;
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.elect_protocol();
        self.leader = self.members.first().map(|oldest| oldest.profile.id.clone()).unwrap_or_default();
        if self.is_empty() {
            self.phase = Phase::Empty;
            effects.store = Some(self.roster());
        } else {
            self.phase = Phase::Syncing { deadline: self.rebalance_deadline(now) };
            self.answer_all(now, effects, |group, index| Ok(group.join_answer(index)));
        }
    }

    /// Each member votes for its favourite among the protocols that all share.
    fn elect_protocol(&self) -> String {
        let Some(oldest) = self.members.first() else { return String::new() };
        let is_shared = |name: &&String| self.members.iter().all(|member| member.profile.subscription(name).is_some());
        let shared = oldest.profile.protocols.iter().map(|(name, _)| name).filter(is_shared);
        let mut votes: Vec<(&String, usize)> = shared.map(|name| (name, 0)).collect();
        for member in &self.members {
            let mut favourites = member.profile.protocols.iter();
            if let Some(choice) = favourites.find_map(|(name, _)| votes.iter().position(|(shared, _)| *shared == name))
            {
                votes[choice].1 += 1;
            }
        }
        // Of equals the last wins, so going backwards breaks a tie the oldest member's way.
        votes.into_iter().rev().max_by_key(|(_, count)| *count).map(|(name, _)| name.clone()).unwrap_or_default()
    }

    /// Unless this fails, `ticket` is answered by this step or a later one, with the member alone in the roster.
    pub(super) fn sync(
        &mut self,
        now: Instant,
        ticket: Ticket,
        claim: Claim<'_>,
        mut assignments: BTreeMap<String, Bytes>,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        let index = self.hear(now, claim)?;
        let own_part = |group: &Self, index: usize| Ok(group.roster_of(&group.members[index..=index]));
        match self.phase {
            Phase::Empty | Phase::Joining { .. } => return Err(ErrorCode::REBALANCE_IN_PROGRESS),
            Phase::Stable => effects.answers.push((ticket, own_part(self, index))),
            Phase::Syncing { .. } => {
                let earlier = self.members[index].waiting.replace(ticket);
                effects.answers.extend(earlier.map(|ticket| (ticket, Err(ErrorCode::REBALANCE_IN_PROGRESS))));
                if claim.member_id == self.leader {
                    for member in &mut self.members {
                        member.assignment = assignments.remove(&member.profile.id).unwrap_or_default();
                    }
                    self.phase = Phase::Stable;
                    effects.store = Some(self.roster());
                    self.answer_all(now, effects, own_part);
                }
            }
        }
        Ok(())
    }

    pub(super) fn heartbeat(&mut self, now: Instant, claim: Claim<'_>) -> Result<(), ErrorCode> {
        self.hear(now, claim)?;
        if matches!(self.phase, Phase::Joining { .. }) { Err(ErrorCode::REBALANCE_IN_PROGRESS) } else { Ok(()) }
    }

    /// Whether the claimant may commit offsets. One without a generation stands outside the group.
    pub(super) fn admit_commit(
        &mut self,
        now: Instant,
        claim: Claim<'_>,
        transactional: bool,
    ) -> Result<(), ErrorCode> {
        if claim.generation < 0 && (self.is_empty() || transactional && claim.member_id.is_empty()) {
            return Ok(());
        }
        self.hear(now, claim)?;
        let is_unassigned = matches!(self.phase, Phase::Syncing { .. });
        if is_unassigned && !transactional { Err(ErrorCode::REBALANCE_IN_PROGRESS) } else { Ok(()) }
    }

    /// A static member may be named by its instance id alone.
    pub(super) fn leave(
        &mut self,
        now: Instant,
        member_id: &str,
        instance_id: Option<&str>,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        if self.offered_ids.remove(member_id).is_some() {
            return Ok(());
        }
        let index = match self.with_instance(instance_id) {
            Some(index) if member_id.is_empty() => index,
            _ => self.find(member_id, instance_id)?,
        };
        let waiting = self.members.remove(index).waiting;
        effects.answers.extend(waiting.map(|ticket| (ticket, Err(ErrorCode::UNKNOWN_MEMBER_ID))));
        self.start_rebalance(now, effects);
        self.finish_join_if_all_wait(now, effects);
        Ok(())
    }

    /// Drops the members that fell silent, and those that an overdue rebalance is waiting for.
    pub(super) fn tick(&mut self, now: Instant, effects: &mut Effects) {
        self.offered_ids.retain(|_, expiry| now < *expiry);
        let is_overdue =
            matches!(self.phase, Phase::Joining { deadline } | Phase::Syncing { deadline } if deadline <= now);
        let count = self.members.len();
        self.members.retain(|member| {
            member.waiting.is_some() || !is_overdue && now < member.last_heard + member.profile.session_timeout
        });
        rare!(ClassicMemberExpired, self.members.len() < count);
        if self.members.len() < count || self.gathers_until.is_some() {
            self.start_rebalance(now, effects);
            self.finish_join_if_all_wait(now, effects);
        }
    }
}
