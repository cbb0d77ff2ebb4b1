//! Metadata. A topic that it creates is ready in the same response.

use std::sync::Arc;

use super::{Api, Call, NO_OPERATIONS, distinct};
use crate::node::Node;
use crate::topics::{Topic, TopicConfig, check_name};
use crate::types::Uuid;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 3, name: "Metadata", versions: 0..=12, flexible_from: 9 };

message! {
    struct Request {
        topics: Option<Vec<TopicQuery>>,
        allow_creation: bool [4..] = true,
        include_cluster_operations: bool [8..=10],
        include_topic_operations: bool [8..],
    }
    struct TopicQuery { id: Uuid [10..], name: Option<String> }

    struct Response {
        throttle_ms: i32 [3..],
        brokers: Vec<BrokerInfo>,
        cluster_id: Option<String> [2..],
        controller_id: i32 [1..] = -1,
        topics: Vec<TopicInfo>,
        cluster_operations: i32 [8..=10] = NO_OPERATIONS,
    }
    struct BrokerInfo { id: i32, host: String, port: i32, rack: Option<String> [1..] }
    struct TopicInfo {
        error: ErrorCode,
        name: Option<String>,
        id: Uuid [10..],
        is_internal: bool [1..],
        partitions: Vec<PartitionInfo>,
        operations: i32 [8..] = NO_OPERATIONS,
    }
    struct PartitionInfo {
        error: ErrorCode,
        index: i32,
        leader: i32,
        leader_epoch: i32 [7..] = -1,
        replicas: Vec<i32>,
        in_sync: Vec<i32>,
        offline: Vec<i32> [5..],
    }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let (node, id) = (call.node, call.node.settings.node_id);
    let mut topics = Vec::new();
    // Version 0 has no null, and asks for all topics with an empty list.
    match request.topics.filter(|queries| call.version > 0 || !queries.is_empty()) {
        None => topics.extend(node.topics.all().iter().map(|topic| describe(topic, id))),
        Some(queries) => {
            for query in distinct(queries, |query| (query.id, query.name.clone().filter(|_| query.id == Uuid(0)))) {
                let found = match &query.name {
                    Some(name) if query.id == Uuid(0) => find_or_create(node, name, request.allow_creation).await,
                    _ => node.topics.with_id(query.id),
                };
                let name = query.name.or_else(|| (call.version < 12).then(String::new));
                let missing = |error| TopicInfo { error, name, id: query.id, ..Default::default() };
                topics.push(found.map_or_else(missing, |topic| describe(&topic, id)));
            }
        }
    }
    let broker = &call.client.broker;
    Response {
        brokers: vec![BrokerInfo { id, host: broker.host.clone(), port: broker.port.into(), rack: None }],
        cluster_id: Some(node.topics.cluster.id.to_string()),
        controller_id: id,
        topics,
        ..Default::default()
    }
}

async fn find_or_create(node: &Node, name: &str, client_allows: bool) -> Result<Arc<Topic>, ErrorCode> {
    check_name(name).map_err(|refusal| refusal.code)?;
    if node.topics.named(name).is_err() && client_allows && node.settings.auto_create_topics {
        let created = node.topics.create(name, node.settings.default_partitions as usize, TopicConfig::default()).await;
        if let Err(refusal) = created
            && refusal.code != ErrorCode::TOPIC_ALREADY_EXISTS
        {
            return Err(refusal.code);
        }
    }
    node.topics.named(name)
}

fn describe(topic: &Topic, node_id: i32) -> TopicInfo {
    let partitions = topic.partitions.iter().zip(0..).map(|(partition, index)| {
        let info = PartitionInfo { index, replicas: vec![node_id], ..Default::default() };
        match partition.leader_epoch() {
            Some(leader_epoch) => PartitionInfo { leader: node_id, leader_epoch, in_sync: vec![node_id], ..info },
            None => {
                PartitionInfo { error: ErrorCode::LEADER_NOT_AVAILABLE, leader: -1, offline: vec![node_id], ..info }
            }
        }
    });
    TopicInfo { name: Some(topic.name.clone()), id: topic.id, partitions: partitions.collect(), ..Default::default() }
}
