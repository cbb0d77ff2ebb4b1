//! The topics that this node serves, and its side of creating, changing and deleting one.

mod config;
mod edits;
mod tuning;
mod view;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::time::timeout;

pub(crate) use config::{Described, Kind, Source, TopicConfig};
pub(crate) use edits::{BrokerDefaults, Edit, Edits};
pub(crate) use tuning::{Owner, Pace, Tuning};
use view::View;

use crate::cluster::{
    CatalogEnd, ChangeRegister, CreateTopic, Created, DeleteTopic, Layout, NodeRecord, Placement, ReserveProducerIds,
};
use crate::env::Env;
use crate::partition::Partition;
use crate::peers::{Call, Lane, Peers};
use crate::replicas::Replicas;
use crate::security::{Change, Register};
use crate::types::{Offset, PartitionId, Uuid};
use crate::wire::{ErrorCode, Refusal};

/// How long a change waits for a controller, and then for each of its effects.
const CHANGE_PATIENCE: Duration = Duration::from_secs(10);
/// How long a request that names an unknown topic waits to hear from the controller.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Topic {
    pub(crate) id: Uuid,
    pub(crate) name: String,
    pub(crate) config: TopicConfig,
    pub(crate) min_in_sync: usize,
    pub(crate) placements: Vec<Placement>,
}

impl Topic {
    pub(crate) fn partition(&self, index: i32) -> Result<PartitionId, ErrorCode> {
        let exists = usize::try_from(index).is_ok_and(|index| index < self.placements.len());
        if exists { Ok(PartitionId { topic: self.id, index }) } else { Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) }
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        (0..self.placements.len() as i32).map(|index| PartitionId { topic: self.id, index })
    }
}

/// Asks a node to answer once it has acted on a topic's creation, or on its deletion.
#[derive(Serialize, Deserialize)]
pub(crate) struct Observe {
    topic: Uuid,
    is_deleted: bool,
}

/// Asks a node to answer once it has read the catalog this far.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reach(Offset);

pub(crate) struct Topics {
    env: Env,
    peers: Arc<Peers>,
    replicas: Arc<Replicas>,
    /// Only what is committed, so that clients never see a topic that a crash could take back.
    view: RwLock<View>,
    producer_ids: Mutex<Range<i64>>,
}

impl Topics {
    pub(crate) fn new(env: &Env, replicas: &Arc<Replicas>, peers: Arc<Peers>) -> Self {
        let (env, replicas) = (env.clone(), Arc::clone(replicas));
        Self { env, peers, replicas, view: RwLock::default(), producer_ids: Mutex::new(0..0) }
    }

    /// Whether this node has caught up with the catalog since it started.
    pub(crate) fn is_current(&self) -> bool {
        self.view.read().is_current
    }

    pub(crate) fn named(&self, name: &str) -> Result<Arc<Topic>, ErrorCode> {
        let view = self.view.read();
        view.by_name.get(name).cloned().ok_or(view.unknown(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION))
    }

    pub(crate) fn with_id(&self, id: Uuid) -> Result<Arc<Topic>, ErrorCode> {
        let view = self.view.read();
        view.by_id.get(&id).filter(|_| !id.is_internal()).cloned().ok_or(view.unknown(ErrorCode::UNKNOWN_TOPIC_ID))
    }

    /// Whether this node has heard that the schema registry's partition exists.
    pub(crate) fn has_registry(&self) -> bool {
        self.view.read().by_id.contains_key(&Uuid::SCHEMAS)
    }

    pub(crate) fn is_deleted(&self, id: Uuid) -> bool {
        self.view.read().deleted.contains(&id)
    }

    /// This node's replica, whether or not it leads.
    pub(crate) fn replica(&self, topic: &Topic, index: i32) -> Result<Arc<Partition>, ErrorCode> {
        self.replicas.get(topic.partition(index)?)
    }

