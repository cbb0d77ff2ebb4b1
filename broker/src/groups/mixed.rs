//! The driver's side of classic requests to a group under the consumer protocol.

use std::sync::Arc;

use tokio::time::Instant;

use super::consumer::embedded::{self, Wish};
use super::consumer::{Beat, Member};
use super::heartbeats::catch_up;
use super::roster::CONSUMER;
use super::shard::GroupShard;
use super::{Arrival, Claim, Groups, Profile, Roster};
use crate::coordinator::{Coordinator, committed};
use crate::topics::Topics;
use crate::types::Uuid;
use crate::wire::ErrorCode;

impl Groups {
    /// Answers at once, and names no leader, as the broker assigns.
    pub(super) async fn join_consumers(
        &self,
        group: &str,
        (protocol_type, profile, arrival): (String, Profile, Arrival),
        topics: &Topics,
        may_describe: impl Fn(&str) -> bool,
    ) -> Result<Roster, ErrorCode> {
        let favourite = profile.protocols.first().filter(|_| protocol_type == CONSUMER);
        let favourite = favourite.and_then(|(name, bytes)| Some((name.clone(), embedded::read::<Wish>(bytes)?)));
        let (protocol, wish) = favourite.ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        if arrival == Arrival::NewUnconfirmed {
            return Err(ErrorCode::MEMBER_ID_REQUIRED);
        }
        // A partition of a topic that this node has yet to hear of must not count as given up.
        let mentioned: Vec<_> = wish.names.iter().chain(wish.owned.iter().map(|share| &share.topic)).collect();
        topics.look_up(mentioned.into_iter()).await.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
        let owned = embedded::partitions_in(&wish.owned, |name| Some(topics.named(name).ok()?.id));
        let beat = Beat { is_restart: arrival == Arrival::New, ..Beat::of_classic(&profile, &wish, owned) };
        let names = wish.names.into_iter().filter(|name| may_describe(name)).collect();
        let answer = self.consumer_heartbeat(group, beat, (Some(names), None), topics, may_describe).await;
        let generation = answer.map_err(|refusal| refusal.code)?.epoch;
        Ok(Roster { generation, protocol_type, protocol, ..Roster::default() })
    }
}

pub(super) fn name_of(topics: &Topics) -> impl Fn(Uuid) -> Option<String> {
    |id| Some(topics.with_id(id).ok()?.name.clone())
}

/// The claimant, if its group uses the consumer protocol. This counts as a sign of life.
pub(super) fn hear(
    shard: &Coordinator<GroupShard>,
    group: &str,
    claim: Claim<'_>,
) -> Result<Option<Arc<Member>>, ErrorCode> {
    shard.with(|turn| {
        let Some(consumers) = turn.machine.consumer_group(group) else { return Ok(None) };
        let member = Arc::clone(consumers.classic_member(claim)?);
        turn.machine.hear_consumer(Instant::now(), group, claim.member_id);
        Ok(Some(member))
    })
}

pub(super) async fn sync(
    shard: &Coordinator<GroupShard>,
    member: &Member,
    topics: &Topics,
) -> Result<Roster, ErrorCode> {
    committed(shard.barrier()?).await?;
    catch_up(topics, member).await?;
    let profile = Profile::clone(member.classic.as_ref().ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?);
    let protocol = profile.protocols.first().map(|(name, _)| name.clone()).unwrap_or_default();
    let members = vec![(profile, embedded::grant(&member.assigned, name_of(topics)))];
    Ok(Roster { protocol_type: CONSUMER.to_owned(), protocol, members, ..Roster::default() })
}

/// No leader watches the topics for these members, so each heartbeat does.
pub(super) async fn heartbeat(
    shard: &Coordinator<GroupShard>,
    group: &str,
    member: &Member,
    topics: &Topics,
) -> Result<(), ErrorCode> {
    catch_up(topics, member).await?;
    let matches = member.subscription.matches(topics, |_| true).map_err(|refusal| refusal.code)?;
    shard.with(|turn| match turn.machine.consumer_group(group) {
        Some(consumers) if !consumers.should_rejoin(member, &matches) => Ok(()),
        _ => Err(ErrorCode::REBALANCE_IN_PROGRESS),
    })
}
