//! ListOffsets. Version 0, which asks for segment boundaries, gets the one offset that later versions would.

use super::{Api, Call};
use crate::batch::NO_TIMESTAMP;
use crate::capacity::Kind;
use crate::log::Found;
use crate::types::Offset;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 2, name: "ListOffsets", versions: 0..=10, flexible_from: 6 };

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

message! {
    struct Request { replica_id: i32, read_committed: bool [2..], topics: Vec<TopicQuery>, timeout_ms: i32 [10..] }
    struct TopicQuery { name: String, partitions: Vec<PartitionQuery> }
    struct PartitionQuery { index: i32, current_leader_epoch: i32 [4..] = -1, timestamp: i64, max_offsets: i32 [..=0] }

    struct Response { throttle_ms: i32 [2..], topics: Vec<TopicResult> }
    struct TopicResult { name: String, partitions: Vec<PartitionResult> }
    struct PartitionResult {
        index: i32,
        error: ErrorCode,
        offsets: Vec<Offset> [..=0],
        timestamp: i64 [1..] = NO_TIMESTAMP,
        offset: Offset [1..] = Offset::ABSENT,
        leader_epoch: i32 [4..] = -1,
    }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let mut response = Response::default();
    for TopicQuery { name, partitions: queries } in request.topics {
        let partitions = call.in_rounds(&queries, |query| answer(call, &name, query, request.read_committed)).await;
        response.topics.push(TopicResult { name, partitions });
    }
    response
}

async fn answer(call: &Call<'_>, topic: &str, query: &PartitionQuery, read_committed: bool) -> PartitionResult {
    let found = look_up(call, topic, query, read_committed).await;
    let blank = PartitionResult { index: query.index, error: ErrorCode::of(&found), ..Default::default() };
    match found {
        Ok(Some(Found { offset, timestamp, leader_epoch })) => {
            PartitionResult { offsets: vec![offset], timestamp, offset, leader_epoch, ..blank }
        }
        _ => blank,
    }
}

async fn look_up(
    call: &Call<'_>,
    topic: &str,
    query: &PartitionQuery,
    read_committed: bool,
) -> Result<Option<Found>, ErrorCode> {
    let partition = call.node.topics.partition(topic, query.index)?;
    partition.confirm_lead().await?;
    let bounds = partition.bounds_as_leader(query.current_leader_epoch)?;
    let end = bounds.end(read_committed);
    let boundary =
        |offset| Ok(Some(Found { offset, timestamp: NO_TIMESTAMP, leader_epoch: partition.epoch_at(offset) }));
    let timestamp = match query.timestamp {
        LATEST => return boundary(end),
        EARLIEST | EARLIEST_LOCAL => return boundary(bounds.start),
        LATEST_TIERED => return Ok(None),
        MAX_TIMESTAMP => partition.log().max_timestamp(bounds.start),
        timestamp => timestamp,
    };
    let _turn = call.client.tenant.turn(Kind::Decompressions).await;
    let found = partition.log().find_time(timestamp.max(0), bounds.start).await;
    let found = found.map_err(|error| partition.read_failed(&error))?;
    Ok(found.filter(|found| found.offset < end))
}
