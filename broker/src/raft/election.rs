//! Whether an election that this replica has a part in is still being decided. On a slow disk that can take seconds,
//! and calling another meanwhile would only start it over.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::network::PATIENCE;
use super::{Group, Replica};
use crate::types::Term;

/// How long the winner may take to say so, after the last vote.
const COUNTING: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Election {
    Own,
    Anothers,
}

struct LastVote {
    term: Term,
    election: Election,
    unanswered: usize,
    at: Instant,
}

#[derive(Clone, Default)]
pub(super) struct Voting(Arc<Mutex<Option<LastVote>>>);

impl Voting {
    pub(super) fn note_vote(&self, term: Term, election: Election, unanswered: usize) {
        *self.0.lock() = Some(LastVote { term, election, unanswered, at: Instant::now() });
    }

    /// A ballot of this replica's was answered, or has failed.
    pub(super) fn note_answer(&self, term: Term) {
        if let Some(last) = self.0.lock().as_mut().filter(|last| last.term == term) {
            (last.unanswered, last.at) = (last.unanswered.saturating_sub(1), Instant::now());
        }
    }
}

impl<R: Replica> Group<R> {
    pub(crate) fn open_election(&self) -> Option<Election> {
        let (vote, last) = (self.vote(), self.voting.0.lock());
        let last = last.as_ref().filter(|last| (Term(vote.leader_id.term), vote.committed) <= (last.term, false))?;
        (last.at.elapsed() < if last.unanswered > 0 { PATIENCE } else { COUNTING }).then_some(last.election)
    }

    /// Stands in the next term. The caller has made sure that it disturbs no working leader.
    pub(crate) async fn elect(&self) {
        rare!(ElectionCalled);
        self.host.metrics.elections.inc();
        let voters = self.roster().voters();
        rare!(DemotedVoterStood, !voters.contains(&self.id()));
        let others = voters.iter().filter(|id| **id != self.id()).count();
        self.voting.note_vote(Term(self.term().0 + 1), Election::Own, others);
        drop(self.raft.trigger().elect(false).await);
    }
}
