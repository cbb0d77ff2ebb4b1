//! Transactions across the coordinator, the partitions and the group's offsets.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Lab;
use super::client::*;
use crate::api::{end_txn, fetch};
use crate::types::Offset;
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
