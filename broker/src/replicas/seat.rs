//! The life of this node's replica of one partition: opening, failing, being rebuilt, and leaving.
//!
//! Files are removed only on proof: the topic is deleted, the group has let the replica go, or the replica cannot run
//! and a majority works without it. A replica that follows removed files has a new incarnation.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Replicas;
use crate::partition::{ConfirmLead, Duty, Ending, Partition};
use crate::raft::{self, Blueprint, Host};
use crate::stored;
use crate::types::{PartitionId, ReplicaId};

const RETRY_PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(8));

/// What the catalog says about a partition.
#[derive(Clone, PartialEq)]
pub(crate) struct Plan {
    /// Of its folder.
    pub(crate) name: String,
    pub(crate) founders: BTreeSet<ReplicaId>,
    pub(crate) segment_bytes: u64,
    pub(crate) duty: Duty,
}

/// A seat's entry in the node store. A founder that still has its first replica needs none.
#[derive(Serialize, Deserialize)]
enum Tenure {
    Held(ReplicaId),
    /// Whatever files remain are to be removed.
    Retired,
}

enum State {
    Starting,
    Running(Arc<Partition>),
    Broken(String),
}

/// What to do once a replica no longer runs.
enum Next {
    /// Look at the plan again.
    Review,
    Retire,
    /// Its files are gone.
    Vacate,
    Retry(io::Error),
    Rebuild(io::Error),
}

pub(super) struct Seat {
    id: PartitionId,
    name: String,
    /// `None` once the topic is deleted.
    plan: watch::Sender<Option<Plan>>,
    state: Mutex<State>,
    /// What a read has found in the present files.
    damage: Mutex<Option<String>>,
}

impl Seat {
    pub(super) fn new(id: PartitionId, name: String, plan: Option<Plan>) -> Self {
        Self { id, name, plan: watch::Sender::new(plan), state: Mutex::new(State::Starting), damage: Mutex::new(None) }
    }

    pub(super) fn replan(&self, plan: Option<Plan>) {
        self.plan.send_replace(plan);
        self.pass_duty_on();
    }

    fn pass_duty_on(&self) {
        if let (State::Running(partition), Some(plan)) = (&*self.state.lock(), &*self.plan.borrow()) {
            partition.assign(&plan.duty);
        }
    }

    pub(super) fn partition(&self) -> Option<Arc<Partition>> {
        match &*self.state.lock() {
            State::Running(partition) => Some(Arc::clone(partition)),
            State::Starting | State::Broken(_) => None,
        }
    }

    fn is_wanted(&self, node: i32) -> bool {
        self.plan.borrow().as_ref().is_some_and(|plan| plan.duty.includes(node))
    }

    pub(super) fn unreadiness(&self, node: i32) -> Option<String> {
        let reason = match &*self.state.lock() {
            _ if !self.is_wanted(node) => None,
            State::Starting => Some("it is opening".to_owned()),
            State::Running(partition) => partition.unreadiness(),
            State::Broken(reason) => Some(reason.clone()),
        };
        reason.map(|reason| format!("{}: {reason}", self.name))
    }

    /// Runs until the node stops or the seat is given up.
    pub(super) async fn keep(self: Arc<Self>, replicas: Arc<Replicas>) {
        let (host, mut pause) = (&replicas.host, RETRY_PAUSES.0);
        while !replicas.stop.is_cancelled() {
            let Some(plan) = self.plan.borrow().clone() else { return self.destroy(&replicas).await };
            let started = Instant::now();
            let mut next = self.occupy(&replicas, plan).await;
            if let Next::Rebuild(error) = next {
                self.report(&replicas, error);
                next =
                    self.unless_over(&replicas, self.until_spared(host)).await.map_or(Next::Review, |()| Next::Retire);
                self.damage.lock().get_or_insert_default();
            }
            if let Next::Retire = next {
                next = self.retire(&replicas).await.map_or_else(Next::Retry, |()| Next::Vacate);
            }
            match next {
                Next::Vacate if self.vacate(&replicas) => return,
                Next::Retry(error) => {
                    self.report(&replicas, error);
                    pause = if started.elapsed() > RETRY_PAUSES.1 { RETRY_PAUSES.0 } else { pause };
                    self.unless_over(&replicas, sleep(pause)).await;
                    pause = (2 * pause).min(RETRY_PAUSES.1);
                }
                _ => {}
            }
        }
    }

    /// Waits until the group proves to have a majority without this replica. A leader's claim is no proof: it counts
    /// live nodes, whose replicas may have failed too.
    async fn until_spared(&self, host: &Host) {
        while host.peers.call_leader(self.id, &ConfirmLead(self.id), RETRY_PAUSES.1).await.is_err() {
            sleep(RETRY_PAUSES.0).await;
        }
    }

    /// Runs `task`, unless the node stops or the topic is deleted first.
    async fn unless_over<T>(&self, replicas: &Replicas, task: impl Future<Output = T>) -> Option<T> {
        let mut plan = self.plan.subscribe();
        tokio::select! {
            biased;
            () = replicas.stop.cancelled() => None,
            _ = plan.wait_for(Option::is_none) => None,
            done = task => Some(done),
        }
    }

