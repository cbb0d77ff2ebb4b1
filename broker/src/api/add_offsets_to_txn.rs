//! AddOffsetsToTxn: makes a group's partition part of a transaction.

use super::{Api, Call};

use crate::types::Producer;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 25, name: "AddOffsetsToTxn", versions: 0..=4, flexible_from: 3 };

message! {
    struct Request { transactional_id: String, producer: Producer = Producer::ABSENT, group: String }

    struct Response { throttle_ms: i32, error: ErrorCode }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let Request { transactional_id, producer, group } = request;
    let outcome = match call.node.groups.partition_of(&group) {
        Ok(partition) => call.node.transactions.add(&transactional_id, producer, call.client, [partition].into()).await,
        Err(code) => Err(code),
    };
    Response { throttle_ms: 0, error: ErrorCode::of(&outcome).for_client(call.version >= 2) }
}
