//! DescribeGroups, for classic groups. As in Kafka, any other is "Dead", and only a stable one shows its assignments.

use bytes::Bytes;

use super::{Api, Call, NO_OPERATIONS, distinct};
use crate::groups::Roster;
use crate::security::Resource;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 15, name: "DescribeGroups", versions: 0..=6, flexible_from: 5 };

message! {
    struct Request { groups: Vec<String>, include_operations: bool [3..] }

    struct Response { throttle_ms: i32 [1..], groups: Vec<Group> }
    struct Group {
        error: ErrorCode,
        message: Option<String> [6..],
        id: String,
        state: String,
        protocol_type: String,
        protocol: String,
        members: Vec<Member>,
        operations: i32 [3..] = NO_OPERATIONS,
    }
    struct Member {
        id: String,
        instance_id: Option<String> [4..],
        client_id: String,
        client_host: String,
        subscription: Bytes,
        assignment: Bytes,
    }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let mut response = Response::default();
    for id in distinct(request.groups, String::clone) {
        response.groups.push(match call.node.groups.describe(&id).await {
            Ok(Some((state, roster))) => describe(id, state, roster),
            Ok(None) if call.version >= 6 => {
                let message = Some(format!("no group {id} uses the classic protocol"));
                Group { error: ErrorCode::GROUP_ID_NOT_FOUND, message, ..describe(id, "Dead", Roster::default()) }
            }
            Ok(None) => describe(id, "Dead", Roster::default()),
            Err(error) => Group { error, id, ..Default::default() },
        });
    }
    for group in response.groups.iter_mut().filter(|group| group.error == ErrorCode::NONE) {
        group.operations = call.operations(request.include_operations, Resource::Group(&group.id));
    }
    response
}

fn describe(id: String, state: &str, roster: Roster) -> Group {
    let is_stable = state == "Stable";
    let members = roster.members.into_iter().map(|(profile, assignment)| Member {
        subscription: profile.subscription(&roster.protocol).filter(|_| is_stable).cloned().unwrap_or_default(),
        assignment: if is_stable { assignment } else { Bytes::new() },
        id: profile.id,
        instance_id: profile.instance_id,
        client_id: profile.client_id,
        client_host: profile.client_host,
    });
    let members = members.collect();
    let protocol = if is_stable { roster.protocol } else { String::new() };
    Group { id, state: state.to_owned(), protocol_type: roster.protocol_type, protocol, members, ..Default::default() }
}
