//! The controller, which is whoever leads the metadata partition. It only writes down where partitions should be:
//! each node reads that, and each partition's leader brings it about.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use trift_config::broker::limits::MAX_PARTITIONS;

use super::amendments::{self, AddPartitions, Configure, Reassign};
use super::catalog::{Key, Value};
use super::placement::{self, Load, USUAL_COPIES};
use super::status::{self, ClusterStatus};
use super::{Catalog, NodeRecord, NodeState, Placement, TopicRecord, check_name, coordinator_partitions};
use crate::coordinator::{Record, Shards, Turn};
use crate::env::Env;
use crate::peers::{Charter, Liveness, Peers};
use crate::replicas::Replicas;
use crate::security::Change;
use crate::topics::TopicConfig;
use crate::types::{Offset, PartitionId, Uuid};
use crate::wire::{ErrorCode, Refusal};

/// Producer ids that a node takes at once. A restart skips those that it did not use.
const PRODUCER_ID_BLOCK: i64 = 1000;
const ROUND: Duration = Duration::from_millis(500);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Layout {
    /// `None` is three copies, or as many as there are nodes.
    Counts { partitions: usize, copies: Option<usize> },
    /// The nodes of each partition.
    Pinned(Vec<Vec<i32>>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CreateTopic {
    /// The caller chooses it, so that a repeat is known for one. `None` only validates.
    pub(crate) id: Option<Uuid>,
    pub(crate) name: String,
    pub(crate) layout: Layout,
    pub(crate) config: TopicConfig,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Created {
    pub(crate) id: Uuid,
    pub(crate) partitions: usize,
    pub(crate) copies: usize,
}

/// Creates the schema registry's partition, unless it exists.
#[derive(Serialize, Deserialize)]
pub(crate) struct CreateRegistry;

#[derive(Serialize, Deserialize)]
pub(crate) struct DeleteTopic(pub(crate) Uuid);

#[derive(Serialize, Deserialize)]
pub(crate) struct ReserveProducerIds;

#[derive(Serialize, Deserialize)]
pub(crate) struct ChangeRegister(pub(crate) Vec<Change>);

/// Asks how far a node must have read the catalog to know all that is decided.
#[derive(Serialize, Deserialize)]
pub(crate) struct CatalogEnd;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum NodeAction {
    Drain,
    CancelDrain,
    Remove,
}

/// Acts on a node, if one is named, and reports on the cluster.
#[derive(Serialize, Deserialize)]
pub(crate) struct Administer(pub(crate) Option<(NodeAction, i32)>);

pub(crate) struct Controller {
    catalog: Shards<Catalog>,
    replicas: Arc<Replicas>,
    peers: Arc<Peers>,
}

impl Controller {
    pub(crate) fn new(env: &Env, replicas: &Arc<Replicas>, peers: Arc<Peers>) -> Self {
        Self { catalog: Shards::new(env, replicas, Uuid::METADATA, 1), replicas: Arc::clone(replicas), peers }
    }

    /// Stores the records that `decide` returns beside its answer. A new controller first does its chores.
    async fn decide<T>(
        &self,
        decide: impl FnOnce(&Catalog) -> Result<(T, Vec<Record<Catalog>>), Refusal>,
    ) -> Result<T, Refusal> {
        let catalog = self.catalog.get(0).await?;
        let decided = catalog.decide(|turn| {
            self.enrol(turn)?;
            match decide(turn.machine) {
                Ok((answer, records)) => turn.write(None, records).map(|()| Ok(answer)),
                Err(refusal) => Ok(Err(refusal)),
            }
        });
        decided.await?
    }

    /// Records the founding, and every live node that is new or has changed.
    fn enrol(&self, turn: &mut Turn<'_, Catalog>) -> Result<(), ErrorCode> {
        if let Some(charter) = self.peers.charter.get().filter(|_| turn.machine.nodes.is_empty()) {
            turn.write(None, founding_records(charter))?;
        }
        for info in self.peers.liveness.nodes() {
            let state = match turn.machine.nodes.get(&info.id.node) {
                Some(known) if known.info == info => continue,
                Some(known) if known.state == NodeState::Removed && known.info.id == info.id => continue,
                Some(known) if known.state != NodeState::Removed => known.state,
                _ => {
                    tracing::info!(node = info.id.node, "a node has joined the cluster");
                    NodeState::Active
                }
            };
            turn.write(None, turn.machine.with_node(NodeRecord { info, state }))?;
        }
        Ok(())
    }

    /// Does the controller's chores whenever this node is it, for ever.
    pub(crate) async fn run(&self) {
        let liveness = &self.peers.liveness;
        let outlook =
            || (liveness.leader(PartitionId::METADATA).map(|(node, claim)| (node, claim.term)), liveness.nodes());
        loop {
            let seen = outlook();
            if let Ok(catalog) = self.catalog.get(0).await {
                // What fails is tried again in the next round, here or by the next controller.
                let _ = catalog.with(|turn| self.enrol(turn).and_then(|()| complete_removals(turn, liveness)));
                let _ = catalog.with(|turn| complete_moves(turn, liveness));
                // A node that has missed the last commit would otherwise wait for the next.
                if let Ok(metadata) = self.replicas.get(PartitionId::METADATA) {
                    metadata.group().heartbeat().await;
                }
            }
            drop(timeout(ROUND, liveness.until(|| (outlook() != seen).then_some(()))).await);
        }
    }

    pub(crate) async fn on_create(&self, call: CreateTopic) -> Result<Created, Refusal> {
        let describe = |topic: &TopicRecord| Created {
            id: topic.id,
            partitions: topic.partitions.len(),
            copies: topic.partitions.first().map_or(0, |placement| placement.replicas.len()),
        };
        self.decide(|catalog| match call.id.and_then(|id| catalog.topics.get(&id)) {
            Some(earlier) => {
                rare!(CreationRepeated);
                Ok((describe(earlier), Vec::new()))
            }
            None => {
                let is_stored = call.id.is_some();
                let topic = new_topic(catalog, &self.peers.liveness, call)?;
                Ok((describe(&topic), is_stored.then(|| topic.into_record()).into_iter().collect()))
            }
        })
        .await
    }

    pub(crate) async fn on_create_registry(&self) -> Result<(), Refusal> {
        self.decide(|catalog| {
            if catalog.topics.contains_key(&Uuid::SCHEMAS) {
                return Ok(((), Vec::new()));
            }
            let (racks, is_down) = (catalog.active(), |node| !self.peers.liveness.is_live(node));
            let mut load = Load::of(catalog.topics.values().filter(|topic| topic.id.is_internal()));
            let counts = (1, placement::internal_copies(Uuid::SCHEMAS, racks.len()));
            let placed = placement::place(&racks, &mut load, counts, is_down).into_iter().map(|it| catalog.found(it));
            Ok(((), vec![TopicRecord::internal(Uuid::SCHEMAS, "schemas", placed.collect()).into_record()]))
        })
        .await
    }

    pub(crate) async fn on_delete(&self, DeleteTopic(id): DeleteTopic) -> Result<(), Refusal> {
        self.decide(|catalog| {
            let topic = catalog.topics.get(&id).filter(|_| !id.is_internal()).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
            let (partitions, config) = (Vec::new(), TopicConfig::default());
            let deleted = TopicRecord { name: topic.name.clone(), partitions, config, is_deleted: true, ..*topic };
            Ok(((), vec![deleted.into_record()]))
        })
        .await
    }

    pub(crate) async fn on_configure(&self, call: Configure) -> Result<(), Refusal> {
        self.decide(|catalog| Ok(((), amendments::configure(catalog, &call)?))).await
    }

    pub(crate) async fn on_add_partitions(&self, call: AddPartitions) -> Result<Uuid, Refusal> {
        self.decide(|catalog| {
            let topic = amendments::grown(catalog, &call, |node| !self.peers.liveness.is_live(node))?;
            Ok((topic.id, call.id.map(|_| topic.into_record()).into_iter().collect()))
        })
        .await
    }

    pub(crate) async fn on_reassign(&self, call: Reassign) -> Result<Vec<Result<(), Refusal>>, Refusal> {
        self.decide(|catalog| amendments::reassign(catalog, call)).await
    }

    pub(crate) async fn on_reserve_producer_ids(&self) -> Result<Range<i64>, Refusal> {
        self.decide(|catalog| {
            let start = catalog.producer_ids_reserved_below;
            let end = start + PRODUCER_ID_BLOCK;
            Ok((start..end, vec![(Key::ProducerIds, Some(Value::ProducerIdsReservedBelow(end)))]))
        })
        .await
    }

    pub(crate) async fn on_change_register(&self, ChangeRegister(changes): ChangeRegister) -> Result<(), Refusal> {
        let records = changes.into_iter().map(|change| (Key::Register(change.key()), Some(Value::Register(change))));
        self.decide(|_| Ok(((), records.collect()))).await
    }

    pub(crate) async fn on_catalog_end(&self) -> Result<Offset, ErrorCode> {
        let metadata = self.replicas.get(PartitionId::METADATA)?;
        metadata.confirm_lead().await?;
        Ok(metadata.bounds().committed)
    }

    pub(crate) async fn on_administer(&self, Administer(action): Administer) -> Result<ClusterStatus, Refusal> {
        if let Some((action, node)) = action {
            self.decide(|catalog| Ok(((), act_on_node(catalog, action, node)?))).await?;
        }
        let status = self.decide(|catalog| Ok((status::survey(catalog, &self.peers.liveness), Vec::new()))).await?;
        Ok(status.with_readiness(&self.peers).await)
    }
}

fn founding_records(charter: &Charter) -> Vec<Record<Catalog>> {
    let founders = &charter.founders;
    let racks = founders.iter().map(|info| (info.id.node, info.rack.clone())).collect();
    let nodes = founders.iter().map(|info| NodeRecord { info: info.clone(), state: NodeState::Active }.into_record());
    let mut topics = vec![TopicRecord::first_metadata(charter)];
    for (id, name) in [(Uuid::GROUPS, "groups"), (Uuid::TRANSACTIONS, "transactions")] {
        let counts = (coordinator_partitions(), placement::internal_copies(id, founders.len()));
        let placed = placement::place(&racks, &mut Load::of(&topics), counts, |_| false).into_iter().map(|replicas| {
            let founders = founders.iter().map(|info| info.id).filter(|id| replicas.contains(&id.node)).collect();
            Placement::new(replicas, founders)
        });
        topics.push(TopicRecord::internal(id, name, placed.collect()));
    }
    nodes.chain(topics.into_iter().map(TopicRecord::into_record)).collect()
}

fn new_topic(catalog: &Catalog, liveness: &Liveness, call: CreateTopic) -> Result<TopicRecord, Refusal> {
    let CreateTopic { id, name, layout, config } = call;
    check_name(&name)?;
    if catalog.client_topics().any(|topic| topic.name == name) {
        return Err(ErrorCode::TOPIC_ALREADY_EXISTS.because(format!("topic {name} already exists")));
    }
    let (racks, is_pinned) = (catalog.active(), matches!(layout, Layout::Pinned(_)));
    let placed = match layout {
        Layout::Counts { partitions, .. } if partitions > MAX_PARTITIONS => return Err(amendments::too_many()),
        Layout::Counts { partitions, copies } => {
            let (copies, nodes) = (copies.unwrap_or(racks.len().min(USUAL_COPIES)), racks.len());
            if !(1..=nodes).contains(&copies) {
                let problem = format!("the replication factor is {copies}, and the active brokers number {nodes}");
                return Err(ErrorCode::INVALID_REPLICATION_FACTOR.because(problem));
            }
            let is_down = |node| !liveness.is_live(node);
            placement::place(&racks, &mut Load::of(catalog.client_topics()), (partitions, copies), is_down)
        }
        Layout::Pinned(placed) => {
            amendments::check_assignments(&racks, &placed, placed.first().map_or(0, Vec::len))?;
            placed
        }
    };
    let partitions = placed.into_iter().map(|replicas| catalog.found(replicas));
    let (id, partitions) = (id.unwrap_or_default(), partitions.collect());
    let topic = TopicRecord { id, name, partitions, config, is_pinned, grown_by: None, is_deleted: false };
    amendments::check_room(catalog, &topic)?;
    Ok(topic)
}

fn act_on_node(catalog: &Catalog, action: NodeAction, id: i32) -> Result<Vec<Record<Catalog>>, Refusal> {
    let refuse = |problem: String| Err(ErrorCode::INVALID_REQUEST.because(problem));
    let Some(node) = catalog.nodes.get(&id) else { return refuse(format!("the cluster has no node {id}")) };
    let state = match (action, node.state) {
        (NodeAction::Remove, NodeState::Removed) | (NodeAction::Drain, NodeState::Leaving) => return Ok(Vec::new()),
        (_, NodeState::Removed) => return refuse(format!("node {id} has been removed")),
        (NodeAction::Drain, _) => NodeState::Draining,
        (NodeAction::CancelDrain, _) => NodeState::Active,
        (NodeAction::Remove, _) => NodeState::Leaving,
    };
    if node.state == NodeState::Active && state != NodeState::Active {
        let left = catalog.active().len() - 1;
        let copies = |topic: &TopicRecord| topic.partitions.iter().map(|it| it.replicas.len()).max().unwrap_or(0);
        if left == 0 {
            return refuse(format!("node {id} is the only active one: add another first"));
        }
        if let Some(topic) = catalog.client_topics().find(|topic| copies(topic) > left) {
            let (name, copies) = (&topic.name, copies(topic));
            return refuse(format!(
                "topic {name} has {copies} replicas, and {left} nodes would be left: add one first"
            ));
        }
    }
    Ok(catalog.with_node(NodeRecord { info: node.info.clone(), state }))
}

/// Ends each reassignment whose partition has the voters that it should.
fn complete_moves(turn: &mut Turn<'_, Catalog>, liveness: &Liveness) -> Result<(), ErrorCode> {
    let voters = |id| liveness.claimant(id).map(|(_, claim)| claim.voters.clone());
    let settled = turn.machine.client_topics().filter_map(|topic| amendments::settled(topic, voters));
    let records: Vec<_> = settled.map(TopicRecord::into_record).collect();
    if records.is_empty() { Ok(()) } else { turn.write(None, records) }
}

fn complete_removals(turn: &mut Turn<'_, Catalog>, liveness: &Liveness) -> Result<(), ErrorCode> {
    if turn.machine.nodes.values().any(|node| node.state == NodeState::Leaving) {
        for node in status::survey(turn.machine, liveness).nodes {
            if node.record.state == NodeState::Leaving && node.replicas == 0 {
                rare!(NodeRemoved);
                tracing::info!(node = node.record.info.id.node, "a node has left the cluster");
                turn.write(None, vec![NodeRecord { state: NodeState::Removed, ..node.record }.into_record()])?;
            }
        }
    }
    Ok(())
}
