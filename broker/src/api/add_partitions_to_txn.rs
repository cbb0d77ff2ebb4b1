//! AddPartitionsToTxn. Versions after 3 are for Kafka's brokers to use among themselves, and are not served.

use std::collections::BTreeSet;

use super::offset_commit::{PartitionResult, TopicResult, with_outcome};
use super::{Api, Call};

use crate::types::Producer;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 24, name: "AddPartitionsToTxn", versions: 0..=3, flexible_from: 3 };

message! {
    struct Request { transactional_id: String, producer: Producer = Producer::ABSENT, topics: Vec<TopicPartitions> }
    struct TopicPartitions { name: String, partitions: Vec<i32> }

    struct Response { throttle_ms: i32, topics: Vec<TopicResult> }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let Request { transactional_id, producer, topics } = request;
    let looked_up = call.node.topics.look_up(topics.iter().map(|topic| &topic.name)).await;
    let (mut added, mut results, mut all_exist) = (BTreeSet::new(), Vec::new(), true);
    for TopicPartitions { name, partitions } in topics {
        let partitions = partitions.into_iter().map(|index| {
            let found = call.node.topics.named(&name).and_then(|topic| topic.partition(index));
            let found =
                found.map_err(|code| if looked_up.is_ok() { code } else { ErrorCode::COORDINATOR_NOT_AVAILABLE });
            added.extend(found);
            all_exist &= found.is_ok();
            PartitionResult { index, error: ErrorCode::of(&found) }
        });
        results.push(TopicResult { partitions: partitions.collect(), name });
    }
    let outcome = match all_exist {
        true => call.node.transactions.add(&transactional_id, producer, call.client, added).await,
        false => Err(ErrorCode::OPERATION_NOT_ATTEMPTED),
    };
    Response {
        throttle_ms: 0,
        topics: with_outcome(results, outcome.map_err(|code| code.for_client(call.version >= 2))),
    }
}
