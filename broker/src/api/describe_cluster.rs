//! DescribeCluster. A member that this node cannot hear is what Kafka calls fenced.

use std::collections::BTreeMap;

use super::{Api, Call, NO_OPERATIONS};
use crate::cluster::NodeState;
use crate::node::Endpoint;
use crate::security::Resource;
use crate::types::PartitionId;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 60, name: "DescribeCluster", versions: 0..=2, flexible_from: 0 };

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

message! {
    struct Request { include_operations: bool, endpoint_type: i8 [1..] = BROKERS, include_fenced: bool [2..] }

    struct Response {
        throttle_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        endpoint_type: i8 [1..] = BROKERS,
        cluster_id: String,
        controller_id: i32 = -1,
        brokers: Vec<BrokerInfo>,
        operations: i32 = NO_OPERATIONS,
    }
    struct BrokerInfo { id: i32, host: String, port: i32, rack: Option<String>, is_fenced: bool [2..] }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    if request.endpoint_type != BROKERS {
        let error = match request.endpoint_type {
            CONTROLLERS => ErrorCode::MISMATCHED_ENDPOINT_TYPE,
            _ => ErrorCode::UNSUPPORTED_ENDPOINT_TYPE,
        };
        return Response { error, error_message: Some("only brokers have endpoints".to_owned()), ..Default::default() };
    }
    let (node, liveness) = (call.node, &call.node.peers.liveness);
    let members = node.topics.nodes().into_iter().filter(|it| request.include_fenced && it.state != NodeState::Removed);
    let brokers: BTreeMap<_, _> =
        members.map(|it| it.info).chain(liveness.nodes()).map(|it| (it.id.node, it)).collect();
    let brokers = brokers.into_iter().map(|(id, info)| {
        let Endpoint { host, port } = call.endpoint(&info);
        BrokerInfo { id, host, port: port.into(), rack: info.rack, is_fenced: !liveness.is_live(id) }
    });
    Response {
        cluster_id: node.peers.charter.get().map(|charter| charter.cluster.to_string()).unwrap_or_default(),
        // Every node passes requests on to the controller.
        controller_id: liveness.leader(PartitionId::METADATA).map_or(node.peers.id(), |(controller, _)| controller),
        brokers: brokers.collect(),
        operations: call.operations(request.include_operations, Resource::Cluster),
        ..Default::default()
    }
}
