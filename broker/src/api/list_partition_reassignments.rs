//! ListPartitionReassignments. It lists the moves that clients asked for, and not the controller's own.

use super::describe_log_dirs::{TopicQuery, selected};
use super::{Api, Call};
use crate::cluster::Placement;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 46, name: "ListPartitionReassignments", versions: 0..=0, flexible_from: 0 };

message! {
    struct Request { timeout_ms: i32, topics: Option<Vec<TopicQuery>> }

    struct Response { throttle_ms: i32, error: ErrorCode, error_message: Option<String>, topics: Vec<TopicMoves> }
    struct TopicMoves { name: String, partitions: Vec<Move> }
    struct Move { index: i32, replicas: Vec<i32>, adding: Vec<i32>, removing: Vec<i32> }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    if call.node.topics.refresh().await.is_err() {
        let error_message = Some("the cluster has no controller".to_owned());
        return Response { error: ErrorCode::REQUEST_TIMED_OUT, error_message, ..Default::default() };
    }
    let topics = selected(&call.node.topics, request.topics).into_iter().map(|(topic, ids)| {
        let moves = ids.iter().filter_map(|id| describe(id.index, &topic.placements[id.index as usize]));
        TopicMoves { name: topic.name.clone(), partitions: moves.collect() }
    });
    Response { topics: topics.filter(|topic| !topic.partitions.is_empty()).collect(), ..Default::default() }
}

fn describe(index: i32, Placement { replicas, moved_from, .. }: &Placement) -> Option<Move> {
    let without =
        |all: &[i32], some: &[i32]| all.iter().copied().filter(|node| !some.contains(node)).collect::<Vec<_>>();
    (!moved_from.is_empty()).then(|| {
        let (adding, removing) = (without(replicas, moved_from), without(moved_from, replicas));
        Move { index, replicas: [replicas.as_slice(), &removing].concat(), adding, removing }
    })
}
