//! OffsetCommit. Version 1 may say when its offsets were committed, and versions 2 to 4 how long to keep them.

use std::collections::BTreeMap;
use std::sync::Arc;

use trift_config::broker::limits::MAX_OFFSET_METADATA_BYTES;

use super::{Api, Call};
use crate::coordinator::committed;
use crate::groups::{Claim, OffsetKey, Position, Terms};
use crate::node::Node;
use crate::types::Offset;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 8, name: "OffsetCommit", versions: 0..=9, flexible_from: 8 };

message! {
    struct Request {
        group: String,
        generation: i32 [1..] = -1,
        member_id: String [1..],
        instance_id: Option<String> [7..],
        retention_ms: i64 [2..=4] = -1,
        topics: Vec<TopicOffsets>,
    }
    struct TopicOffsets { name: String, partitions: Vec<PartitionOffset> }
    struct PartitionOffset {
        index: i32,
        offset: Offset,
        leader_epoch: i32 [6..] = -1,
        timestamp: i64 [1..=1] = -1,
        metadata: String,
    }

    struct Response { throttle_ms: i32 [3..], topics: Vec<TopicResult> }
    struct TopicResult { name: String, partitions: Vec<PartitionResult> }
    struct PartitionResult { index: i32, error: ErrorCode }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let Request { group, generation, member_id, instance_id, retention_ms, topics } = request;
    let timestamps = topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.timestamp);
    let terms = Terms {
        knows_epochs: call.version >= 9,
        // The latest stands for all, so that none expires early.
        committed_ms: timestamps.map(|at| if at < 0 { i64::MAX } else { at }).max().filter(|at| *at < i64::MAX),
        retention_ms: Some(retention_ms).filter(|retention_ms| *retention_ms >= 0),
    };
    let mut sorted = Sorted::new(&group, call.node.topics.look_up(topics.iter().map(|topic| &topic.name)).await);
    for TopicOffsets { name, partitions } in topics {
        let positions =
            partitions.into_iter().map(|PartitionOffset { index, offset, leader_epoch, metadata, .. }| {
                (index, Position { offset, leader_epoch, metadata })
            });
        sorted.add_topic(call.node, name, positions);
    }
    let claim = Claim { generation, member_id: &member_id, instance_id: instance_id.as_deref() };
    let appended = call.node.groups.commit_offsets_on(terms, &group, claim, None, sorted.accepted);
    let outcome = async { committed(appended.await?).await }.await;
    Response { throttle_ms: 0, topics: with_outcome(sorted.results, outcome) }
}

/// A request's positions, sorted into those to store and those to refuse.
pub(super) struct Sorted {
    group: Arc<str>,
    unknown: ErrorCode,
    pub(super) accepted: BTreeMap<OffsetKey, Position>,
    pub(super) results: Vec<TopicResult>,
}

impl Sorted {
    /// Unless the topics were `looked_up`, one that is unknown here may yet exist.
    pub(super) fn new(group: &str, looked_up: Result<(), ErrorCode>) -> Self {
        let unknown =
            looked_up.map_or(ErrorCode::COORDINATOR_NOT_AVAILABLE, |()| ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        Self { group: group.into(), unknown, accepted: BTreeMap::new(), results: Vec::new() }
    }

    pub(super) fn add_topic(&mut self, node: &Node, name: String, positions: impl Iterator<Item = (i32, Position)>) {
        let topic = node.topics.named(&name);
        let partitions = positions.map(|(index, position)| {
            let error = match topic.as_ref().ok().filter(|topic| topic.partition(index).is_ok()) {
                None => self.unknown,
                Some(_) if position.metadata.len() > MAX_OFFSET_METADATA_BYTES => ErrorCode::OFFSET_METADATA_TOO_LARGE,
                Some(topic) => {
                    let key = OffsetKey { group: Arc::clone(&self.group), topic: topic.id, partition: index };
                    self.accepted.insert(key, position);
                    ErrorCode::NONE
                }
            };
            PartitionResult { index, error }
        });
        let partitions = partitions.collect();
        self.results.push(TopicResult { name, partitions });
    }
}

/// Gives the outcome of a write to each partition that was not refused on its own.
pub(super) fn with_outcome(mut results: Vec<TopicResult>, outcome: Result<(), ErrorCode>) -> Vec<TopicResult> {
    for partition in results.iter_mut().flat_map(|topic| &mut topic.partitions) {
        if partition.error == ErrorCode::NONE {
            partition.error = ErrorCode::of(&outcome);
        }
    }
    results
}
