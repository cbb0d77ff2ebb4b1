//! LeaveGroup. From version 3 a request names many members.

use super::{Api, Call};
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 13, name: "LeaveGroup", versions: 0..=5, flexible_from: 4 };

message! {
    struct Request { group: String, member_id: String [..=2], members: Vec<Leaver> [3..] }
    struct Leaver { member_id: String, instance_id: Option<String>, reason: Option<String> [5..] }

    struct Response { throttle_ms: i32 [1..], error: ErrorCode, members: Vec<MemberResult> [3..] }
    struct MemberResult { member_id: String, instance_id: Option<String>, error: ErrorCode }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let groups = &call.node.groups;
    let mut response = Response::default();
    if call.version < 3 {
        response.error = ErrorCode::of(&groups.leave(&request.group, &request.member_id, None).await);
    }
    for Leaver { member_id, instance_id, .. } in request.members {
        let error = ErrorCode::of(&groups.leave(&request.group, &member_id, instance_id.as_deref()).await);
        if matches!(error, ErrorCode::COORDINATOR_NOT_AVAILABLE | ErrorCode::INVALID_GROUP_ID) {
            return Response { error, ..Default::default() };
        }
        response.members.push(MemberResult { member_id, instance_id, error });
    }
    response
}
