//! Trift's own API for `trift cluster`. Kafka has nothing to drain or remove a broker with, so it is not advertised.

use std::time::Duration;

use super::{Api, Call};
use crate::cluster::{Administer, ClusterStatus, NodeAction, NodeState};
use crate::types::PartitionId;
use crate::wire::{ErrorCode, Refusal, message};

/// Far above Kafka's keys.
pub(crate) const API: Api = Api { key: 10_000, name: "ClusterAdmin", versions: 0..=0, flexible_from: i16::MAX };

const CONTROLLER_PATIENCE: Duration = Duration::from_secs(3);

message! {
    struct Request { action: i8, node: i32 }

    struct Response {
        error: ErrorCode,
        error_message: Option<String>,
        cluster_id: String,
        controller: i32 = -1,
        partitions: i32,
        leaderless: i32,
        under_replicated: i32,
        nodes: Vec<NodeInfo>,
    }
    struct NodeInfo {
        id: i32,
        kafka_addr: String,
        raft_addr: String,
        rack: Option<String>,
        state: String,
        is_live: bool,
        is_ready: bool,
        replicas: i32,
        leaders: i32,
    }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let cluster_id = call.node.peers.charter.get().map(|charter| charter.cluster.to_string()).unwrap_or_default();
    let ClusterStatus { controller, partitions, leaderless, under_replicated, nodes } = match ask(call, request).await {
        Ok(status) => status,
        Err(Refusal { code, message }) => {
            let error = if code.is_passing() { ErrorCode::NOT_CONTROLLER } else { code };
            return Response { error, error_message: message, cluster_id, ..Default::default() };
        }
    };
    let nodes = nodes.into_iter().map(|node| NodeInfo {
        id: node.record.info.id.node,
        kafka_addr: node.record.info.kafka.to_string(),
        raft_addr: node.record.info.raft_addr,
        rack: node.record.info.rack,
        state: match node.record.state {
            NodeState::Active => "active",
            NodeState::Draining => "draining",
            NodeState::Leaving => "leaving",
            NodeState::Removed => "removed",
        }
        .to_owned(),
        is_live: node.is_live,
        is_ready: node.is_ready,
        replicas: node.replicas,
        leaders: node.leaders,
    });
    let nodes = nodes.collect();
    Response { cluster_id, controller, partitions, leaderless, under_replicated, nodes, ..Default::default() }
}

async fn ask(call: &Call<'_>, Request { action, node }: Request) -> Result<ClusterStatus, Refusal> {
    let action = match action {
        0 => None,
        1 => Some((NodeAction::Drain, node)),
        2 => Some((NodeAction::CancelDrain, node)),
        3 => Some((NodeAction::Remove, node)),
        _ => return Err(ErrorCode::INVALID_REQUEST.because(format!("the action {action} is not supported"))),
    };
    call.node.peers.call_leader(PartitionId::METADATA, &Administer(action), CONTROLLER_PATIENCE).await
}
