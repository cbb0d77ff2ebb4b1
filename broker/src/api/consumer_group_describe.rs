//! ConsumerGroupDescribe. A classic group is "not found", upon which clients ask DescribeGroups.

use super::consumer_group_heartbeat::by_topic;
use super::{Api, Call, NO_OPERATIONS, distinct};
use crate::groups::consumer::{ConsumerGroup, Partitions};
use crate::security::Resource;
use crate::topics::Topics;
use crate::types::Uuid;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 69, name: "ConsumerGroupDescribe", versions: 0..=1, flexible_from: 0 };

const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

message! {
    struct Request { groups: Vec<String>, include_operations: bool }

    struct Response { throttle_ms: i32, groups: Vec<Group> }
    struct Group {
        error: ErrorCode,
        message: Option<String>,
        id: String,
        state: String,
        epoch: i32,
        assignment_epoch: i32,
        assignor: String,
        members: Vec<Member>,
        operations: i32 = NO_OPERATIONS,
    }
    struct Member {
        id: String,
        instance_id: Option<String>,
        rack: Option<String>,
        epoch: i32,
        client_id: String,
        client_host: String,
        names: Vec<String>,
        pattern: Option<String>,
        assignment: Assignment,
        target: Assignment,
        member_type: i8 [1..] = -1,
    }
    struct Assignment { topics: Vec<TopicPartitions> }
    struct TopicPartitions { id: Uuid, name: String, partitions: Vec<i32> }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let mut response = Response::default();
    for id in distinct(request.groups, String::clone) {
        response.groups.push(match call.node.groups.describe_consumers(&id).await {
            Ok(Some(group)) => describe(&call.node.topics, id, &group),
            Ok(None) => {
                let message = Some(format!("no group {id} uses the consumer protocol"));
                Group { error: ErrorCode::GROUP_ID_NOT_FOUND, message, id, ..Default::default() }
            }
            Err(error) => Group { error, id, ..Default::default() },
        });
    }
    for group in response.groups.iter_mut().filter(|group| group.error == ErrorCode::NONE) {
        group.operations = call.operations(request.include_operations, Resource::Group(&group.id));
    }
    response
}

fn describe(topics: &Topics, id: String, group: &ConsumerGroup) -> Group {
    let members = group.members.iter().map(|(id, member)| Member {
        id: id.clone(),
        instance_id: member.instance_id.clone(),
        rack: member.rack.clone(),
        epoch: member.epoch,
        client_id: member.client_id.clone(),
        client_host: member.client_host.clone(),
        names: member.subscription.names.iter().cloned().collect(),
        pattern: member.subscription.pattern.clone(),
        assignment: named(topics, &member.assigned),
        target: named(topics, &member.target),
        member_type: if member.classic.is_some() { CLASSIC_MEMBER } else { CONSUMER_MEMBER },
    });
    Group {
        id,
        state: group.state_name().to_owned(),
        epoch: group.header.epoch,
        assignment_epoch: group.header.epoch,
        assignor: group.assignor().name().to_owned(),
        members: members.collect(),
        ..Default::default()
    }
}

/// Leaves out topics that have been deleted.
fn named(topics: &Topics, partitions: &Partitions) -> Assignment {
    let known = by_topic(partitions).into_iter().filter_map(|topic| {
        let name = topics.with_id(topic.id).ok()?.name.clone();
        Some(TopicPartitions { id: topic.id, name, partitions: topic.partitions })
    });
    Assignment { topics: known.collect() }
}