    pub(crate) fn partition(&self, name: &str, index: i32) -> Result<Arc<Partition>, ErrorCode> {
        self.replica(&*self.named(name)?, index)
    }

    /// In order of name.
    pub(crate) fn all(&self) -> Vec<Arc<Topic>> {
        self.view.read().by_name.values().cloned().collect()
    }

    pub(crate) fn all_with_internal(&self) -> Vec<Arc<Topic>> {
        self.view.read().by_id.values().cloned().collect()
    }

    /// Each replica on this node with its settings, those of the broker's own partitions too.
    pub(crate) fn replicas_with_settings(&self) -> Vec<(Arc<Partition>, TopicConfig)> {
        let (running, view) = (self.replicas.running(), self.view.read());
        running
            .into_iter()
            .filter_map(|(id, replica)| Some((replica, view.by_id.get(&id.topic)?.config.clone())))
            .collect()
    }

    /// In order of id, removed ones included.
    pub(crate) fn nodes(&self) -> Vec<NodeRecord> {
        self.view.read().nodes.values().cloned().collect()
    }

    pub(crate) fn node(&self, id: i32) -> Option<NodeRecord> {
        self.view.read().nodes.get(&id).cloned()
    }

    /// Waits until this node knows all that the controller had decided. Only then is an unknown topic absent.
    pub(crate) async fn refresh(&self) -> Result<(), ErrorCode> {
        let refreshed = timeout(LOOKUP_PATIENCE, async {
            let end: Offset = self.peers.call_leader(PartitionId::METADATA, &CatalogEnd, LOOKUP_PATIENCE).await.ok()?;
            let is_known = |view: &View| view.is_current && view.end >= end;
            self.peers.liveness.until(|| is_known(&self.view.read()).then_some(())).await;
            Some(())
        });
        refreshed.await.ok().flatten().ok_or(ErrorCode::LEADER_NOT_AVAILABLE)
    }

