//! DescribeLogDirs. A node has one folder, and reports on its own replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Api, Call};
use crate::topics::{Topic, Topics};
use crate::types::{LogIndex, PartitionId};
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 35, name: "DescribeLogDirs", versions: 0..=4, flexible_from: 2 };

const UNKNOWN: i64 = -1;

message! {
    struct Request { topics: Option<Vec<TopicQuery>> }
    struct TopicQuery { name: String, partitions: Vec<i32> }

    struct Response { throttle_ms: i32, error: ErrorCode [3..], folders: Vec<Folder> }
    struct Folder {
        error: ErrorCode,
        path: String,
        topics: Vec<TopicSizes>,
        total_bytes: i64 [4..] = UNKNOWN,
        usable_bytes: i64 [4..] = UNKNOWN,
    }
    struct TopicSizes { name: String, partitions: Vec<PartitionSize> }
    struct PartitionSize { index: i32, bytes: i64, offset_lag: i64, is_future: bool }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let node = call.node;
    let (disk, folder) = (Arc::clone(&node.env.disk), node.settings.data_dir.clone());
    let path = std::path::absolute(&folder).unwrap_or_else(|_| folder.clone()).display().to_string();
    let usable_bytes = node.env.disk.run(move || disk.free_bytes(&folder)).await;
    let usable_bytes = usable_bytes.ok().and_then(|bytes| bytes.try_into().ok()).unwrap_or(UNKNOWN);
    let size = |id: PartitionId| {
        let bytes = node.replicas.get(id).ok()?.log().bytes_from(LogIndex(0)) as i64;
        Some(PartitionSize { index: id.index, bytes, ..Default::default() })
    };
    let topics = selected(&node.topics, request.topics).into_iter().map(|(topic, ids)| TopicSizes {
        name: topic.name.clone(),
        partitions: ids.into_iter().filter_map(size).collect(),
    });
    let topics = topics.filter(|topic| !topic.partitions.is_empty()).collect();
    Response { folders: vec![Folder { path, topics, usable_bytes, ..Default::default() }], ..Default::default() }
}

/// Those of the named partitions that exist, each once. `None` names all.
pub(super) fn selected(topics: &Topics, queries: Option<Vec<TopicQuery>>) -> Vec<(Arc<Topic>, Vec<PartitionId>)> {
    let Some(queries) = queries else {
        return topics.all().into_iter().map(|topic| (Arc::clone(&topic), topic.partitions().collect())).collect();
    };
    let found = merged(queries).into_iter().filter_map(|(name, indexes)| {
        let topic = topics.named(&name).ok()?;
        let ids = indexes.into_iter().filter_map(|index| topic.partition(index).ok()).collect();
        Some((topic, ids))
    });
    found.collect()
}

pub(super) fn merged(queries: Vec<TopicQuery>) -> BTreeMap<String, BTreeSet<i32>> {
    let mut merged: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    queries.into_iter().for_each(|query| merged.entry(query.name).or_default().extend(query.partitions));
    merged
}
