//! The driver's side of the consumer protocol: it brings the topics, the clock and the log to a heartbeat.

use tokio::time::Instant;

use super::Groups;
use super::consumer::{Answer, Beat, ConsumerGroup, JOIN, Match, Member, Subscription};
use crate::coordinator::committed;
use crate::topics::Topics;
use crate::wire::{ErrorCode, Refusal};

impl Groups {
    /// `names` and `pattern` change the member's subscription. Each heartbeat matches that against the topics anew,
    /// which is how a group learns of those that come, go and grow.
    pub(crate) async fn consumer_heartbeat(
        &self,
        group: &str,
        mut beat: Beat,
        (names, pattern): (Option<Vec<String>>, Option<String>),
        topics: &Topics,
        may_describe: impl Fn(&str) -> bool,
    ) -> Result<Answer, Refusal> {
        let shard = self.shard(group).await?;
        let (mut subscription, mut matches) = (Subscription::default(), Vec::new());
        // Outside the shard's lock, as a pattern can take a while.
        if beat.epoch >= JOIN {
            let (known, is_upgrade, is_first) = shard.with(|turn| {
                let known = turn.machine.consumer_group(group).and_then(|group| group.members.get(&beat.member_id));
                let has_classic_members = turn.machine.has_classic_members(group);
                let is_first = !has_classic_members && !turn.machine.has_consumers(group);
                Ok((known.cloned(), beat.epoch == JOIN && has_classic_members, is_first))
            })?;
            let known = known.filter(|_| beat.epoch != JOIN).unwrap_or_default();
            // The classic members may hold partitions of a topic that this node has yet to hear of.
            if is_upgrade {
                topics.refresh().await.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
            }
            catch_up(topics, &known).await?;
            beat.deleted = known.topics.iter().copied().filter(|topic| topics.is_deleted(*topic)).collect();
            subscription = known.subscription.clone().updated(names, pattern)?;
            matches = subscription.matches(topics, may_describe)?;
            // Kafka assigns the named topics before it has resolved a new pattern, and clients expect the two steps.
            if is_first && matches.iter().any(|found| !found.is_by_pattern) {
                matches.retain(|found| !found.is_by_pattern);
            }
        }
        let (answer, commit) = shard.with(|turn| {
            let find = |name: &str| Some(Match::of(&*topics.named(name).ok()?, false));
            let decided =
                turn.machine.consumer_heartbeat(self.clock.unix_ms(), group, &beat, (subscription, &matches), find);
            let answer = match decided {
                Ok((records, answer)) => {
                    turn.write(None, records)?;
                    turn.machine.hear_consumer(Instant::now(), group, &beat.member_id);
                    Ok(answer)
                }
                Err(refusal) => Err(refusal),
            };
            Ok((answer, shard.barrier()?))
        })?;
        committed(commit).await?;
        answer
    }

    pub(crate) async fn describe_consumers(&self, group: &str) -> Result<Option<ConsumerGroup>, ErrorCode> {
        self.shard(group).await?.decide(|turn| Ok(turn.machine.consumer_group(group).cloned())).await
    }
}

/// A coordinator that is behind its predecessor must not take a member's topic for deleted.
pub(super) async fn catch_up(topics: &Topics, member: &Member) -> Result<(), ErrorCode> {
    let is_unheard = |id: &_| topics.with_id(*id).is_err() && !topics.is_deleted(*id);
    if !topics.is_current() || member.topics.iter().any(is_unheard) {
        topics.refresh().await.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
    }
    Ok(())
}
