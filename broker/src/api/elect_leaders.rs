//! ElectLeaders. A leader hands over to the preferred replica of its own accord, so this only waits for that.

use tokio::time::{Instant, timeout_at};

use super::describe_log_dirs::{TopicQuery, merged};
use super::{Api, Call, bounded_wait};
use crate::node::Node;
use crate::types::PartitionId;
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 43, name: "ElectLeaders", versions: 0..=2, flexible_from: 2 };

const PREFERRED: i8 = 0;

message! {
    struct Request { kind: i8 [1..], topics: Option<Vec<TopicQuery>>, timeout_ms: i32 }

    struct Response { throttle_ms: i32, error: ErrorCode [1..], topics: Vec<TopicResult> }
    struct TopicResult { name: String, partitions: Vec<PartitionResult> }
    struct PartitionResult { index: i32, error: ErrorCode, error_message: Option<String> }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let (node, deadline) = (call.node, Instant::now() + bounded_wait(request.timeout_ms));
    // Without a controller, what this node knows must do.
    let _ = node.topics.refresh().await;
    let names_all = request.topics.is_none();
    let queries = match request.topics {
        Some(queries) => merged(queries),
        None => {
            node.topics.all().iter().map(|it| (it.name.clone(), it.partitions().map(|id| id.index).collect())).collect()
        }
    };
    // All are judged first, or one that changes leader during another's wait would seem to have needed nothing.
    let judged = queries.into_iter().map(|(name, indexes)| {
        let verdicts: Vec<_> =
            indexes.into_iter().map(|index| (index, due(node, request.kind, &name, index))).collect();
        (name, verdicts)
    });
    let (mut response, liveness) = (Response::default(), &node.peers.liveness);
    for (name, verdicts) in judged.collect::<Vec<_>>() {
        let mut partitions = Vec::new();
        for (index, verdict) in verdicts {
            let Refusal { code, message } = match verdict {
                Ok((id, preferred)) => {
                    let leads =
                        liveness.until(|| liveness.leader(id).filter(|(leader, _)| *leader == preferred).map(drop));
                    timeout_at(deadline, leads).await.map_or(ErrorCode::REQUEST_TIMED_OUT, |()| ErrorCode::NONE).into()
                }
                Err(refusal) if names_all && refusal.code == ErrorCode::ELECTION_NOT_NEEDED => continue,
                Err(refusal) => refusal,
            };
            partitions.push(PartitionResult { index, error: code, error_message: message });
        }
        response.topics.push(TopicResult { name, partitions });
    }
    response
}

/// The partition and its preferred leader, if that is about to take over.
fn due(node: &Node, kind: i8, topic: &str, index: i32) -> Result<(PartitionId, i32), Refusal> {
    if kind != PREFERRED {
        return Err(ErrorCode::INVALID_REQUEST.because("unclean election is not supported: a leader needs a majority"));
    }
    let topic = node.topics.named(topic)?;
    let id = topic.partition(index)?;
    match (node.peers.liveness.leader(id), topic.placements[index as usize].replicas.first()) {
        (Some((leader, _)), Some(&preferred)) if leader == preferred => Err(ErrorCode::ELECTION_NOT_NEEDED.into()),
        (Some((_, claim)), Some(&preferred)) if claim.counts_on(preferred) => Ok((id, preferred)),
        _ => Err(ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE.into()),
    }
}
