//! DeleteTopics. It answers once the files are gone, so the name can be used again at once.

use super::{Api, Call};
use crate::types::Uuid;
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 20, name: "DeleteTopics", versions: 0..=6, flexible_from: 4 };

message! {
    struct Request { topics: Vec<Target> [6..], names: Vec<String> [..=5], timeout_ms: i32 }
    struct Target { name: Option<String>, id: Uuid }

    struct Response { throttle_ms: i32 [1..], topics: Vec<TopicResult> }
    struct TopicResult { name: Option<String>, id: Uuid [6..], error: ErrorCode, error_message: Option<String> [5..] }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let topics = &call.node.topics;
    let mut targets = request.topics;
    targets.extend(request.names.into_iter().map(|name| Target { name: Some(name), id: Uuid::default() }));
    let (mut response, refreshed) = (Response::default(), topics.refresh().await);
    for Target { name, id } in targets {
        let found = name.as_ref().map_or_else(|| topics.with_id(id), |name| topics.named(name));
        let (name, id, deleted) = match refreshed.map_err(|_| ErrorCode::REQUEST_TIMED_OUT).and(found) {
            Ok(topic) => (Some(topic.name.clone()), topic.id, topics.delete(topic.id).await),
            Err(code) => (name, id, Err(code.into())),
        };
        let Refusal { code, message } = deleted.err().unwrap_or_default();
        response.topics.push(TopicResult { name, id, error: code, error_message: message });
    }
    response
}
