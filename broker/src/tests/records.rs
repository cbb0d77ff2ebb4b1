//! Producing and fetching, and the rules of a connection.

use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};

use super::Lab;
use super::client::{batches_in, fetch_request, plain, produce_request};
use crate::api::*;
use crate::batch::BatchBuilder;
use crate::batch::tests::batch_of;
use crate::types::Offset;
use crate::wire::ErrorCode;

#[tokio::test(start_paused = true)]
async fn pipelined_batches_keep_their_order_and_share_syncs() {
    let (lab, mut client) = Lab::start().await;
    let syncs = lab.metric("log_syncs_total");
    for _ in 0..40 {
        client.send(&produce::API, 11, &produce_request("t", 0, plain(&["x"]))).await;
    }
    client.send(&api_versions::API, 0, &api_versions::Request::default()).await;
    for offset in 0..40 {
        let response: produce::Response = client.receive(&produce::API, 11).await;
        assert_eq!(response.topics[0].partitions[0].base_offset, Offset(offset));
    }
    assert_eq!(client.receive::<api_versions::Response>(&api_versions::API, 0).await.error, ErrorCode::NONE);
    assert!(lab.metric("log_syncs_total") - syncs < 10);
}

#[tokio::test(start_paused = true)]
async fn acks_0_is_never_answered_and_its_errors_close_the_connection() {
    let (_lab, mut client) = Lab::start().await;
    let unacknowledged = |topic| produce::Request { acks: 0, ..produce_request(topic, 0, plain(&["x"])) };
    client.send(&produce::API, 11, &unacknowledged("t")).await;
    assert_eq!(client.produce("t", 0, plain(&["y"])).await, Ok(1));
    client.send(&produce::API, 11, &unacknowledged("missing")).await;
    assert!(client.is_closed().await);
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_a_crash_gets_its_first_offset_in_a_later_epoch() {
    let (lab, mut client) = Lab::start().await;
    let producer = client.init(None).await.unwrap();
    let batch = |sequence| batch_of(BatchBuilder::new(0, None).sequenced(producer, sequence), &["x", "y"]);
    assert_eq!([client.produce("t", 0, batch(0)).await, client.produce("t", 0, batch(2)).await], [Ok(0), Ok(2)]);
    let epoch = client.describe("t", false).await.partitions[0].leader_epoch;

    let (_lab, mut client) = lab.crash().await;
    assert_eq!([client.produce("t", 0, batch(2)).await, client.produce("t", 0, batch(4)).await], [Ok(2), Ok(4)]);
    assert!(client.describe("t", false).await.partitions[0].leader_epoch > epoch, "a leader never resumes its term");

    let mut stale = fetch_request("t", 0, 0);
    stale.topics[0].partitions[0].current_leader_epoch = epoch;
    assert_eq!(client.fetch(&stale).await.error, ErrorCode::FENCED_LEADER_EPOCH);
    use offset_for_leader_epoch::*;
    let partitions = vec![PartitionQuery { leader_epoch: epoch, ..Default::default() }];
    let request = Request { replica_id: -1, topics: vec![TopicQuery { name: "t".to_owned(), partitions }] };
    assert_eq!(client.call::<Response>(&API, &request).await.topics[0].partitions[0].end_offset, Offset(4));
}

#[tokio::test(start_paused = true)]
async fn a_parked_fetch_wakes_for_enough_bytes_or_else_at_its_deadline() {
    let (lab, mut writer) = Lab::start().await;
    let (mut reader, start) = (lab.client(), Instant::now());
    let request = fetch::Request { max_wait_ms: 10_000, min_bytes: 100, ..fetch_request("t", 0, 0) };
    let write = async {
        for _ in 0..2 {
            sleep(Duration::from_secs(1)).await;
            writer.produce("t", 0, plain(&["x"])).await.unwrap();
        }
    };
    let (result, ()) = tokio::join!(reader.fetch(&request), write);
    assert_eq!((batches_in(&result).len(), start.elapsed().as_secs()), (2, 2));

    let result = reader.fetch(&fetch::Request { max_wait_ms: 5000, ..fetch_request("t", 0, 2) }).await;
    assert_eq!((result.records.bytes(), result.high_watermark, start.elapsed().as_secs()), (0, Offset(2), 7));
}

#[tokio::test(start_paused = true)]
async fn only_the_first_batch_of_a_response_may_exceed_its_limits() {
    let (_lab, mut client) = Lab::start().await;
    for index in [0, 0, 1] {
        client.produce("t", index, plain(&["a", "b", "c"])).await.unwrap();
    }
    let mut request = fetch::Request { max_bytes: 1, ..fetch_request("t", 0, 1) };
    let (topic, first) = (client.describe("t", false).await.id, request.topics[0].partitions[0].clone());
    request.topics[0].id = topic;
    request.topics[0].partitions.extend([1, 2].map(|index| fetch::PartitionQuery { index, ..first.clone() }));
    let results = client.call::<fetch::Response>(&fetch::API, &request).await.topics.remove(0).partitions;
    assert_eq!(results.iter().map(|result| batches_in(result).len()).collect::<Vec<_>>(), [1, 0, 0]);
    assert_eq!(batches_in(&results[0])[0].base_offset(), Offset(0));
    assert_eq!(results[2].error, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    for offset in [-1, 7] {
        assert_eq!(client.fetch(&fetch_request("t", 0, offset)).await.error, ErrorCode::OFFSET_OUT_OF_RANGE);
    }
}

#[tokio::test(start_paused = true)]
async fn offsets_are_listed_by_end_and_by_time() {
    use list_offsets::*;
    let (_lab, mut client) = Lab::start().await;
    for timestamp in [100, 300, 200] {
        client.produce("t", 0, batch_of(BatchBuilder::new(timestamp, None), &["x"])).await.unwrap();
    }
    let queries = [-2, -1, -3, 0, 150, 301].map(|timestamp| PartitionQuery { timestamp, ..Default::default() });
    let request =
        Request { topics: vec![TopicQuery { name: "t".to_owned(), partitions: queries.into() }], ..Default::default() };
    let results = client.call::<Response>(&API, &request).await.topics.remove(0).partitions;
    assert_eq!(results.iter().map(|result| result.offset.0).collect::<Vec<_>>(), [0, 3, 1, 0, 1, -1]);
    assert_eq!(client.call_version::<Response>(&API, 0, &request).await.topics[0].partitions[1].offsets, [Offset(3)]);
}

#[tokio::test(start_paused = true)]
async fn versions_too_old_or_too_new_get_an_error_code() {
    let (_lab, mut client) = Lab::start().await;
    let response: fetch::Response = client.call_version(&fetch::API, 3, &fetch_request("t", 0, 0)).await;
    assert_eq!(response.topics[0].partitions[0].error, ErrorCode::UNSUPPORTED_VERSION);

    client.send(&api_versions::API, 99, &api_versions::Request::default()).await;
    let response: api_versions::Response = client.receive(&api_versions::API, 0).await;
    assert_eq!((response.error, response.apis.len()), (ErrorCode::UNSUPPORTED_VERSION, ALL.len() - 1));
    assert!(response.apis.iter().all(|range| range.min == 0));
}

#[tokio::test(start_paused = true)]
async fn a_malformed_frame_closes_only_its_own_connection() {
    let (lab, mut bystander) = Lab::start().await;
    let frames: [&[u8]; 6] = [
        b"GET / HTTP/1.1\r\n\r\n",
        b"\xff\xff\xff\xff",
        b"\0\0\0\0",
        b"\0\0\0\x0a\x7f\x7f\0\0\0\0\0\x01\0\0",
        b"\0\0\0\x0a\0\x03\0\x63\0\0\0\x01\0\0",
        b"\0\0\0\x0e\0\x03\0\x01\0\0\0\x01\0\0\x7f\xff\xff\xff",
    ];
    for frame in frames {
        let mut client = lab.client();
        client.stream.write_all(frame).await.unwrap();
        assert!(client.is_closed().await);
    }
    assert_eq!(bystander.produce("t", 0, plain(&["x"])).await, Ok(0));
    assert_eq!((lab.metric("dropped_connections_total"), lab.metric("connections")), (6, 1));
}

#[tokio::test(start_paused = true)]
async fn repeating_a_name_does_not_multiply_the_answer() {
    let (_lab, mut client) = Lab::start().await;
    let topics = Some(vec![metadata::TopicQuery { name: Some("t".to_owned()), ..Default::default() }; 50]);
    let request = metadata::Request { topics, ..Default::default() };
    assert_eq!(client.call::<metadata::Response>(&metadata::API, &request).await.topics.len(), 1);

    let topics = Some(vec![offset_fetch::TopicQuery { name: "t".to_owned(), partitions: vec![0, 1, 0] }; 50]);
    let request = offset_fetch::Request { group: "group".to_owned(), topics, ..Default::default() };
    let response: offset_fetch::Response = client.call_version(&offset_fetch::API, 1, &request).await;
    assert_eq!(response.topics.iter().map(|topic| topic.partitions.len()).collect::<Vec<_>>(), [2]);
}

#[tokio::test(start_paused = true)]
async fn requests_with_random_fields_are_all_answered() {
    use rand::SeedableRng;

    use crate::wire::sample::Sample;

    let (_lab, mut client) = Lab::start().await;
    let random = &mut rand::rngs::StdRng::seed_from_u64(0);
    macro_rules! ask {
        ($($module:ident),*) => {$(
            for version in $module::API.versions.flat_map(|version| [version; 4]) {
                let request = $module::Request::sample(random);
                client.call_version::<$module::Response>(&$module::API, version, &request).await;
            }
        )*};
    }
    for version in produce::API.versions.flat_map(|version| [version; 4]) {
        // With acks=0 there would be no answer.
        let request = produce::Request::sample(random);
        let request = produce::Request { acks: if request.acks == 0 { -1 } else { request.acks }, ..request };
        client.call_version::<produce::Response>(&produce::API, version, &request).await;
    }
    ask!(fetch, list_offsets, metadata, offset_commit, offset_fetch, find_coordinator, join_group, heartbeat);
    ask!(leave_group, sync_group, describe_groups, list_groups, api_versions, create_topics, delete_topics, end_txn);
    ask!(init_producer_id, offset_for_leader_epoch, add_partitions_to_txn, add_offsets_to_txn, txn_offset_commit);
    ask!(describe_configs, delete_groups, describe_producers, describe_transactions, list_transactions);
    client.create("untouched", 1, &[]).await.unwrap();
    assert_eq!(client.produce("untouched", 0, plain(&["x"])).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn a_new_producers_second_batch_cannot_overtake_its_refused_first() {
    let (lab, mut client) = Lab::start().await;
    let producer = client.init(None).await.unwrap();
    let batch = |sequence| batch_of(BatchBuilder::new(0, None).sequenced(producer, sequence), &["x"]);
    assert_eq!(client.produce("late", 0, batch(0)).await, Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
    client.create("late", 2, &[]).await.unwrap();
    assert_eq!(client.produce("late", 0, batch(1)).await, Err(ErrorCode::NOT_ENOUGH_REPLICAS));
    assert_eq!(client.produce("late", 0, batch(1)).await, Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
    assert_eq!(client.produce("late", 0, batch(0)).await, Ok(0));
    assert_eq!(client.produce("late", 0, batch(1)).await, Ok(1));
    // With no refusal before it, an unknown producer starts anywhere.
    assert_eq!(lab.client().produce("late", 1, batch(7)).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn a_gap_behind_a_refused_batch_is_a_passing_error() {
    let (lab, mut client) = Lab::start().await;
    let producer = client.init(None).await.unwrap();
    let batch = |sequence| batch_of(BatchBuilder::new(0, None).sequenced(producer, sequence), &["x"]);
    assert_eq!(client.produce("late", 0, batch(1)).await, Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
    client.create("late", 1, &[]).await.unwrap();
    assert_eq!(lab.client().produce("late", 0, batch(0)).await, Ok(0));
    for sequence in [2, 3] {
        assert_eq!(client.produce("late", 0, batch(sequence)).await, Err(ErrorCode::NOT_ENOUGH_REPLICAS));
    }
    assert_eq!(client.produce("late", 0, batch(1)).await, Ok(1));
    assert_eq!(client.produce("late", 0, batch(3)).await, Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_uses_append_time_answers_with_the_time_that_it_stored() {
    let (_lab, mut client) = Lab::start().await;
    client.create("stamped", 1, &[("message.timestamp.type", "LogAppendTime")]).await.unwrap();
    for topic in ["t", "stamped"] {
        let response: produce::Response = client.call(&produce::API, &produce_request(topic, 0, plain(&["x"]))).await;
        let served = client.fetch(&fetch_request(topic, 0, 0)).await.records.0.concat();
        let max_timestamp_at = 35;
        let stored = i64::from_be_bytes(*served[max_timestamp_at..].first_chunk().unwrap());
        assert_eq!(stored > 0, topic == "stamped");
        assert_eq!(response.topics[0].partitions[0].append_time_ms, if stored > 0 { stored } else { -1 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_compacted_topic_names_the_records_that_lack_a_key() {
    use crate::api::produce::*;
    let (_lab, mut client) = Lab::start().await;
    client.create("c", 1, &[("cleanup.policy", "compact")]).await.unwrap();
    for (count, expected) in [(3, vec![0, 1, 2]), (10_001, Vec::new())] {
        let partitions = vec![PartitionData { index: 0, records: plain(&vec!["x"; count]).into_bytes() }];
        let request =
            Request { acks: -1, topics: vec![TopicData { name: "c".into(), partitions }], ..Default::default() };
        let result = client.call::<Response>(&API, &request).await.topics.remove(0).partitions.remove(0);
        let culprits: Vec<_> = result.record_errors.iter().map(|error| error.index).collect();
        assert_eq!((result.error, culprits), (ErrorCode::INVALID_RECORD, expected));
    }
}
