//! SyncGroup. The generation already fixes the protocol, so the names that version 5 repeats are not checked.

use bytes::Bytes;

use super::{Api, Call};
use crate::groups::Claim;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 14, name: "SyncGroup", versions: 0..=5, flexible_from: 4 };

message! {
    struct Request {
        group: String,
        generation: i32,
        member_id: String,
        instance_id: Option<String> [3..],
        protocol_type: Option<String> [5..],
        protocol: Option<String> [5..],
        assignments: Vec<Assignment>,
    }
    struct Assignment { member_id: String, assignment: Bytes }

    struct Response {
        throttle_ms: i32 [1..],
        error: ErrorCode,
        protocol_type: Option<String> [5..],
        protocol: Option<String> [5..],
        assignment: Bytes,
    }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let Request { group, generation, member_id, instance_id, assignments, .. } = request;
    let claim = Claim { generation, member_id: &member_id, instance_id: instance_id.as_deref() };
    let assignments =
        assignments.into_iter().map(|given| (given.member_id, Bytes::copy_from_slice(&given.assignment))).collect();
    match call.unless_hurried(call.node.groups.sync(&group, claim, assignments, &call.node.topics)).await {
        Ok(mut roster) => Response {
            assignment: roster.members.pop().map(|(_, assignment)| assignment).unwrap_or_default(),
            protocol_type: Some(roster.protocol_type),
            protocol: Some(roster.protocol),
            ..Default::default()
        },
        Err(error) => Response { error, ..Default::default() },
    }
}
