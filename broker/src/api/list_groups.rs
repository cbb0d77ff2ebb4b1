//! ListGroups. Every group is of the classic type.

use super::{Api, Call};
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 16, name: "ListGroups", versions: 0..=5, flexible_from: 3 };

const CLASSIC: &str = "classic";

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
    let groups = groups.filter(|(_, state, _)| passes(&request.states, *state) && passes(&request.types, CLASSIC));
    let groups = groups.map(|(id, state, protocol_type)| Group {
        id: id.to_string(),
        protocol_type,
        state: state.to_owned(),
        group_type: CLASSIC.to_owned(),
    });
    Response { throttle_ms: 0, error, groups: groups.collect() }
}
