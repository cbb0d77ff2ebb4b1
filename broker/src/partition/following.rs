//! What a replica does while it does not lead: checks in with the leader, or stands for election if there is none.
//!
//! The pre-vote is ours and not openraft's, as that one rests on timers and leases, and ours on which nodes are alive.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::{CheckIn, Partition, QUORUM_PATIENCE, Release};
use crate::peers::{Claim, Lane};
use crate::raft::To;
use crate::types::{LogIndex, PartitionId, ReplicaId, Term};

/// Voters stand one after another, so that votes seldom split.
const TURN: Duration = Duration::from_millis(150);
/// A new partition's replicas open at different times, and its preferred leader is worth waiting for.
const FIRST_TURN: Duration = Duration::from_secs(1);
const CANVASS_PATIENCE: Duration = Duration::from_millis(500);
/// How long a winner may take to make its claim.
const ELECTION_WAIT: Duration = Duration::from_millis(600);
/// How long a replica that may have lost its last write waits for all other voters, before it trusts its own log.
const DOUBT: Duration = Duration::from_secs(3);
/// In this many rounds a candidate gives way to a voter with a longer log.
const COURTEOUS_ROUNDS: u32 = 8;

/// A pre-vote: would the receiver vote for a candidate whose log ends here?
#[derive(Serialize, Deserialize)]
pub(crate) struct Canvass(Option<(Term, LogIndex)>);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Opinion {
    Yes,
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
        let since = Instant::now();
        loop {
            let errand = self.until(|| self.errand()).await;
            tokio::select! {
                biased;
                () = self.until(|| (self.errand() != Some(errand)).then_some(())) => {}
                () = self.pursue(errand, since) => return,
            }
        }
    }

    /// A claim from before this replica's own term does not count: it refuses that leader's entries.
    fn claimant(&self) -> Option<(i32, Claim)> {
        self.liveness().claimant(self.id).filter(|(_, claim)| claim.term >= self.group.term())
    }

    fn errand(&self) -> Option<Errand> {
        let me = self.group.id();
        let Some((leader, Claim { term, is_serving, in_sync, .. })) = self.claimant() else {
            let roster = self.group.roster();
            let may_win = roster.is_voter(me) && roster.is_quorum(|id| self.liveness().is_live(id.node));
            let is_stopping = self.liveness().presence(me.node).is_some_and(|own| own.mood.is_stopping);
            return (may_win && !is_stopping).then_some(Errand::Stand);
        };
        let duty = self.duty.lock().clone();
        let lacks_vote = duty.voters.contains(&me.node) && !self.group.roster().is_voter(me);
        if is_serving && (!duty.includes(me.node) || self.damage().is_some()) {
            return Some(Errand::AskRelease { leader, term });
        }
        let is_settled = self.has_caught_up() && in_sync.contains(&me) && !lacks_vote;
        (!is_settled).then_some(Errand::CheckIn { leader, term, is_serving })
    }

    /// Tries again and again. Returns only for a release that was granted.
    async fn pursue(&self, errand: Errand, following_since: Instant) {
        let (partition, replica, peers) = (self.id, self.group.id(), self.peers());
        let mut elections = 0;
        if errand == Errand::Stand {
            sleep(self.wait_for_turn()).await;
        }
        for round in 0.. {
            let mut pause = Duration::from_millis(20 << round.min(5));
            match errand {
                Errand::Stand if self.canvass(round, following_since).await => {
                    self.group.elect().await;
                    elections += 1;
                    pause = ELECTION_WAIT * elections.min(8);
                }
                Errand::Stand => {}
                Errand::CheckIn { leader, .. } => {
                    let call = CheckIn { partition, replica };
                    if let Ok(end) = peers.call(leader, Lane::Control, &call, QUORUM_PATIENCE).await
                        && timeout(QUORUM_PATIENCE, self.group.applied(end)).await == Ok(true)
                    {
                        self.note_caught_up();
                        self.stir();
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

    fn wait_for_turn(&self) -> Duration {
        let (me, wanted) = (self.group.id(), self.duty.lock().voters.clone());
        let place = |id: ReplicaId| (wanted.iter().position(|node| *node == id.node).unwrap_or(usize::MAX), id);
        let is_eager = |id: &ReplicaId| self.liveness().presence(id.node).is_some_and(|it| !it.mood.is_stopping);
        let rivals = self.group.roster().voters().into_iter().filter(|id| *id != me && is_eager(id));
        match self.damage() {
            Some(_) => DOUBT * rivals.count() as u32,
            None if self.group.term() == Term(0) => {
                FIRST_TURN * rivals.filter(|id| place(*id) < place(me)).count() as u32
            }
            None => TURN * rivals.filter(|id| place(*id) < place(me)).count() as u32,
        }
    }

    /// Says whether an election now would be won, and would disturb no leader.
    async fn canvass(&self, round: u32, following_since: Instant) -> bool {
        let (me, roster, last_entry) = (self.group.id(), self.group.roster(), self.group.last_entry());
        if self.group.since_vote() < ELECTION_WAIT {
            return false;
        }
        let opinions = join_all(roster.voters().into_iter().filter(|id| *id != me).map(async |replica| {
            let call = To { partition: self.id, replica, message: Canvass(last_entry) };
            (replica, self.peers().call(replica.node, Lane::Control, &call, CANVASS_PATIENCE).await.ok())
        }));
        let opinions = opinions.await;
        let in_favour: BTreeSet<_> = opinions.iter().filter(|it| it.1 == Some(Opinion::Yes)).map(|it| it.0).collect();
        // A flipped bit in the last write looks like a torn one. What was cut may be committed, and another has it.
        let is_in_doubt = self.log().cut_torn_tail() && !self.has_caught_up() && following_since.elapsed() < DOUBT;
        let gives_way = round < COURTEOUS_ROUNDS && opinions.iter().any(|it| it.1 == Some(Opinion::HasLongerLog));
        match is_in_doubt {
            true => in_favour.len() == opinions.len(),
            false => !gives_way && roster.is_quorum(|id| id == me || in_favour.contains(&id)),
        }
    }

    pub(crate) async fn on_canvass(&self, Canvass(last_entry): Canvass) -> Opinion {
        if self.group.leading_term().is_some() {
            // The candidate may be in a later term, which an idle leader would never learn.
            self.group.heartbeat().await;
        }
        if self.claimant().is_some() || self.group.since_vote() < ELECTION_WAIT {
            Opinion::HasLeader
        } else if last_entry < self.group.last_entry() {
            Opinion::HasLongerLog
        } else {
            Opinion::Yes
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
