//! ConsumerGroupHeartbeat: joining, staying in and leaving a group under KIP-848.

use trift_config::broker::limits::MAX_ID_BYTES;

use super::{Api, Call, milliseconds};
use crate::groups::consumer::{Answer, Assignor, Beat, JOIN, Partitions, STEP_OUT};
use crate::security::{Operation, Resource};
use crate::types::{PartitionId, Uuid};
use crate::wire::{ErrorCode, Nullable, Refusal, message};

pub(crate) const API: Api = Api { key: 68, name: "ConsumerGroupHeartbeat", versions: 0..=1, flexible_from: 0 };

/// For a member that waits for others to give partitions up, which nobody reads in the meantime.
const MOVING_INTERVAL_MS: i32 = 500;

message! {
    struct Request {
        group: String,
        member_id: String,
        epoch: i32,
        instance_id: Option<String>,
        rack: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        names: Option<Vec<String>>,
        pattern: Option<String> [1..],
        assignor: Option<String>,
        owned: Option<Vec<TopicPartitions>>,
    }
    struct TopicPartitions { id: Uuid, partitions: Vec<i32> }

    struct Response {
        throttle_ms: i32,
        error: ErrorCode,
        message: Option<String>,
        member_id: Option<String>,
        epoch: i32,
        interval_ms: i32,
        assignment: Nullable<Assignment>,
    }
    struct Assignment { topics: Vec<TopicPartitions> }
}

pub(super) async fn handle(call: &Call<'_>, mut request: Request) -> Response {
    // From version 1 a member makes its own id.
    if call.version == 0 && request.epoch == JOIN && request.member_id.is_empty() {
        request.member_id = call.node.env.random.uuid().to_string();
    }
    let member_id = Some(request.member_id.clone());
    let interval_ms = call.node.topics.pace_of(&request.group).heartbeat.as_millis() as i32;
    match beat(call, request).await {
        Ok(Answer { epoch, assignment, is_moving }) => Response {
            member_id,
            epoch,
            interval_ms: if is_moving { MOVING_INTERVAL_MS } else { interval_ms },
            assignment: Nullable(assignment.map(|partitions| Assignment { topics: by_topic(&partitions) })),
            ..Default::default()
        },
        Err(Refusal { code, message }) => Response { error: code, message, ..Default::default() },
    }
}

async fn beat(call: &Call<'_>, request: Request) -> Result<Answer, Refusal> {
    if let Some(problem) = problem_with(&request) {
        return Err(ErrorCode::INVALID_REQUEST.because(problem));
    }
    // librdkafka sends such a heartbeat if it subscribes while it is leaving. Kafka's INVALID_REQUEST would be fatal to
    // it, and this has it join afresh.
    let owns_any = request.owned.iter().flatten().any(|topic| !topic.partitions.is_empty());
    if request.epoch == JOIN && (request.rebalance_timeout_ms < 0 || owns_any) {
        let problem = "a member that joins must give its rebalance timeout, and own no partitions";
        return Err(ErrorCode::UNKNOWN_MEMBER_ID.because(problem));
    }
    let assignor = request.assignor.map(|name| {
        let problem = || format!("the assignor {name} is not supported; use uniform or range");
        Assignor::named(&name).ok_or_else(|| ErrorCode::UNSUPPORTED_ASSIGNOR.because(problem()))
    });
    let flatten =
        |TopicPartitions { id, partitions }| partitions.into_iter().map(move |index| PartitionId { topic: id, index });
    let beat = Beat {
        member_id: request.member_id,
        epoch: request.epoch,
        instance_id: request.instance_id,
        rack: request.rack,
        client_id: call.client_id.clone(),
        client_host: format!("/{}", call.client.peer.ip().to_canonical()),
        rebalance_timeout: (request.rebalance_timeout_ms >= 0).then(|| milliseconds(request.rebalance_timeout_ms)),
        assignor: assignor.transpose()?,
        // One that joins owns nothing, whether or not it says so.
        owned: match request.owned {
            None => (request.epoch == JOIN).then(Partitions::new),
            Some(topics) => Some(topics.into_iter().flat_map(flatten).collect()),
        },
        classic: None,
        is_restart: false,
        deleted: Vec::new(),
    };
    let may_describe = |topic: &str| call.may(Operation::Describe, Resource::Topic(topic));
    let subscription = (request.names, request.pattern);
    call.node.groups.consumer_heartbeat(&request.group, beat, subscription, &call.node.topics, may_describe).await
}

fn problem_with(request: &Request) -> Option<String> {
    let ids = [
        ("group id", Some(&request.group)),
        ("member id", Some(&request.member_id)),
        ("instance id", request.instance_id.as_ref()),
        ("rack", request.rack.as_ref().filter(|rack| !rack.is_empty())),
    ];
    if let Some((what, _)) = ids.iter().find(|(_, id)| id.is_some_and(|id| !(1..=MAX_ID_BYTES).contains(&id.len()))) {
        return Some(format!("the {what} must have 1 to {MAX_ID_BYTES} bytes"));
    }
    let problem = match request.epoch {
        JOIN if request.rebalance_timeout_ms >= 0 && request.names.is_none() && request.pattern.is_none() => {
            "a member that joins must subscribe"
        }
        STEP_OUT if request.instance_id.is_none() => "only a static member may leave with epoch -2",
        ..STEP_OUT => "the member epoch is below -2",
        _ => return None,
    };
    Some(problem.to_owned())
}

pub(super) fn by_topic(partitions: &Partitions) -> Vec<TopicPartitions> {
    let partitions: Vec<_> = partitions.iter().collect();
    let runs = partitions.chunk_by(|left, right| left.topic == right.topic);
    runs.map(|run| TopicPartitions { id: run[0].topic, partitions: run.iter().map(|it| it.index).collect() }).collect()
}
