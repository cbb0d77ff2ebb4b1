//! How a leader brings its group's members in line with the controller's wish, and keeps track of who is in sync.
//!
//! Replicas ask to join and to leave, as only they know their incarnations. A voter is added once it has caught up, and
//! removed only after all that should vote do, so a move never leaves fewer copies than before.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{Partition, QUORUM_PATIENCE};
use crate::peers::Liveness;
use crate::raft::{Change, Roster};
use crate::types::{LogIndex, PartitionId, ReplicaId, Term};
use crate::wire::ErrorCode;

/// How long one check-in waits for its replica to catch up.
const CATCH_UP_WAIT: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILED_CHANGE: Duration = Duration::from_millis(200);

/// A replica asks to be a member, and to count as in sync. The reply is where the committed log ends.
#[derive(Serialize, Deserialize)]
pub(crate) struct CheckIn {
    pub(crate) partition: PartitionId,
    pub(super) replica: ReplicaId,
}

/// A replica asks whether it may remove its files.
#[derive(Serialize, Deserialize)]
pub(crate) struct Release {
    pub(crate) partition: PartitionId,
    pub(super) replica: ReplicaId,
    /// It runs and votes, but some of its data is unreadable.
    pub(super) is_damaged: bool,
}

/// A replica that cannot run asks whether a majority answers the leader all the same.
#[derive(Serialize, Deserialize)]
pub(crate) struct ConfirmLead(pub(crate) PartitionId);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Enough {
    All,
    Majority,
}

/// What a leader knows of its members.
#[derive(Default)]
pub(super) struct Roll {
    /// Each with the session of its node in which it was found caught up.
    in_sync: BTreeMap<ReplicaId, u64>,
    /// Where the log ended at the last check for laggards.
    mark: LogIndex,
    pub(super) is_sole_voter: bool,
    voters: usize,
    voters_in_sync: usize,
    has_room: bool,
}

impl Roll {
    /// At a term's start every live voter gets the benefit of the doubt, unless its node has begun another replica.
    pub(super) fn open(&mut self, leader: ReplicaId, roster: &Roster, liveness: &Liveness) {
        let has_sibling = |id: &ReplicaId| roster.learners.iter().any(|other| other.node == id.node);
        let voters = roster.voters().into_iter().filter(|id| *id == leader || !has_sibling(id));
        let live = voters.filter_map(|id| Some((id, liveness.presence(id.node)?.session)));
        *self = Self { in_sync: live.collect(), ..Self::default() };
    }

    /// Returns the members that are in sync.
    pub(super) fn review(&mut self, leader: ReplicaId, roster: &Roster, liveness: &Liveness) -> Vec<ReplicaId> {
        let presence = |id: ReplicaId| liveness.presence(id.node);
        self.in_sync.retain(|id, session| roster.has(*id) && presence(*id).is_some_and(|it| it.session == *session));
        self.is_sole_voter = roster.is_settled() && roster.voters() == BTreeSet::from([leader]);
        self.voters = roster.voters().len();
        self.voters_in_sync = self.in_sync.keys().filter(|id| roster.is_voter(**id)).count();
        let has_room = |id| presence(id).is_some_and(|presence| !presence.mood.lacks_space);
        self.has_room = has_room(leader) && roster.is_quorum(has_room);
        self.in_sync.keys().copied().collect()
    }
}

impl Partition {
    /// Whether a producer may write. The broker's own records go on, in the room that this leaves.
    pub(crate) fn check_writable(&self, min_in_sync: usize) -> Result<(), ErrorCode> {
        let roll = self.roll.lock();
        match self.reign() {
            None => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            Some(_) if !roll.has_room || self.host.space.is_low() => Err(ErrorCode::KAFKA_STORAGE_ERROR),
            Some(_) if roll.voters_in_sync < min_in_sync.min(roll.voters) => Err(ErrorCode::NOT_ENOUGH_REPLICAS),
            Some(_) => Ok(()),
        }
    }

    /// A member that lacks what was committed by the previous call is no longer in sync.
    pub(crate) fn drop_laggards(&self) {
        if self.reign().is_none() {
            return;
        }
        let mut roll = self.roll.lock();
        let (mark, before) = (std::mem::replace(&mut roll.mark, self.group.applied_end()), roll.in_sync.len());
        roll.in_sync.retain(|id, _| *id == self.group.id() || self.group.matched_end(*id) >= Some(mark));
        if roll.in_sync.len() < before {
            rare!(LaggardDropped);
            self.stir();
        }
    }

    async fn change(&self, change: Change) -> Result<(), ErrorCode> {
        let changed = timeout(QUORUM_PATIENCE, self.group.change(change)).await;
        if changed == Ok(true) { Ok(()) } else { Err(ErrorCode::REQUEST_TIMED_OUT) }
    }

    /// Changes the voters, if those that `are_enough` answer now and hold the log. A membership counts from the moment
    /// it is appended, so one that rests on a replica that no longer exists would end the partition.
    async fn set_voters(&self, voters: BTreeSet<ReplicaId>, are_enough: Enough) -> Result<(), ErrorCode> {
        let end = self.group.applied_end();
        let answers = join_all(voters.iter().map(|&id| async move {
            let holds_log = timeout(CATCH_UP_WAIT, self.group.replicated(id, end));
            id == self.group.id() || (self.ask_opinion(id).await.is_some() && holds_log.await == Ok(true))
        }));
        let present = answers.await.into_iter().filter(|is_present| *is_present).count();
        let needed = if are_enough == Enough::All { voters.len() } else { voters.len() / 2 + 1 };
        if present < needed {
            return Err(ErrorCode::NOT_ENOUGH_REPLICAS);
        }
        self.change(Change::SetVoters(voters)).await
    }

