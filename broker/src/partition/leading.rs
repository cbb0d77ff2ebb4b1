//! What a replica does while Raft has it lead: claims the partition, reigns while it hears a majority, and hands over.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{Instant, sleep, timeout};

use super::{Gates, Leader, Partition, Reign, Sequencer, TakeOver};
use crate::peers::{Claim, Lane, Mood};
use crate::raft::Command;
use crate::types::{ReplicaId, Term};

/// How long a node must have been back before it is given its leaderships, so that one that flaps gets none.
const PROBATION: Duration = Duration::from_secs(2);
/// How long writes may be held up for one attempt to hand over.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILED_HANDOVER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Heir {
    id: ReplicaId,
    is_urgent: bool,
}

impl Partition {
    /// Returns once `term` is over.
    pub(super) async fn lead(&self, term: Term) {
        self.roll.lock().open(self.group.id(), &self.group.roster(), self.liveness());
        let reigns = async {
            let mut not_before = Instant::now();
            loop {
                self.until(|| self.may_reign(term).then_some(())).await;
                tokio::select! {
                    () = self.until(|| (!self.may_reign(term)).then_some(())) => {}
                    () = self.reign_once(term, &mut not_before) => {}
                }
                rare!(LeaderLostMajority, !self.group.roster().is_quorum(|id| self.liveness().is_live(id.node)));
                self.resign();
            }
        };
        let claims = async {
            let mut wake = self.wake.subscribe();
            while self.group.leading_term() == Some(term) {
                self.publish_claim(term);
                if self.liveness().highest_term(self.id) > term {
                    self.group.heartbeat().await;
                }
                drop(wake.changed().await);
            }
        };
        tokio::select! {
            biased;
            () = claims => {}
            () = reigns => {}
            () = self.tend_members(term) => {}
        }
        self.step_down();
    }

    fn may_reign(&self, term: Term) -> bool {
        let liveness = self.liveness();
        liveness.highest_term(self.id) <= term && self.group.roster().is_quorum(|id| liveness.is_live(id.node))
    }

    fn publish_claim(&self, term: Term) {
        let roster = self.group.roster();
        let in_sync = self.roll.lock().review(self.group.id(), &roster, self.liveness());
        let mut voters: Vec<_> = roster.voters().iter().map(|id| id.node).collect();
        voters.dedup();
        let is_serving = self.leader.lock().is_some();
        self.liveness().claim(self.id, self.may_reign(term).then_some(Claim { term, is_serving, voters, in_sync }));
    }

    /// Feeds sequenced batches to Raft, until it refuses one or another replica is to lead.
    async fn reign_once(&self, term: Term, not_before: &mut Instant) {
        if self.group.settle(term).await.is_none() {
            return std::future::pending().await;
        }
        let mut proposals = self.begin(term);
        let mut feed = pin!(async {
            while let Some(command) = proposals.recv().await
                && self.group.propose(term, command).await
            {}
        });
        let (heir, turn) = tokio::select! {
                   () = &mut feed => return,
                   found = self.ready_heir(*not_before) => found,
        };
        rare!(HandoverBegun);
        self.peers().hold_turn(turn, self.id, term, HANDOVER_PATIENCE);
        // What was accepted is still committed, and its writers hear so.
        *self.leader.lock() = None;
        self.publish_claim(term);
        let handover = async {
            feed.await;
            let end = self.group.settle(term).await?;
            self.group.replicated(heir, end).await.then_some(())?;
            self.resign();
            let call = TakeOver::new(self.id, heir, term);
            self.peers()
                .call(heir.node, Lane::Control, &call, HANDOVER_PATIENCE)
                .await
                .ok()
                .filter(|stands| *stands)?;
            self.host.metrics.handovers.inc();
            // Its election ends this term, and this task with it.
            std::future::pending::<Option<()>>().await
        };
        drop(timeout(HANDOVER_PATIENCE, handover).await);
        rare!(HandoverFailed);
        *not_before = Instant::now() + PAUSE_AFTER_FAILED_HANDOVER;
    }

    fn begin(&self, term: Term) -> mpsc::UnboundedReceiver<Command> {
        self.host.metrics.leader_changes.inc();
        let (proposals, receiver) = mpsc::unbounded_channel();
        let sequencer = Sequencer::new(term, &self.committed.state.lock());
        let number = self.committed.status.borrow().proven.map_or(0, |(reign, _)| reign.number + 1);
        let reign = Reign { term, began: Instant::now(), number };
        self.committed.status.send_modify(|status| {
            (status.reign, status.proven) = (Some(reign), Some((reign, sequencer.next_offset())));
        });
        *self.leader.lock() = Some(Leader { reign, sequencer, gates: Gates::default(), proposals });
        self.publish_claim(term);
        self.stir();
        receiver
    }

    fn resign(&self) {
        *self.leader.lock() = None;
        if self.committed.status.send_if_modified(|status| status.reign.take().is_some()) {
            self.stir();
        }
    }

    pub(crate) fn step_down(&self) {
        self.resign();
        self.liveness().claim(self.id, None);
    }

    /// Waits until another replica should lead, and is so close behind that writes will hardly pause.
    async fn ready_heir(&self, not_before: Instant) -> (ReplicaId, Option<OwnedSemaphorePermit>) {
        tokio::time::sleep_until(not_before).await;
        loop {
            let heir = self.until(|| self.heir()).await;
            let closing_in = async {
                if !heir.is_urgent {
                    sleep(PROBATION).await;
                }
                self.close_in(heir.id).await;
                let turn = self.peers().election_turn(self.id).await;
                // This covers only what was written meanwhile.
                timeout(HANDOVER_PATIENCE, self.close_in(heir.id)).await.map(|()| turn)
            };
            tokio::select! {
                turn = closing_in => if let Ok(turn) = turn {
                    return (heir.id, turn);
                },
                () = self.until(|| (self.heir() != Some(heir)).then_some(())) => {}
            }
        }
    }

    async fn close_in(&self, heir: ReplicaId) {
        if !self.group.replicated(heir, self.group.applied_end()).await {
            std::future::pending().await
        }
    }

    /// The replica that should lead in this one's place, if any.
    fn heir(&self) -> Option<Heir> {
        let (me, duty, roster) = (self.group.id(), self.duty.lock().clone(), self.group.roster());
        let in_sync = self.roll.lock().review(me, &roster, self.liveness());
        let mood = |id: ReplicaId| self.liveness().presence(id.node).map(|presence| presence.mood).unwrap_or_default();
        let place = |id: ReplicaId| duty.voters.iter().position(|node| *node == id.node).unwrap_or(usize::MAX);
        let others = in_sync.into_iter().filter(|id| *id != me && roster.is_voter(*id) && !mood(*id).is_stopping);
        let best = others.min_by_key(|id| (mood(*id).lacks_space, place(*id)))?;
        let has_room = !mood(best).lacks_space;
        let Mood { is_stopping, lacks_space } = mood(me);
        let is_urgent = is_stopping || (lacks_space && has_room) || self.damage().is_some();
        // A leader that has committed its own demotion gets a vote again only by checking in with another.
        let is_preferred = duty.is_current && has_room && (place(best) < place(me) || !roster.is_voter(me));
        (is_urgent || is_preferred).then_some(Heir { id: best, is_urgent })
    }

    /// Whether a stopping node has yet to hand this partition over.
    pub(crate) fn awaits_handover(&self) -> bool {
        self.group.leading_term().is_some_and(|term| self.may_reign(term)) && self.heir().is_some()
    }
}
