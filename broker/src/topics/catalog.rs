//! The state machine of the metadata partition: the cluster, its topics, and the producer ids given out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trift_config::broker::limits::{MAX_PARTITIONS, MAX_TOPIC_NAME_BYTES};

use super::config::TopicConfig;
use crate::coordinator::{Machine, Origin, Record};
use crate::types::Uuid;
use crate::wire::{ErrorCode, Refusal};

/// Producer ids reserved by one record. A restart skips those that were not used.
const PRODUCER_ID_BLOCK: i64 = 1000;

/// Kafka's tools take these for the broker's own. Here the coordinators' partitions belong to no topic.
const RESERVED_NAMES: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__cluster_metadata"];

#[derive(Serialize, Deserialize)]
pub(super) enum Key {
    Cluster,
    ProducerIds,
    Topic(Uuid),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Value {
    Cluster(Cluster),
    ProducerIdsReservedBelow(i64),
    Topic(TopicRecord),
}

/// What is fixed when a cluster is founded.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Cluster {
    pub(crate) id: Uuid,
    pub(crate) group_partitions: usize,
    pub(crate) transaction_partitions: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TopicRecord {
    pub(super) id: Uuid,
    pub(super) name: String,
    /// The nodes of each partition.
    pub(super) replicas: Vec<Vec<i32>>,
    pub(super) config: TopicConfig,
    /// A deleted topic keeps its record, as files are removed only on such proof and never for being unknown.
    pub(super) deleted: bool,
}

impl TopicRecord {
    /// The id keeps a topic apart from a deleted one of the same name. The name is there for people.
    pub(super) fn folders(&self) -> impl Iterator<Item = String> {
        let name = &self.name[..self.name.len().min(200)];
        (0..self.replicas.len()).map(move |index| format!("{name}-{index}.{}", self.id))
    }

    pub(super) fn into_record(self) -> Record<Catalog> {
        (Key::Topic(self.id), Some(Value::Topic(self)))
    }
}

#[derive(Default)]
pub(super) struct Catalog {
    pub(super) cluster: Option<Cluster>,
    pub(super) topics: BTreeMap<Uuid, TopicRecord>,
    producer_ids_reserved_below: i64,
    /// `None` until this run has reserved a block.
    next_producer_id: Option<i64>,
}

impl Machine for Catalog {
    type Key = Key;
    type Value = Value;

    fn apply(&mut self, _origin: Origin, key: Key, value: Option<Value>) {
        match (key, value) {
            (_, Some(Value::Cluster(cluster))) => self.cluster = Some(cluster),
            (_, Some(Value::ProducerIdsReservedBelow(end))) => self.producer_ids_reserved_below = end,
            (_, Some(Value::Topic(topic))) => drop(self.topics.insert(topic.id, topic)),
            (Key::Topic(id), None) => drop(self.topics.remove(&id)),
            (Key::Cluster | Key::ProducerIds, None) => {}
        }
    }
}

impl Catalog {
    pub(super) fn check_new_topic(&self, name: &str, partitions: usize) -> Result<(), Refusal> {
        check_name(name)?;
        let live = || self.topics.values().filter(|topic| !topic.deleted);
        if live().any(|topic| topic.name == name) {
            return Err(ErrorCode::TOPIC_ALREADY_EXISTS.because(format!("topic {name} already exists")));
        }
        let room = MAX_PARTITIONS.saturating_sub(live().map(|topic| topic.replicas.len()).sum());
        if partitions > room {
            let message = format!("a node holds up to {MAX_PARTITIONS} partitions, and has room for {room} more");
            return Err(ErrorCode::INVALID_PARTITIONS.because(message));
        }
        Ok(())
    }

    /// An id that was never given out, and the record that must commit before it is.
    pub(super) fn take_producer_id(&mut self) -> (i64, Option<Record<Self>>) {
        let id = self.next_producer_id.unwrap_or(self.producer_ids_reserved_below);
        self.next_producer_id = Some(id + 1);
        let reservation = (Key::ProducerIds, Some(Value::ProducerIdsReservedBelow(id + PRODUCER_ID_BLOCK)));
        (id, (id >= self.producer_ids_reserved_below).then_some(reservation))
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
