//! Classic members in a group under the consumer protocol, which lets an application change protocol one process at a
//! time. It has no clock and does no I/O.
//!
//! The broker assigns for them too. A JoinGroup counts as a heartbeat that joins, the generation is the member's epoch,
//! and a Heartbeat asks the member to join again whenever it could move on.

use std::sync::Arc;

use super::embedded::{self, Grant, Wish};
use super::{Beat, ConsumerGroup, Header, Match, Member, Partitions, Subscription};
use crate::groups::roster::{CONSUMER, Claim, Profile, Roster};
use crate::types::Uuid;
use crate::wire::ErrorCode;

/// Assignors whose members need nothing from an assignment but its partitions. librdkafka's attach data all the same.
const PLAIN_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

impl ConsumerGroup {
    /// A stable classic group, with each member holding what it has. `None` if the broker cannot assign for it.
    pub(crate) fn upgraded(roster: &Roster, find: impl Fn(&str) -> Option<Match>) -> Option<Self> {
        let mut group = Self { header: Header { epoch: roster.generation, ..Header::default() }, ..Self::default() };
        let (id_of, mut taken, mut claims) = (|name: &str| Some(find(name)?.id), Partitions::new(), Vec::new());
        for (profile, assignment) in &roster.members {
            let wish: Wish = embedded::read(profile.subscription(&roster.protocol)?)?;
            let grant = if assignment.is_empty() { Grant::default() } else { embedded::read(assignment)? };
            let needs_its_assignor = grant.user_data.is_some_and(|data| !data.is_empty())
                && !PLAIN_ASSIGNORS.contains(&roster.protocol.as_str());
            let assigned = embedded::partitions_in(&grant.shares, id_of);
            if needs_its_assignor || !assigned.iter().all(|partition| taken.insert(*partition)) {
                return None;
            }
            let matches: Vec<_> = wish.names.iter().filter_map(|name| find(name)).collect();
            group.header.sizes.extend(matches.iter().map(|found| (found.id, found.size)));
            let beat = Beat::of_classic(profile, &wish, Partitions::new());
            let subscription = Subscription::default().updated(Some(wish.names), None).ok()?;
            let member = Member { epoch: roster.generation, target: assigned.clone(), assigned, ..Member::default() };
            let owned = embedded::partitions_in(&wish.owned, id_of);
            claims.push((profile.id.clone(), member.updated(&beat, subscription, &matches), owned));
        }
        for (id, member, owned) in claims {
            // Between the two rounds of a cooperative rebalance, what is on the move is assigned to nobody.
            let revoking = owned.into_iter().filter(|partition| taken.insert(*partition)).collect();
            group.members.insert(id, Arc::new(Member { revoking, ..member }));
        }
        Some(group)
    }

    /// The classic group that it can become, once only classic members are left and all have arrived.
    pub(crate) fn downgraded(&self, name_of: impl Fn(Uuid) -> Option<String>) -> Option<Roster> {
        if !self.members.values().all(|member| member.classic.is_some() && self.has_arrived(member)) {
            return None;
        }
        let (leader, first) = self.members.first_key_value()?;
        let members = self.members.values().filter_map(|member| {
            Some((Profile::clone(member.classic.as_ref()?), embedded::grant(&member.assigned, &name_of)))
        });
        Some(Roster {
            generation: self.header.epoch,
            protocol_type: CONSUMER.to_owned(),
            protocol: self.shared_protocol(first.classic.as_ref()?, None)?.clone(),
            leader: leader.clone(),
            members: members.collect(),
            former_leader: None,
        })
    }

    /// One that `profile` has in common with all classic members. They need it to be a classic group again.
    pub(super) fn shared_protocol<'a>(&self, profile: &'a Profile, except: Option<&String>) -> Option<&'a String> {
        let others = || self.members.iter().filter(|(id, _)| Some(*id) != except).flat_map(|(_, it)| &it.classic);
        let mut names = profile.protocols.iter().map(|(name, _)| name);
        names.find(|name| others().all(|other| other.subscription(name).is_some()))
    }

    /// The id of the member that a classic request names. A static one may be named by its instance id alone.
    pub(crate) fn named(&self, member_id: &str, instance_id: Option<&str>) -> Result<&String, ErrorCode> {
        let Some(instance_id) = instance_id else {
            return self.members.get_key_value(member_id).map(|(id, _)| id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID);
        };
        match self.members.iter().find(|(_, member)| member.instance_id.as_deref() == Some(instance_id)) {
            Some((id, _)) if member_id.is_empty() || id == member_id => Ok(id),
            Some(_) => Err(ErrorCode::FENCED_INSTANCE_ID),
            None => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    pub(crate) fn classic_member(&self, claim: Claim<'_>) -> Result<&Arc<Member>, ErrorCode> {
        self.named(claim.member_id, claim.instance_id)?;
        let member = self.members.get(claim.member_id).filter(|member| member.classic.is_some());
        let member = member.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        if member.epoch == claim.generation { Ok(member) } else { Err(ErrorCode::ILLEGAL_GENERATION) }
    }

    /// Whether joining again would change anything. `matches` is what its subscription comes to now.
    pub(crate) fn should_rejoin(&self, member: &Member, matches: &[Match]) -> bool {
        let is_held = |partition| {
            self.members.values().any(|other| other.assigned.contains(partition) || other.revoking.contains(partition))
        };
        self.waits_for(member)
            || !member.target.difference(&member.assigned).all(is_held)
            || member.topics != matches.iter().map(|found| found.id).collect()
            || self.has_grown(matches)
    }
}

impl Beat {
    pub(crate) fn of_classic(profile: &Profile, wish: &Wish, owned: Partitions) -> Self {
        Self {
            member_id: profile.id.clone(),
            epoch: super::JOIN,
            instance_id: profile.instance_id.clone(),
            rack: wish.rack.clone(),
            client_id: profile.client_id.clone(),
            client_host: profile.client_host.clone(),
            rebalance_timeout: Some(profile.rebalance_timeout),
            assignor: None,
            owned: Some(owned),
            classic: Some(Arc::new(profile.clone())),
            is_restart: false,
            deleted: Vec::new(),
        }
    }
}
