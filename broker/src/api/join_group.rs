//! JoinGroup. By default a group's first join does not wait for more members.

use bytes::Bytes;
use trift_config::broker::limits::{MAX_GROUP_PROTOCOLS, MAX_ID_BYTES, MAX_SESSION_TIMEOUT, MIN_SESSION_TIMEOUT};

use super::{Api, Call, milliseconds};
use crate::groups::{Arrival, Profile, Roster};
use crate::security::{Operation, Resource};
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 11, name: "JoinGroup", versions: 0..=9, flexible_from: 6 };

/// How much of the client id goes into a member id, where it helps people to tell members apart.
const MEMBER_PREFIX_BYTES: usize = 200;

message! {
    struct Request {
        group: String,
        session_timeout_ms: i32,
        rebalance_timeout_ms: i32 [1..] = -1,
        member_id: String,
        instance_id: Option<String> [5..],
        protocol_type: String,
        protocols: Vec<Protocol>,
        reason: Option<String> [8..],
    }
    struct Protocol { name: String, subscription: Bytes }

    struct Response {
        throttle_ms: i32 [2..],
        error: ErrorCode,
        generation: i32 = -1,
        protocol_type: Option<String> [7..],
        protocol: String,
        leader: String,
        skip_assignment: bool [9..],
        member_id: String,
        members: Vec<Member>,
    }
    struct Member { id: String, instance_id: Option<String> [5..], subscription: Bytes }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let arrival = match request.member_id.is_empty() {
        false => Arrival::Known,
        true if call.version >= 4 && request.instance_id.is_none() => Arrival::NewUnconfirmed,
        true => Arrival::New,
    };
    let sent_id = request.member_id.clone();
    let member_id = if arrival == Arrival::Known { sent_id.clone() } else { new_member_id(call) };
    match call.unless_hurried(join(call, request, member_id.clone(), arrival)).await {
        Ok(Roster { generation, protocol_type, protocol, mut leader, mut members, former_leader }) => {
            let skip_assignment = former_leader.is_some();
            // Older versions cannot tell a leader not to assign, so it is left to think that it follows.
            if let Some(former) = former_leader.filter(|_| call.version < 9) {
                (leader, members) = (former, Vec::new());
            }
            let members = members.into_iter().map(|(profile, _)| Member {
                subscription: profile.subscription(&protocol).cloned().unwrap_or_default(),
                id: profile.id,
                instance_id: profile.instance_id,
            });
            let (members, protocol_type) = (members.collect(), Some(protocol_type));
            Response {
                generation,
                protocol_type,
                protocol,
                leader,
                skip_assignment,
                member_id,
                members,
                ..Default::default()
            }
        }
        Err(error @ ErrorCode::MEMBER_ID_REQUIRED) => Response { error, member_id, ..Default::default() },
        Err(error) => Response { error, member_id: sent_id, ..Default::default() },
    }
}

fn new_member_id(call: &Call<'_>) -> String {
    let prefix = &call.client_id[..call.client_id.floor_char_boundary(MEMBER_PREFIX_BYTES)];
    format!("{prefix}-{}", call.node.env.random.uuid())
}

async fn join(call: &Call<'_>, request: Request, id: String, arrival: Arrival) -> Result<Roster, ErrorCode> {
    let session_timeout = milliseconds(request.session_timeout_ms);
    if !(MIN_SESSION_TIMEOUT..=MAX_SESSION_TIMEOUT).contains(&session_timeout) {
        return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
    }
    let is_too_long = request.instance_id.as_ref().is_some_and(|id| id.len() > MAX_ID_BYTES);
    if is_too_long || request.protocols.len() > MAX_GROUP_PROTOCOLS {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    let profile = Profile {
        id,
        instance_id: request.instance_id,
        client_id: call.client_id.clone(),
        client_host: format!("/{}", call.client.peer.ip().to_canonical()),
        session_timeout,
        rebalance_timeout: match request.rebalance_timeout_ms {
            ..=0 => session_timeout,
            given => milliseconds(given),
        },
        // A slice would keep the whole request in memory for the member's life.
        protocols: request
            .protocols
            .into_iter()
            .map(|it| (it.name, Bytes::copy_from_slice(&it.subscription)))
            .collect(),
    };
    let may_describe = |topic: &str| call.may(Operation::Describe, Resource::Topic(topic));
    call.node
        .groups
        .join(&request.group, (request.protocol_type, profile, arrival), &call.node.topics, may_describe)
        .await
}
