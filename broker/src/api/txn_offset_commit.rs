//! TxnOffsetCommit: offsets that count once their transaction commits.

use super::offset_commit::{Sorted, TopicResult, with_outcome};
use super::{Api, Call};
use crate::coordinator::committed;
use crate::groups::{Claim, Position};
use crate::transactions::Participant;
use crate::types::{Offset, Producer};
use crate::wire::message;

pub(crate) const API: Api = Api { key: 28, name: "TxnOffsetCommit", versions: 0..=4, flexible_from: 3 };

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
    let mut sorted = Sorted::new(&group);
    for TopicOffsets { name, partitions } in topics {
        let positions = partitions.into_iter().map(|PartitionOffset { index, offset, leader_epoch, metadata }| {
            (index, Position { offset, leader_epoch, metadata })
        });
        sorted.add_topic(call.node, name, positions);
    }
    let claim = Claim { generation, member_id: &member_id, instance_id: instance_id.as_deref() };
    let groups = &call.node.groups;
    let outcome = async {
        let participant = Participant::Offsets(groups.partition_of(&group)?);
        let append = || groups.commit_offsets(&group, claim, Some(producer), sorted.accepted);
        committed(call.node.transactions.while_open(&transactional_id, producer, participant, append).await?).await
    };
    let outcome = outcome.await;
    Response { throttle_ms: 0, topics: with_outcome(sorted.results, outcome) }
}
