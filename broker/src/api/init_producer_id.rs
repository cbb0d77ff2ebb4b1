//! InitProducerId. With a transactional id it answers once the predecessor's transaction is aborted.

use super::{Api, Call};
use crate::types::Producer;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 22, name: "InitProducerId", versions: 0..=5, flexible_from: 2 };

message! {
    struct Request {
        transactional_id: Option<String>,
        timeout_ms: i32,
        producer: Producer [3..] = Producer::ABSENT,
    }

    struct Response { throttle_ms: i32, error: ErrorCode, producer: Producer = Producer::ABSENT }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let claimed = Some(request.producer).filter(|producer| producer.id >= 0);
    let producer = match &request.transactional_id {
        Some(id) => call.node.transactions.init(id, request.timeout_ms, claimed).await,
        None => call.node.topics.new_producer_id().await.map(|id| Producer { id, epoch: 0 }),
    };
    let error = ErrorCode::of(&producer).for_client(call.version >= 4);
    Response { throttle_ms: 0, error, producer: producer.unwrap_or(Producer::ABSENT) }
}
