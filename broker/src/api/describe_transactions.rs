//! DescribeTransactions. The partitions that hold groups' offsets are the broker's own, and are left out.

use std::collections::BTreeMap;

use super::{Api, Call, distinct};
use crate::transactions::Summary;
use crate::types::Producer;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 65, name: "DescribeTransactions", versions: 0..=0, flexible_from: 0 };

message! {
    struct Request { transactional_ids: Vec<String> }

    struct Response { throttle_ms: i32, transactions: Vec<Transaction> }
    struct Transaction {
        error: ErrorCode,
        id: String,
        state: String,
        timeout_ms: i32,
        started_ms: i64 = -1,
        producer: Producer = Producer::ABSENT,
        topics: Vec<TopicPartitions>,
    }
    struct TopicPartitions { name: String, partitions: Vec<i32> }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let mut transactions = Vec::new();
    for id in distinct(request.transactional_ids, String::clone) {
        transactions.push(match call.node.transactions.describe(&id).await {
            Ok(summary) => describe(call, id, summary),
            Err(error) => Transaction { error, id, ..Default::default() },
        });
    }
    Response { throttle_ms: 0, transactions }
}

fn describe(call: &Call<'_>, id: String, summary: Summary) -> Transaction {
    let Summary { producer, state, timeout_ms, started_ms, participants } = summary;
    let mut by_name = BTreeMap::<String, Vec<i32>>::new();
    for partition in participants.into_iter().filter(|partition| !partition.topic.is_internal()) {
        if let Ok(topic) = call.node.topics.with_id(partition.topic) {
            by_name.entry(topic.name.clone()).or_default().push(partition.index);
        }
    }
    let topics = by_name.into_iter().map(|(name, partitions)| TopicPartitions { name, partitions }).collect();
    let (state, timeout_ms) = (state.to_owned(), timeout_ms as i32);
    Transaction { error: ErrorCode::NONE, id, state, timeout_ms, started_ms, producer, topics }
}
