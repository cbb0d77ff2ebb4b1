//! Heartbeat.

use super::{Api, Call};
use crate::groups::Claim;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 12, name: "Heartbeat", versions: 0..=4, flexible_from: 4 };

message! {
    struct Request { group: String, generation: i32, member_id: String, instance_id: Option<String> [3..] }

    struct Response { throttle_ms: i32 [1..], error: ErrorCode }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let Request { group, generation, member_id, instance_id } = request;
    let claim = Claim { generation, member_id: &member_id, instance_id: instance_id.as_deref() };
    Response {
        throttle_ms: 0,
        error: ErrorCode::of(&call.node.groups.heartbeat(&group, claim, &call.node.topics).await),
    }
}
