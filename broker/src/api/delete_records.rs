//! DeleteRecords. It answers once the new first offset is committed. The files go later, on each replica.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{Api, Call, bounded_wait};
use crate::node::Node;
use crate::types::Offset;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 21, name: "DeleteRecords", versions: 0..=2, flexible_from: 2 };

const HIGH_WATERMARK: Offset = Offset(-1);

/// Kafka trims whatever the timeout, which only bounds the wait for followers. So clients send 0.
const MIN_WAIT: Duration = Duration::from_secs(5);

message! {
    struct Request { topics: Vec<TopicTarget>, timeout_ms: i32 }
    struct TopicTarget { name: String, partitions: Vec<PartitionTarget> }
    struct PartitionTarget { index: i32, offset: Offset }

    struct Response { throttle_ms: i32, topics: Vec<TopicResult> }
    struct TopicResult { name: String, partitions: Vec<PartitionResult> }
    struct PartitionResult { index: i32, low_watermark: Offset = Offset::ABSENT, error: ErrorCode }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let deadline = Instant::now() + bounded_wait(request.timeout_ms).max(MIN_WAIT);
    let mut targets = Vec::new();
    for topic in &request.topics {
        targets.extend(topic.partitions.iter().map(|target| (&topic.name, target)));
    }
    let results = call.in_rounds(targets, |(topic, target)| async move {
        let trimmed = timeout_at(deadline, trim(call.node, topic, target)).await;
        let start = trimmed.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT));
        let error = ErrorCode::of(&start);
        PartitionResult { index: target.index, low_watermark: start.unwrap_or(Offset::ABSENT), error }
    });
    let mut results = results.await.into_iter();
    let topics = request.topics.into_iter().map(|TopicTarget { name, partitions }| TopicResult {
        name,
        partitions: results.by_ref().take(partitions.len()).collect(),
    });
    Response { topics: topics.collect(), ..Default::default() }
}

/// Returns the partition's first offset.
async fn trim(node: &Node, topic: &str, target: &PartitionTarget) -> Result<Offset, ErrorCode> {
    let partition = node.topics.partition(topic, target.index)?;
    // A deposed leader does not know its successor's offsets.
    partition.confirm_lead().await?;
    let bounds = partition.bounds_as_leader(-1)?;
    if !node.topics.named(topic)?.config.is_trimmed() {
        return Err(ErrorCode::POLICY_VIOLATION);
    }
    let offset = if target.offset == HIGH_WATERMARK { bounds.committed } else { target.offset };
    if !(Offset(0)..=bounds.committed).contains(&offset) {
        return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
    }
    if offset > bounds.start {
        partition.trim(offset).await?;
    }
    // A trim can be applied a moment before the bounds show it.
    Ok(partition.bounds().start.max(offset))
}