    /// Refreshes if any of the names is unknown.
    pub(crate) async fn look_up<'a>(&self, mut names: impl Iterator<Item = &'a String>) -> Result<(), ErrorCode> {
        if names.all(|name| self.named(name).is_ok()) { Ok(()) } else { self.refresh().await }
    }

    pub(crate) async fn ask_controller<C: Call>(&self, call: &C) -> Result<C::Reply, Refusal> {
        self.peers.call_leader(PartitionId::METADATA, call, CHANGE_PATIENCE).await.map_err(|refusal| {
            let timed_out = ErrorCode::REQUEST_TIMED_OUT.because("the cluster has no controller that can write");
            if refusal.code.is_passing() { timed_out } else { refusal }
        })
    }

    pub(crate) async fn validate(&self, name: &str, layout: Layout, config: TopicConfig) -> Result<Created, Refusal> {
        self.ask_controller(&CreateTopic { id: None, name: name.to_owned(), layout, config }).await
    }

    /// Returns once every live node knows the topic and it can be written to, unless that takes unusually long.
    pub(crate) async fn create(&self, name: &str, layout: Layout, config: TopicConfig) -> Result<Created, Refusal> {
        let created = self.register_topic(name, layout, config).await?;
        self.await_leaders(created.id, 0..created.partitions as i32).await;
        Ok(created)
    }

    /// As `create`, but its partitions may still be electing their leaders.
    pub(crate) async fn register_topic(
        &self,
        name: &str,
        layout: Layout,
        config: TopicConfig,
    ) -> Result<Created, Refusal> {
        let id = self.env.random.uuid();
        let created = self.ask_controller(&CreateTopic { id: Some(id), name: name.to_owned(), layout, config }).await?;
        self.broadcast(Observe { topic: id, is_deleted: false }).await;
        tracing::debug!("created topic {name} with {} partitions", created.partitions);
        Ok(created)
    }

    /// Returns once the live nodes have removed its files, unless that takes unusually long.
    pub(crate) async fn delete(&self, id: Uuid) -> Result<(), Refusal> {
        self.ask_controller(&DeleteTopic(id)).await?;
        self.broadcast(Observe { topic: id, is_deleted: true }).await;
        Ok(())
    }

    /// Waits until new partitions can be written to, unless that takes unusually long.
    pub(crate) async fn await_leaders(&self, topic: Uuid, indexes: Range<i32>) {
        let (liveness, mut leaderless) =
            (&self.peers.liveness, indexes.map(|index| PartitionId { topic, index }).peekable());
        let all_lead = liveness.until(|| {
            while leaderless.next_if(|partition| liveness.leader(*partition).is_some()).is_some() {}
            (leaderless.peek().is_none() || self.is_deleted(topic)).then_some(())
        });
        drop(timeout(CHANGE_PATIENCE, all_lead).await);
    }

    pub(crate) fn register(&self) -> Arc<Register> {
        Arc::clone(&self.view.read().register)
    }

    /// Returns once every live node has the changes, unless that takes unusually long.
    pub(crate) async fn change_register(&self, changes: Vec<Change>) -> Result<(), Refusal> {
        if !changes.is_empty() {
            self.ask_controller(&ChangeRegister(changes)).await?;
            self.spread().await;
        }
        Ok(())
    }

    pub(crate) fn defaults(&self) -> BrokerDefaults {
        self.view.read().defaults.clone()
    }

    pub(crate) fn settings_of(&self, owner: &Owner) -> Vec<Described> {
        tuning::describe(owner, &self.view.read().tunings)
    }

    pub(crate) fn initial_rebalance_delay(&self) -> Duration {
        tuning::initial_delay(self.peers.id(), &self.view.read().tunings)
    }

    pub(crate) fn pace_of(&self, group: &str) -> Pace {
        self.view.read().tunings.get(&Owner::Group(group.to_owned())).unwrap_or(&Tuning::default()).pace()
    }

    /// Waits until every live node knows all that the controller has decided, unless that takes unusually long.
    pub(crate) async fn spread(&self) {
        if let Ok(end) = self.ask_controller(&CatalogEnd).await {
            self.broadcast(Reach(end)).await;
        }
    }

    pub(crate) async fn on_reach(&self, Reach(end): Reach) -> Result<(), ErrorCode> {
        let is_done = |view: &View| view.end >= end || !view.is_current;
        let reached = self.peers.liveness.until(|| is_done(&self.view.read()).then_some(()));
        timeout(CHANGE_PATIENCE, reached).await.map_err(|_| ErrorCode::REQUEST_TIMED_OUT)
    }

    async fn broadcast(&self, call: impl Call) {
        let nodes = self.peers.liveness.nodes();
        join_all(nodes.iter().map(|node| self.peers.call(node.id.node, Lane::Control, &call, CHANGE_PATIENCE))).await;
    }

    pub(crate) async fn on_observe(&self, Observe { topic, is_deleted }: Observe) -> Result<(), ErrorCode> {
        let is_done = || match is_deleted {
            true => self.is_deleted(topic) && !self.replicas.holds(topic),
            false => self.is_deleted(topic) || self.with_id(topic).is_ok(),
        };
        // A node that is not current yet serves nothing, and is not worth waiting for.
        let observed = self.peers.liveness.until(|| (is_done() || !self.is_current()).then_some(()));
        timeout(CHANGE_PATIENCE, observed).await.map_err(|_| ErrorCode::REQUEST_TIMED_OUT)
    }

    pub(crate) async fn new_producer_id(&self) -> Result<i64, ErrorCode> {
        let taken = timeout(CHANGE_PATIENCE, async {
            let mut ids = self.producer_ids.lock().await;
            if ids.is_empty() {
                *ids = self.ask_controller(&ReserveProducerIds).await.ok()?;
            }
            ids.next()
        });
        taken.await.ok().flatten().ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
    }
}
