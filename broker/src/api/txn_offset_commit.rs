//! TxnOffsetCommit: offsets that count once their transaction commits.

use super::offset_commit::{Sorted, TopicResult, with_outcome};
use super::{Api, Call};
use crate::coordinator::committed;
use crate::groups::{Claim, Position};
use crate::transactions::{Protocol, Route};
use crate::types::{Offset, Producer};
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 28, name: "TxnOffsetCommit", versions: 0..=5, flexible_from: 3 };

/// From this version the request adds the group's partition to the transaction.
const IMPLICIT_FROM: i16 = 5;

message! {
    struct Request {
        transactional_id: String,
        group: String,
        producer: Producer = Producer::ABSENT,
        generation: i32 [3..] = -1,
        member_id: String [3..],
        instance_id: Option<String> [3..],
        topics: Vec<TopicOffsets>,
    }
    struct TopicOffsets { name: String, partitions: Vec<PartitionOffset> }
    struct PartitionOffset { index: i32, offset: Offset, leader_epoch: i32 [2..] = -1, metadata: String }

    struct Response { throttle_ms: i32, topics: Vec<TopicResult> }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let Request { transactional_id, group, producer, generation, member_id, instance_id, topics } = request;
    let mut sorted = Sorted::new(&group, call.node.topics.look_up(topics.iter().map(|topic| &topic.name)).await);
    for TopicOffsets { name, partitions } in topics {
        let positions = partitions.into_iter().map(|PartitionOffset { index, offset, leader_epoch, metadata }| {
            (index, Position { offset, leader_epoch, metadata })
        });
        sorted.add_topic(call.node, name, positions);
    }
    let claim = Claim { generation, member_id: &member_id, instance_id: instance_id.as_deref() };
    let groups = &call.node.groups;
    let outcome = async {
        let partition = call.node.replicas.get(groups.partition_of(&group)?)?;
        let append = |reign| groups.commit_offsets(&group, claim, Some((producer, reign)), sorted.accepted);
        let route = Route { protocol: Protocol::of(call.version, IMPLICIT_FROM), connection: call.client.connection };
        committed(call.node.transactions.while_open(&transactional_id, producer, route, &partition, append).await?)
            .await
    };
    let outcome = outcome.await.map_err(|code| match code {
        ErrorCode::NOT_LEADER_OR_FOLLOWER => ErrorCode::NOT_COORDINATOR,
        ErrorCode::NOT_ENOUGH_REPLICAS | ErrorCode::NETWORK_EXCEPTION => ErrorCode::COORDINATOR_NOT_AVAILABLE,
        code => code,
    });
    Response { throttle_ms: 0, topics: with_outcome(sorted.results, outcome) }
}
