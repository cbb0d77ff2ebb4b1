//! Transactions across the coordinator, the partitions and the group's offsets.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Lab;
use super::client::*;
use crate::api::{api_versions, describe_producers, describe_transactions, end_txn, fetch, list_transactions, produce};
use crate::types::{Offset, Producer};
use crate::wire::ErrorCode;

#[tokio::test(start_paused = true)]
async fn a_steady_producer_pays_two_coordinator_syncs_a_transaction() {
    let (lab, mut client) = Lab::start().await;
    let producer = client.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    client.transact(producer, 0, 0, true).await.unwrap();
    let syncs = lab.metric("log_syncs_total");
    client.transact(producer, 1, 1, true).await.unwrap();
    let (coordinator, participants) = (2, 3);
    assert_eq!(lab.metric("log_syncs_total") - syncs, coordinator + 2 * participants);
}

#[tokio::test(start_paused = true)]
async fn a_commit_wakes_a_parked_reader_and_settles_the_offset() {
    let (lab, mut writer) = Lab::start().await;
    let producer = writer.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    writer.add(producer, 0).await.unwrap();
    writer.produce("t", 0, transactional(producer, 0, "x")).await.unwrap();
    writer.send_offset(producer, 5).await.unwrap();
    assert_eq!(writer.committed().await, Err(ErrorCode::UNSTABLE_OFFSET_COMMIT));
    let uncommitted = writer.fetch(&fetch::Request { read_committed: false, ..fetch_request("t", 0, 0) }).await;
    assert_eq!((batches_in(&uncommitted).len(), uncommitted.stable_offset, uncommitted.aborted), (1, Offset(0), None));

    let (mut reader, start) = (lab.client(), Instant::now());
    let request = fetch::Request { max_wait_ms: 10_000, ..fetch_request("t", 0, 0) };
    let commit = async {
        sleep(Duration::from_secs(1)).await;
        writer.end(producer, true).await.unwrap();
    };
    let (result, ()) = tokio::join!(reader.fetch(&request), commit);
    assert_eq!((result.stable_offset, start.elapsed().as_secs()), (Offset(2), 1));
    assert_eq!(writer.committed().await, Ok(5));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_arrives_after_its_abort_is_refused() {
    let (_lab, mut client) = Lab::start().await;
    let producer = client.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    client.transact(producer, 0, 0, false).await.unwrap();
    assert_eq!(client.produce("t", 0, transactional(producer, 1, "late")).await, Err(ErrorCode::INVALID_TXN_STATE));
    client.add(producer, 1).await.unwrap();
    assert_eq!(client.produce("t", 0, transactional(producer, 1, "late")).await, Err(ErrorCode::INVALID_TXN_STATE));
    client.produce("t", 0, plain(&["after"])).await.unwrap();
    assert_eq!(client.read("t", 0).await.unwrap(), ["after"]);
}

#[tokio::test(start_paused = true)]
async fn a_zombie_is_fenced_everywhere() {
    let (lab, mut client) = Lab::start().await;
    let zombie = client.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    client.add(zombie, 0).await.unwrap();
    client.add(zombie, 1).await.unwrap();
    client.produce("t", 0, transactional(zombie, 0, "x")).await.unwrap();
    lab.client().init(Some(TRANSACTIONAL_ID)).await.unwrap();
    assert_eq!(client.fetch(&fetch_request("t", 0, 0)).await.stable_offset, Offset(2));
    assert_eq!(client.produce("t", 1, transactional(zombie, 0, "x")).await, Err(ErrorCode::INVALID_PRODUCER_EPOCH));
    assert_eq!(client.send_offset(zombie, 1).await, Err(ErrorCode::PRODUCER_FENCED));
    let request = end_txn::Request { transactional_id: TRANSACTIONAL_ID.to_owned(), producer: zombie, commit: true };
    let old_client: end_txn::Response = client.call_version(&end_txn::API, 1, &request).await;
    assert_eq!(old_client.error, ErrorCode::INVALID_PRODUCER_EPOCH);
}

#[tokio::test(start_paused = true)]
async fn an_open_transaction_outlives_a_crash_until_its_timeout() {
    let (lab, mut client) = Lab::start().await;
    let producer = client.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    client.add(producer, 0).await.unwrap();
    client.produce("t", 0, transactional(producer, 0, "abandoned")).await.unwrap();
    client.produce("t", 0, plain(&["after"])).await.unwrap();
    let (_lab, mut client) = lab.crash().await;
    sleep(Duration::from_millis(TRANSACTION_TIMEOUT_MS as u64 - 1000)).await;
    assert_eq!(client.read("t", 0).await, Ok(vec![]));
    sleep(Duration::from_secs(2)).await;
    assert_eq!(client.read("t", 0).await.unwrap(), ["after"]);
    assert_eq!(client.end(producer, true).await, Err(ErrorCode::PRODUCER_FENCED));
}

#[tokio::test(start_paused = true)]
async fn an_end_from_a_replaced_connection_cannot_end_the_next_transaction() {
    let (lab, mut abandoned) = Lab::start().await;
    let producer = abandoned.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    abandoned.add(producer, 0).await.unwrap();
    let mut current = lab.client();
    current.end(producer, true).await.unwrap();
    current.add(producer, 0).await.unwrap();
    let delayed = end_txn::Request { transactional_id: TRANSACTIONAL_ID.to_owned(), producer, commit: true };
    abandoned.send(&end_txn::API, 4, &delayed).await;
    assert!(abandoned.is_closed().await);
    assert_eq!(current.end(producer, false).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_write_from_a_replaced_connection_cannot_join_the_next_transaction() {
    let (lab, mut abandoned) = Lab::start().await;
    let producer = abandoned.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    abandoned.add(producer, 0).await.unwrap();
    let mut current = lab.client();
    current.end(producer, false).await.unwrap();
    current.add(producer, 0).await.unwrap();
    current.produce("t", 0, transactional(producer, 0, "kept")).await.unwrap();
    let delayed = produce_request("t", 0, transactional(producer, 1, "aborted"));
    abandoned.send(&produce::API, 10, &delayed).await;
    assert!(abandoned.is_closed().await);
    current.end(producer, true).await.unwrap();
    assert_eq!(current.read("t", 0).await.unwrap(), ["kept"]);
}

/// Writes to a partition of `t` without adding it first.
async fn write(client: &mut Client, producer: Producer, index: i32, value: &str) -> Result<i64, ErrorCode> {
    client.produce_version(12, "t", index, transactional(producer, 0, value)).await
}

async fn describe(client: &mut Client) -> describe_transactions::Transaction {
    use describe_transactions::*;
    let request = Request { transactional_ids: vec![TRANSACTIONAL_ID.to_owned()] };
    client.call::<Response>(&API, &request).await.transactions.remove(0)
}

#[tokio::test(start_paused = true)]
async fn clients_are_told_of_the_newer_protocols() {
    use api_versions::*;
    let (_lab, mut client) = Lab::start().await;
    let response: Response = client.call(&API, &Request::default()).await;
    let levels: Vec<_> = response.finalized.iter().map(|feature| (feature.name.as_str(), feature.max)).collect();
    assert_eq!(levels, [("group.version", 1), ("transaction.version", 2)]);
    assert!(response.features_epoch >= 0);
}

#[tokio::test(start_paused = true)]
async fn writes_add_their_partitions_and_late_requests_touch_no_later_transaction() {
    let (_lab, mut client) = Lab::start().await;
    let first = client.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    write(&mut client, first, 0, "kept").await.unwrap();
    client.commit_in_transaction(5, first, 7).await.unwrap();
    let second = client.end_epoch(first, true).await.unwrap();
    assert_eq!(second, Producer { epoch: first.epoch + 1, ..first });
    assert_eq!(write(&mut client, first, 1, "late").await, Err(ErrorCode::INVALID_PRODUCER_EPOCH));
    assert_eq!(client.commit_in_transaction(5, first, 8).await, Err(ErrorCode::INVALID_PRODUCER_EPOCH));
    assert_eq!(describe(&mut client).await.state, "CompleteCommit");

    write(&mut client, second, 0, "dropped").await.unwrap();
    assert_eq!(client.end_epoch(first, true).await, Err(ErrorCode::PRODUCER_FENCED));
    client.end_epoch(second, false).await.unwrap();
    assert_eq!(client.read("t", 0).await.unwrap(), ["kept"]);
    assert_eq!(client.committed().await, Ok(7));
}

#[tokio::test(start_paused = true)]
async fn a_transactions_second_batch_waits_for_a_first_that_went_to_another_node() {
    let (_lab, mut client) = Lab::start().await;
    let producer = client.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    let second = transactional(producer, 1, "b");
    assert_eq!(client.produce_version(12, "t", 0, second.clone()).await, Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
    assert_eq!(write(&mut client, producer, 0, "a").await, Ok(0));
    assert_eq!(client.produce_version(12, "t", 0, second).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_new_coordinator_repeats_the_epoch_and_its_markers_end_no_later_transaction() {
    for repeats_end in [false, true] {
        let (lab, mut client) = Lab::start().await;
        let first = client.init(Some(TRANSACTIONAL_ID)).await.unwrap();
        write(&mut client, first, 0, "a").await.unwrap();
        let second = client.end_epoch(first, true).await.unwrap();
        let (_lab, mut client) = lab.crash().await;
        if repeats_end {
            assert_eq!(client.end_epoch(first, true).await, Ok(second));
        }
        write(&mut client, second, 0, "b").await.unwrap();
        assert_eq!(client.read("t", 0).await.unwrap(), ["a"]);
        client.end_epoch(second, true).await.unwrap();
        assert_eq!(client.read("t", 0).await.unwrap(), ["a", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_waits_for_the_last_marker_lets_it_pass() {
    let (lab, mut client) = Lab::start().await;
    let mut other = lab.client();
    let first = other.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    write(&mut client, first, 0, "a").await.unwrap();
    let (second, start) = (Producer { epoch: first.epoch + 1, ..first }, Instant::now());
    let answers = tokio::join!(client.end_epoch(first, true), write(&mut other, second, 0, "b"));
    assert_eq!(answers, (Ok(second), Ok(2)));
    assert!(start.elapsed() < Duration::from_secs(1));
    assert_eq!(client.read("t", 0).await.unwrap(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_not_added_is_abortable_for_the_versions_that_know_the_code() {
    let (_lab, mut client) = Lab::start().await;
    let producer = client.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    for (produce, commit, code) in [(10, 3, ErrorCode::INVALID_TXN_STATE), (11, 4, ErrorCode::TRANSACTION_ABORTABLE)] {
        assert_eq!(client.produce_version(produce, "t", 0, transactional(producer, 0, "x")).await, Err(code));
        assert_eq!(client.commit_in_transaction(commit, producer, 1).await, Err(code));
    }
}

#[tokio::test(start_paused = true)]
async fn tools_find_an_open_transaction() {
    let (_lab, mut client) = Lab::start().await;
    assert_eq!(describe(&mut client).await.error, ErrorCode::TRANSACTIONAL_ID_NOT_FOUND);
    let idle = client.init(Some("idle")).await.unwrap();
    let producer = client.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    client.transact(producer, 0, 0, false).await.unwrap();
    client.add(producer, 1).await.unwrap();
    client.produce("t", 1, transactional(producer, 1, "x")).await.unwrap();
    client.send_offset(producer, 1).await.unwrap();
    sleep(Duration::from_secs(5)).await;

    let found = describe(&mut client).await;
    assert_eq!((found.state.as_str(), found.producer, found.timeout_ms), ("Ongoing", producer, TRANSACTION_TIMEOUT_MS));
    assert_eq!(found.topics, [describe_transactions::TopicPartitions { name: "t".to_owned(), partitions: vec![1] }]);

    type Case<'a> = (&'a [&'a str], &'a [i64], i64, &'a [&'a str]);
    let filters: [Case<'_>; 5] = [
        (&[], &[], -1, &["idle", TRANSACTIONAL_ID]),
        (&[], &[idle.id], -1, &["idle"]),
        (&["Ongoing"], &[], 4000, &[TRANSACTIONAL_ID]),
        (&["Ongoing"], &[], 9000, &[]),
        (&["Lost"], &[], -1, &[]),
    ];
    for (states, producer_ids, longer_than_ms, expected) in filters {
        use list_transactions::*;
        let states = states.iter().map(ToString::to_string).collect();
        let request = Request { states, producer_ids: producer_ids.to_vec(), longer_than_ms };
        let response: Response = client.call(&API, &request).await;
        assert_eq!(response.transactions.iter().map(|it| it.id.as_str()).collect::<Vec<_>>(), expected);
        assert_eq!(response.unknown_states == ["Lost"], request.states == ["Lost"]);
    }

    use describe_producers::*;
    let request = Request { topics: vec![TopicQuery { name: "t".to_owned(), partitions: vec![0, 1, 2] }] };
    let results = client.call::<Response>(&API, &request).await.topics.remove(0).partitions;
    let progress = |index: usize| {
        let active = &results[index].producers[0];
        (active.id, active.last_sequence, active.transaction_start, active.coordinator_epoch > 0)
    };
    assert_eq!([0, 1].map(progress), [(producer.id, 0, Offset::ABSENT, true), (producer.id, 1, Offset(2), true)]);
    assert_eq!(results[2].error, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
}

#[tokio::test(start_paused = true)]
async fn an_id_that_is_unused_for_a_week_is_forgotten_for_good() {
    let (lab, mut client) = Lab::start().await;
    let producer = client.init(Some(TRANSACTIONAL_ID)).await.unwrap();
    tokio::time::advance(Duration::from_secs(7 * 24 * 60 * 60)).await;
    sleep(Duration::from_secs(5)).await;
    assert_eq!(lab.client().add(producer, 0).await, Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
    let (_lab, mut client) = lab.crash().await;
    assert_ne!(client.init(Some(TRANSACTIONAL_ID)).await.unwrap().id, producer.id);
}
