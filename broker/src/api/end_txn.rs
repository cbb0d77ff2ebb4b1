//! EndTxn. It answers once the markers are committed, where Kafka answers before it writes them.

use super::{Api, Call, Reply};
use crate::types::{Outcome, Producer};
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 26, name: "EndTxn", versions: 0..=5, flexible_from: 3 };

/// From this version the epoch ends with the transaction, and the answer has the next (KIP-890).
const ENDS_EPOCH_FROM: i16 = 5;

message! {
    struct Request { transactional_id: String, producer: Producer = Producer::ABSENT, commit: bool }

    struct Response { throttle_ms: i32, error: ErrorCode, producer: Producer [5..] = Producer::ABSENT }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Reply<Response> {
    let Request { transactional_id, producer, commit } = request;
    let transactions = &call.node.transactions;
    let outcome = if commit { Outcome::Commit } else { Outcome::Abort };
    if call.version >= ENDS_EPOCH_FROM {
        let next = transactions.end_epoch(&transactional_id, producer, outcome).await;
        let (error, producer) = (ErrorCode::of(&next), next.unwrap_or(Producer::ABSENT));
        return Reply::Now(Response { throttle_ms: 0, error, producer });
    }
    match transactions.end(&transactional_id, producer, call.client, outcome).await {
        Ok(false) => Reply::Close("its EndTxn may have been delayed, and must come on a new connection".to_owned()),
        ended => {
            Reply::Now(Response { error: ErrorCode::of(&ended).for_client(call.version >= 2), ..Default::default() })
        }
    }
}
