//! OffsetForLeaderEpoch: lets a consumer check its position after a change of leader (KIP-320).

use super::{Api, Call};
use crate::node::Node;
use crate::types::Offset;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 23, name: "OffsetForLeaderEpoch", versions: 0..=4, flexible_from: 4 };

message! {
    struct Request { replica_id: i32 [3..] = -1, topics: Vec<TopicQuery> }
    struct TopicQuery { name: String, partitions: Vec<PartitionQuery> }
    struct PartitionQuery { index: i32, current_leader_epoch: i32 [2..] = -1, leader_epoch: i32 }

    struct Response { throttle_ms: i32 [2..], topics: Vec<TopicResult> }
    struct TopicResult { name: String, partitions: Vec<PartitionResult> }
    struct PartitionResult { error: ErrorCode, index: i32, leader_epoch: i32 [1..] = -1, end_offset: Offset }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let mut response = Response::default();
    for TopicQuery { name, partitions } in request.topics {
        let partitions = call.in_rounds(&partitions, |query| look_up(call.node, &name, query)).await;
        response.topics.push(TopicResult { name, partitions });
    }
    response
}

async fn look_up(node: &Node, topic: &str, query: &PartitionQuery) -> PartitionResult {
    let found = async {
        let partition = node.topics.partition(topic, query.index)?;
        // A deposed leader's end would look like a truncation.
        partition.confirm_lead().await?;
        partition.bounds_as_leader(query.current_leader_epoch)?;
        Ok(partition.end_of_epoch(query.leader_epoch))
    };
    let found = found.await;
    let (leader_epoch, end_offset) = found.ok().flatten().unwrap_or((-1, Offset::ABSENT));
    PartitionResult { error: ErrorCode::of(&found), index: query.index, leader_epoch, end_offset }
}
