//! OffsetFetch. From version 8 a request names many groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Api, Call, distinct};
use crate::groups::{OffsetKey, Offsets};
use crate::node::Node;
use crate::types::Offset;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 9, name: "OffsetFetch", versions: 0..=9, flexible_from: 6 };

message! {
    struct Request {
        group: String [..=7],
        topics: Option<Vec<TopicQuery>> [..=7],
        groups: Vec<GroupQuery> [8..],
        require_stable: bool [7..],
    }
    struct GroupQuery {
        group: String,
        member_id: Option<String> [9..],
        member_epoch: i32 [9..] = -1,
        topics: Option<Vec<TopicQuery>>,
    }
    struct TopicQuery { name: String, partitions: Vec<i32> }

    struct Response {
        throttle_ms: i32 [3..],
        topics: Vec<TopicResult> [..=7],
        error: ErrorCode [2..=7],
        groups: Vec<GroupResult> [8..],
    }
    struct GroupResult { group: String, topics: Vec<TopicResult>, error: ErrorCode }
    struct TopicResult { name: String, partitions: Vec<PartitionResult> }
    struct PartitionResult {
        index: i32,
        offset: Offset = Offset::ABSENT,
        leader_epoch: i32 [5..] = -1,
        metadata: String,
        error: ErrorCode,
    }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    if call.version < 8 {
        let GroupResult { topics, error, .. } =
            read(call.node, request.group, None, request.topics, request.require_stable).await;
        return Response { topics, error, ..Default::default() };
    }
    let mut response = Response::default();
    for query in distinct(request.groups, |query| query.group.clone()) {
        // Tools give neither an id nor an epoch.
        let member = Some((query.member_id.as_deref().unwrap_or_default(), query.member_epoch));
        let member = member.filter(|(id, epoch)| !id.is_empty() || *epoch >= 0);
        response.groups.push(read(call.node, query.group, member, query.topics, request.require_stable).await);
    }
    response
}

/// With no `wanted`, reads every offset that the group has.
async fn read(
    node: &Node,
    group: String,
    member: Option<(&str, i32)>,
    wanted: Option<Vec<TopicQuery>>,
    require_stable: bool,
) -> GroupResult {
    let shared_group: Arc<str> = group.as_str().into();
    // "No offset" makes a consumer start over, so it must not come from a topic that this node has yet to hear of.
    let looked_up = match &wanted {
        Some(queries) => node.topics.look_up(queries.iter().map(|query| &query.name)).await,
        None => node.topics.refresh().await,
    };
    let found = node.groups.read_offsets(&group, member, |offsets| {
        let queries = wanted.clone().unwrap_or_else(|| everything(node, offsets, &group));
        answer(queries, |name, index| {
            let blank = PartitionResult { index, ..Default::default() };
            let Ok(topic) = node.topics.named(name) else { return blank };
            let key = OffsetKey { group: Arc::clone(&shared_group), topic: topic.id, partition: index };
            match offsets.get(&key).cloned() {
                _ if require_stable && offsets.is_unstable(&key) => {
                    PartitionResult { error: ErrorCode::UNSTABLE_OFFSET_COMMIT, ..blank }
                }
                Some(it) => {
                    PartitionResult { offset: it.offset, leader_epoch: it.leader_epoch, metadata: it.metadata, ..blank }
                }
                None => blank,
            }
        })
    });
    let found =
        found.await.and_then(|found| looked_up.map(|()| found).map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE));
    let error = ErrorCode::of(&found);
    // Versions before 2 have no error for the whole group.
    let failed = |_: &str, index| PartitionResult { index, error, ..Default::default() };
    GroupResult { group, error, topics: found.unwrap_or_else(|_| answer(wanted.unwrap_or_default(), failed)) }
}

fn answer(queries: Vec<TopicQuery>, result: impl Fn(&str, i32) -> PartitionResult) -> Vec<TopicResult> {
    // Repeats are merged, as each could cost a whole offset's metadata in the response.
    let mut merged = BTreeMap::<String, Vec<i32>>::new();
    queries.into_iter().for_each(|query| merged.entry(query.name).or_default().extend(query.partitions));
    let topics = merged.into_iter().map(|(name, partitions)| {
        let partitions = distinct(partitions, |index| *index).into_iter().map(|index| result(&name, index)).collect();
        TopicResult { name, partitions }
    });
    topics.collect()
}

fn everything(node: &Node, offsets: &Offsets, group: &str) -> Vec<TopicQuery> {
    let keys: Vec<_> = offsets.keys_of(group).collect();
    let queries = keys.chunk_by(|left, right| left.topic == right.topic).filter_map(|keys| {
        let name = node.topics.with_id(keys[0].topic).ok()?.name.clone();
        Some(TopicQuery { name, partitions: keys.iter().map(|key| key.partition).collect() })
    });
    queries.collect()
}
