//! What a replica does while it does not lead: checks in with the leader, or stands for election if there is none.
//!
//! The pre-vote is ours and not openraft's, as that one rests on timers and leases, and ours on which nodes are alive.

use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{CheckIn, Partition, QUORUM_PATIENCE, Release};
use crate::peers::{Claim, Lane};
use crate::raft::{Election, To};
use crate::types::{LogIndex, PartitionId, ReplicaId, Term};

/// Voters stand one after another, so that votes seldom split.
const TURN: Duration = Duration::from_millis(150);
/// A new partition's replicas open at different times, and its preferred leader is worth waiting for.
const FIRST_TURN: Duration = Duration::from_secs(3);
const CANVASS_PATIENCE: Duration = Duration::from_millis(500);
/// The pause after an election that was not won, which grows with each.
const ELECTION_WAIT: Duration = Duration::from_millis(600);
/// A replica with damage stands only if no other has won in this time.
const DAMAGED_TURN: Duration = Duration::from_secs(3);
/// How long a replica that may have lost its last write counts only if all voters agree.
const DOUBT: Duration = Duration::from_secs(10);
/// In this many rounds a candidate gives way to a voter with a longer log.
const COURTEOUS_ROUNDS: u32 = 8;

/// A pre-vote: would the receiver vote for a candidate whose log ends here?
#[derive(Serialize, Deserialize)]
pub(crate) struct Canvass(Option<(Term, LogIndex)>);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Opinion {
    Yes,
    YesInDoubt,
    /// It would, but it is waiting for its own turn to stand.
    YesButStands,
    LeadsOrIsAboutTo,
    HasLeader,
    HasLongerLog,
}

/// The leader in this term asks the receiver to stand at once.
#[derive(Serialize, Deserialize)]
pub(crate) struct TakeOver(Term);