    fn report(&self, replicas: &Replicas, error: io::Error) {
        let reason = error.to_string();
        let before = std::mem::replace(&mut *self.state.lock(), State::Broken(reason.clone()));
        if !matches!(before, State::Broken(earlier) if earlier == reason) {
            tracing::error!(partition = %self.name, "a partition is not running on this node: {reason}");
        }
        replicas.first_fault.lock().get_or_insert(error);
        replicas.host.peers.liveness.announce();
    }

    /// Opens the replica, runs it and stops it.
    async fn occupy(&self, replicas: &Replicas, plan: Plan) -> Next {
        let Some(turn) = self.unless_over(replicas, replicas.disk_turns.acquire()).await else { return Next::Review };
        let Plan { name, founders, segment_bytes, .. } = plan;
        let me = replicas.host.peers.me.id;
        let (is_founder, is_wanted) = (founders.contains(&me), self.is_wanted(me.node));
        let id = match self.on_disk(replicas, move |host, name| take_seat(host, name, is_founder, is_wanted)).await {
            Ok(Some(id)) => id,
            Ok(None) => return Next::Vacate,
            Err(error) => return Next::Retry(error),
        };
        let (blueprint, damage) =
            (Blueprint { partition: self.id, name, id, founders, segment_bytes }, self.damage.lock().clone());
        let partition = match Box::pin(Partition::open(&replicas.host, &blueprint, damage)).await {
            Ok(partition) => partition,
            // The data folder's own version was accepted, so another within it is damage too.
            Err(error) if stored::is_damage(&error) || stored::is_other_format(&error) => {
                rare!(DamageFoundAtStart);
                return Next::Rebuild(error);
            }
            Err(error) => return Next::Retry(error),
        };
        rare!(ReplicaReopened, matches!(*self.state.lock(), State::Broken(_)));
        drop(turn);
        *self.state.lock() = State::Running(Arc::clone(&partition));
        self.pass_duty_on();
        replicas.host.metrics.partitions.inc();
        replicas.host.peers.liveness.announce();
        let ending = self.unless_over(replicas, partition.run()).await;
        *self.state.lock() = State::Starting;
        replicas.host.metrics.partitions.dec();
        partition.step_down();
        let _turn = replicas.disk_turns.acquire().await;
        Box::pin(partition.stop()).await;
        *self.damage.lock() = partition.damage().or_else(|| partition.log().damage().borrow().clone());
        match ending {
            None => Next::Review,
            Some(Ending::Released) => Next::Retire,
            Some(Ending::Failed(error)) if partition.log().may_reopen() => Next::Retry(error),
            Some(Ending::Failed(error)) => Next::Rebuild(error),
        }
    }

    async fn retire(&self, replicas: &Replicas) -> io::Result<()> {
        rare!(ReplicaRetiring);
        let retired = self.on_disk(replicas, |host, name| {
            host.store.put(&tenure_key(name), Some(&stored::encode(&Tenure::Retired)))?;
            clear(host, name)
        });
        retired.await?;
        if self.damage.lock().take().is_some() {
            tracing::warn!(partition = %self.name, "fetching a partition anew from its leader");
            rare!(ReplicaRebuilt);
            replicas.host.metrics.rebuilt_replicas.inc();
        }
        Ok(())
    }

    /// Gives the seat up, unless it is wanted again.
    fn vacate(&self, replicas: &Replicas) -> bool {
        let mut seats = replicas.seats.write();
        let leaves = !self.is_wanted(replicas.host.peers.id());
        if leaves {
            seats.remove(&self.id);
        }
        leaves
    }

    async fn destroy(&self, replicas: &Replicas) {
        let _turn = replicas.disk_turns.acquire().await;
        rare!(TopicDestroying);
        let removed = self.on_disk(replicas, |host, name| {
            host.store.put(&tenure_key(name), None)?;
            clear(host, name)
        });
        if let Err(error) = removed.await {
            tracing::warn!("cannot remove a deleted partition, so the next start tries again: {error}");
        }
        self.vacate(replicas);
        replicas.host.peers.liveness.announce();
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        replicas: &Replicas,
        job: impl FnOnce(&Host, &str) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (host, name) = (Arc::clone(&replicas.host), self.name.clone());
        replicas.host.disk.run(move || job(&host, &name)).await
    }
}

fn tenure_key(name: &str) -> String {
    format!("seat/{name}")
}

/// Blocks.
fn clear(host: &Host, name: &str) -> io::Result<()> {
    match raft::forget_group(host, name) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        // Files that came back after a power loss would pass for the next replica's.
        _ => host.disk.sync_dir(&host.folder),
    }
}

/// Returns the id of the replica that has the seat, or of a new one if one is wanted. Blocks.
fn take_seat(host: &Host, name: &str, is_founder: bool, is_wanted: bool) -> io::Result<Option<ReplicaId>> {
    let (key, own) = (tenure_key(name), host.peers.me.id);
    match host.store.get(&key)?.map(|bytes| stored::decode(&key, &bytes)).transpose()? {
        Some(Tenure::Held(id)) => return Ok(Some(id)),
        Some(Tenure::Retired) if !is_wanted => return clear(host, name).map(|()| None),
        Some(Tenure::Retired) => clear(host, name)?,
        None if is_founder => return Ok(Some(own)),
        None => {}
    }
    let id = ReplicaId { node: own.node, incarnation: host.random.next_u64() };
    host.store.put(&key, Some(&stored::encode(&Tenure::Held(id))))?;
    Ok(Some(id))
}
