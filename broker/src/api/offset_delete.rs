//! OffsetDelete: removes a group's offsets in topics that none of its members reads.

use std::collections::BTreeSet;

use super::{Api, Call};
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 47, name: "OffsetDelete", versions: 0..=0, flexible_from: i16::MAX };

message! {
    struct Request { group: String, topics: Vec<TopicQuery> }
    struct TopicQuery { name: String, partitions: Vec<i32> }

    struct Response { error: ErrorCode, throttle_ms: i32, topics: Vec<TopicResult> }
    struct TopicResult { name: String, partitions: Vec<PartitionResult> }
    struct PartitionResult { index: i32, error: ErrorCode }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    match delete(call, request).await {
        Ok(topics) => Response { topics, ..Default::default() },
        Err(error) => Response { error, ..Default::default() },
    }
}

async fn delete(call: &Call<'_>, Request { group, topics: queries }: Request) -> Result<Vec<TopicResult>, ErrorCode> {
    let topics = &call.node.topics;
    topics.look_up(queries.iter().map(|query| &query.name)).await.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
    let found: Vec<_> = queries.iter().map(|query| topics.named(&query.name).ok()).collect();
    let wanted =
        queries.iter().zip(&found).filter_map(|(query, topic)| Some((topic.as_deref()?, &query.partitions[..])));
    let wanted: Vec<_> = wanted.collect();
    let in_use: BTreeSet<_> = call.node.groups.delete_offsets(&group, &wanted).await?;
    let results = queries.into_iter().zip(found).map(|(TopicQuery { name, partitions }, topic)| {
        let partitions = partitions.into_iter().map(|index| {
            let error = match topic.as_ref().and_then(|topic| topic.partition(index).ok()) {
                None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                Some(partition) if in_use.contains(&partition.topic) => ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC,
                Some(_) => ErrorCode::NONE,
            };
            PartitionResult { index, error }
        });
        TopicResult { name, partitions: partitions.collect() }
    });
    Ok(results.collect())
}