impl TakeOver {
    pub(super) fn new(partition: PartitionId, replica: ReplicaId, term: Term) -> To<Self> {
        To { partition, replica, message: Self(term) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Errand {
    Stand,
    CheckIn { leader: i32, term: Term, is_serving: bool },
    AskRelease { leader: i32, term: Term },
}

impl Partition {
    /// Returns once the group has let this replica go.
    pub(super) async fn follow(&self) {
        loop {
            let errand = self.until(|| self.errand()).await;
            tokio::select! {
                biased;
                () = self.until(|| (self.errand() != Some(errand)).then_some(())) => {}
                () = self.pursue(errand) => return,
            }
        }
    }

    /// A claim from before this replica's own term does not count: it refuses that leader's entries.
    fn claimant(&self) -> Option<(i32, Claim)> {
        self.liveness().claimant(self.id).filter(|(_, claim)| claim.term >= self.group.term())
    }

    fn errand(&self) -> Option<Errand> {
        let me = self.group.id();
        let (claimed, duty) = (self.liveness().claimant(self.id), self.duty.lock().clone());
        // Its own term may be ahead of the leader's. If it is no member, only its asking lets the leader know.
        if let Some((leader, Claim { term, is_serving: true, voters, .. })) = &claimed {
            let (leader, term, is_ahead) = (*leader, *term, *term < self.group.term());
            if (!duty.includes(me.node) || self.damage().is_some()) && !(is_ahead && voters.contains(&me.node)) {
                return Some(Errand::AskRelease { leader, term });
            }
            if is_ahead && !voters.contains(&me.node) {
                return Some(Errand::CheckIn { leader, term, is_serving: true });
            }
        }
        let roster = self.group.roster();
        let Some((leader, Claim { term, is_serving, in_sync, .. })) = self.claimant() else {
            let may_win = roster.may_stand(me) && roster.is_quorum(|id| self.liveness().is_live(id.node));
            let is_stopping = self.liveness().presence(me.node).is_some_and(|own| own.mood.is_stopping);
            return (may_win && !is_stopping).then_some(Errand::Stand);
        };
        let lacks_vote = duty.voters.contains(&me.node) && !roster.is_voter(me);
        let is_settled = self.has_caught_up() && in_sync.contains(&me) && !lacks_vote;
        (!is_settled).then_some(Errand::CheckIn { leader, term, is_serving })
    }

    /// Tries again and again. Returns only for a release that was granted.
    async fn pursue(&self, errand: Errand) {
        let (partition, replica, peers) = (self.id, self.group.id(), self.peers());
        let mut elections = 0;
        if errand == Errand::Stand {
            sleep(self.wait_for_turn()).await;
        }
        for round in 0.. {
            let mut pause = Duration::from_millis(20 << round.min(5));
            match errand {
                Errand::Stand => {
                    if self.stand(round).await {
                        elections += 1;
                        pause = ELECTION_WAIT * elections.min(8);
                    }
                }
                Errand::CheckIn { leader, .. } => {
                    let call = CheckIn { partition, replica };
                    if let Ok(end) = peers.call(leader, Lane::Control, &call, QUORUM_PATIENCE).await
                        && timeout(QUORUM_PATIENCE, self.group.applied(end)).await == Ok(true)
                    {
                        self.note_caught_up();
                    }
                }
                Errand::AskRelease { leader, .. } => {
                    let call = Release { partition, replica, is_damaged: self.damage().is_some() };
                    if peers.call(leader, Lane::Control, &call, QUORUM_PATIENCE).await == Ok(true) {
                        return;
                    }
                }
            }
            let jitter = self.host.random.next_u64() % (pause.as_millis() as u64 / 2);
            sleep(pause + Duration::from_millis(jitter)).await;
        }
    }

    /// Says whether it has called an election.
    async fn stand(&self, round: u32) -> bool {
        if self.group.open_election().is_some() {
            return false;
        }
        let turn = {
            let _standing = self.standing.lock().await;
            let turn = self.peers().election_turn(self.id).await;
            if !self.canvass(round).await || self.group.open_election().is_some() {
                return false;
            }
            turn
        };
        self.peers().hold_turn(turn, self.id, self.group.term(), QUORUM_PATIENCE / 4);
        self.group.elect().await;
        true
    }

    /// Whether a voter has a better claim to lead than this replica.
    fn goes_first(&self, other: ReplicaId) -> bool {
        let duty = self.duty.lock();
        let place = |id: ReplicaId| (duty.voters.iter().position(|node| *node == id.node).unwrap_or(usize::MAX), id);
        let is_eager = self.liveness().presence(other.node).is_some_and(|it| !it.mood.is_stopping);
        is_eager && place(other) < place(self.group.id())
    }

    fn wait_for_turn(&self) -> Duration {
        let voters = self.group.roster().voters();
        match self.damage() {
            Some(_) => DAMAGED_TURN * (voters.len() as u32).saturating_sub(1),
            None => TURN * voters.into_iter().filter(|id| self.goes_first(*id)).count() as u32,
        }
    }

    /// Says whether an election now would be won, and would disturb no leader.
    async fn canvass(&self, round: u32) -> bool {
        let roster = self.group.roster();
        let opinions = join_all(roster.voters().into_iter().map(|id| async move {
            (id, if id == self.group.id() { Some(self.assent()) } else { self.ask_opinion(id).await })
        }));
        let opinions = opinions.await;
        let is_new = self.group.term() == Term(0) && self.health.lock().opened_at.elapsed() < FIRST_TURN;
        let gives_way = |(id, opinion): &(_, _)| match opinion {
            Some(Opinion::HasLongerLog) => round < COURTEOUS_ROUNDS,
            Some(Opinion::LeadsOrIsAboutTo) => true,
            Some(Opinion::YesButStands) => self.goes_first(*id),
            None => is_new && self.goes_first(*id),
            Some(_) => false,
        };
        let is_sure =
            |id| opinions.contains(&(id, Some(Opinion::Yes))) || opinions.contains(&(id, Some(Opinion::YesButStands)));
        let is_unanimous = opinions.iter().all(|(id, it)| is_sure(*id) || *it == Some(Opinion::YesInDoubt));
        !opinions.iter().any(gives_way) && (is_unanimous || roster.is_quorum(is_sure))
    }

    /// `None` if that very replica does not answer.
    pub(super) async fn ask_opinion(&self, replica: ReplicaId) -> Option<Opinion> {
        let call = To { partition: self.id, replica, message: Canvass(self.group.last_entry()) };
        self.peers().call(replica.node, Lane::Control, &call, CANVASS_PATIENCE).await.ok()
    }

    /// A flipped bit in the last write looks like a torn one. What was cut may be committed, and only one other voter
    /// may have it.
    fn assent(&self) -> Opinion {
        let health = self.health.lock();
        let is_in_doubt = self.log().cut_torn_tail() && !health.has_caught_up && health.opened_at.elapsed() < DOUBT;
        rare!(VoteInDoubt, is_in_doubt);
        if is_in_doubt { Opinion::YesInDoubt } else { Opinion::Yes }
    }

    pub(crate) async fn on_canvass(&self, Canvass(last_entry): Canvass) -> Opinion {
        if self.group.leading_term().is_some() {
            // The candidate may be in a later term, which an idle leader would never learn.
            self.group.heartbeat().await;
        }
        let (claimant, election) = (self.claimant().map(|(node, _)| node), self.group.open_election());
        if claimant == Some(self.group.id().node) || election == Some(Election::Own) {
            Opinion::LeadsOrIsAboutTo
        } else if claimant.is_some() || election.is_some() {
            Opinion::HasLeader
        } else if last_entry < self.group.last_entry() {
            Opinion::HasLongerLog
        } else {
            match self.assent() {
                Opinion::Yes if last_entry == self.group.last_entry() && self.standing.try_lock().is_err() => {
                    Opinion::YesButStands
                }
                assent => assent,
            }
        }
    }

    /// Says whether it stands.
    pub(crate) async fn on_take_over(&self, TakeOver(term): TakeOver) -> bool {
        let accepts = term == self.group.term() && self.damage().is_none();
        if accepts {
            self.group.elect().await;
        }
        accepts
    }
}
