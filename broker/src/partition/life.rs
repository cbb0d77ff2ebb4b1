//! Runs a replica through its roles, and keeps track of how it fares.

use std::io;
use std::time::Duration;

use tokio::time::Instant;

use super::Partition;

/// A change of leader must not make every node unready at once, which would take them all out of service.
const LAPSE_GRACE: Duration = Duration::from_secs(3);

/// How this replica has fared.
pub(super) struct Health {
    pub(super) opened_at: Instant,
    /// When it last ceased to be in sync under a leader.
    lapsed_at: Option<Instant>,
    /// It has had all that was committed at some moment since it opened.
    pub(super) has_caught_up: bool,
    /// What a read has found.
    pub(super) damage: Option<String>,
}

impl Health {
    pub(super) fn new(damage: Option<String>) -> Self {
        Self { opened_at: Instant::now(), lapsed_at: None, has_caught_up: false, damage }
    }
}

/// Why a replica's work has ended.
pub(crate) enum Ending {
    /// Its group has let it go, so its files may be removed.
    Released,
    Failed(io::Error),
}

impl Partition {
    /// Follows, stands for election and leads, for as long as the replica works and is wanted. Then call
    /// `step_down` and `stop`.
    pub(crate) async fn run(&self) -> Ending {
        let roles = async {
            loop {
                match self.group.leading_term() {
                    Some(term) => Box::pin(self.lead(term)).await,
                    None => tokio::select! {
                        _ = self.until(|| self.group.leading_term()) => {}
                        () = Box::pin(self.follow()) => return,
                    },
                }
            }
        };
        let lapses = async {
            loop {
                self.until(|| self.lapse().is_none().then_some(())).await;
                self.until(|| self.lapse()).await;
                self.health.lock().lapsed_at = Some(Instant::now());
            }
        };
        let damage = async {
            let found = self.log().damage().wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
            self.health.lock().damage = found;
            self.stir();
            self.liveness().announce();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = damage => never,
            never = lapses => never,
            error = self.group.watch(|| self.stir()) => Ending::Failed(error),
            () = roles => Ending::Released,
        }
    }

    pub(crate) async fn stop(&self) {
        if let Err(error) = self.group.stop().await {
            tracing::debug!("partition {} did not stop cleanly: {error}", self.name);
        }
    }

    pub(crate) fn has_caught_up(&self) -> bool {
        self.health.lock().has_caught_up
    }

    pub(crate) fn damage(&self) -> Option<String> {
        self.health.lock().damage.clone()
    }

    /// Why the node must not count as ready on this replica's account.
    pub(crate) fn unreadiness(&self) -> Option<String> {
        let is_excused = self.health.lock().lapsed_at.is_some_and(|at| at.elapsed() < LAPSE_GRACE);
        self.damage().or_else(|| self.lapse().filter(|_| !is_excused).map(str::to_owned))
    }

    fn lapse(&self) -> Option<&'static str> {
        let id = self.group.id();
        let Some((_, claim)) = self.liveness().claimant(self.id) else { return Some("it has no leader") };
        let should_vote = self.duty.lock().voters.contains(&id.node);
        let is_member = self.has_caught_up() && claim.in_sync.contains(&id);
        (!is_member || (should_vote && !self.group.roster().is_voter(id))).then_some("it is catching up")
    }
}
