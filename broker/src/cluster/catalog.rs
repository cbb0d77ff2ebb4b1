//! The state machine of the metadata partition: the nodes, the topics with their placement, and the producer ids given
//! out. No record is ever deleted, so a node can follow the partition from any offset, compacted or not.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trift_config::broker::limits::MAX_TOPIC_NAME_BYTES;

use super::placement::{self, Racks};
use crate::coordinator::{Machine, Origin, Record};
use crate::peers::{Charter, NodeInfo};
use crate::security::{Change, RegisterKey};
use crate::topics::{BrokerDefaults, Owner, TopicConfig, Tuning};
use crate::types::{PartitionId, ReplicaId, Uuid};
use crate::wire::{ErrorCode, Refusal};

/// Kafka's tools take these for the broker's own. Here the coordinators' partitions belong to no topic.
const RESERVED_NAMES: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__cluster_metadata"];

#[derive(Serialize, Deserialize)]
pub(crate) enum Key {
    Node(i32),
    ProducerIds,
    Topic(Uuid),
    Defaults,
    Register(RegisterKey),
    Tuning(Owner),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Value {
    Node(NodeRecord),
    ProducerIdsReservedBelow(i64),
    Topic(TopicRecord),
    Defaults(BrokerDefaults),
    Register(Change),
    Tuning(Owner, Tuning),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum NodeState {
    Active,
    /// It is given no replicas.
    Draining,
    /// Draining, and removed once it is empty.
    Leaving,
    Removed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeRecord {
    pub(crate) info: NodeInfo,
    pub(crate) state: NodeState,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Placement {
    /// Where the partition should be, the preferred leader first. Its Raft group follows at its own pace.
    pub(crate) replicas: Vec<i32>,
    /// The group's first voters, which never change.
    pub(crate) founders: Vec<ReplicaId>,
    /// Where it was before a reassignment that is still under way. Empty otherwise.
    pub(crate) moved_from: Vec<i32>,
}

impl Placement {
    pub(super) fn new(replicas: Vec<i32>, founders: Vec<ReplicaId>) -> Self {
        Self { replicas, founders, moved_from: Vec::new() }
    }

    /// Whether the partition's leader has every replica that it should.
    pub(crate) fn is_met_by(&self, claim: &crate::peers::Claim) -> bool {
        self.replicas.iter().all(|node| claim.counts_on(*node))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TopicRecord {
    pub(crate) id: Uuid,
    pub(crate) name: String,
    pub(crate) partitions: Vec<Placement>,
    pub(crate) config: TopicConfig,
    /// A client chose the nodes, so a replica moves only off one that is drained.
    pub(crate) is_pinned: bool,
    /// The call that last added partitions, so that a repeat is known for one.
    pub(crate) grown_by: Option<Uuid>,
    /// A deleted topic keeps its record, as files are removed only on such proof and never for being unknown.
    pub(crate) is_deleted: bool,
}

impl TopicRecord {
    /// The one record that cannot come from the catalog, since it says where the catalog is.
    pub(crate) fn first_metadata(charter: &Charter) -> Self {
        let voters = placement::internal_copies(Uuid::METADATA, charter.founders.len());
        let founders: Vec<_> = charter.founders[..voters].iter().map(|founder| founder.id).collect();
        let placement = Placement::new(founders.iter().map(|id| id.node).collect(), founders);
        Self::internal(Uuid::METADATA, "metadata", vec![placement])
    }

    pub(super) fn internal(id: Uuid, name: &str, partitions: Vec<Placement>) -> Self {
        let (name, config) = (name.to_owned(), TopicConfig::internal());
        Self { id, name, partitions, config, is_pinned: false, grown_by: None, is_deleted: false }
    }

    pub(crate) fn placements(&self) -> impl Iterator<Item = (PartitionId, &Placement)> {
        (0..).map(|index| PartitionId { topic: self.id, index }).zip(&self.partitions)
    }

    pub(super) fn into_record(self) -> Record<Catalog> {
        (Key::Topic(self.id), Some(Value::Topic(self)))
    }
}

impl NodeRecord {
    pub(super) fn into_record(self) -> Record<Catalog> {
        (Key::Node(self.info.id.node), Some(Value::Node(self)))
    }
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) nodes: BTreeMap<i32, NodeRecord>,
    pub(crate) topics: BTreeMap<Uuid, TopicRecord>,
    pub(crate) defaults: Option<BrokerDefaults>,
    pub(crate) tunings: BTreeMap<Owner, Tuning>,
    /// The latest change to each user and ACL.
    pub(crate) register: BTreeMap<RegisterKey, Change>,
    pub(super) producer_ids_reserved_below: i64,
}

impl Machine for Catalog {
    type Key = Key;
    type Value = Value;

    fn apply(&mut self, _origin: Origin, _key: Key, value: Option<Value>) {
        match value {
            Some(Value::Node(node)) => drop(self.nodes.insert(node.info.id.node, node)),
            Some(Value::ProducerIdsReservedBelow(end)) => self.producer_ids_reserved_below = end,
            Some(Value::Topic(topic)) => drop(self.topics.insert(topic.id, topic)),
            Some(Value::Defaults(defaults)) => self.defaults = Some(defaults),
            Some(Value::Register(change)) => drop(self.register.insert(change.key(), change)),
            Some(Value::Tuning(owner, tuning)) => drop(self.tunings.insert(owner, tuning)),
            None => {}
        }
    }
}

impl Catalog {
    /// The topics that clients see.
    pub(super) fn client_topics(&self) -> impl Iterator<Item = &TopicRecord> {
        self.topics.values().filter(|topic| !topic.is_deleted && !topic.id.is_internal())
    }

    pub(super) fn client_topic(&self, name: &str) -> Result<&TopicRecord, Refusal> {
        let unknown = || ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.because(format!("there is no topic {name}"));
        self.client_topics().find(|topic| topic.name == name).ok_or_else(unknown)
    }

    /// A new partition on `replicas`, which must be known nodes.
    pub(super) fn found(&self, replicas: Vec<i32>) -> Placement {
        let founders = replicas.iter().map(|node| self.nodes[node].info.id).collect();
        Placement::new(replicas, founders)
    }

    /// The nodes that take replicas.
    pub(super) fn active(&self) -> Racks {
        let active = self.nodes.iter().filter(|(_, node)| node.state == NodeState::Active);
        active.map(|(id, node)| (*id, node.info.rack.clone())).collect()
    }

    /// The records that store `node`, and move what must move on its account. Decides, and changes nothing.
    pub(super) fn with_node(&self, node: NodeRecord) -> Vec<Record<Self>> {
        let (before, mut after) = (self.active(), self.active());
        match node.state {
            NodeState::Active => after.insert(node.info.id.node, node.info.rack.clone()),
            _ => after.remove(&node.info.id.node),
        };
        let mut records = vec![node.into_record()];
        // The broker's own partitions are light, and must not tip the balance of the others.
        for internal in [true, false].into_iter().filter(|_| before != after) {
            let alike = self.topics.values().filter(|topic| !topic.is_deleted && topic.id.is_internal() == internal);
            let mut topics: Vec<_> = alike.cloned().collect();
            placement::rebalance(&mut topics, &after);
            let moved = topics.into_iter().filter(|topic| *topic != self.topics[&topic.id]);
            records.extend(moved.map(TopicRecord::into_record));
        }
        records
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), Refusal> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if matches!(name, "" | "." | "..") || name.len() > MAX_TOPIC_NAME_BYTES || !name.bytes().all(is_legal) {
        let rule = format!("a topic's name is 1 to {MAX_TOPIC_NAME_BYTES} ASCII letters, digits, '.', '_' and '-'");
        return Err(ErrorCode::INVALID_TOPIC.because(rule));
    }
    if RESERVED_NAMES.contains(&name) {
        return Err(ErrorCode::INVALID_TOPIC.because(format!("the name {name} is reserved")));
    }
    Ok(())
}
