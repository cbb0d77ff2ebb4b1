//! The administrator: creates the topics, trims one of them, moves partitions and removes nodes.

use rand::seq::SliceRandom;
use rand::{random, random_range, random_ratio, rng};

use super::reader::list_offset;
use super::{PLACES, Shift, any_place};
use crate::api::{
    alter_partition_reassignments, cluster_admin, create_topics, delete_records, list_partition_reassignments,
};
use crate::simulation::client::{BROKER_TIMEOUT_MS, Client, Target, pause};
use crate::simulation::history::{Place, RETENTION_MS, Topic};
use crate::simulation::network::Host;
use crate::types::Offset;
use crate::wire::ErrorCode;

const STATUS: i8 = 0;
const DRAIN: i8 = 1;
const REMOVE: i8 = 3;

pub(super) async fn create(client: &mut Client, topic: Topic) {
    use create_topics::*;
    let retention_ms = RETENTION_MS.to_string();
    let own: &[(&str, &str)] = match topic {
        Topic::Kept | Topic::Trimmed | Topic::Passing(_) => &[],
        Topic::Expiring => &[("retention.ms", &retention_ms)],
        Topic::Compacted => {
            &[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0.01"), ("delete.retention.ms", "2000")]
        }
    };
    let settings = own.iter().chain(&[("segment.bytes", "4096")]);
    let configs = settings.map(|(name, value)| Setting { name: name.to_string(), value: Some(value.to_string()) });
    let partitions = PLACES.iter().filter(|place| place.topic == topic).count().max(1) as i32;
    let topics = vec![NewTopic { name: topic.name(), partitions, configs: configs.collect(), ..Default::default() }];
    let request = Request { topics, timeout_ms: BROKER_TIMEOUT_MS, ..Default::default() };
    let code = |response: &Response| match response.topics[0].error {
        ErrorCode::TOPIC_ALREADY_EXISTS => ErrorCode::NONE,
        code => code,
    };
    client.demand(&Target::Any, &API, &request, code).await;
}

pub(super) async fn create_and_trim(mut client: Client, shift: Shift) {
    for place in PLACES.into_iter().filter(|place| place.index == 0) {
        create(&mut client, place.topic).await;
    }
    shift.has_topics.cancel();
    while !shift.is_over.is_cancelled() {
        pause(4 * shift.rest_ms).await;
        trim(&mut client, Place { topic: Topic::Trimmed, index: 0 }).await;
    }
}

async fn trim(client: &mut Client, place: Place) {
    use delete_records::*;
    let offset = (client.history.lock().end(place) - random_range(0..20)).max(0);
    client.history.lock().allow_trim(place, offset);
    let partitions = vec![PartitionTarget { index: place.index, offset: Offset(offset) }];
    let topics = vec![TopicTarget { name: place.topic.name(), partitions }];
    let request = Request { topics, timeout_ms: BROKER_TIMEOUT_MS };
    client.demand(&Target::Leader(place), &API, &request, |it: &Response| it.topics[0].partitions[0].error).await;
    let start = list_offset(client, place, false).await;
    assert!(start >= offset, "{place:?} was trimmed to {offset}, and starts at {start}");
}

/// Moves partitions without waiting for earlier moves, and cancels some. In the end all must have arrived.
pub(super) async fn reassign(mut client: Client, shift: Shift, least_copies: usize) {
    shift.has_topics.cancelled().await;
    while shift.is_over.run_until_cancelled(pause(3000)).await.is_some() {
        let request = cluster_admin::Request { action: STATUS, node: 0 };
        let code = |response: &cluster_admin::Response| response.error;
        let nodes = client.demand(&Target::Any, &cluster_admin::API, &request, code).await.nodes;
        let mut nodes: Vec<_> = nodes.iter().filter(|node| node.state == "active").map(|node| node.id).collect();
        nodes.shuffle(&mut rng());
        nodes.truncate(random_range(least_copies..=3));
        let place = any_place();
        move_to(&mut client, place, Some(nodes)).await;
        if random_ratio(1, 3) {
            pause(200).await;
            move_to(&mut client, place, None).await;
        }
    }
    use list_partition_reassignments::*;
    while !client.demand(&Target::Any, &API, &Request::default(), |it: &Response| it.error).await.topics.is_empty() {
        pause(400).await;
    }
}

async fn move_to(client: &mut Client, place: Place, replicas: Option<Vec<i32>>) {
    use alter_partition_reassignments as alter;
    let partitions = vec![alter::Target { index: place.index, replicas }];
    let topics = vec![alter::TopicTargets { name: place.topic.name(), partitions }];
    let code = |response: &alter::Response| match response.topics[0].partitions[0].error {
        // The move may be over, and a node may have begun to leave.
        ErrorCode::NO_REASSIGNMENT_IN_PROGRESS | ErrorCode::INVALID_REPLICA_ASSIGNMENT => ErrorCode::NONE,
        code => code,
    };
    client.demand(&Target::Any, &alter::API, &alter::Request { timeout_ms: BROKER_TIMEOUT_MS, topics }, code).await;
}

/// Repeats an action of `trift cluster` until the node is as wanted.
async fn administer(client: &mut Client, action: i8, node: Host, is_done: fn(&cluster_admin::NodeInfo) -> bool) {
    use cluster_admin::*;
    loop {
        let status = client.demand(&Target::Any, &API, &Request { action, node }, |it: &Response| it.error).await;
        if status.nodes.iter().any(|it| it.id == node && is_done(it)) {
            return;
        }
        pause(400).await;
    }
}

pub(super) async fn remove_node(mut client: Client, node: Host, is_dead: bool) {
    if !is_dead && random() {
        administer(&mut client, DRAIN, node, |node| node.replicas == 0).await;
    }
    administer(&mut client, REMOVE, node, |node| node.state == "removed").await;
}
