//! Every replica that runs on this node, of the broker's own partitions too.

mod seat;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use seat::Plan;
use seat::Seat;

use crate::partition::Partition;
use crate::raft::{Host, To};
use crate::types::{PartitionId, Uuid};
use crate::wire::ErrorCode;

/// Replicas that open or stop at once. They share their syncs, and each takes a thread while it waits.
const CONCURRENCY: usize = 64;

/// The id keeps a topic apart from a deleted one of the same name. The name is there for people.
pub(crate) fn folder_name(topic_name: &str, id: PartitionId) -> String {
    format!("{}-{}.{}", &topic_name[..topic_name.len().min(200)], id.index, id.topic)
}

fn parse_folder_name(name: &str) -> Option<PartitionId> {
    let (rest, topic) = name.rsplit_once('.')?;
    Some(PartitionId {
        topic: Uuid(u128::from_str_radix(topic, 16).ok()?),
        index: rest.rsplit_once('-')?.1.parse().ok()?,
    })
}

pub(crate) struct Replicas {
    host: Arc<Host>,
    seats: RwLock<BTreeMap<PartitionId, Arc<Seat>>>,
    /// The folders that were there at the start, and have no seat yet. None is removed for being unknown.
    unclaimed: Mutex<BTreeMap<PartitionId, String>>,
    first_fault: Mutex<Option<io::Error>>,
    disk_turns: Semaphore,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Replicas {
    /// `folders` are the names in the host's folder.
    pub(crate) fn new(host: Arc<Host>, folders: Vec<String>) -> Arc<Self> {
        let unclaimed = folders.into_iter().filter_map(|name| Some((parse_folder_name(&name)?, name)));
        Arc::new(Self {
            host,
            seats: RwLock::default(),
            unclaimed: Mutex::new(unclaimed.collect()),
            first_fault: Mutex::new(None),
            disk_turns: Semaphore::new(CONCURRENCY),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        })
    }

    /// Runs a replica if this node should have one or still has one, and passes the plan on to it.
    ///
    /// A founder has one until its group lets it go. The partition may have been moved before it ever ran, and only
    /// its founders can elect the leader that makes the move.
    pub(crate) fn follow(self: &Arc<Self>, id: PartitionId, plan: Plan) {
        let (mut seats, me) = (self.seats.write(), self.host.peers.me.id);
        if let Some(seat) = seats.get(&id) {
            seat.replan(Some(plan));
        } else if self.unclaimed.lock().remove(&id).is_some()
            || plan.duty.includes(me.node)
            || plan.founders.contains(&me)
        {
            seats.insert(id, self.start(id, plan.name.clone(), Some(plan)));
        }
    }

    /// Stops a deleted topic's replicas, and removes their files.
    pub(crate) fn destroy(self: &Arc<Self>, topic: Uuid) {
        let range = PartitionId { topic, index: 0 }..=PartitionId { topic, index: i32::MAX };
        let mut seats = self.seats.write();
        seats.range(range.clone()).for_each(|(_, seat)| seat.replan(None));
        for (id, name) in self.unclaimed.lock().extract_if(range, |_, _| true) {
            rare!(DeletedTopicClearedAtStart);
            seats.insert(id, self.start(id, name, None));
        }
    }

    fn start(self: &Arc<Self>, id: PartitionId, name: String, plan: Option<Plan>) -> Arc<Seat> {
        let seat = Arc::new(Seat::new(id, name, plan));
        self.tasks.spawn(Arc::clone(&seat).keep(Arc::clone(self)));
        seat
    }

    /// This node's replica, whether or not it leads.
    pub(crate) fn get(&self, id: PartitionId) -> Result<Arc<Partition>, ErrorCode> {
        self.seats.read().get(&id).and_then(|seat| seat.partition()).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    /// The replica that a message is for.
    pub(crate) fn addressee<M>(&self, call: &To<M>) -> Result<Arc<Partition>, ErrorCode> {
        let found = self.get(call.partition).ok().filter(|partition| partition.group().id() == call.replica);
        found.ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    pub(crate) fn running(&self) -> Vec<(PartitionId, Arc<Partition>)> {
        self.seats.read().iter().filter_map(|(id, seat)| Some((*id, seat.partition()?))).collect()
    }

    /// Whether any of a topic's replicas is here.
    pub(crate) fn holds(&self, topic: Uuid) -> bool {
        self.seats.read().range(PartitionId { topic, index: 0 }..).next().is_some_and(|(id, _)| id.topic == topic)
    }

    /// Up to `limit` replicas that are not ready, each with the reason.
    pub(crate) fn unready(&self, limit: usize) -> Vec<String> {
        let seats: Vec<_> = self.seats.read().values().cloned().collect();
        let mut reasons: Vec<_> =
            seats.iter().filter_map(|seat| seat.unreadiness(self.host.peers.id())).take(limit).collect();
        // A replica that was being moved away counts until it has been replaced, even if it was lost with a disk.
        let votes =
            |id| self.get(id).is_ok_and(|partition| partition.group().roster().is_voter(partition.group().id()));
        if reasons.is_empty() && !self.host.peers.liveness.expected_votes().into_iter().all(votes) {
            reasons.push("a partition still counts on a replica that this node has lost".to_owned());
        }
        reasons
    }

    pub(crate) fn all_lead(&self) -> bool {
        let leads = |partition: Arc<Partition>| partition.reign().is_some() && partition.has_caught_up();
        self.seats.read().values().all(|seat| seat.partition().is_some_and(leads))
    }

    /// The first error that stopped a replica or kept it from opening.
    pub(crate) fn take_fault(&self) -> Option<io::Error> {
        self.first_fault.lock().take()
    }

    pub(crate) async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
