//! FindCoordinator. This node coordinates every group and transaction.

use super::{Api, Call};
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
    let located = if matches!(request.key_type, GROUP | TRANSACTION) {
        let (host, port) = (call.client.broker.host.clone(), call.client.broker.port.into());
        Located { node_id: call.node.settings.node_id, host, port, ..Default::default() }
    } else {
        let error_message =
            Some("only groups and transactions have coordinators: share groups are not supported".into());
        Located { node_id: -1, port: -1, error: ErrorCode::INVALID_REQUEST, error_message, ..Default::default() }
    };
    let coordinators = request.keys.into_iter().map(|key| Located { key, ..located.clone() }).collect();
    let Located { node_id, host, port, error, error_message, .. } = located;
    Response { throttle_ms: 0, error, error_message, node_id, host, port, coordinators }
}
