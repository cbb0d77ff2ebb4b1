//! DeleteGroups: removes groups that have no members, with their offsets.

use super::{Api, Call};
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 42, name: "DeleteGroups", versions: 0..=2, flexible_from: 2 };

message! {
    struct Request { groups: Vec<String> }

    struct Response { throttle_ms: i32, results: Vec<GroupResult> }
    struct GroupResult { group: String, error: ErrorCode }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let mut response = Response::default();
    for group in request.groups {
        let error = ErrorCode::of(&call.node.groups.delete(&group).await);
        response.results.push(GroupResult { group, error });
    }
    response
}
