//! AlterPartitionReassignments. It answers once the moves are decided, and they then run on their own.

use super::{Api, Call};
use crate::cluster::Reassign;
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 45, name: "AlterPartitionReassignments", versions: 0..=0, flexible_from: 0 };

message! {
    struct Request { timeout_ms: i32, topics: Vec<TopicTargets> }
    struct TopicTargets { name: String, partitions: Vec<Target> }
    struct Target { index: i32, replicas: Option<Vec<i32>> }

    struct Response { throttle_ms: i32, error: ErrorCode, error_message: Option<String>, topics: Vec<TopicResult> }
    struct TopicResult { name: String, partitions: Vec<PartitionResult> }
    struct PartitionResult { index: i32, error: ErrorCode, error_message: Option<String> }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let (mut response, mut has_changed) = (Response::default(), false);
    for TopicTargets { name, partitions } in request.topics {
        let targets = partitions.iter().map(|target| (target.index, target.replicas.clone())).collect();
        let results = call.node.topics.ask_controller(&Reassign { topic: name.clone(), targets }).await;
        // The words may quote a long name, so they are not repeated for each partition.
        let results = results.unwrap_or_else(|refusal| vec![Err(refusal.code.into()); partitions.len()]);
        has_changed |= results.iter().any(Result::is_ok);
        let partitions = partitions.iter().zip(results).map(|(target, result)| {
            let Refusal { code, message } = result.err().unwrap_or_default();
            PartitionResult { index: target.index, error: code, error_message: message }
        });
        response.topics.push(TopicResult { name, partitions: partitions.collect() });
    }
    if has_changed {
        call.node.topics.spread().await;
    }
    response
}
