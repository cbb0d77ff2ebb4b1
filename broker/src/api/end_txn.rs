//! EndTxn. It answers once the markers are committed, where Kafka answers before it writes them.

use super::{Api, Call, Reply};
use crate::types::{Outcome, Producer};
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 26, name: "EndTxn", versions: 0..=4, flexible_from: 3 };

message! {
    struct Request { transactional_id: String, producer: Producer = Producer::ABSENT, commit: bool }

    struct Response { throttle_ms: i32, error: ErrorCode }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Reply<Response> {
    let Request { transactional_id, producer, commit } = request;
    let transactions = &call.node.transactions;
    // A request that was delayed on an abandoned connection would end the producer's next transaction.
    if transactions.note_connection(&transactional_id, producer, call.client.connection).await > call.client.connection
    {
        return Reply::Close("its EndTxn arrived after the producer had moved to a newer connection".to_owned());
    }
    let outcome = if commit { Outcome::Commit } else { Outcome::Abort };
    let ended = transactions.end(&transactional_id, producer, outcome).await;
    Reply::Now(Response { throttle_ms: 0, error: ErrorCode::of(&ended).for_client(call.version >= 2) })
}
