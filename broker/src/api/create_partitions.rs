//! CreatePartitions. It answers once they can be written to, whatever the request's timeout.

use std::collections::BTreeMap;

use super::{Api, Call};
use crate::cluster::AddPartitions;
use crate::node::Node;
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 37, name: "CreatePartitions", versions: 0..=3, flexible_from: 2 };

message! {
    struct Request { topics: Vec<Growth>, timeout_ms: i32, validate_only: bool }
    struct Growth { name: String, total: i32, assignments: Option<Vec<Assignment>> }
    struct Assignment { brokers: Vec<i32> }

    struct Response { throttle_ms: i32, topics: Vec<TopicResult> }
    struct TopicResult { name: String, error: ErrorCode, error_message: Option<String> }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let (mut response, mut counts) = (Response::default(), BTreeMap::new());
    request.topics.iter().for_each(|growth| *counts.entry(growth.name.clone()).or_insert(0) += 1);
    for growth in request.topics {
        let name = growth.name.clone();
        let grown = match counts.remove(&name) {
            None => continue,
            Some(1) => grow(call.node, growth, request.validate_only).await,
            Some(_) => Err(ErrorCode::INVALID_REQUEST.because("it is named twice")),
        };
        let Refusal { code, message } = grown.err().unwrap_or_default();
        response.topics.push(TopicResult { name, error: code, error_message: message });
    }
    response
}

async fn grow(node: &Node, Growth { name, total, assignments }: Growth, validate_only: bool) -> Result<(), Refusal> {
    let present = node.topics.named(&name).map_or(0, |topic| topic.placements.len() as i32);
    // Some clients cannot send null, and mean the same by an empty list.
    let assignments =
        assignments.filter(|all| !all.is_empty()).map(|all| all.into_iter().map(|it| it.brokers).collect());
    let id = (!validate_only).then(|| node.env.random.uuid());
    let topic = node.topics.ask_controller(&AddPartitions { id, topic: name, total, assignments }).await?;
    if !validate_only {
        node.topics.spread().await;
        node.topics.await_leaders(topic, present..total).await;
    }
    Ok(())
}
