//! Who is in a group, how far each has come, and how a leader changes that.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Weak;

use openraft::async_runtime::watch::WatchReceiver;
use openraft::{ChangeMembers, EmptyNode, RaftMetrics};

use super::{Group, Replica, Types};
use crate::types::{LogIndex, ReplicaId};

/// The latest membership in the log.
#[derive(Clone, Debug)]
pub(crate) struct Roster {
    /// Two sets during a change, and none in a replica that has not heard from a leader yet.
    voter_sets: Vec<BTreeSet<ReplicaId>>,
    pub(crate) learners: BTreeSet<ReplicaId>,
    is_committed: bool,
    /// Those of the latest membership that is known to be committed.
    committed_voters: BTreeSet<ReplicaId>,
}

impl Roster {
    pub(crate) fn voters(&self) -> BTreeSet<ReplicaId> {
        self.voter_sets.iter().flatten().copied().collect()
    }

    pub(crate) fn is_voter(&self, id: ReplicaId) -> bool {
        self.voter_sets.iter().any(|voters| voters.contains(&id))
    }

    /// A voter that is being demoted may be the only one with the entry that says so. The others then need its vote,
    /// and their logs are too short to get it. So it stands until that entry commits (Raft's dissertation, 4.2.2).
    pub(crate) fn may_stand(&self, id: ReplicaId) -> bool {
        self.is_voter(id) || self.committed_voters.contains(&id)
    }

    pub(crate) fn has(&self, id: ReplicaId) -> bool {
        self.is_voter(id) || self.learners.contains(&id)
    }

    /// No change is under way.
    pub(crate) fn is_settled(&self) -> bool {
        self.is_committed && self.voter_sets.len() == 1
    }

    /// A change stopped halfway, as when its leader died.
    pub(crate) fn is_half_changed(&self) -> bool {
        self.is_committed && self.voter_sets.len() > 1
    }

    pub(crate) fn is_quorum(&self, counts: impl Fn(ReplicaId) -> bool) -> bool {
        let has_majority = |voters: &BTreeSet<_>| 2 * voters.iter().filter(|id| counts(**id)).count() > voters.len();
        !self.voter_sets.is_empty() && self.voter_sets.iter().all(has_majority)
    }
}

pub(crate) enum Change {
    AddLearner(ReplicaId),
    RemoveLearners(BTreeSet<ReplicaId>),
    /// Each must be a member already. Voters that are left out stay as learners.
    SetVoters(BTreeSet<ReplicaId>),
    /// Completes a change that stopped halfway.
    Finish,
}

fn matched_end(metrics: &RaftMetrics<Types>, id: ReplicaId) -> Option<LogIndex> {
    Some(LogIndex(metrics.replication.as_ref()?.get(&id)?.map_or(0, |matched| matched.index + 1)))
}

impl<R: Replica> Group<R> {
    pub(crate) fn roster(&self) -> Roster {
        let metrics = self.raft.server_metrics();
        let now = metrics.borrow_watched();
        let latest = now.membership_config.membership();
        Roster {
            voter_sets: latest.get_joint_config().clone(),
            learners: latest.learner_ids().collect(),
            is_committed: now.membership_config.log_id() == now.committed_membership_config.log_id(),
            committed_voters: now.committed_membership_config.membership().voter_ids().collect(),
        }
    }

    /// Says whether the change is committed and shows in the roster. Only a leader can make one.
    pub(crate) async fn change(&self, change: Change) -> bool {
        rare!(VotersChanging, matches!(change, Change::SetVoters(_)));
        rare!(HalfChangeFinished, matches!(change, Change::Finish));
        let change = match change {
            Change::AddLearner(id) => ChangeMembers::AddNodes(BTreeMap::from([(id, EmptyNode::default())])),
            Change::RemoveLearners(ids) => ChangeMembers::RemoveNodes(ids),
            Change::SetVoters(voters) => ChangeMembers::ReplaceAllVoters(voters),
            Change::Finish => ChangeMembers::AddVoterIds(BTreeSet::new()),
        };
        let Ok(changed) = self.raft.change_membership(change, true).await else { return false };
        self.host.metrics.member_changes.inc();
        self.until_server(|now| *now.committed_membership_config.log_id() >= Some(changed.log_id)).await
    }

    /// On a leader, the entry after the last that a member is known to hold.
    pub(crate) fn matched_end(&self, id: ReplicaId) -> Option<LogIndex> {
        matched_end(&self.raft.metrics().borrow_watched(), id)
    }

    /// Waits until a member holds the entries before `end`. `false` if this node no longer replicates to it.
    pub(crate) async fn replicated(&self, id: ReplicaId, end: LogIndex) -> bool {
        let wait = self.raft.wait(None);
        let reached = wait.metrics(|now| matched_end(now, id).is_none_or(|matched| matched >= end), "replicate").await;
        reached.is_ok_and(|now| matched_end(&now, id).is_some())
    }

    /// The first entry that a replica will need once the segments on their way to it have arrived.
    pub(crate) fn needed_after_transfers(&self) -> Option<LogIndex> {
        self.transfers.lock().iter().filter_map(Weak::upgrade).map(|end| *end).min()
    }

    /// On a leader, the last entry that all live followers hold. One that holds none needs segments in any case.
    pub(crate) fn slowest_live_follower(&self) -> Option<LogIndex> {
        let progress = self.raft.metrics().borrow_watched().replication.clone()?;
        let live = progress.into_iter().filter(|(id, _)| *id != self.id && self.host.peers.liveness.is_live(id.node));
        live.filter_map(|(_, matched)| Some(LogIndex(matched?.index))).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_demoted_voter_stands_until_that_is_committed() {
        let ids = |nodes: &[u64]| nodes.iter().map(|&node| ReplicaId::from(node)).collect::<BTreeSet<_>>();
        let roster = |committed_voters| Roster {
            voter_sets: vec![ids(&[1, 2, 4])],
            learners: ids(&[3, 5]),
            is_committed: committed_voters == ids(&[1, 2, 4]),
            committed_voters,
        };
        let standing = |roster: Roster| Vec::from_iter((1..=5).filter(|&node| roster.may_stand(node.into())));
        assert_eq!(standing(roster(ids(&[1, 2, 3, 4]))), [1, 2, 3, 4]);
        assert_eq!(standing(roster(ids(&[1, 2, 4]))), [1, 2, 4]);
    }
}
