//! ListGroups. A request may filter by state and by type.

use super::{Api, Call};
use crate::groups::Listing;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 16, name: "ListGroups", versions: 0..=5, flexible_from: 3 };

message! {
    struct Request { states: Vec<String> [4..], types: Vec<String> [5..] }

    struct Response { throttle_ms: i32 [1..], error: ErrorCode, groups: Vec<Group> }
    struct Group { id: String, protocol_type: String, state: String [4..], group_type: String [5..] }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let passes = |filter: &[String], value| filter.is_empty() || filter.iter().any(|it| it.eq_ignore_ascii_case(value));
    let listed = call.node.groups.list().await;
    let error = ErrorCode::of(&listed);
    let groups = listed.unwrap_or_default().into_iter();
    let groups =
        groups.filter(|group| passes(&request.states, group.state) && passes(&request.types, group.group_type));
    let groups = groups.map(|Listing { id, state, protocol_type, group_type }| Group {
        id: id.to_string(),
        protocol_type,
        state: state.to_owned(),
        group_type: group_type.to_owned(),
    });
    Response { throttle_ms: 0, error, groups: groups.collect() }
}
