//! DescribeProducers: whom a partition remembers, and whose open transactions hold back its readers.
//! Any replica answers, since a tool may ask a follower on purpose.

use super::{Api, Call, distinct};
use crate::types::Offset;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 61, name: "DescribeProducers", versions: 0..=0, flexible_from: 0 };

message! {
    struct Request { topics: Vec<TopicQuery> }
    struct TopicQuery { name: String, partitions: Vec<i32> }

    struct Response { throttle_ms: i32, topics: Vec<TopicResult> }
    struct TopicResult { name: String, partitions: Vec<PartitionResult> }
    struct PartitionResult { index: i32, error: ErrorCode, error_message: Option<String>, producers: Vec<Active> }
    struct Active {
        id: i64,
        epoch: i32,
        last_sequence: i32,
        last_timestamp: i64,
        coordinator_epoch: i32,
        transaction_start: Offset,
    }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let topics = distinct(request.topics, |topic| topic.name.clone()).into_iter().map(|topic| {
        let partitions = distinct(topic.partitions, |index| *index).into_iter().map(|index| {
            let found = describe(call, &topic.name, index);
            let error = ErrorCode::of(&found);
            PartitionResult { index, error, error_message: None, producers: found.unwrap_or_default() }
        });
        TopicResult { partitions: partitions.collect(), name: topic.name }
    });
    Response { throttle_ms: 0, topics: topics.collect() }
}

fn describe(call: &Call<'_>, topic: &str, index: i32) -> Result<Vec<Active>, ErrorCode> {
    let partition = call.node.topics.partition(topic, index)?;
    let producers = partition.describe_producers().into_iter().map(|activity| Active {
        id: activity.producer.id,
        epoch: activity.producer.epoch.into(),
        last_sequence: activity.last_sequence.unwrap_or(-1),
        last_timestamp: activity.last_timestamp,
        coordinator_epoch: activity.coordinator_epoch.unwrap_or(-1),
        transaction_start: activity.open_since.unwrap_or(Offset::ABSENT),
    });
    Ok(producers.collect())
}
