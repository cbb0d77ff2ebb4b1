//! ListTransactions. As in Kafka, each broker lists the ids that it coordinates.

use std::collections::BTreeSet;

use super::{Api, Call};
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 66, name: "ListTransactions", versions: 0..=1, flexible_from: 0 };

/// All of Kafka's names. No id here is ever in the last two states.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

message! {
    struct Request { states: Vec<String>, producer_ids: Vec<i64>, longer_than_ms: i64 [1..] = -1 }

    struct Response { throttle_ms: i32, error: ErrorCode, unknown_states: Vec<String>, transactions: Vec<Transaction> }
    struct Transaction { id: String, producer_id: i64, state: String }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let listed = call.node.transactions.list().await;
    let (error, now_ms) = (ErrorCode::of(&listed), call.node.env.clock.unix_ms());
    let (states, producer_ids) = (BTreeSet::from_iter(request.states), BTreeSet::from_iter(request.producer_ids));
    let passing = listed.unwrap_or_default().into_iter().filter(|(_, summary)| {
        (states.is_empty() || states.contains(summary.state))
            && (producer_ids.is_empty() || producer_ids.contains(&summary.producer.id))
            && (request.longer_than_ms < 0 || now_ms - summary.started_ms > request.longer_than_ms)
    });
    let transactions = passing
        .map(|(id, summary)| Transaction { id, producer_id: summary.producer.id, state: summary.state.to_owned() })
        .collect();
    let unknown_states = states.into_iter().filter(|state| !STATES.contains(&state.as_str())).collect();
    Response { throttle_ms: 0, error, unknown_states, transactions }
}
