//! FindCoordinator: the leader of the internal partition that a group or transactional id hashes to.

use super::{Api, Call};
use crate::cluster::coordinator_partitions;
use crate::coordinator::shard_of;
use crate::node::Endpoint;
use crate::types::{PartitionId, Uuid};
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 10, name: "FindCoordinator", versions: 0..=6, flexible_from: 3 };

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

message! {
    struct Request { key: String [..=3], key_type: i8 [1..], keys: Vec<String> [4..] }

    struct Response {
        throttle_ms: i32 [1..],
        error: ErrorCode [..=3],
        error_message: Option<String> [1..=3],
        node_id: i32 [..=3],
        host: String [..=3],
        port: i32 [..=3],
        coordinators: Vec<Located> [4..],
    }
    struct Located {
        key: String,
        node_id: i32,
        host: String,
        port: i32,
        error: ErrorCode,
        error_message: Option<String>,
    }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let topic = match request.key_type {
        GROUP => Some(Uuid::GROUPS),
        TRANSACTION => Some(Uuid::TRANSACTIONS),
        _ => None,
    };
    let partition =
        |key: &String| Some(PartitionId { topic: topic?, index: shard_of(key, coordinator_partitions()) as i32 });
    let keys = if call.version < 4 { vec![request.key] } else { request.keys };
    call.await_leaders(keys.iter().filter_map(partition).collect()).await;
    let mut coordinators: Vec<_> = keys.into_iter().map(|key| locate(call, partition(&key), key)).collect();
    let only = coordinators.pop_if(|_| call.version < 4).unwrap_or_default();
    let Located { node_id, host, port, error, error_message, .. } = only;
    Response { throttle_ms: 0, error, error_message, node_id, host, port, coordinators }
}

fn locate(call: &Call<'_>, partition: Option<PartitionId>, key: String) -> Located {
    let (liveness, nowhere) = (&call.node.peers.liveness, Located { key, node_id: -1, port: -1, ..Default::default() });
    let Some(partition) = partition else {
        let problem = "only groups and transactions have coordinators: share groups are not supported";
        return Located { error: ErrorCode::INVALID_REQUEST, error_message: Some(problem.into()), ..nowhere };
    };
    match liveness.leader(partition).and_then(|(node, _)| liveness.info(node)) {
        Some(node) => {
            let Endpoint { host, port } = call.endpoint(&node);
            Located { node_id: node.id.node, host, port: port.into(), ..nowhere }
        }
        None => Located { error: ErrorCode::COORDINATOR_NOT_AVAILABLE, ..nowhere },
    }
}
