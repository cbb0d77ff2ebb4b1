//! Metadata. A topic that it creates is ready in the same response.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::timeout;

use super::{Api, Call, MAX_ELECTION_WAIT, NO_OPERATIONS, Reply, distinct};
use crate::cluster::{Layout, NodeState, check_name};
use crate::node::Endpoint;
use crate::peers::Liveness;
use crate::security::Resource;
use crate::topics::{Topic, TopicConfig};
use crate::types::{PartitionId, Uuid};
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 3, name: "Metadata", versions: 0..=13, flexible_from: 9 };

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
        error: ErrorCode [13..],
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

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Reply<Response> {
    let (node, liveness) = (call.node, &call.node.peers.liveness);
    // The response has no way to say "ask another broker", and an empty one would be believed.
    if timeout(MAX_ELECTION_WAIT, liveness.until(|| node.topics.is_current().then_some(()))).await.is_err() {
        return Reply::HangUp;
    }
    // Version 0 has no null, and asks for all topics with an empty list.
    let found = match request.topics.filter(|queries| call.version > 0 || !queries.is_empty()) {
        None => node.topics.all().into_iter().map(Ok).collect(),
        Some(queries) => find_all(call, queries, request.allow_creation).await,
    };
    call.await_leaders(found.iter().flatten().flat_map(|topic| topic.partitions()).collect()).await;
    let describe = |topic: Arc<Topic>| TopicInfo {
        operations: call.operations(request.include_topic_operations, Resource::Topic(&topic.name)),
        ..describe(&topic, liveness)
    };
    let topics = found.into_iter().map(|found| found.map_or_else(|missing| missing, describe)).collect();
    let controller = liveness.leader(PartitionId::METADATA).map(|(controller, _)| controller);
    // A node that is cut off lists those that it cannot hear, or its clients would know of no other.
    let unheard = node.topics.nodes().into_iter().filter(|it| controller.is_none() && it.state != NodeState::Removed);
    let brokers: BTreeMap<_, _> =
        unheard.map(|it| it.info).chain(liveness.nodes()).map(|it| (it.id.node, it)).collect();
    let brokers = brokers.into_iter().map(|(id, info)| {
        let Endpoint { host, port } = call.endpoint(&info);
        BrokerInfo { id, host, port: port.into(), rack: info.rack }
    });
    Reply::Now(Response {
        brokers: brokers.collect(),
        cluster_id: node.peers.charter.get().map(|charter| charter.cluster.to_string()),
        // Every node passes requests on to the controller.
        controller_id: controller.unwrap_or(node.peers.id()),
        topics,
        cluster_operations: call.operations(request.include_cluster_operations, Resource::Cluster),
        ..Default::default()
    })
}

async fn find_all(call: &Call<'_>, queries: Vec<TopicQuery>, may_create: bool) -> Vec<Result<Arc<Topic>, TopicInfo>> {
    let topics = &call.node.topics;
    let name = |query: &TopicQuery| query.name.clone().filter(|_| query.id == Uuid(0));
    let find = |query: &TopicQuery| name(query).map_or_else(|| topics.with_id(query.id), |name| topics.named(&name));
    let queries = distinct(queries, |query| (query.id, name(query)));
    let refreshed = if queries.iter().all(|query| find(query).is_ok()) { Ok(()) } else { topics.refresh().await };
    let mut results = Vec::new();
    for query in queries {
        let found = match (find(&query), name(&query), refreshed) {
            (Ok(topic), ..) => Ok(topic),
            (_, _, Err(code)) => Err(code),
            (_, Some(name), _) => create(call, &name, may_create).await,
            (Err(code), None, _) => Err(code),
        };
        let name = query.name.or_else(|| (call.version < 12).then(String::new));
        results.push(found.map_err(|error| TopicInfo { error, name, id: query.id, ..Default::default() }));
    }
    results
}

async fn create(call: &Call<'_>, name: &str, client_allows: bool) -> Result<Arc<Topic>, ErrorCode> {
    let node = call.node;
    check_name(name).map_err(|refusal| refusal.code)?;
    if !client_allows || !node.settings.auto_create_topics {
        return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    }
    if !call.may_create(name) {
        return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    }
    let layout = Layout::Counts { partitions: node.settings.default_partitions as usize, copies: None };
    match node.topics.create(name, layout, TopicConfig::default()).await.map_err(|refusal| refusal.code) {
        Ok(_) => {}
        Err(ErrorCode::TOPIC_ALREADY_EXISTS) => node.topics.refresh().await?,
        Err(code) if code.is_passing() => return Err(ErrorCode::LEADER_NOT_AVAILABLE),
        Err(code) => return Err(code),
    }
    node.topics.named(name).map_err(|_| ErrorCode::LEADER_NOT_AVAILABLE)
}

fn describe(topic: &Topic, liveness: &Liveness) -> TopicInfo {
    let partitions = topic.partitions().zip(&topic.placements).map(|(id, placement)| {
        let (led, mut replicas) = (liveness.leader(id), placement.replicas.clone());
        // As in Kafka, a partition that is being moved lists both its new and its old replicas.
        let voters = led.iter().flat_map(|(_, claim)| &claim.voters);
        replicas.extend(voters.filter(|node| !placement.replicas.contains(node)));
        let offline = replicas.iter().copied().filter(|node| !liveness.is_live(*node)).collect();
        let info = PartitionInfo { index: id.index, offline, ..Default::default() };
        match led {
            Some((leader, claim)) => {
                let in_sync = replicas.iter().copied().filter(|node| claim.counts_on(*node)).collect();
                PartitionInfo { leader, leader_epoch: claim.term.leader_epoch(), replicas, in_sync, ..info }
            }
            None => PartitionInfo { error: ErrorCode::LEADER_NOT_AVAILABLE, leader: -1, replicas, ..info },
        }
    });
    TopicInfo { name: Some(topic.name.clone()), id: topic.id, partitions: partitions.collect(), ..Default::default() }
}