    /// The roster, if this node leads and no change is under way. Hold `changing`.
    fn settled_roster(&self) -> Result<Roster, ErrorCode> {
        self.reign().ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        Some(self.group.roster()).filter(Roster::is_settled).ok_or(ErrorCode::REQUEST_TIMED_OUT)
    }

    pub(crate) async fn on_check_in(&self, CheckIn { replica, .. }: CheckIn) -> Result<LogIndex, ErrorCode> {
        let session = self.liveness().presence(replica.node).ok_or(ErrorCode::NETWORK_EXCEPTION)?.session;
        // The leader may need this very replica to begin its reign, or to finish a change.
        self.group.resume(replica).await;
        let is_sibling = |id: &ReplicaId| id.node == replica.node && *id != replica;
        self.roll.lock().in_sync.retain(|id, _| !is_sibling(id) || *id == self.group.id());
        self.stir();
        {
            let _changing = self.changing.lock().await;
            let roster = self.settled_roster()?;
            if !self.duty.lock().includes(replica.node) || replica.node == self.group.id().node {
                return Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT);
            }
            self.remove_learners(is_sibling).await?;
            if !roster.has(replica) {
                self.change(Change::AddLearner(replica)).await?;
            }
        }
        self.confirm_lead().await?;
        if timeout(CATCH_UP_WAIT, self.group.replicated(replica, self.group.applied_end())).await != Ok(true) {
            return Err(ErrorCode::REQUEST_TIMED_OUT);
        }
        let _changing = self.changing.lock().await;
        let roster = self.settled_roster()?;
        if self.duty.lock().voters.contains(&replica.node) && !roster.is_voter(replica) {
            let voters = roster.voters().into_iter().filter(|id| !is_sibling(id)).chain([replica]).collect();
            rare!(LostReplicaReplaced, roster.voters().iter().any(is_sibling));
            self.set_voters(voters, Enough::Majority).await?;
            self.remove_learners(is_sibling).await?;
            tracing::debug!("replica {replica} now votes in {}", self.name);
        }
        self.roll.lock().in_sync.insert(replica, session);
        self.stir();
        Ok(self.group.applied_end())
    }

    async fn remove_learners(&self, is_gone: impl Fn(&ReplicaId) -> bool) -> Result<(), ErrorCode> {
        let gone: BTreeSet<_> = self.group.roster().learners.into_iter().filter(is_gone).collect();
        if gone.is_empty() { Ok(()) } else { self.change(Change::RemoveLearners(gone)).await }
    }

    pub(crate) async fn on_release(&self, Release { replica, is_damaged, .. }: Release) -> Result<bool, ErrorCode> {
        let _changing = self.changing.lock().await;
        let roster = self.settled_roster()?;
        if is_damaged && roster.is_voter(replica) {
            // One at a time, and only while all the others can stand in for it.
            let mut voters = roster.voters();
            if voters.len() < self.duty.lock().voters.len() || replica == self.group.id() {
                return Ok(false);
            }
            voters.remove(&replica);
            self.set_voters(voters, Enough::All).await?;
            rare!(DamagedVoterReleased);
        }
        // A check-in that is still under way must not promote a replica that is gone.
        self.remove_learners(|id| *id == replica).await?;
        self.confirm_lead().await?;
        Ok(!self.settled_roster()?.has(replica))
    }

    /// Removes the members that are no longer wanted, for ever.
    pub(super) async fn tend_members(&self, term: Term) {
        loop {
            self.until(|| self.due_change(term).map(drop)).await;
            let changing = self.changing.lock().await;
            let changed = match self.due_change(term) {
                Some(Change::SetVoters(voters)) => self.set_voters(voters, Enough::All).await,
                Some(change) => self.change(change).await,
                None => Ok(()),
            };
            if changed.is_err() {
                drop(changing);
                sleep(PAUSE_AFTER_FAILED_CHANGE).await;
            }
        }
    }

    fn due_change(&self, term: Term) -> Option<Change> {
        self.reign().filter(|reign| reign.term == term)?;
        let (roster, duty, me) = (self.group.roster(), self.duty.lock().clone(), self.group.id());
        if !roster.is_settled() {
            return roster.is_half_changed().then_some(Change::Finish);
        }
        self.note_caught_up();
        if !duty.is_current {
            return None;
        }
        let (voters, unwanted): (BTreeSet<_>, BTreeSet<_>) =
            roster.voters().into_iter().partition(|id| duty.voters.contains(&id.node));
        let in_sync = self.roll.lock().review(me, &roster, self.liveness());
        // A leader that is not wanted hands over first.
        if !unwanted.is_empty()
            && voters.contains(&me)
            && voters.len() == duty.voters.len()
            && voters.iter().all(|id| in_sync.contains(id))
        {
            return Some(Change::SetVoters(voters));
        }
        let is_unwanted = |id: &ReplicaId| match &duty.observed_except_by {
            // A leader makes no check-in, which clears a node's former replicas away. Nor may it remove itself, after
            // finishing a change that demoted it: Raft would stop taking writes, and wait for ever for a successor.
            _ if id.node == me.node => *id != me,
            Some(departed) => departed.contains(&id.node) && !self.liveness().is_live(id.node),
            None => !duty.voters.contains(&id.node),
        };
        let learners: BTreeSet<_> = roster.learners.into_iter().filter(is_unwanted).collect();
        (!learners.is_empty()).then_some(Change::RemoveLearners(learners))
    }

    pub(super) fn note_caught_up(&self) {
        if !std::mem::replace(&mut self.health.lock().has_caught_up, true) {
            self.stir();
            self.liveness().announce();
        }
    }
}
